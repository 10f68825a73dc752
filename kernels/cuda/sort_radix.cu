// One pass of a radix sort of long rows: count the digits, then move the elements. Thread d looks after digit d.

#include "kernels/cuda/sort.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

static_assert(block_size == digit_values);
constexpr int warps = block_size / warp_size;
constexpr uint32_t group_spans = DigitCounts::group_spans;

template <class Key>
WICK_DEVICE uint32_t digit_of(Key bits, const SortArguments& args) {
  return args.rule.key(bits) >> args.shift & (digit_values - 1);
}

/// A block counts a span, and the last of a group to finish adds up its spans. The last of those adds up the groups.
template <class Key>
struct CountDigits {
  using Arguments = SortArguments;
  static constexpr const char* name = "sort_count";
  static constexpr int max_threads = block_size;
  static constexpr int tile_length = sort_tile(sizeof(Key)), items = tile_length / block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint32_t thread = thread_index(), row = block_x() / args.spans;
    const uint32_t first_tile = block_x() % args.spans * args.span_tiles;
    uint32_t* counts = shared_array<uint32_t, digit_values>();
    counts[thread] = 0;
    uint32_t total = 0;
    WICK_NO_UNROLL
    for (uint32_t tile = first_tile; tile < lesser(first_tile + args.span_tiles, args.tiles); ++tile) {
      const uint32_t begin = tile * tile_length, end = begin + lesser<uint32_t>(tile_length, args.length - begin);
      Key bits[items];
      load_items(bits, args, row, begin + thread, block_size, end);
      args.before.in_tiles[(uint64_t{row} * args.tiles + tile) * digit_values + thread] = total;
      barrier();
      WICK_UNROLL
      for (int i = 0; i < items; ++i) {
        if (i * block_size < left_of(begin + thread, end)) atomic_increment(&counts[digit_of(bits[i], args)]);
      }
      barrier();
      total = counts[thread];
    }

    const DigitCounts& before = args.before;
    before.in_spans[global_thread()] = total;
    const uint32_t own_group = block_x() % args.spans / group_spans, group = row * before.groups + own_group;
    const uint32_t spans = lesser(group_spans, args.spans - own_group * group_spans);
    if (spans > 1 && !is_last_block(before.counters + group, spans)) return;
    const uint64_t first_span = uint64_t{row} * args.spans + own_group * group_spans;
    before.in_groups[uint64_t{group} * digit_values + thread] =
        make_running(before.in_spans + first_span * digit_values + thread, spans);
    if (before.groups > 1 && !is_last_block(before.counters + args.rows * before.groups + row, before.groups)) return;
    total = make_running(before.in_groups + uint64_t{row} * before.groups * digit_values + thread, before.groups);
    args.before.in_row[uint64_t{row} * digit_values + thread] = sum_before(total);
    const bool are_same = barrier_any(total == args.length);
    if (thread == 0) args.before.are_same[row] = are_same;
  }

  /// Replaces each count by the sum of those before it, and returns the sum of all.
  WICK_DEVICE static uint32_t make_running(uint32_t* counts, uint32_t length) {
    constexpr int batch = group_spans;
    uint32_t total = 0;
    WICK_NO_UNROLL
    for (uint32_t first = 0; first < length * digit_values; first += batch * digit_values) {
      uint32_t held[batch];
      load_every(held, counts, first, digit_values, length * digit_values);
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (i * digit_values < left_of(first, length * digit_values)) (counts + first)[i * digit_values] = total;
        total += held[i];
      }
    }
    return total;
  }
};

/// A block puts a tile in order in shared memory, so that the elements of one digit are written side by side. Blocks
/// that run together have neighbouring tiles, so the cache joins their writes into whole lines.
template <class Key>
struct PlaceDigits {
  using Arguments = SortArguments;
  static constexpr const char* name = "sort_place";
  static constexpr int max_threads = 4 * block_size;  // Limits the registers, so that four blocks run together.
  static constexpr int tile = sort_tile(sizeof(Key)), items = tile / block_size;

  struct Shared {
    Key bits[tile];
    uint32_t positions[tile];
    uint16_t sources[tile];  ///< For each slot of the ordered tile, that of the two above.
    uint16_t ranks[warps][digit_values];
    uint32_t shifts[digit_values];  ///< From a slot in the ordered tile to a place in the row.
  };

  /// Copies this thread's elements of the tile at `begin`, from slot `first` on, and their positions.
  WICK_DEVICE static void stage(Shared& shared, const Arguments& args, uint64_t row, uint32_t begin, uint32_t first,
                                uint32_t end) {
    const auto* given = static_cast<const uint32_t*>(args.in.positions);
    Key bits[items];
    uint32_t positions[items] = {};
    load_items(bits, args, row, begin + first, warp_size, end);
    if (given != nullptr) load_every(positions, given + row * args.length, begin + first, warp_size, end);
    WICK_UNROLL
    for (int i = 0; i < items; ++i) {
      shared.bits[first + i * warp_size] = bits[i];
      if (args.out.positions == nullptr) continue;
      shared.positions[first + i * warp_size] = given != nullptr ? positions[i] : begin + first + i * warp_size;
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint32_t thread = thread_index(), lane = thread % warp_size, row = block_x() / args.tiles;
    const uint32_t number = block_x() % args.tiles, span = row * args.spans + number / args.span_tiles;
    const uint32_t begin = number * tile, end = begin + lesser<uint32_t>(tile, args.length - begin);
    const uint32_t group = row * args.before.groups + number / args.span_tiles / group_spans;
    const uint32_t first_place = args.before.in_row[uint64_t{row} * digit_values + thread] +
                                 args.before.in_groups[uint64_t{group} * digit_values + thread] +
                                 args.before.in_spans[uint64_t{span} * digit_values + thread] +
                                 args.before.in_tiles[global_thread()];
    const bool are_same = args.before.are_same[row] != 0;
    Shared& shared = *shared_array<Shared, 1>();
    uint16_t* own_ranks = shared.ranks[thread / warp_size];

    // A warp ranks a stretch of the tile, 32 elements at a time. Slots past the end take the last digit.
    const uint32_t first = (thread - lane) * items + lane;
    stage(shared, args, row, begin, first, end);
    if (are_same) {  // Nothing changes its place, as is usual for the high digits of integers.
      WICK_NO_UNROLL
      for (uint32_t slot = first; slot < first + items * warp_size; slot += warp_size) {
        if (slot >= end - begin || begin + slot >= args.count) break;
        store_item(args, uint64_t{row} * args.count + begin + slot, shared.bits[slot], shared.positions[slot]);
      }
      return;
    }
    WICK_UNROLL
    for (int digit = 0; digit < digit_values; digit += warp_size) own_ranks[digit + lane] = 0;
    uint32_t ranked[items];  // The rank within the warp, above the digit.
    WICK_UNROLL
    for (int i = 0; i < items; ++i) {
      const uint32_t digit =
          first + i * warp_size < end - begin ? digit_of(shared.bits[first + i * warp_size], args) : digit_values - 1;
      const uint32_t peers = lanes_with_byte(digit);
      warp_barrier();
      const uint32_t rank = own_ranks[digit] + bit_count(peers & ((1u << lane) - 1));
      warp_barrier();
      if (peers >> lane == 1) own_ranks[digit] = rank + 1;
      ranked[i] = rank << digit_bits | digit;
    }
    barrier();

    uint32_t total = 0;
    WICK_UNROLL
    for (int warp = 0; warp < warps; ++warp) total += shared.ranks[warp][thread];
    uint32_t slot = sum_before(total);
    shared.shifts[thread] = first_place - slot;
    WICK_UNROLL
    for (int warp = 0; warp < warps; ++warp) {
      const uint32_t count = shared.ranks[warp][thread];
      shared.ranks[warp][thread] = slot;
      slot += count;
    }
    barrier();

    WICK_UNROLL
    for (int i = 0; i < items; ++i) {
      shared.sources[own_ranks[ranked[i] % digit_values] + ranked[i] / digit_values] = first + i * warp_size;
    }
    barrier();

    WICK_UNROLL
    for (int i = 0; i < items; ++i) {
      slot = i * block_size + thread;
      const uint32_t source = shared.sources[slot];
      const Key item = shared.bits[source];
      const uint32_t place = shared.shifts[digit_of(item, args)] + slot;
      if (slot >= end - begin || place >= args.count) continue;
      store_item(args, uint64_t{row} * args.count + place, item, shared.positions[source]);
    }
  }
};

}  // namespace

const Kernel& count_digits_kernel(size_t item_bytes) { return keyed_kernel<CountDigits>(item_bytes); }
const Kernel& place_digits_kernel(size_t item_bytes) { return keyed_kernel<PlaceDigits>(item_bytes); }

}  // namespace wick::kernels::WICK_TARGET
