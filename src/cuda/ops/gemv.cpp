#include "src/cuda/ops/gemv.h"

#include <algorithm>

#include "kernels/cuda/gemv.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/loop_plans.h"
#include "src/cuda/ops/plans.h"

namespace wick::detail {
namespace {

using namespace kernels;

/// Blocks do not split k, so a longer one goes to the kernels that do.
constexpr int64_t longest_k = 1 << 15;
/// A larger matrix would push its own start out of the cache.
constexpr int64_t most_prefetched_bytes = 16 << 20;
/// Narrower pieces of the rows of `b` cost more requests than the added blocks make up for.
constexpr int64_t least_row_bytes = 64;

bool has_few_rows(const Gemm& product) {
  const DType dtype = product.a.dtype;
  const int64_t m = product.a.shape[1], k = product.a.shape[2], n = product.b.shape[2];
  const bool is_plain = product.out.shape[0] == 1 && product.out.dtype == dtype && !product.row_sums &&
                        !product.column_sums && !product.preactivation && !product.accumulate;
  if (!is_plain || !is_floating_point(dtype) || dtype == float64 || k > longest_k || n > INT32_MAX) return false;
  // The general kernel is slow enough at 16 bits that reading `b` again for more rows wins.
  return m <= gemv_rows || (m <= 8 * gemv_rows && dtype != float32 && !is_large(product));
}

int64_t power_within(int64_t value, int64_t least, int64_t most) { return std::clamp(power_above(value), least, most); }

}  // namespace

bool run_few_rows(const Gemm& product) {
  if (!has_few_rows(product)) return false;
  const View &a = product.a, &b = product.b;
  const int64_t m = a.shape[1], k = a.shape[2], n = b.shape[2];
  const auto item_bytes = static_cast<int64_t>(element_size(a.dtype));
  const bool along_k = b.strides[1] == 1;
  const int64_t b_stride = b.strides[along_k ? 2 : 1];
  uintptr_t boundaries = address_of(b.data) | (b_stride | (along_k ? k : n)) * item_bytes;
  if (along_k) boundaries |= a.strides[2] != 1 ? 1 : address_of(a.data) | (m == 1 ? 0 : a.strides[1]) * item_bytes;
  const Variant loads = boundaries % vector_bytes == 0 ? Variant::vector : Variant::strided;
  const int width = width_of(loads, item_bytes);

  Launch launch(a.device());
  launch.writes(product.out);
  for (const View* view : {&a, &b, &product.bias}) launch.reads(*view);
  int64_t lanes, jobs;
  if (along_k) {
    lanes = power_within(divide_up(k, width * gemv_batch), warp_size, block_size);
    jobs = block_size / lanes;
  } else {
    // A block's rows are as wide as leaves each multiprocessor a block.
    const int64_t fitting = n / width / launch.limits().multiprocessors;
    jobs = power_within(divide_up(fitting + 1, 2), least_row_bytes / (width * item_bytes), gemv_most_jobs(width));
    lanes = power_within(divide_up(k, gemv_batch), block_size / jobs, gemv_threads / jobs);
  }
  const GemvArguments arguments{.out = product.out.data,
                                .a = a.data,
                                .b = b.data,
                                .bias = product.bias.data,
                                .a_stride = a.strides[1],
                                .a_k_stride = a.strides[2],
                                .b_stride = b_stride,
                                .m = static_cast<uint32_t>(m),
                                .n = static_cast<uint32_t>(n),
                                .k = static_cast<uint32_t>(k),
                                .lanes = {log2_of(lanes), log2_of(along_k ? 1 : jobs)},
                                .activation = product.activation,
                                .prefetches = m <= gemv_rows && n * k * item_bytes <= most_prefetched_bytes};
  launch.run(launch.kernels().gemv().product(a.dtype, along_k, loads, m == 1),
             {.blocks_x = static_cast<uint32_t>(divide_up(n, jobs * (along_k ? 1 : width))),
              .blocks_y = static_cast<uint32_t>(divide_up(m, gemv_rows)),
              .threads = static_cast<uint32_t>(lanes * jobs)},
             arguments);
  return true;
}

}  // namespace wick::detail
