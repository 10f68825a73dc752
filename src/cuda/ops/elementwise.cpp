// The families that make each element on its own.

#include <cstring>

#include "src/backend/problems/map.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/map_plans.h"
#include "src/cuda/ops/streaming.h"
#include "src/cuda/plans/plans.h"

namespace wick::detail {
namespace {

template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

uint64_t stored_bits(Scalar value, DType dtype) {
  return kernels::with_element(dtype, [value]<class T>() { return bits_of(kernels::scalar_as<T>(value)); });
}

/// A scalar as the kernels of `dtype` take it: wrapped or rounded to that, but for 16-bit floats, and then widened.
uint64_t computed_bits(Scalar value, DType dtype) {
  if (is_floating_point(dtype)) return stored_bits(value, dtype == float64 ? float64 : float32);
  return kernels::with_element(
      dtype, [value]<class T>() { return bits_of(kernels::convert<int64_t>(kernels::scalar_as<T>(value))); });
}

/// Which kernels run a formula, and the dtype in which they take it.
struct Formula {
  enum class Kind : uint8_t { op, cast, copy, where };
  Kind kind;
  DType dtype;
  MapOp op = {};

  bool moves_bits() const { return kind == Kind::copy || kind == Kind::where; }
  DType seen(DType stored) const { return moves_bits() ? kernels::as_bits(element_size(stored)) : stored; }
  uint64_t bits(Scalar value) const { return moves_bits() ? stored_bits(value, dtype) : computed_bits(value, dtype); }

  const Kernel& kernel(const KernelLibrary& library, Variant variant) const {
    if (kind == Kind::op) return library.map(op, dtype, variant);
    if (kind == Kind::cast) return library.cast(dtype, variant);
    return (kind == Kind::copy ? library.copy : library.where)(element_size(dtype), variant);
  }
};

/// Has a copy move four-byte words if its rows are made of those, whatever its elements are.
bool join_into_words(Loop<2>& loop, kernels::MapOperands<1>& operands) {
  const int64_t item_bytes = operands.item_bytes[0];
  if (item_bytes == 0 || loop.strides[0][0] != 1 || loop.strides[1][0] != 1) return false;
  uint64_t bytes = operands.out | operands.inputs[0] | loop.sizes[0] * item_bytes;
  for (int dim = 1; dim < loop.rank; ++dim) bytes |= (loop.strides[0][dim] | loop.strides[1][dim]) * item_bytes;
  if (bytes % (item_bytes == 8 ? kernels::vector_bytes : 4) != 0) return false;
  loop.sizes[0] = loop.sizes[0] * item_bytes / 4;
  for (auto& strides : loop.strides) {
    for (int dim = 1; dim < loop.rank; ++dim) strides[dim] = strides[dim] * item_bytes / 4;
  }
  operands.out_dtype = operands.dtypes[0] = int32;
  operands.item_bytes[0] = 4;
  return true;
}

template <Variant variant, int Inputs>
void run_part(Launch& launch, const Kernel& kernel, const Loop<Inputs + 1>& items,
              const kernels::MapOperands<Inputs>& operands) {
  kernels::MapArguments<Inputs, variant> arguments{operands, static_cast<uint32_t>(items.count()), {}};
  set_walk(arguments.walk, items);
  launch.run(kernel, grid_for(divide_up(items.count(), kernels::map_items(variant))), arguments);
}

template <int Inputs>
void run_formula(Formula formula, const View& out, const Input* inputs) {
  using Operands = kernels::MapOperands<Inputs>;
  constexpr int count = Inputs + 1;
  Launch launch(out.device());
  launch.writes(out);
  Operands whole{.out = address_of(out.data), .out_dtype = formula.seen(out.dtype), .op = formula.op};
  std::array<const Shape*, count> strides{&out.strides};
  for (int i = 0; i < Inputs; ++i) {
    const View& view = inputs[i].view;
    launch.reads(view);
    strides[i + 1] = view ? &view.strides : nullptr;
    whole.inputs[i] = view ? address_of(view.data) : formula.bits(inputs[i].scalar);
    whole.dtypes[i] = formula.seen(view.dtype);
    whole.item_bytes[i] = view ? element_size(view.dtype) : 0;
  }
  Loop<count> loop = plan_loop<count>(out.shape, strides);
  if constexpr (Inputs == 1) {
    if (formula.moves_bits() && join_into_words(loop, whole)) formula.dtype = int32;
  }

  const VectorKernel vector = element_size(formula.dtype) == 8     ? VectorKernel::none
                              : Inputs > 1 || formula.moves_bits() ? VectorKernel::repeats_too
                                                                   : VectorKernel::packs;
  const auto run = [&](Variant variant, const Loop<count>& items, const Operands& operands) {
    const Kernel& kernel = formula.kernel(launch.kernels(), variant);
    if (variant == Variant::vector) return run_part<Variant::vector>(launch, kernel, items, operands);
    run_part<Variant::strided>(launch, kernel, items, operands);
  };
  split_loop(loop, index_limit.load(std::memory_order_relaxed),
             [&](const Loop<count>& piece, const std::array<int64_t, count>& offsets) {
               plan_map(piece, advanced(whole, offsets), vector, run);
             });
}

void run_copy(const View& out, const Input& input) { run_formula<1>({Formula::Kind::copy, out.dtype}, out, &input); }

}  // namespace

void CudaBackend::fill(const View& out, Scalar value) {
  const size_t item_bytes = element_size(out.dtype);
  uint64_t pattern = stored_bits(value, out.dtype);
  const auto loop = plan_loop<1>(out.shape, {&out.strides});
  if (loop.rank != 1 || loop.strides[0][0] != 1) return run_copy(out, {.scalar = value});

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
    return run_formula<1>({Formula::Kind::cast, in.dtype}, out, &input);
  }
  auto plan = plan_transpose(plan_loop<2>(out.shape, {&out.strides, &in.strides}));
  if (!plan) return run_copy(out, {in});

  plan->arguments.out = out.data;
  plan->arguments.in = in.data;
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  launch.run(launch.kernels().transpose(element_size(in.dtype)), plan->grid, plan->arguments);
}

void CudaBackend::map(MapOp op, const View& out, std::span<const Input> inputs) {
  if (run_narrow_gelu(op, out, inputs) || run_on_bytes(op, out, inputs)) return;
  constexpr std::array by_arity{run_formula<1>, run_formula<2>, run_formula<3>, run_formula<4>};
  by_arity[inputs.size() - 1]({Formula::Kind::op, common_dtype(out, inputs), op}, out, inputs.data());
}

void CudaBackend::where(const View& out, const View& condition, const Input& if_true, const Input& if_false) {
  const Input inputs[] = {{condition}, if_true, if_false};
  run_formula<3>({Formula::Kind::where, out.dtype}, out, inputs);
}

}  // namespace wick::detail
