#pragma once

// The struct that each kernel family takes, and the constants that a kernel and its plan must agree on.

#include <wick/ops/activation.h>

#include "kernels/cuda/library.h"
#include "kernels/cuda/walk.h"

namespace wick::kernels {

inline constexpr int warp_size = 32;
inline constexpr int block_size = 256;   ///< Threads, unless a family says otherwise.
inline constexpr int vector_bytes = 16;  ///< The widest access, and the only one that reaches memory speed.

/// Elements in one access.
constexpr int width_of(Variant variant, size_t element_bytes) {
  return variant == Variant::vector ? vector_bytes / static_cast<int>(element_bytes) : 1;
}

struct CopySmallArguments {
  std::byte* to;
  const std::byte* from;
  uint32_t bytes;
  uint32_t unit;     ///< Bytes per thread: 16, 4 or 1, to which both pointers are aligned.
  uint32_t* landed;  ///< If not null, a word of host memory to set once the bytes are there. Only for one block.
};

struct FillArguments {
  std::byte* out;
  uint64_t bytes;
  uint64_t pattern;  ///< The element, repeated.
};

struct ArangeArguments {
  void* out;
  uint64_t count;
  uint64_t start;  ///< The bits of an int64 or a double, as is `step`.
  uint64_t step;
  bool integers;
};

struct RandomArguments {
  void* out;
  uint64_t count;
  Draw draw;
};

/// Elements that one Philox block makes.
constexpr int random_width(Distribution distribution, size_t element_bytes) {
  return distribution == Distribution::permutation ? 1 : element_bytes == 8 ? 2 : 4;
}

inline constexpr int transpose_tile = 64;

/// Per batch entry, `out[row * out_pitch + column] = in[column * in_pitch + row]`.
struct TransposeArguments {
  void* out;
  const void* in;
  uint64_t rows, columns;
  uint64_t out_pitch, in_pitch;
  Divisor<uint32_t> row_tiles, column_tiles;
  Walk<uint64_t, 2, max_rank - 2> batch;
};

/// How a block shares out jobs, such as rows to reduce: `count()` threads, its lanes, work on each. They are either
/// neighbours, or as far apart as the block has jobs, so that neighbouring threads read neighbouring memory.
struct Lanes {
  uint8_t count_log2;
  uint8_t stride_log2;

  WICK_HD uint32_t count() const { return 1u << count_log2; }
  WICK_HD uint32_t stride() const { return 1u << stride_log2; }
  WICK_HD uint32_t lane_of(uint32_t thread) const { return (thread >> stride_log2) & (count() - 1); }
  WICK_HD uint32_t job_of(uint32_t thread) const {
    return stride_log2 == 0 ? thread >> count_log2 : thread & (stride() - 1);
  }
};

/// Loads that a reducing thread has in flight at once.
inline constexpr int reduce_batch = 4;

inline constexpr int gemm_tile_rows = 32;
inline constexpr int gemm_slice = 16;  ///< How much of k a warp takes at a time.
/// Puts the four lines of a slice that a warp stores at once in different banks.
inline constexpr int gemm_padding = 8;

constexpr int gemm_tile_columns(bool wide) { return wide ? 32 : 16; }
/// Numbers in a block's result: its tile, then its row sums.
constexpr int gemm_results(bool wide) { return gemm_tile_rows * (gemm_tile_columns(wide) + 1); }
/// Numbers in each warp's part of the dynamic shared memory.
constexpr int gemm_warp_area(bool wide) {
  return gemm_slice * (gemm_tile_rows + gemm_tile_columns(wide) + 2 * gemm_padding);
}

struct GemmOperand {
  const void* data;
  int64_t batch_stride;
  int64_t stride;  ///< Along m or n.
  int64_t k_stride;
};

/// What is added to a product once that is rounded. `data` is null if there is none.
struct Addend {
  const void* data;
  int64_t row_stride;
};

/// An x block makes one tile of one batch entry. The grid's y blocks, and each block's warps, split k.
struct GemmArguments {
  void* out;
  const void* bias;
  void* row_sums;
  Addend addend;
  void* partials;      ///< With y blocks: `gemm_results` for each block.
  uint32_t* counters;  ///< With y blocks: one per x block.
  GemmOperand a, b;
  int64_t m, n, k;
  Divisor<uint32_t> row_tiles, column_tiles;
  Activation activation;
  bool accumulate;
  bool float32_out;  ///< `out` and `row_sums` are float32 beside 16-bit factors.
};

inline constexpr int index_items = 4;  ///< Per thread, from one row. Each waits for two loads in turn.

/// `count` threads move items between `listed`, which has the shape of the index, and the places in `indexed` that it
/// names.
struct IndexArguments {
  void* listed;
  void* indexed;
  const int64_t* index;
  uint64_t count;
  int64_t size;  ///< Of the indexed dimension, as is `stride`.
  int64_t stride;
  IndexFault* fault;
  const char* op;
  uint64_t row_length;
  uint64_t row_threads;    ///< Also the distance between a thread's items.
  Walk<uint64_t, 4> walk;  ///< `listed`, `indexed` but for that dimension, `index`, and the place in the row.
  bool wraps;              ///< Whether a negative index counts from the end.
  ScatterOp merge;         ///< For the kernels of `scatter_add`, which also take the other ways to combine.
};

}  // namespace wick::kernels
