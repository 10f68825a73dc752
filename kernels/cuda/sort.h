#pragma once

// The kernels that sort and search, and those that scatter in sorted order.

#include "kernels/cuda/arguments.h"
#include "kernels/order.h"

namespace wick::kernels {

/// Items that a thread of a sorting network holds: three levels of the network for each trip to shared memory.
inline constexpr int network_items = 8;
/// The longest row that one block sorts: 48 KiB of 64-bit keys with their positions.
inline constexpr int network_limit = 4096;

/// Keys have 32 bits, or 64 for elements of that size.
constexpr size_t key_bytes(size_t item_bytes) { return item_bytes == 8 ? 8 : 4; }
/// The keys that a block ranks at once in a radix pass, or keeps as candidates in a selection.
constexpr int sort_tile(size_t item_bytes) { return 16384 / static_cast<int>(key_bytes(item_bytes)); }

/// Contiguous rows of elements, and where each was in the first input.
struct SortBuffers {
  void* values;
  void* positions;  ///< uint32, or int64 in the last output. Null for the first input, and if they are not wanted.
};

/// For each digit of a radix pass, the elements that come before a tile's first with that digit, in four parts.
struct DigitCounts {
  /// A thread loads this many counts at once, so adding up a group of spans takes it one wait for memory.
  static constexpr uint32_t group_spans = 32;

  uint32_t groups;      ///< Of spans, in a row.
  uint32_t* in_row;     ///< [rows, digit_values]: those with lower digits.
  uint32_t* in_groups;  ///< [rows, groups, digit_values]: those in earlier groups.
  uint32_t* in_spans;   ///< [rows, spans, digit_values]: those in earlier spans of the group.
  uint32_t* in_tiles;   ///< [rows, tiles, digit_values]: those in earlier tiles of the span.
  uint32_t* are_same;   ///< One per row: whether all its elements have the same digit.
  uint32_t* counters;   ///< One per group and then one per row, if rows have several spans.
};

/// Takes `rows` of `length` and gives `count` of each. A block takes several rows, a span of one, or a tile.
struct SortArguments {
  SortBuffers in;
  SortBuffers out;
  DigitCounts before;
  KeyRule rule;
  uint64_t rows;
  uint32_t length;
  uint32_t count;
  uint32_t spans;
  uint32_t tiles;  ///< Of a row, in a radix pass.
  uint32_t span_tiles;
  uint32_t shift;     ///< Of a radix pass's digit.
  uint32_t row_log2;  ///< Of the power of two that `network` pads a row to.
  uint32_t item_bytes;
  bool is_last;
};

/// See `FlagSearch`. A warp takes a run.
struct FlagArguments {
  const uint8_t* flags;
  int64_t* counts;
  int64_t* positions;
  uint64_t length;
  uint32_t run;
  int32_t rank;
  Divisor<uint64_t> sizes[max_rank];
};

/// See `IndexOffsets`. A thread takes an index.
struct OffsetArguments {
  int64_t* offsets;
  const int64_t* index;
  uint64_t count;
  int64_t size;
  int64_t step;
  bool is_first;
  IndexFault* fault;
  const char* op;
};

/// See `FlagCheck`. A thread takes a flag.
struct FlagCheckArguments {
  const uint8_t* flags;
  uint64_t count;
  IndexFault* fault;
};

/// See `WeightSearch`. A thread takes a fraction.
struct WeightArguments {
  int64_t* indices;
  const double* fractions;
  const double* sums;
  const double* lightest;
  uint64_t draws;
  Divisor<uint64_t> count;
  int64_t length;
  IndexFault* fault;
  const char* op;
};

/// How far the selection of a rank has come in one row.
struct RankProgress {
  uint64_t prefix;  ///< The digits of the key that are known.
  uint64_t rank;    ///< Among the keys that begin with those.
};

/// Where the blocks that share a row gather what they have counted. It starts as zeros.
struct RankTotals {
  int64_t counts[digit_values];
  uint64_t leads[digit_values];  ///< From each digit's first element to the end of the row.
  uint64_t has_nan;
  RankProgress progress;
};

/// See `RankSelection`. A block takes a span of a row.
struct RankArguments {
  int64_t* positions;
  const void* in;
  RankTotals* totals;  ///< One per row if rows have several spans, as are the `counters`.
  uint32_t* counters;
  KeyRule rule;
  uint64_t length;
  uint64_t rank;
  uint64_t span_length;
  uint32_t spans;
  uint32_t item_bytes;
  int32_t shift;  ///< Of the first digit that this launch finds.
  bool nan_wins;
};

/// See `SortedSearch`.
struct SearchArguments {
  int64_t* places;
  const void* values;
  const void* sorted;
  uint64_t count;
  int64_t length;
  Divisor<uint64_t> values_per_list;
  bool right;
};

inline constexpr int histogram_batch = 8;  ///< Values that a thread loads at once.
inline constexpr int histogram_tile = histogram_batch * block_size;

/// See `Histogram`. The blocks take tiles in turn.
struct HistogramArguments {
  void* totals;
  const void* values;
  const void* weights;
  const void* range;
  double low, high;
  uint64_t count;
  int64_t bins;
  uint32_t copies;  ///< Of the bins in a block's shared memory: a power of two, or 0.
  DType dtype, weight_dtype;
  IndexFault* fault;
  const char* op;
};

/// See `MaskedMove`.
struct MaskedMoveArguments {
  void* out;
  const void* in;
  const void* list;
  const uint8_t* flags;
  const int64_t* counts;
  uint64_t length;
  uint64_t list_length;
  uint32_t run;
  uint32_t item_bytes;
  bool packs;  ///< `out` is the list.
};

/// Entries that a thread adds up. It leaves two for the next level, which so has a sixteenth of the length.
inline constexpr int run_chunk = 32;

/// [entries, lines]: indices in order, each with a sum in the compute type.
struct PartialSums {
  int64_t* keys;
  void* sums;
};

/// Scatters along `lines` lines of `length` entries, whose indices have been sorted.
struct SortedScatterArguments {
  void* out;
  const void* in;
  const int64_t* keys;   ///< Contiguous along a line, as is `order`.
  const int64_t* order;  ///< Where each key's element is in its line of `in`.
  PartialSums given;     ///< After the first level, these stand in for the three above.
  PartialSums left;      ///< Null at the last level.
  uint64_t jobs;
  uint64_t length;
  Divisor<uint64_t> lines;
  int64_t size;  ///< Of the indexed dimension.
  int64_t out_stride;
  int64_t in_stride;
  uint32_t item_bytes;
  bool multiplies;  ///< The sums are products.
  IndexFault* fault;
  const char* op;
  Walk<uint64_t, 3> walk;  ///< Over the lines: `in`, `out`, `keys`.
};

struct SortKernels {
  // These take `SortArguments`.
  const Kernel& (*network)(size_t item_bytes);
  const Kernel& (*select)(size_t item_bytes);  ///< Gives `count`, at most `block_size`, of each span.
  const Kernel& (*count_digits)(size_t item_bytes);
  const Kernel& (*place_digits)(size_t item_bytes);  ///< A block for each tile.

  const Kernel& (*find_flags)();   ///< `FlagArguments`
  const Kernel& (*add_offsets)();  ///< `OffsetArguments`
  const Kernel& (*check_flags)();  ///< `FlagCheckArguments`
  const Kernel& (*draw)();         ///< `WeightArguments`

  const Kernel& (*select_rank)(size_t item_bytes);  ///< `RankArguments`
  const Kernel& (*search_sorted)(DType);            ///< `SearchArguments`
  const Kernel& (*count_bins)(bool is_weighted);    ///< `HistogramArguments`
  const Kernel& (*move_masked)();                   ///< `MaskedMoveArguments`

  // These take `SortedScatterArguments`.
  const Kernel& (*add_runs)(DType);  ///< For floats, and for integers of up to 16 bits.
  const Kernel& (*keep_last)();
};

}  // namespace wick::kernels
