// The families that make each element on its own.

#include <cstring>

#include "src/cuda/launch.h"
#include "src/cuda/ops/cuda_backend.h"
#include "src/cuda/ops/map_plans.h"
#include "src/cuda/ops/plans.h"
#include "src/tensor/problems/map.h"

namespace wick::detail {
namespace {

/// A kernel's input: elements, or with no view the bits of a number.
struct Source {
  const View* view;
  size_t item_bytes;
  uint64_t bits = 0;
};

template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

uint64_t stored_bits(Scalar value, DType dtype) {
  return kernels::with_element(dtype, [value]<class T>() { return bits_of(kernels::scalar_as<T>(value)); });
}

Source source_of(const View& view) { return {&view, element_size(view.dtype)}; }

Source source_of(const Input& input, DType dtype) {
  if (input.view) return source_of(input.view);
  return {nullptr, element_size(dtype), stored_bits(input.scalar, dtype)};
}

template <Variant variant, int Operands>
void run_piece(Launch& launch, const Kernel& kernel, const Grid& grid, const Loop<Operands>& loop,
               const std::array<Elements, size_t{Operands}>& operands, const Source* sources) {
  kernels::ElementwiseArguments<Operands - 1, variant> arguments{};
  arguments.out = reinterpret_cast<void*>(operands[0].address);
  for (int i = 0; i < Operands - 1; ++i) {
    arguments.inputs[i] = sources[i].view != nullptr ? operands[i + 1].address : sources[i].bits;
    if (sources[i].view == nullptr) arguments.scalars |= 1u << i;
  }
  arguments.count = loop.count();
  set_walk(arguments.walk, loop);
  launch.run(kernel, grid, arguments);
}

/// `lookup(library, variant)` gives the kernel.
template <int Inputs, class Lookup>
void run_elementwise(const View& out, const Source (&sources)[Inputs], const Lookup& lookup) {
  constexpr int count = Inputs + 1;
  Launch launch(out.device());
  launch.writes(out);
  std::array<const Shape*, count> strides{&out.strides};
  std::array<Elements, count> starts{{{address_of(out.data), element_size(out.dtype)}}};
  for (int i = 0; i < Inputs; ++i) {
    starts[i + 1].item_bytes = sources[i].item_bytes;
    if (const View* view = sources[i].view) {
      launch.reads(*view);
      strides[i + 1] = &view->strides;
      starts[i + 1].address = address_of(view->data);
    }
  }

  const auto run = [&](const Loop<count>& piece, const std::array<int64_t, count>& offsets) {
    auto operands = starts;
    for (int i = 0; i < count; ++i) operands[i].address += offsets[i] * operands[i].item_bytes;
    const auto [variant, grid] = plan_elementwise(piece, operands);
    const Kernel& kernel = lookup(launch.kernels(), variant);
    if (variant == Variant::vector) return run_piece<Variant::vector>(launch, kernel, grid, piece, operands, sources);
    run_piece<Variant::strided>(launch, kernel, grid, piece, operands, sources);
  };
  split_loop(plan_loop<count>(out.shape, strides), index_limit.load(std::memory_order_relaxed), run);
}

void run_copy(const View& out, const Source& source) {
  run_elementwise(out, {source}, [&](const KernelLibrary& library, Variant variant) -> const Kernel& {
    return library.copy(source.item_bytes, variant);
  });
}

/// A scalar as the kernels of `dtype` take it: wrapped or rounded to that, but for 16-bit floats, and then widened.
uint64_t computed_bits(Scalar value, DType dtype) {
  if (is_floating_point(dtype)) return stored_bits(value, dtype == float64 ? float64 : float32);
  return kernels::with_element(
      dtype, [value]<class T>() { return bits_of(kernels::convert<int64_t>(kernels::scalar_as<T>(value))); });
}

/// Runs a formula in `dtype`. `lookup(library, variant)` gives the kernel.
template <int Inputs, class Lookup>
void run_map(MapOp op, DType dtype, const View& out, const Input* inputs, const Lookup& lookup) {
  constexpr int count = Inputs + 1;
  Launch launch(out.device());
  launch.writes(out);
  kernels::MapOperands<Inputs> whole{.out = address_of(out.data), .out_dtype = out.dtype, .op = op};
  std::array<const Shape*, count> strides{&out.strides};
  for (int i = 0; i < Inputs; ++i) {
    const View& view = inputs[i].view;
    launch.reads(view);
    strides[i + 1] = view ? &view.strides : nullptr;
    whole.inputs[i] = view ? address_of(view.data) : computed_bits(inputs[i].scalar, dtype);
    whole.dtypes[i] = view.dtype;
    whole.item_bytes[i] = view ? element_size(view.dtype) : 0;
  }

  const auto run = [&]<Variant variant>(const Loop<count>& loop, const kernels::MapOperands<Inputs>& operands) {
    kernels::MapArguments<Inputs, variant> arguments{operands, static_cast<uint32_t>(loop.count()), {}};
    set_walk(arguments.walk, loop);
    launch.run(lookup(launch.kernels(), variant), grid_for(divide_up(loop.count(), kernels::map_items(variant))),
               arguments);
  };
  const auto run_piece = [&](const Loop<count>& piece, const std::array<int64_t, count>& offsets) {
    const auto operands = advanced(whole, offsets);
    const int64_t packed = element_size(dtype) <= 4 ? packed_columns(piece, operands) : 0;
    if (packed > 0) run.template operator()<Variant::vector>(in_packs(piece, packed), operands);
    if (packed == piece.sizes[0]) return;
    Loop<count> rest = piece;
    rest.sizes[0] -= packed;
    std::array<int64_t, count> skipped;
    for (int i = 0; i < count; ++i) skipped[i] = packed * piece.strides[i][0];
    run.template operator()<Variant::strided>(in_tiles(rest), advanced(operands, skipped));
  };
  split_loop(plan_loop<count>(out.shape, strides), index_limit.load(std::memory_order_relaxed), run_piece);
}

}  // namespace

void CudaBackend::fill(const View& out, Scalar value) {
  const size_t item_bytes = element_size(out.dtype);
  uint64_t pattern = stored_bits(value, out.dtype);
  const auto loop = plan_loop<1>(out.shape, {&out.strides});
  if (loop.rank != 1 || loop.strides[0][0] != 1) return run_copy(out, {nullptr, item_bytes, pattern});

  for (size_t filled = item_bytes; filled < sizeof pattern; filled *= 2) pattern |= pattern << 8 * filled;
  const kernels::FillArguments arguments{static_cast<std::byte*>(out.data), loop.count() * item_bytes, pattern};
  const int64_t span = address_of(out.data) % kernels::vector_bytes + arguments.bytes;
  Launch launch(out.device());
  launch.writes(out);
  launch.run(launch.kernels().fill(), grid_for(divide_up(span, kernels::vector_bytes)), arguments);
}

void CudaBackend::arange(const View& out, Scalar start, Scalar step) {
  const bool integers = start.dtype() != float64 && step.dtype() != float64;
  const DType counted_in = integers ? int64 : float64;
  const kernels::ArangeArguments arguments{out.data, static_cast<uint64_t>(out.numel()), stored_bits(start, counted_in),
                                           stored_bits(step, counted_in), integers};
  Launch launch(out.device());
  launch.writes(out);
  launch.run(launch.kernels().arange(out.dtype), grid_for(out.numel()), arguments);
}

void CudaBackend::random(const View& out, const Draw& draw) {
  const int64_t jobs = divide_up(out.numel(), kernels::random_width(draw.distribution, element_size(out.dtype)));
  Launch launch(out.device());
  launch.writes(out);
  launch.run(launch.kernels().random(draw.distribution, out.dtype), plan_random(jobs, launch.limits()),
             kernels::RandomArguments{out.data, static_cast<uint64_t>(out.numel()), draw});
}

void CudaBackend::copy(const View& out, const View& in) {
  if (out.dtype != in.dtype) {
    const Input input{in};
    return run_map<1>({}, in.dtype, out, &input, [&](const KernelLibrary& library, Variant variant) -> const Kernel& {
      return library.cast(out.dtype, in.dtype, variant);
    });
  }
  auto plan = plan_transpose(plan_loop<2>(out.shape, {&out.strides, &in.strides}));
  if (!plan) return run_copy(out, source_of(in));

  plan->arguments.out = out.data;
  plan->arguments.in = in.data;
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  launch.run(launch.kernels().transpose(element_size(in.dtype)), plan->grid, plan->arguments);
}

void CudaBackend::map(MapOp op, const View& out, std::span<const Input> inputs) {
  const DType dtype = common_dtype(out, inputs);
  const auto lookup = [&](const KernelLibrary& library, Variant variant) -> const Kernel& {
    return library.map(op, dtype, variant);
  };
  const auto run = std::array{run_map<1, decltype(lookup)>, run_map<2, decltype(lookup)>, run_map<3, decltype(lookup)>,
                              run_map<4, decltype(lookup)>};
  run[inputs.size() - 1](op, dtype, out, inputs.data(), lookup);
}

void CudaBackend::where(const View& out, const View& condition, const Input& if_true, const Input& if_false) {
  const Source sources[] = {source_of(condition), source_of(if_true, out.dtype), source_of(if_false, out.dtype)};
  run_elementwise(out, sources, [&](const KernelLibrary& library, Variant variant) -> const Kernel& {
    return library.where(element_size(out.dtype), variant);
  });
}

}  // namespace wick::detail
