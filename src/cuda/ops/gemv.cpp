// Products of a few rows: which kernel takes one, and in what grid. Neither depends on the activation, so a product
// has the same sums with and without one.

#include "src/cuda/ops/gemv.h"

#include <algorithm>

#include "kernels/cuda/gemv.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/products.h"
#include "src/cuda/ops/tensor_cores.h"
#include "src/cuda/plans/loop_plans.h"
#include "src/cuda/plans/plans.h"

namespace wick::detail {
namespace {

using namespace kernels;

/// Few blocks, or none, split k here, so a longer one goes to the kernels that split it further.
constexpr int64_t longest_k = 1 << 15;
/// A larger matrix would push its own start out of the cache.
constexpr int64_t most_prefetched_bytes = 16 << 20;
/// Narrower pieces of the rows of `b` cost more requests than the added blocks make up for.
constexpr int64_t least_row_bytes = 64;

/// One row goes to the tensor cores from these sizes of `b` on. Below them, the plain kernel has all of its loads in
/// flight at once, and is spread over more multiprocessors.
constexpr int64_t least_tensor_bytes_along_k = 2 << 20, least_tensor_bytes_along_n = 6 << 20;
/// The cache is not much faster than memory. So it is enough to prefetch what a grid asks for first, and the rest
/// streams in meanwhile.
constexpr int64_t tensor_prefetched_bytes = 4 << 20;
/// Adding up blocks' results takes as long as one block needs to read about this much.
constexpr int64_t least_split_bytes = 128 << 10;

/// Whether lines of `length` elements, which start `stride` apart, consist of aligned vectors.
bool has_whole_vectors(const View& matrix, int64_t length, int64_t stride) {
  return (address_of(matrix.data) | (length | stride) * element_size(matrix.dtype)) % vector_bytes == 0;
}

/// The sizes and layout of a product.
struct FewRows {
  explicit FewRows(const Gemm& product)
      : m(product.a.shape[1]),
        k(product.a.shape[2]),
        n(product.b.shape[2]),
        item_bytes(static_cast<int64_t>(element_size(product.a.dtype))),
        along_k(product.b.strides[1] == 1),
        b_stride(product.b.strides[along_k ? 2 : 1]),
        b_has_vectors(has_whole_vectors(product.b, along_k ? k : n, b_stride)),
        a_has_vectors(product.a.strides[2] == 1 && has_whole_vectors(product.a, k, m == 1 ? 0 : product.a.strides[1])) {
  }

  int64_t b_bytes() const { return n * k * item_bytes; }
  int row_groups() const { return static_cast<int>(divide_up(m, tensor_gemv_group)); }

  int64_t m, k, n, item_bytes;
  bool along_k;
  int64_t b_stride;
  bool b_has_vectors, a_has_vectors;
};

bool has_no_extras(const Gemm& product) {
  const DType dtype = product.a.dtype;
  return product.out.shape[0] == 1 && product.out.dtype == dtype && !product.row_sums && !product.column_sums &&
         !product.accumulate && is_floating_point(dtype) && dtype != float64 && product.a.shape[2] <= longest_k &&
         product.b.shape[2] <= INT32_MAX;
}

bool suits_tensor_cores(const FewRows& sizes) {
  return sizes.item_bytes == 2 && sizes.m <= tensor_gemv_rows && sizes.a_has_vectors && sizes.b_has_vectors &&
         (sizes.m > 1 || sizes.b_bytes() >= (sizes.along_k ? least_tensor_bytes_along_k : least_tensor_bytes_along_n));
}

bool suits_plain_kernel(const Gemm& product, const FewRows& sizes) {
  // The general kernel is slow enough at 16 bits that reading `b` again for more rows wins.
  return sizes.m <= gemv_rows || (sizes.m <= 8 * gemv_rows && sizes.item_bytes == 2 && !is_large(product));
}

int64_t power_within(int64_t value, int64_t least, int64_t most) { return std::clamp(power_above(value), least, most); }

GemvArguments arguments_of(const Gemm& product, const FewRows& sizes) {
  return {.out = product.out.data,
          .addend = addend_of(product),
          .a = product.a.data,
          .b = product.b.data,
          .bias = product.bias.data,
          .a_stride = product.a.strides[1],
          .a_k_stride = product.a.strides[2],
          .b_stride = sizes.b_stride,
          .m = static_cast<uint32_t>(sizes.m),
          .n = static_cast<uint32_t>(sizes.n),
          .k = static_cast<uint32_t>(sizes.k),
          .activation = product.activation};
}

void run_plain(Launch& launch, const Gemm& product, const FewRows& sizes) {
  const bool has_vectors = sizes.b_has_vectors && (sizes.a_has_vectors || !sizes.along_k);
  const Variant loads = has_vectors ? Variant::vector : Variant::strided;
  const int width = width_of(loads, sizes.item_bytes);
  int64_t lanes, jobs;
  if (sizes.along_k) {
    lanes = power_within(divide_up(sizes.k, width * gemv_batch), warp_size, block_size);
    jobs = block_size / lanes;
  } else {
    // A block's rows are as wide as leaves each multiprocessor a block.
    const int64_t fitting = sizes.n / width / launch.limits().multiprocessors;
    jobs = power_within(divide_up(fitting + 1, 2), least_row_bytes / (width * sizes.item_bytes), gemv_most_jobs(width));
    lanes = power_within(divide_up(sizes.k, gemv_batch), block_size / jobs, gemv_threads / jobs);
  }
  GemvArguments arguments = arguments_of(product, sizes);
  arguments.lanes = {log2_of(lanes), log2_of(sizes.along_k ? 1 : jobs)};
  arguments.prefetches = sizes.m <= gemv_rows && sizes.b_bytes() <= most_prefetched_bytes;
  launch.run(launch.kernels().gemv().product(product.a.dtype, sizes.along_k, loads, sizes.m == 1),
             {.blocks_x = static_cast<uint32_t>(divide_up(sizes.n, jobs * (sizes.along_k ? 1 : width))),
              .blocks_y = static_cast<uint32_t>(divide_up(sizes.m, gemv_rows)),
              .threads = static_cast<uint32_t>(lanes * jobs)},
             arguments);
}

/// How the tensor cores' kernel divides a product.
struct TensorPlan {
  int64_t tiles_per_block, warps_per_tile, splits, prefetched_bytes;
};

/// Where it can, the grid has at most one block for each multiprocessor. Every block then has the same share, and the
/// next kernel can start early beside them.
TensorPlan plan_on_tensor_cores(const FewRows& sizes, int64_t multiprocessors) {
  const int64_t columns = tensor_gemv_columns(sizes.along_k), tiles = divide_up(sizes.n, columns);
  // Each column of a block needs a thread.
  const int64_t least_warps = divide_up(columns, warp_size), most_tiles = tensor_gemv_parts / least_warps;
  // A longer grid has small blocks, so that its last ones are soon done.
  const bool is_one_wave = tiles <= multiprocessors * most_tiles;
  const int64_t tiles_per_block = is_one_wave ? power_above(divide_up(tiles, multiprocessors)) : most_tiles / 4;
  const int64_t batches = divide_up(sizes.k, tensor_gemv_depth(sizes.along_k, sizes.row_groups()));
  const int64_t blocks = divide_up(tiles, tiles_per_block), block_bytes = sizes.b_bytes() / blocks;
  const int64_t splits = block_bytes <= least_split_bytes ? 1 : 2 * block_bytes / least_split_bytes;
  return {.tiles_per_block = tiles_per_block,
          .warps_per_tile = power_within(batches, least_warps, tensor_gemv_parts / tiles_per_block),
          .splits = std::clamp<int64_t>(std::min(splits, multiprocessors / blocks), 1, tensor_gemv_parts),
          .prefetched_bytes = is_one_wave ? tensor_prefetched_bytes : 0};
}

/// The first terms of every column, in about that many bytes.
GemvPrefetch plan_prefetch(const FewRows& sizes, int64_t bytes, int64_t blocks) {
  constexpr int64_t term_unit = 64;  // Whole cache lines.
  const int64_t terms = std::min(sizes.k, bytes / (sizes.n * sizes.item_bytes) / term_unit * term_unit);
  if (terms == 0) return {};
  const int64_t lines = sizes.along_k ? sizes.n : terms;
  return {.lines = static_cast<uint32_t>(lines),
          .lines_per_block = static_cast<uint32_t>(divide_up(lines, blocks)),
          .bytes_per_line = static_cast<uint32_t>((sizes.along_k ? terms : sizes.n) * sizes.item_bytes)};
}

const Kernel& tensor_kernel(const Launch& launch, const Gemm& product, const FewRows& sizes) {
  return launch.kernels().gemv().on_tensor_cores(product.a.dtype, sizes.along_k, sizes.row_groups());
}

void run_on_tensor_cores(Launch& launch, const Gemm& product, const FewRows& sizes, const TensorPlan& plan) {
  const int64_t block_columns = plan.tiles_per_block * tensor_gemv_columns(sizes.along_k);
  const int64_t blocks = divide_up(sizes.n, block_columns), warps = plan.tiles_per_block * plan.warps_per_tile;
  GemvArguments arguments = arguments_of(product, sizes);
  arguments.lanes = {log2_of(plan.warps_per_tile * warp_size), 0};
  arguments.block_columns_log2 = log2_of(block_columns);
  arguments.prefetch = plan_prefetch(sizes, plan.prefetched_bytes, blocks * plan.splits);
  if (plan.splits > 1) {
    const int64_t partials = blocks * plan.splits * sizes.m * block_columns;
    arguments.partials = static_cast<float*>(launch.scratch(partials * sizeof(float)));
    arguments.counters = launch.counters();
  }
  launch.run(
      tensor_kernel(launch, product, sizes),
      {.blocks_x = static_cast<uint32_t>(blocks),
       .blocks_y = static_cast<uint32_t>(plan.splits),
       .threads = static_cast<uint32_t>(warps * warp_size),
       .shared_bytes = static_cast<uint32_t>(warps * sizes.m * tensor_gemv_pitch(sizes.along_k) * sizeof(float))},
      arguments);
}

}  // namespace

bool run_few_rows(const Gemm& product) {
  if (!has_no_extras(product)) return false;
  const FewRows sizes(product);
  const bool may_use_tensor_cores = suits_tensor_cores(sizes), may_use_plain = suits_plain_kernel(product, sizes);
  if (!may_use_tensor_cores && !may_use_plain) return false;

  Launch launch(product.a.device());
  const bool uses_tensor_cores =
      may_use_tensor_cores && has_tensor_core_code(launch, tensor_kernel(launch, product, sizes));
  if (!uses_tensor_cores && !may_use_plain) return false;
  launch.writes(product.out);
  for (const View* view : {&product.a, &product.b, &product.bias, &product.addend}) launch.reads(*view);
  if (uses_tensor_cores) {
    run_on_tensor_cores(launch, product, sizes, plan_on_tensor_cores(sizes, launch.limits().multiprocessors));
  } else {
    run_plain(launch, product, sizes);
  }
  return true;
}

}  // namespace wick::detail
