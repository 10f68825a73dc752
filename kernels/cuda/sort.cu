// Sorting in shared memory, selecting a few of a long row, and searching.

#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/sort.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A key with its position, which breaks ties. No two are equal, so any sort of them is stable.
template <class Key>
struct Keyed;

template <>
struct Keyed<uint32_t> {
  uint64_t both;

  WICK_DEVICE static Keyed of(uint32_t key, uint32_t position) { return {uint64_t{key} << 32 | position}; }
  WICK_DEVICE uint32_t key() const { return both >> 32; }
  WICK_DEVICE uint32_t position() const { return static_cast<uint32_t>(both); }
  WICK_DEVICE bool operator<(Keyed other) const { return both < other.both; }
};

template <>
struct Keyed<uint64_t> {
  uint32_t high, low, place;

  WICK_DEVICE static Keyed of(uint64_t key, uint32_t position) {
    return {static_cast<uint32_t>(key >> 32), static_cast<uint32_t>(key), position};
  }
  WICK_DEVICE uint64_t key() const { return uint64_t{high} << 32 | low; }
  WICK_DEVICE uint32_t position() const { return place; }
  WICK_DEVICE bool operator<(Keyed other) const {
    return key() != other.key() ? key() < other.key() : place < other.place;
  }
};

/// Where entry `slot` lies in shared memory, so that no stride of the network meets a bank conflict.
WICK_DEVICE uint32_t swizzled(uint32_t slot) { return slot ^ (slot >> 3 & 15); }

/// Orders the pairs of a thread's entries that are 2^`Level` apart. `falls(i)` says which way pair i goes.
template <int Level, class T, class Falls>
WICK_DEVICE void exchange(T (&held)[network_items], const Falls& falls) {
  WICK_UNROLL
  for (int i = 0; i < network_items; ++i) {
    if ((i >> Level & 1) != 0) continue;
    const T a = held[i], b = held[i | 1 << Level];
    const bool swap = (b < a) != falls(i);
    held[i] = swap ? b : a;
    held[i | 1 << Level] = swap ? a : b;
  }
}

/// A bitonic sort of each run of 2^`run_log2` among `count` entries. In each round a thread takes the eight entries
/// whose slots differ in the three bits from `low` up. All threads call it; it starts and ends with a barrier.
template <class T>
WICK_DEVICE void sort_runs(T* entries, uint32_t count, uint32_t run_log2) {
  constexpr uint32_t warp_log2 = 8;  // A round below this bit stays within each warp's own entries.
  uint32_t last_top = 32;
  WICK_NO_UNROLL
  for (uint32_t size_log2 = lesser(run_log2, 3u); size_log2 <= run_log2; ++size_log2) {
    WICK_NO_UNROLL
    for (uint32_t top = size_log2, low; top > 0; last_top = top, top = low) {
      low = top > 3 ? top - 3 : 0;
      top > warp_log2 || last_top > warp_log2 ? barrier() : warp_barrier();
      WICK_NO_UNROLL
      for (uint32_t job = thread_index(); job * network_items < count; job += thread_count()) {
        const uint32_t first = (job >> low << (low + 3)) | (job & ((1u << low) - 1));
        T held[network_items];
        WICK_UNROLL
        for (uint32_t i = 0; i < network_items; ++i) held[i] = entries[swizzled(first) ^ swizzled(i << low)];
        if (size_log2 <= 3) {  // The first round also does the stages of 2 and 4.
          if (size_log2 > 1) exchange<0>(held, [](int i) { return (i & 2) != 0; });
          if (size_log2 > 2) exchange<1>(held, [](int i) { return (i & 4) != 0; });
          if (size_log2 > 2) exchange<0>(held, [](int i) { return (i & 4) != 0; });
        }
        const auto falls = [down = size_log2 < run_log2 && (first >> size_log2 & 1) != 0](int) { return down; };
        if (top > 2) exchange<2>(held, falls);
        if (top > 1) exchange<1>(held, falls);
        exchange<0>(held, falls);
        WICK_UNROLL
        for (uint32_t i = 0; i < network_items; ++i) entries[swizzled(first) ^ swizzled(i << low)] = held[i];
      }
    }
  }
  barrier();
}

/// Keys do not keep the sign of a zero or the bits of a NaN, so the element is read again.
template <class Key>
WICK_DEVICE void store_entry(const SortArguments& args, uint64_t offset, uint64_t row, Keyed<Key> entry) {
  store_item(args, offset, load_item<Key>(args, row, entry.position()), first_position(args, row, entry.position()));
}

/// A block sorts as many whole rows as fill its threads.
template <class Key>
struct Network {
  using Arguments = SortArguments;
  static constexpr const char* name = "sort";
  static constexpr int max_threads = network_limit / network_items;

  WICK_DEVICE static void run(const Arguments& args) {
    auto* entries = static_cast<Keyed<Key>*>(dynamic_shared());
    const uint32_t slots = thread_count() * network_items, within_row = (1u << args.row_log2) - 1;
    const uint64_t first_row = uint64_t{block_x()} * (slots >> args.row_log2);
    const auto rows = static_cast<uint32_t>(lesser<uint64_t>(args.rows - first_row, slots));

    Key bits[network_items];
    with_item<Key>(args.item_bytes, [&](auto zero) {
      const auto* from = static_cast<const decltype(zero)*>(args.in.values) + first_row * args.length;
      WICK_UNROLL
      for (uint32_t i = 0; i < network_items; ++i) {
        const uint32_t slot = i * thread_count() + thread_index(), row = slot >> args.row_log2;
        bits[i] =
            row < rows && (slot & within_row) < args.length ? from[row * args.length + (slot & within_row)] : zero;
      }
    });
    WICK_UNROLL
    for (uint32_t i = 0; i < network_items; ++i) {
      const uint32_t slot = i * thread_count() + thread_index(), position = slot & within_row;
      entries[swizzled(slot)] = Keyed<Key>::of(position < args.length ? args.rule.key(bits[i]) : ~Key{0}, position);
    }
    sort_runs(entries, slots, args.row_log2);
    WICK_NO_UNROLL
    for (uint32_t slot = thread_index(); slot < slots; slot += thread_count()) {
      const uint32_t row = slot >> args.row_log2, rank = slot & within_row;
      if (row >= rows || rank >= args.count) continue;
      store_entry(args, (first_row + row) * args.count + rank, first_row + row, entries[swizzled(slot)]);
    }
  }
};

/// A block finds the first `count` of a span, reading it about once. The `count`th of its threads' least entries bounds
/// the answer, so only `count` threads have candidates, and the plan makes spans short enough for all those to fit.
template <class Key>
struct Select {
  using Arguments = SortArguments;
  static constexpr const char* name = "topk";
  static constexpr int max_threads = block_size;
  static constexpr int batch = 8;

  WICK_DEVICE static void run(const Arguments& args) {
    Keyed<Key>* entries = shared_array<Keyed<Key>, sort_tile(sizeof(Key))>();
    uint32_t* crowded = shared_array<uint32_t, block_size + 2>();  // Threads that may have several candidates.
    uint32_t &crowded_count = crowded[block_size], &found = crowded[block_size + 1];
    const uint32_t thread = thread_index(), row = block_x() / args.spans, span = block_x() % args.spans;
    const uint32_t begin = uint64_t{args.length} * span / args.spans;
    const uint32_t end = uint64_t{args.length} * (span + 1) / args.spans;

    Key least = ~Key{0}, second = least;
    uint32_t position = begin + thread;
    WICK_NO_UNROLL
    for (uint32_t first = begin + thread; first < end; first += batch * block_size) {
      Key bits[batch];
      load_items(bits, args, row, first, block_size, end);
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const Key key = i * block_size < left_of(first, end) ? args.rule.key(bits[i]) : ~Key{0};
        second = lesser(second, key < least ? least : key);
        if (key < least) position = first + i * block_size;
        least = lesser(least, key);
      }
    }
    const auto own = Keyed<Key>::of(least, position);
    entries[swizzled(thread)] = own;
    if (thread == 0) crowded_count = found = 0;
    sort_runs(entries, block_size, 8);
    static_assert(block_size == 1 << 8);
    const Keyed<Key> bound = entries[swizzled(args.count - 1)];
    barrier();

    if (!(bound < own)) {
      if (second > bound.key()) {
        entries[swizzled(atomic_increment(&found))] = own;
      } else {
        crowded[atomic_increment(&crowded_count)] = thread;
      }
    }
    barrier();
    const uint32_t steps = (end - begin + block_size - 1) / block_size;
    WICK_NO_UNROLL
    for (uint32_t job = thread; job < crowded_count * steps; job += block_size) {
      position = begin + crowded[job % crowded_count] + job / crowded_count * block_size;
      if (position >= end) continue;
      const auto entry = Keyed<Key>::of(args.rule.key(load_item<Key>(args, row, position)), position);
      if (!(bound < entry)) entries[swizzled(atomic_increment(&found))] = entry;
    }
    barrier();

    uint32_t padded_log2 = 3;
    while (1u << padded_log2 < found) ++padded_log2;
    WICK_NO_UNROLL
    for (uint32_t slot = found + thread; slot < 1u << padded_log2; slot += block_size) {
      entries[swizzled(slot)] = Keyed<Key>::of(~Key{0}, ~0u);
    }
    sort_runs(entries, 1u << padded_log2, padded_log2);
    if (thread < args.count)
      store_entry(args, uint64_t{block_x()} * args.count + thread, row, entries[swizzled(thread)]);
  }
};

struct FindFlags {
  using Arguments = FlagArguments;
  static constexpr const char* name = "nonzero";
  static constexpr int max_threads = block_size;
  static constexpr int batch = 8;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = global_thread() / warp_size, begin = job * args.run;
    if (begin >= args.length) return;
    const uint32_t lane = thread_index() % warp_size, count = lesser<uint64_t>(args.run, args.length - begin);
    const uint8_t* flags = args.flags + begin;
    const uint64_t earlier = args.positions != nullptr && job > 0 ? args.counts[job - 1] : 0;
    uint32_t found = 0;
    WICK_NO_UNROLL
    for (uint32_t done = 0; done < count; done += batch * warp_size) {
      uint8_t held[batch];
      WICK_UNROLL
      for (int i = 0; i < batch; ++i)
        held[i] = done + i * warp_size + lane < count ? flags[done + i * warp_size + lane] : 0;
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const uint32_t lanes = ballot(held[i] != 0);
        if (args.positions != nullptr && held[i] != 0) {
          list(args, earlier + found + bit_count(lanes & ((1u << lane) - 1)), begin + done + i * warp_size + lane);
        }
        found += bit_count(lanes);
      }
    }
    if (args.positions == nullptr && lane == 0) args.counts[job] = found;
  }

  WICK_DEVICE static void list(const Arguments& args, uint64_t slot, uint64_t flat) {
    int64_t* position = args.positions + slot * args.rank;
    WICK_NO_UNROLL
    for (int dim = args.rank - 1; dim > 0; --dim) {
      const uint64_t outer = args.sizes[dim].divide(flat);
      position[dim] = flat - outer * args.sizes[dim].value;
      flat = outer;
    }
    position[0] = flat;
  }
};

struct AddOffsets {
  using Arguments = OffsetArguments;
  static constexpr const char* name = "index";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() >= args.count) return;
    const int64_t index = args.index[global_thread()], earlier = args.is_first ? 0 : args.offsets[global_thread()];
    const bool is_good = index >= -args.size && index < args.size;
    if (!is_good) report_bad_index(args.fault, args.op, index, args.size);
    args.offsets[global_thread()] =
        is_good && earlier >= 0 ? earlier + (index < 0 ? index + args.size : index) * args.step : -1;
  }
};

struct CheckFlags {
  using Arguments = FlagCheckArguments;
  static constexpr const char* name = "check";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() < args.count && args.flags[global_thread()] != 0) report_bad_index(args.fault, nullptr, 0, 0);
  }
};

struct DrawPosition {
  using Arguments = WeightArguments;
  static constexpr const char* name = "multinomial";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = global_thread();
    if (job >= args.draws) return;
    const auto row = static_cast<int64_t>(args.count.divide(job));
    const double* sums = args.sums + row * args.length;
    const double lightest = args.lightest[row], total = sums[args.length - 1];
    args.indices[job] = drawn_position(sums, args.length, args.fractions[job]);
    if (can_draw(lightest, total)) return;
    report_bad_index(args.fault, args.op, bits_as<int64_t>(offending_weight(lightest, total)), bad_weights);
  }
};

}  // namespace

const SortKernels& sort_kernels() {
  static constexpr SortKernels lookups{.network = keyed_kernel<Network>,
                                       .select = keyed_kernel<Select>,
                                       .count_digits = count_digits_kernel,
                                       .place_digits = place_digits_kernel,
                                       .find_flags = kernel<FindFlags>,
                                       .add_offsets = kernel<AddOffsets>,
                                       .check_flags = kernel<CheckFlags>,
                                       .draw = kernel<DrawPosition>,
                                       .select_rank = select_rank_kernel,
                                       .search_sorted = search_sorted_kernel,
                                       .count_bins = count_bins_kernel,
                                       .move_masked = move_masked_kernel,
                                       .add_runs = add_runs_kernel,
                                       .keep_last = keep_last_kernel};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
