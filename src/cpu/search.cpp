// Finding the element of a rank, searching sorted lists, counting into bins, and moving the elements that a mask marks.

#include "src/cpu/search.h"

#include <algorithm>

#include "kernels/bins.h"
#include "kernels/order.h"
#include "src/core/parallel.h"
#include "src/cpu/cpu_backend.h"

namespace wick::detail::host {
namespace {

/// A radix selection. Each pass counts the next digit of the keys that begin with the digits found so far.
template <class Item>
int64_t position_of_rank(const Item* row, int64_t length, int64_t rank, const kernels::KeyRule rule) {
  uint64_t prefix = 0;
  for (int shift = 8 * sizeof(Item) - kernels::digit_bits; shift >= 0; shift -= kernels::digit_bits) {
    int64_t counts[kernels::digit_values] = {};
    for (int64_t i = 0; i < length; ++i) {
      const uint64_t digits = rule.key<uint64_t>(row[i]) >> shift;
      if (digits >> kernels::digit_bits == prefix) ++counts[digits % kernels::digit_values];
    }
    int digit = 0;
    while (digit + 1 < kernels::digit_values && rank >= counts[digit]) rank -= counts[digit++];
    prefix = prefix << kernels::digit_bits | digit;
  }
  int64_t position = 0;
  while (position + 1 < length && rule.key<uint64_t>(row[position]) != prefix) ++position;
  return position;
}

template <class T>
void search_sorted_lists(const SortedSearch& problem) {
  constexpr int batch = kernels::search_batch;
  const int64_t per_list = problem.values.shape[1], length = problem.sorted.shape[1];
  parallel_for(problem.values.numel(), costly_grain, [&](int64_t first, int64_t end) {
    for (; first < end; first += batch) {
      T values[batch];
      const T* lists[batch];
      for (int i = 0; i < batch; ++i) {
        const int64_t job = std::min(first + i, end - 1);
        values[i] = static_cast<const T*>(problem.values.data)[job];
        lists[i] = static_cast<const T*>(problem.sorted.data) + (job < per_list ? 0 : job / per_list * length);
      }
      int64_t places[batch];
      kernels::find_places(places, lists, length, values, problem.right);
      std::copy_n(places, std::min<int64_t>(batch, end - first), static_cast<int64_t*>(problem.places.data) + first);
    }
  });
}

/// Writes the bins of `count` values, with -1 for each that is left out.
template <class T>
void find_bins(int64_t* found, const Histogram& problem, int64_t first, int64_t count) {
  const T* values = static_cast<const T*>(problem.values.data) + first;
  const int64_t bins = problem.totals.numel();
  if constexpr (std::is_floating_point_v<T>) {
    const auto* range = static_cast<const T*>(problem.range.data);
    const auto parts = problem.range
                           ? kernels::EqualBins<T>::of(range[0], range[1], bins)
                           : kernels::EqualBins<T>::of(static_cast<T>(problem.low), static_cast<T>(problem.high), bins);
    for (int64_t i = 0; i < count; ++i) found[i] = parts.bin_of(values[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      found[i] = values[i];
      if (found[i] < 0 || found[i] >= bins) refuse_index(found[i], bins);
    }
  }
}

void tally(const View& totals, const Histogram& problem, int64_t first, int64_t end) {
  constexpr int64_t stretch = 512;
  const DType dtype = problem.values.dtype;
  const auto find = dtype == float32   ? find_bins<float>
                    : dtype == float64 ? find_bins<double>
                    : dtype == int64   ? find_bins<int64_t>
                    : dtype == int32   ? find_bins<int32_t>
                                       : find_bins<uint8_t>;
  const View& weights = problem.weights;
  for (; first < end; first += stretch) {
    const int64_t count = std::min(stretch, end - first);
    int64_t bins[stretch];
    find(bins, problem, first, count);
    for (int64_t i = 0; i < count; ++i) {
      if (bins[i] < 0) continue;
      if (!weights) {
        ++static_cast<int64_t*>(totals.data)[bins[i]];
        continue;
      }
      static_cast<double*>(totals.data)[bins[i]] += weights.dtype == float32
                                                        ? static_cast<const float*>(weights.data)[first + i]
                                                        : static_cast<const double*>(weights.data)[first + i];
    }
  }
}

template <class Item>
void move_masked_run(const MaskedMove& problem, int64_t run) {
  const auto* flags = static_cast<const uint8_t*>(problem.flags.data);
  const auto *in = static_cast<const Item*>(problem.in.data), *list = static_cast<const Item*>(problem.list.data);
  auto* out = static_cast<Item*>(problem.out.data);
  const int64_t end = std::min((run + 1) * FlagSearch::run, problem.flags.numel()), room = problem.list_length();
  int64_t rank = run > 0 ? static_cast<const int64_t*>(problem.counts.data)[run - 1] : 0;
  for (int64_t i = run * FlagSearch::run; i < end; ++i) {
    const bool is_listed = flags[i] != 0 && rank < room;
    if (problem.list) {
      out[i] = *(is_listed ? list + rank : in + i);
    } else if (is_listed) {
      out[rank] = in[i];
    }
    rank += is_listed;
  }
}

}  // namespace

void solve_on_cpu(const RankSelection& problem) {
  wait_for(problem.positions, {&problem.in});
  const int64_t length = problem.in.shape[1];
  const auto rule = kernels::KeyRule::of(problem.in.dtype, /*descending=*/false);
  parallel_for(problem.in.shape[0], items_per_task(costly_grain, length), [&](int64_t row, int64_t end) {
    kernels::with_unsigned(element_size(problem.in.dtype), [&]<class Item>() {
      for (; row < end; ++row) {
        const Item* items = static_cast<const Item*>(problem.in.data) + row * length;
        int64_t first_nan = problem.nan_wins && is_floating_point(problem.in.dtype) ? 0 : length;
        while (first_nan < length && !rule.is_nan<uint64_t>(items[first_nan])) ++first_nan;
        static_cast<int64_t*>(problem.positions.data)[row] =
            first_nan < length ? first_nan : position_of_rank(items, length, problem.rank, rule);
      }
    });
  });
}

void solve_on_cpu(const SortedSearch& problem) {
  wait_for(problem.places, {&problem.values, &problem.sorted});
  const DType dtype = problem.values.dtype;
  if (dtype == int32) return search_sorted_lists<int32_t>(problem);
  if (dtype == int64) return search_sorted_lists<int64_t>(problem);
  dtype == float32 ? search_sorted_lists<float>(problem) : search_sorted_lists<double>(problem);
}

void solve_on_cpu(const Histogram& problem) {
  wait_for(problem.totals, {&problem.values, &problem.weights, &problem.range});
  constexpr int64_t most_pieces = 64;
  const int64_t count = problem.values.numel(), bins = problem.totals.numel();
  const int64_t piece = std::max({cheap_grain, 8 * bins, divide_up(count, most_pieces)});
  if (count <= piece) return tally(problem.totals, problem, 0, count);

  // Each piece has bins of its own, on cache lines of its own.
  constexpr int64_t gap = 8;
  const Temporary memory({divide_up(count, piece), bins + gap}, problem.totals.dtype);
  const View partials = narrowed(memory.view(), 1, 0, bins);
  cpu_backend().fill(memory.view(), 0);
  parallel_for(count, piece, [&](int64_t begin, int64_t end) {
    tally(narrowed(partials, 0, begin / piece, 1), problem, begin, end);
  });
  cpu_backend().reduce(ReduceOp::sum, reshaped(problem.totals, {1, bins}), partials);
}

void solve_on_cpu(const MaskedMove& problem) {
  wait_for(problem.out, {&problem.in, &problem.list, &problem.flags, &problem.counts});
  parallel_for(problem.counts.numel(), cheap_grain / FlagSearch::run, [&](int64_t run, int64_t end) {
    kernels::with_unsigned(element_size(problem.in.dtype), [&]<class Item>() {
      for (; run < end; ++run) move_masked_run<Item>(problem, run);
    });
  });
}

}  // namespace wick::detail::host
