#pragma once

// Sorting, searching and counting: the problems that turn on where elements stand.

#include <variant>

#include <wick/error.h>

#include "src/backend/backend.h"

namespace wick::detail {

/// The first `count` of each row in a stable order, in which NaN is highest and -0 equals 0. All are contiguous.
struct RowSort {
  View values;   ///< [rows, count], of the dtype of `in`.
  View indices;  ///< [rows, count], int64. It may be left out.
  View in;       ///< [rows, length]. On a GPU, the length is at most `gpu_length_limit`.
  bool descending = false;

  static constexpr int64_t gpu_length_limit = UINT32_MAX - 0xffff;
};

/// Finds the true flags, a run at a time. Without `positions` it counts them; with it, it lists them.
struct FlagSearch {
  View flags;  ///< Boolean and contiguous, with at least one dimension.
  /// [runs], int64. Counting writes each run's count here, and listing reads the running sums of those.
  View counts;
  View positions = {};  ///< [count, rank of `flags`], int64 and contiguous.

  static constexpr int64_t run = 2048;
};

/// Adds `step` times each index to its offset. A negative index counts from `size`. One out of range is reported as in
/// `gather`, and its offset becomes -1 for good.
struct IndexOffsets {
  View offsets;  ///< int64 and contiguous, as is `index`.
  View index;
  int64_t size;
  int64_t step;
  bool is_first;  ///< The offsets start from 0, and are not read.
};

/// For each fraction, the first position in its row whose running sum is above that fraction of the row's total. All
/// are contiguous, and float64 but for `indices`. A row that cannot be drawn from is reported as a bad index is.
struct WeightSearch {
  View indices;    ///< [rows, count], int64.
  View fractions;  ///< [rows, count], in [0, 1).
  View sums;       ///< [rows, length]. The total must be positive and finite.
  View lightest;   ///< [rows]: the least weight, which must be 0 or more.
};

/// Throws `error` if any flag is true: at once on the CPU, and on a GPU as a bad index is reported.
struct FlagCheck {
  View flags;    ///< Boolean and contiguous.
  View spoiled;  ///< The result that the error goes with. Its elements are left alone.
  const Error* error;
};

/// In each row, the first position of the value that `RowSort` would put at `rank`. Both are contiguous.
struct RankSelection {
  View positions;  ///< One int64 for each row.
  View in;         ///< [rows, length].
  int64_t rank;
  bool nan_wins;  ///< A row that has a NaN gives the first position of one, whatever the rank.
};

/// See `find_places` in kernels/order.h. All are contiguous.
struct SortedSearch {
  View places;  ///< An int64 for each value.
  View values;  ///< [lists, count]: int32, int64, float32 or float64.
  View sorted;  ///< [lists, length], of the same dtype.
  bool right;
};

/// Counts the values that fall into each bin, or adds up their weights. All are contiguous lists. An integer is its own
/// bin, and one out of range is reported as a bad index is. Floats fall into the `EqualBins` of kernels/bins.h. On a
/// GPU, the order in which weights are added is not defined.
struct Histogram {
  View totals;        ///< One for each bin, all 0 to begin with. They are float64 with weights, and else int64.
  View values;        ///< uint8, int32, int64, float32 or float64.
  View weights = {};  ///< Float32 or float64, and only for integers.
  View range = {};    ///< Two numbers with the dtype of the values, which take the place of `low` and `high`.
  double low = 0, high = 0;
};

/// Pairs the true flags, in order, with the elements of a list, as far as that reaches. With a `list`, `out` becomes
/// `in` with those elements at the true flags. Without one, `out` is the list, and takes the elements of `in` at those
/// flags. All are contiguous.
struct MaskedMove {
  View out;
  View in;    ///< An element for each flag.
  View list;  ///< It may be empty.
  View flags;
  View counts;  ///< The running sums of what a `FlagSearch` has counted.

  int64_t list_length() const { return (list ? list : out).numel(); }
};

struct Sorting : std::variant<RowSort, FlagSearch, IndexOffsets, WeightSearch, FlagCheck, RankSelection, SortedSearch,
                              Histogram, MaskedMove> {
  using variant::variant;
};

}  // namespace wick::detail
