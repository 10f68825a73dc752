#pragma once

// The arguments of the kernels that combine elements along a dimension, and the constants that their plans share.

#include "kernels/cuda/arguments.h"
#include "kernels/cuda/long_sum.h"
#include "kernels/order.h"

namespace wick::kernels {

/// Elements of eight bytes come near memory speed one at a time, so these families have no vector kernels for them.
constexpr bool has_vector_kernels(size_t element_bytes) { return element_bytes < 8; }

template <class T>
WICK_HD uint32_t elements_before_vector(const T* start) {
  return (0 - reinterpret_cast<uintptr_t>(start)) % vector_bytes / sizeof(T);
}

/// The order in which floats compete for a maximum: NaN is above all else, and +0 above -0. So the winner does not
/// depend on the order in which they meet.
template <class T>
WICK_HD bool is_larger(T a, T b) {
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return a == b ? bits_as<Word>(a) < bits_as<Word>(b) : !(a <= b) && b == b;  // NOLINT(misc-redundant-expression)
}

/// The sum of aligned, contiguous float32.
struct TotalArguments {
  float* out;
  const float* in;
  uint64_t count;
  float scale;  ///< As in `ReduceArguments`, as is `divisor`.
  SumDivisor divisor;
  FloatSum* partials;  ///< One per block, if there are several.
  uint32_t* counter;
};

/// Elements in one load. Each column has a running result of its own, so more than four would crowd the registers.
constexpr int width_of(ReduceVariant variant, size_t element_bytes) {
  const int most = width_of(Variant::vector, element_bytes);
  return variant == ReduceVariant::rows ? most : variant == ReduceVariant::strided ? 1 : most < 4 ? most : 4;
}

/// Loads of one array in a reducing thread's batch. Narrow ones need more in flight to keep memory busy.
constexpr int batch_of(ReduceVariant variant, size_t element_bytes, int arrays) {
  return (width_of(variant, element_bytes) * element_bytes < vector_bytes ? 2 : 1) * reduce_batch / arrays;
}

inline constexpr size_t reduce_partial_bytes = 40;

/// A job is one result or, for `columns`, a load's width of them. Its elements lie in evenly spaced runs, which are cut
/// into tiles of one batch for each lane of a team. The job's teams, in all the grid's y blocks, take the tiles in
/// turn.
struct ReduceArguments {
  void* out;
  const void* in;
  void* partials;      ///< With splits: `reduce_partial_bytes` per result and split.
  uint32_t* counters;  ///< With splits: one per x block.
  uint64_t jobs;
  uint64_t tiles;  ///< Of a job.
  uint64_t run_length;
  uint64_t run_stride;
  Divisor<uint64_t> run_tiles;
  /// A mean multiplies its elements, and so its divisor, by this power of two. That keeps their sum within a float's
  /// range.
  float scale;
  SumDivisor divisor;
  bool float32_out;  ///< A sum of 16-bit floats is written as float32.
  bool smallest;     ///< Of an extreme, as is `positions`.
  bool positions;
  Lanes lanes;
  uint8_t team_log2;
  Walk<uint64_t, 2> kept;  ///< Input, then output.
  Walk<uint64_t, 1, max_rank - 1> runs;
};

/// What a scan reads and writes. A reversed one goes through all the memory backward, from the last elements on.
struct ScanArrays {
  void* out;
  const void* in;
  KeyRule rule;       ///< For the scans that find positions.
  int32_t direction;  ///< 1 or -1.
  DType dtype;        ///< Of `in`.
};

/// The most that any operator keeps about a stretch of elements.
inline constexpr size_t scan_total_bytes = 16;

/// A thread scans one segment of one column of [outer, length, inner]. Totals are [outer, segments, inner].
struct ScanArguments {
  ScanArrays arrays;  ///< With a null `out`, it writes each segment's total instead.
  void* totals;       ///< With `out`: the scan of the totals, or null if there is one segment.
  uint64_t jobs;
  uint64_t length;
  uint64_t segment_length;
  Divisor<uint64_t> inner, segments;
  bool scans_totals;  ///< The arrays hold the totals of another scan, and are never reversed.
};

inline constexpr int scan_items = 16;  ///< Of a row, for each lane.
inline constexpr int scan_tile = scan_items * block_size;

/// A block scans whole contiguous rows or, if they are longer than `scan_tile`, one tile of one.
struct RowScanArguments {
  ScanArrays arrays;
  uint64_t* totals;   ///< With several tiles to a row: twice `scan_total_bytes` for each, all zero.
  uint32_t* counter;  ///< Likewise; it hands out the tiles in order.
  uint64_t rows;
  uint64_t length;
  Divisor<uint32_t> tiles;  ///< Of a row.
  Lanes lanes;
};

/// Loads, of all arrays together, that a lane keeps in registers between passes. The rest of a longer row is read
/// again.
inline constexpr int row_cache = 8;
inline constexpr int row_block_limit = 1024;

/// A job is one column of [outer, length, inner]. For `vector`, `inner` is 1; see `Row` for the alignment.
struct SoftmaxArguments {
  void* out;
  const void* in;        ///< Backward: the forward result.
  const void* gradient;  ///< Backward only.
  uint64_t jobs;
  uint64_t length;
  Divisor<uint64_t> inner;
  Lanes lanes;
  bool log;
};

template <class T>
struct LossTotals {
  LongSum<T> loss;
  LongSum<T> weight;
};

struct CrossEntropyArguments {
  void* out;  ///< The loss, or backward the logits' gradient.
  const void* logits;
  const int64_t* labels;
  const void* weight;
  void* saved;
  const void* gradient;  ///< Backward only. The next four are forward only.
  void* partials;        ///< `LossTotals` for each block, if there are several.
  uint32_t* counter;
  IndexFault* fault;
  const char* op;
  uint64_t rows;
  int64_t classes;
  int64_t ignore_index;
  Lanes lanes;
  bool reduce;
  bool mean;
  bool float32_loss;  ///< The loss, its gradient and the weight are float32 beside 16-bit logits.
};

}  // namespace wick::kernels
