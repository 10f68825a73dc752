// Finding the element of a rank, searching sorted lists, counting into bins, and moving the elements that a mask marks.

#include "kernels/bins.h"
#include "kernels/cuda/sort.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A radix selection. Each pass counts the next digit of the keys that begin with the digits found so far, and so finds
/// one more. Thread d looks after digit d. A block that has a whole row makes all the passes. Blocks that share a row
/// make one pass in each launch, and the last of them to finish draws the conclusion.
template <class Key>
struct SelectRank {
  using Arguments = RankArguments;
  static constexpr const char* name = "select_rank";
  static constexpr int max_threads = block_size;
  static constexpr int batch = 8;

  struct Shared {
    uint32_t counts[digit_values];
    uint32_t leads[digit_values];  ///< In the last pass: from each digit's first element to the end of the span.
    RankProgress progress;
  };

  /// Counts a span of `length` elements that starts at `start`. Returns whether any is NaN.
  WICK_DEVICE static bool count_digits(Shared& shared, const Arguments& args, uint64_t start, uint32_t length,
                                       int32_t shift, Key prefix) {
    bool has_nan = false;
    WICK_NO_UNROLL
    for (uint32_t first = thread_index(); first < length; first += batch * block_size) {
      Key bits[batch];
      with_item<Key>(args.item_bytes, [&](auto zero) {
        load_every(bits, static_cast<const decltype(zero)*>(args.in) + start, first, block_size, length);
      });
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int32_t lead = left_of(first, length) - i * block_size;
        const Key digits = args.rule.key(bits[i]) >> shift;
        has_nan |= args.rule.is_nan(bits[i]);
        if (lead <= 0 || digits >> digit_bits != prefix) continue;
        atomic_increment(&shared.counts[digits % digit_values]);
        if (shift == 0) atomic_max(&shared.leads[digits % digit_values], static_cast<uint32_t>(lead));
      }
    }
    return barrier_any(has_nan);
  }

  WICK_DEVICE static void run(const Arguments& args) {
    Shared& shared = *shared_array<Shared, 1>();
    const uint32_t digit = thread_index(), row = block_x() / args.spans;
    const uint64_t begin = block_x() % args.spans * args.span_length;
    const uint64_t end = lesser(begin + args.span_length, args.length);
    const auto top_shift = static_cast<int32_t>(8 * args.item_bytes - digit_bits);
    const bool shares_row = args.spans > 1;
    RankProgress progress{0, args.rank};
    if (args.shift != top_shift) progress = args.totals[row].progress;

    WICK_NO_UNROLL
    for (int32_t shift = args.shift;; shift -= digit_bits) {
      shared.counts[digit] = shared.leads[digit] = 0;
      barrier();
      bool has_nan = count_digits(shared, args, row * args.length + begin, static_cast<uint32_t>(end - begin), shift,
                                  static_cast<Key>(progress.prefix));
      uint64_t count = shared.counts[digit], lead = args.length - end + shared.leads[digit];
      if (shares_row) {
        RankTotals& totals = args.totals[row];
        if (count != 0) atomic_add(&totals.counts[digit], static_cast<int64_t>(count));
        if (count != 0 && shift == 0) atomic_max(&totals.leads[digit], lead);
        if (has_nan && digit == 0) totals.has_nan = 1;
        if (!is_last_block(args.counters + row, args.spans)) return;
        const volatile RankTotals& known = totals;
        count = known.counts[digit], lead = known.leads[digit], has_nan = known.has_nan != 0;
        totals.counts[digit] = 0;
      }

      const uint64_t rank = args.nan_wins && has_nan && shift == top_shift ? args.length - 1 : progress.rank;
      const uint64_t before = sum_before(count);
      if (before <= rank && rank < before + count) {
        shared.progress = {progress.prefix << digit_bits | digit, rank - before};
        if (shares_row) args.totals[row].progress = shared.progress;
        if (shift == 0) args.positions[row] = static_cast<int64_t>(args.length - lead);
      }
      if (shares_row || shift == 0) return;
      barrier();
      progress = shared.progress;
    }
  }
};

/// A thread searches for `search_batch` values at once, so that their loads overlap.
template <class T>
struct SearchSorted {
  using Arguments = SearchArguments;
  static constexpr const char* name = "searchsorted";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t first = uint64_t{block_x()} * block_size * search_batch + thread_index();
    T values[search_batch];
    const T* lists[search_batch];
    WICK_UNROLL
    for (int i = 0; i < search_batch; ++i) {
      const uint64_t job = lesser(first + i * block_size, args.count - 1);
      values[i] = static_cast<const T*>(args.values)[job];
      lists[i] = static_cast<const T*>(args.sorted) + args.values_per_list.divide(job) * args.length;
    }
    int64_t places[search_batch];
    find_places(places, lists, args.length, values, args.right);
    WICK_UNROLL
    for (int i = 0; i < search_batch; ++i) {
      if (first + i * block_size < args.count) args.places[first + i * block_size] = places[i];
    }
  }
};

/// Three things keep threads from queueing at a crowded bin. A thread first adds up a run of its values that share one.
/// If the bins fit in shared memory, each block has its own. And if they fit several times, so do the lanes of a warp.
template <class Sum>
struct CountBins {
  using Arguments = HistogramArguments;
  static constexpr const char* name = "histogram";
  static constexpr int max_threads = block_size;
  static constexpr bool is_weighted = std::is_same_v<Sum, double>;
  using Total = std::conditional_t<is_weighted, double, int64_t>;

  /// Calls `add(bin, sum)` for this thread's values. `bin_of` gives -1 for one that is left out.
  template <class T, class BinOf, class Add>
  WICK_DEVICE static void tally(const Arguments& args, const BinOf& bin_of, const Add& add) {
    int64_t held = -1;
    Sum sum = 0;
    WICK_NO_UNROLL
    for (uint64_t first = uint64_t{block_x()} * histogram_tile + thread_index(); first < args.count;
         first += uint64_t{blocks_x()} * histogram_tile) {
      const auto left = static_cast<uint32_t>(lesser<uint64_t>(args.count - first, histogram_tile));
      T values[histogram_batch];
      Sum weights[histogram_batch];
      load_every(values, static_cast<const T*>(args.values) + first, 0, block_size, left);
      if constexpr (is_weighted) {
        args.weight_dtype == float32
            ? load_every(weights, static_cast<const float*>(args.weights) + first, 0, block_size, left)
            : load_every(weights, static_cast<const double*>(args.weights) + first, 0, block_size, left);
      }
      WICK_UNROLL
      for (int i = 0; i < histogram_batch; ++i) {
        if (i * block_size >= left_of(0, left)) break;
        const int64_t bin = bin_of(values[i]);
        if (bin != held) {
          if (held >= 0) add(held, sum);
          held = bin, sum = 0;
        }
        sum += is_weighted ? weights[i] : 1;
      }
    }
    if (held >= 0) add(held, sum);
  }

  template <class T, class Add>
  WICK_DEVICE static void tally_floats(const Arguments& args, const Add& add) {
    const auto* range = static_cast<const T*>(args.range);
    const auto bins = range != nullptr
                          ? EqualBins<T>::of(range[0], range[1], args.bins)
                          : EqualBins<T>::of(static_cast<T>(args.low), static_cast<T>(args.high), args.bins);
    tally<T>(
        args, [&](T value) { return bins.bin_of(value); }, add);
  }

  WICK_DEVICE static void run(const Arguments& args) {
    auto* totals = static_cast<Total*>(args.totals);
    auto* own = static_cast<Sum*>(dynamic_shared());
    const uint32_t own_bins = args.copies != 0 ? static_cast<uint32_t>(args.bins) : 0;
    for (uint32_t i = thread_index(); i < own_bins * args.copies; i += block_size) own[i] = 0;
    barrier();

    const auto add = [&](int64_t bin, Sum sum) {
      if (args.copies == 0) return atomic_add(totals + bin, static_cast<Total>(sum));
      atomic_add(own + static_cast<uint32_t>(bin) * args.copies + (thread_index() & (args.copies - 1)), sum);
    };
    int64_t bad_index = 0;
    const auto checked = [&](int64_t value) {
      if (value >= 0 && value < args.bins) return value;
      bad_index = value;
      return int64_t{-1};
    };
    if (args.dtype == int64) tally<int64_t>(args, checked, add);
    if (args.dtype == int32) tally<int32_t>(args, checked, add);
    if (args.dtype == uint8) tally<uint8_t>(args, checked, add);
    if constexpr (!is_weighted) {
      if (args.dtype == float32) tally_floats<float>(args, add);
      if (args.dtype == float64) tally_floats<double>(args, add);
    }
    if (bad_index != 0) report_bad_index(args.fault, args.op, bad_index, args.bins);
    barrier();

    WICK_NO_UNROLL
    for (uint32_t bin = thread_index(); bin < own_bins; bin += block_size) {
      Sum sum = 0;
      WICK_NO_UNROLL
      for (uint32_t copy = 0; copy < args.copies; ++copy) sum += own[bin * args.copies + copy];
      if (sum != 0) atomic_add(totals + bin, static_cast<Total>(sum));
    }
  }
};

/// A warp takes a run of flags, as it did when it counted them.
struct MoveMasked {
  using Arguments = MaskedMoveArguments;
  static constexpr const char* name = "masked_scatter";
  static constexpr int max_threads = block_size;
  static constexpr int batch = 8;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = global_thread() / warp_size;
    if (job * args.run >= args.length) return;
    const auto move = [&](auto zero) { move_run<decltype(zero)>(args, job); };
    args.item_bytes == 8 ? move(uint64_t{}) : with_item<uint32_t>(args.item_bytes, move);
  }

  template <class T>
  WICK_DEVICE static void move_run(const Arguments& args, uint64_t job) {
    const uint64_t begin = job * args.run, earlier = job > 0 ? args.counts[job - 1] : 0;
    const uint32_t lane = thread_index() % warp_size, count = lesser<uint64_t>(args.run, args.length - begin);
    const uint32_t room = lesser<uint64_t>(args.run, args.list_length - lesser(args.list_length, earlier));
    const bool packs = args.packs;
    const T* in = static_cast<const T*>(args.in) + begin;
    const T* list = packs ? nullptr : static_cast<const T*>(args.list) + earlier;
    T* out = static_cast<T*>(args.out) + (packs ? earlier : begin);
    uint32_t found = 0;
    WICK_NO_UNROLL
    for (uint32_t done = 0; done < count; done += batch * warp_size) {
      uint8_t flags[batch];
      load_every(flags, args.flags + begin, done + lane, warp_size, count);
      T items[batch];
      uint32_t targets[batch];
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const uint32_t lanes = ballot(flags[i] != 0), place = done + i * warp_size + lane;
        const uint32_t rank = found + bit_count(lanes & ((1u << lane) - 1));
        const bool is_listed = flags[i] != 0 && rank < room;
        found += bit_count(lanes);
        targets[i] = !packs ? place : is_listed ? rank : count;
        items[i] = targets[i] < count ? *(is_listed && !packs ? list + rank : in + place) : T{};
      }
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (targets[i] < count) out[targets[i]] = items[i];
      }
    }
  }
};

}  // namespace

const Kernel& select_rank_kernel(size_t item_bytes) { return keyed_kernel<SelectRank>(item_bytes); }

const Kernel& search_sorted_kernel(DType dtype) {
  if (dtype == int32) return kernel<SearchSorted<int32_t>>();
  if (dtype == int64) return kernel<SearchSorted<int64_t>>();
  return dtype == float32 ? kernel<SearchSorted<float>>() : kernel<SearchSorted<double>>();
}

const Kernel& count_bins_kernel(bool is_weighted) {
  return is_weighted ? kernel<CountBins<double>>() : kernel<CountBins<uint32_t>>();
}

const Kernel& move_masked_kernel() { return kernel<MoveMasked>(); }

}  // namespace wick::kernels::WICK_TARGET
