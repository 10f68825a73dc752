// Quantised weights: the grids of their kernels, and which products are worth making straight from the blocks.

#include "kernels/cuda/quantized.h"

#include <algorithm>

#include "src/backend/problems/quantized.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

/// What every GPU gives a thread block, less the kernel's own arrays.
constexpr int64_t most_tile_bytes = (48 << 10) - 1024;
/// Tiles of this size let a multiprocessor hold several, which is more bytes in flight than the fastest memory needs.
constexpr int64_t usual_tile_bytes = 20 << 10;
/// A larger matrix would push its own start out of the cache.
constexpr int64_t most_prefetched_weight_bytes = 16 << 20;

struct QuantizedPlan {
  int64_t lanes, groups, thread_rows;

  int64_t block_rows() const { return groups * thread_rows; }
};

/// A thread rounds its span of the input once for all its rows, so it takes as many as leave the GPU enough blocks.
QuantizedPlan plan_quantized(int64_t n, int64_t spans, int64_t row_bytes, int64_t multiprocessors) {
  QuantizedPlan plan{.lanes = std::clamp<int64_t>(power_above(spans), kernels::warp_size, kernels::block_size),
                     .groups = 1,
                     .thread_rows = std::min<int64_t>(kernels::quantized_rows_at_once, most_tile_bytes / row_bytes)};
  const auto can_double = [&](int64_t most_bytes) {
    return 2 * plan.block_rows() * row_bytes <= most_bytes && n / plan.block_rows() >= 3 * multiprocessors;
  };
  const auto warps = [&] { return n / plan.thread_rows * plan.lanes / kernels::warp_size; };
  constexpr int64_t least_warps = 6;  // In each multiprocessor, so that its schedulers have another while one waits.
  while (plan.thread_rows < kernels::quantized_most_thread_rows && can_double(2 * usual_tile_bytes) &&
         warps() / 2 >= least_warps * multiprocessors) {
    plan.thread_rows *= 2;
  }
  while (plan.groups * plan.lanes < kernels::block_size && can_double(usual_tile_bytes)) plan.groups *= 2;
  return plan;
}

kernels::PackingArguments packing_of(const View& values, const QuantizedMatrix& matrix, int64_t threads) {
  return {.values = values.data,
          .blocks = static_cast<uint8_t*>(matrix.blocks.data),
          .threads = static_cast<uint64_t>(threads),
          .dtype = values.dtype,
          .format = matrix.format};
}

}  // namespace

void CudaBackend::quantize(const QuantizedMatrix& out, const View& in) {
  Launch launch(in.device());
  launch.writes(out.blocks);
  launch.reads(in);
  launch.run(launch.kernels().quantized().pack(), grid_for(out.block_count()), packing_of(in, out, out.block_count()));
}

void CudaBackend::dequantize(const View& out, const QuantizedMatrix& in) {
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in.blocks);
  const int64_t threads = out.numel() / kernels::unpacked_per_thread;
  launch.run(launch.kernels().quantized().unpack(), grid_for(threads), packing_of(out, in, threads));
}

bool CudaBackend::multiply_quantized(const QuantizedProduct& product) {
  const int64_t m = product.out.shape[0], n = product.out.shape[1], row_bytes = product.weight.row_bytes();
  if (m > QuantizedProduct::most_rows_on_gpu || row_bytes > most_tile_bytes || n > INT32_MAX ||
      reinterpret_cast<uintptr_t>(product.input.data) % kernels::vector_bytes != 0) {
    return false;
  }
  Launch launch(product.out.device());
  launch.writes(product.out);
  for (const View* view : {&product.input, &product.weight.blocks, &product.bias, &product.addend}) launch.reads(*view);
  const int64_t spans = product.input.shape[1] / kernels::span_elements;
  const QuantizedPlan plan = plan_quantized(n, spans, row_bytes, launch.limits().multiprocessors);
  launch.run(launch.kernels().quantized().product(),
             {.blocks_x = static_cast<uint32_t>(divide_up(n, plan.block_rows())),
              .threads = static_cast<uint32_t>(plan.lanes * plan.groups),
              .shared_bytes = static_cast<uint32_t>(plan.block_rows() * row_bytes + kernels::quantized_tile_padding)},
             kernels::QuantizedProductArguments{.out = product.out.data,
                                                .input = product.input.data,
                                                .bias = product.bias.data,
                                                .addend = product.addend.data,
                                                .weight = static_cast<const uint8_t*>(product.weight.blocks.data),
                                                .m = static_cast<uint32_t>(m),
                                                .n = static_cast<uint32_t>(n),
                                                .spans = static_cast<uint32_t>(spans),
                                                .row_bytes = static_cast<uint32_t>(row_bytes),
                                                .thread_rows = static_cast<uint32_t>(plan.thread_rows),
                                                .block_rows = static_cast<uint32_t>(plan.block_rows()),
                                                .lanes_log2 = log2_of(plan.lanes),
                                                .prefetches = n * row_bytes <= most_prefetched_weight_bytes,
                                                .dtype = product.out.dtype,
                                                .format = product.weight.format});
  return true;
}

}  // namespace wick::detail
