// Launches the kernels of kernels/cuda/streaming.h.

#include "src/cuda/ops/streaming.h"

#include "kernels/activation.h"
#include "kernels/cuda/streaming.h"
#include "kernels/op_facts.h"
#include "src/backend/problems/map.h"
#include "src/backend/problems/norm_operands.h"
#include "src/backend/view.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

using kernels::block_size;
using kernels::vector_bytes;
using kernels::warp_size;

/// Fewer elements than this are done sooner by one launch than by the best two.
constexpr int64_t many_elements = 1 << 18;

/// Whether `view` is contiguous rows of whole vectors, of 16 or 32 bits.
bool has_vector_rows(const View& view) {
  const size_t item_bytes = element_size(view.dtype);
  return item_bytes < 8 && (address_of(view.data) | view.shape.back() * item_bytes) % vector_bytes == 0 &&
         is_contiguous(view.shape, view.strides);
}

void run_totals(Launch& launch, const kernels::ColumnTotalsArguments& arguments) {
  const int64_t blocks = divide_up(arguments.columns, kernels::column_total_lanes.stride());
  launch.run(launch.kernels().streaming().column_totals(),
             {.blocks_x = static_cast<uint32_t>(blocks),
              .blocks_y = arguments.totals[1].data != nullptr ? 2u : 1u,
              .threads = kernels::column_total_threads},
             arguments);
}

}  // namespace

bool run_narrow_gelu(MapOp op, const View& out, std::span<const Input> inputs) {
  const auto is_of = [op](Activation form) {
    return op == kernels::op_of(form) || op == kernels::gradient_op_of(form);
  };
  if (element_size(out.dtype) != 2 || !(is_of(Activation::gelu) || is_of(Activation::gelu_tanh))) return false;
  const int64_t count = out.numel();
  const auto fits = [&](const View& view) {
    return view && view.dtype == out.dtype && view.strides == out.strides && has_vector_rows(reshaped(view, count));
  };
  const View& in = inputs.back().view;
  const View gradient = inputs.size() > 1 ? inputs[0].view : View{};
  if (count < many_elements || !is_dense(out.shape, out.strides) || !fits(out) || !fits(in) || !fits(inputs[0].view)) {
    return false;
  }
  Launch launch(out.device());
  launch.writes(out);
  for (const View* view : {&in, &gradient}) launch.reads(*view);
  const uint64_t vectors = count / kernels::width_of(Variant::vector, 2);
  launch.run(launch.kernels().streaming().activate(out.dtype), grid_for(divide_up(vectors, kernels::activate_items)),
             kernels::ActivateArguments{out.data, in.data, gradient.data, vectors,
                                        is_of(Activation::gelu) ? Activation::gelu : Activation::gelu_tanh});
  return true;
}

bool run_on_bytes(MapOp op, const View& out, std::span<const Input> inputs) {
  if (element_size(out.dtype) != 1 || !kernels::is_in(kernels::ByteOps{}, op)) return false;
  const int64_t count = out.numel();
  const DType dtype = common_dtype(out, inputs);
  const auto fits = [&](const View& view) {
    return !view || (view.strides == out.strides && address_of(view.data) % vector_bytes == 0);
  };
  if (element_size(dtype) != 1 || count < many_elements || count % vector_bytes != 0 ||
      !is_dense(out.shape, out.strides) || !fits(out) || !fits(inputs[0].view) || !fits(inputs[1].view)) {
    return false;
  }
  Launch launch(out.device());
  launch.writes(out);
  kernels::MapBytesArguments arguments{out.data, {},           {}, static_cast<uint64_t>(count / vector_bytes),
                                       op,       dtype == int8};
  for (int i = 0; i < 2; ++i) {
    launch.reads(inputs[i].view);
    arguments.inputs[i] = inputs[i].view ? inputs[i].view.data : nullptr;
    arguments.numbers[i] = kernels::scalar_as<uint8_t>(inputs[i].scalar);
  }
  launch.run(launch.kernels().streaming().map_bytes(), grid_for(count / vector_bytes), arguments);
  return true;
}

void sum_columns(const View& sums, const View& matrix) {
  const int64_t columns = matrix.shape.back(), rows = matrix.numel() / columns;
  const int width = kernels::width_of(Variant::vector, element_size(matrix.dtype));
  const bool keeps_lanes_busy = 2 * columns >= int64_t{warp_size} * width;
  if (matrix.numel() < many_elements || !has_vector_rows(matrix) || !keeps_lanes_busy) {
    return cuda_backend().reduce(ReduceOp::sum, reshaped(sums, {1, 1, sums.numel()}), matrix);
  }
  // A warp takes at least two batches, so that the partial sums are few beside the rows.
  constexpr int64_t band = 2 * kernels::column_sum_batch * block_size / warp_size;
  const Grid grid{.blocks_x = static_cast<uint32_t>(divide_up(columns, warp_size * width)),
                  .blocks_y = static_cast<uint32_t>(std::min<int64_t>(divide_up(rows, band), 1024)),
                  .shared_bytes = static_cast<uint32_t>(sizeof(float) * block_size * width)};

  Launch launch(matrix.device());
  launch.writes(sums);
  launch.reads(matrix);
  const kernels::StreamingKernels& lookups = launch.kernels().streaming();
  auto* partials = static_cast<float*>(launch.scratch(grid.blocks_y * columns * sizeof(float)));
  launch.run(
      lookups.column_sums(matrix.dtype), grid,
      kernels::ColumnSumsArguments{matrix.data, partials, static_cast<uint64_t>(rows), static_cast<uint64_t>(columns)});
  run_totals(launch, {{numbers_of(sums)}, partials, grid.blocks_y, static_cast<uint64_t>(columns)});
}

bool run_layer_norm(Launch& launch, const Normalization& problem) {
  const View& in = problem.in;
  const auto rows = static_cast<uint64_t>(in.shape[0]), length = static_cast<uint64_t>(in.shape[1]);
  static_assert(Normalization::longest_held_row == kernels::layer_norm_width * kernels::layer_norm_threads);
  if (!problem.centred || !Normalization::holds_rows(in.shape[1], in.dtype)) return false;
  for (const View* view : {&in, &problem.out, &problem.gradient, &problem.weight, &problem.bias}) {
    if (address_of(view->data) % (kernels::layer_norm_width * element_size(view->dtype)) != 0) return false;
  }
  const kernels::StreamingKernels& lookups = launch.kernels().streaming();
  Grid grid{.blocks_x = static_cast<uint32_t>(divide_up(rows, kernels::layer_norm_rows)),
            .threads = static_cast<uint32_t>(divide_up(length, kernels::layer_norm_width * warp_size) * warp_size)};
  if (problem.pass == Normalization::Pass::rows) {
    launch.run(lookups.layer_norm(in.dtype), grid,
               kernels::LayerNormArguments{.in = in.data,
                                           .out = problem.out.data,
                                           .weight = numbers_of(problem.weight),
                                           .bias = numbers_of(problem.bias),
                                           .saved = static_cast<kernels::Standard<float>*>(problem.saved.data),
                                           .rows = rows,
                                           .length = static_cast<uint32_t>(length),
                                           .reciprocal_length = 1 / static_cast<float>(length),
                                           .eps = static_cast<float>(problem.eps)});
    return true;
  }
  // As many blocks as the registers let run at once.
  grid.blocks_x =
      std::min<uint32_t>(grid.blocks_x, launch.limits().multiprocessors * (kernels::layer_norm_threads / grid.threads));
  const auto by_row = [](const View& column) {
    return kernels::RowNumbers{static_cast<const float*>(column.data),
                               static_cast<uint32_t>(column ? column.strides[0] * sizeof(float) : 0)};
  };
  float* partials = nullptr;
  if (problem.product_sum) partials = static_cast<float*>(launch.scratch(2 * length * grid.blocks_x * sizeof(float)));
  launch.run(lookups.layer_norm_backward(in.dtype, problem.gradient.dtype), grid,
             kernels::LayerNormGradientArguments{.in = in.data,
                                                 .gradient = problem.gradient.data,
                                                 .earlier = problem.adds_to_out ? problem.out.data : nullptr,
                                                 .out = problem.out.data,
                                                 .weight = numbers_of(problem.weight),
                                                 .centres = by_row(problem.saved),
                                                 .residuals = by_row(problem.residuals),
                                                 .scales = by_row(problem.scales),
                                                 .partials = partials,
                                                 .rows = rows,
                                                 .length = static_cast<uint32_t>(length),
                                                 .reciprocal_length = 1 / static_cast<float>(length)});
  if (partials == nullptr) return true;
  run_totals(launch,
             {{numbers_of(problem.product_sum), numbers_of(problem.gradient_sum)}, partials, grid.blocks_x, length});
  return true;
}

}  // namespace wick::detail
