#pragma once

// The lookup and arguments of the kernels that multiply a few rows by a matrix. They read the matrix only once, so the
// memory's bandwidth sets their speed.

#include <wick/ops/activation.h>

#include "kernels/cuda/arguments.h"

namespace wick::kernels {

inline constexpr int gemv_rows = 4;  ///< The most that a block takes. The y blocks take the others.
inline constexpr int gemv_threads = 512;
inline constexpr int gemv_batch = 3;  ///< Loads of `b` that a thread has in flight.
/// The loads of `width` elements that a block may have side by side, where `b` runs along n.
constexpr int gemv_most_jobs(int width) { return width == 1 ? warp_size : 8; }

// The kernel on tensor cores takes one or two groups of rows.
inline constexpr int tensor_gemv_group = 8;
inline constexpr int tensor_gemv_rows = 2 * tensor_gemv_group;
/// The warps in a full block, and the most blocks that split k.
inline constexpr int tensor_gemv_parts = block_size / warp_size;
/// The columns in a warp's tile. Where `b` runs along n, they are a cache line.
constexpr int tensor_gemv_columns(bool b_along_k) { return b_along_k ? 16 : 64; }
/// The terms that a warp has in flight. For one group that is 64 KiB of `b` in a block, which is twice what a
/// multiprocessor needs to keep the fastest memory busy. Two groups have registers for half of that.
constexpr int tensor_gemv_depth(bool b_along_k, int row_groups) {
  return 4096 / tensor_gemv_columns(b_along_k) / row_groups;
}
/// Dynamic shared memory has this many floats for each row of each warp. The padding spreads rows over the banks.
constexpr int tensor_gemv_pitch(bool b_along_k) { return tensor_gemv_columns(b_along_k) + 4; }

/// The starts of the first lines of `b`, which the blocks share out in their order.
struct GemvPrefetch {
  uint32_t lines, lines_per_block, bytes_per_line;
};

/// `out = activation(a b + bias + addend)`. An x block makes some columns, whose `lanes` split k. Blocks ask for `b`
/// while the kernel before them still runs.
struct GemvArguments {
  void* out;
  Addend addend;
  const void *a, *b, *bias;
  int64_t a_stride, a_k_stride;
  int64_t b_stride;  ///< Along the dimension whose stride is not 1.
  uint32_t m, n, k;
  Lanes lanes = {};
  Activation activation;
  bool prefetches = false;  ///< For `product`: whether each block asks for all of its part.

  // For `on_tensor_cores`, where a job is a tile, and the y blocks split k too.
  uint8_t block_columns_log2 = 0;
  GemvPrefetch prefetch = {};
  float* partials = nullptr;     ///< With y blocks: a number for each result of each block.
  uint32_t* counters = nullptr;  ///< With y blocks: one per x block.
};

struct GemvKernels {
  /// For any float but float64. `loads` is `vector` if `b` has aligned lines, and with `b_along_k` if `a` has too.
  const Kernel& (*product)(DType, bool b_along_k, Variant loads, bool one_row);
  /// For 16-bit floats whose lines are whole vectors, where `a` runs along k. Code for GPUs before 8.0 is empty.
  const Kernel& (*on_tensor_cores)(DType, bool b_along_k, int row_groups);
};

}  // namespace wick::kernels
