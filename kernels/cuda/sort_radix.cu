// One pass of a radix sort of long rows. Blocks count the digits in their spans; then each adds up the counts that come
// before its own, and moves its elements. Thread d looks after digit d.

#include "kernels/cuda/sort.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

static_assert(block_size == digit_values);
constexpr int warps = block_size / warp_size;

struct Span {
  uint32_t row, number, begin, end;

  WICK_DEVICE explicit Span(const SortArguments& args)
      : row(block_x() / args.spans),
        number(block_x() % args.spans),
        begin(number * args.span_length),
        end(begin + lesser(args.span_length, args.length - begin)) {}
};

template <class Key>
WICK_DEVICE uint32_t digit_of(Key bits, const SortArguments& args) {
  return args.rule.key(bits) >> args.shift & (digit_values - 1);
}

/// The sum of `value` over the threads before this one. A barrier must come between two calls.
WICK_DEVICE uint32_t sum_before(uint32_t value) {
  uint32_t before = 0;
  WICK_UNROLL
  for (uint32_t distance = 1; distance < warp_size; distance *= 2) {
    const uint32_t other = shuffle_xor(value, distance);
    if ((thread_index() & distance) != 0) before += other;
    value += other;
  }
  uint32_t* totals = shared_array<uint32_t, warps>();
  if (thread_index() % warp_size == 0) totals[thread_index() / warp_size] = value;
  barrier();
  WICK_UNROLL
  for (uint32_t warp = 0; warp + 1 < warps; ++warp) before += warp < thread_index() / warp_size ? totals[warp] : 0;
  return before;
}

template <class Key>
struct CountDigits {
  using Arguments = SortArguments;
  static constexpr const char* name = "sort_count";
  static constexpr int max_threads = block_size;
  static constexpr int items = sort_tile(sizeof(Key)) / block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const Span span(args);
    uint32_t* counts = shared_array<uint32_t, digit_values>();
    counts[thread_index()] = 0;
    barrier();
    WICK_NO_UNROLL
    for (uint32_t first = span.begin + thread_index(); first < span.end; first += items * block_size) {
      Key bits[items];
      load_items(bits, args, span.row, first, block_size, span.end);
      WICK_UNROLL
      for (int i = 0; i < items; ++i) {
        if (i * block_size < left_of(first, span.end)) atomic_increment(&counts[digit_of(bits[i], args)]);
      }
    }
    barrier();
    args.digit_counts[global_thread()] = counts[thread_index()];
  }
};

/// Each tile is put in order in shared memory first, so that the elements of one digit are written side by side.
template <class Key>
struct PlaceDigits {
  using Arguments = SortArguments;
  static constexpr const char* name = "sort_place";
  static constexpr int max_threads = 4 * block_size;  // Limits the registers, so that four blocks run together.
  static constexpr int tile = sort_tile(sizeof(Key)), items = tile / block_size;

  struct Shared {
    Key bits[tile];
    uint32_t positions[tile];
    uint16_t ranks[warps][digit_values];
    uint32_t shifts[digit_values];  ///< From a slot in the ordered tile to a place in the row.
  };

  /// Where in the row this span's first element with this thread's digit goes.
  WICK_DEVICE static uint32_t first_place(const Arguments& args, const Span& span) {
    const uint32_t* counts = args.digit_counts + uint64_t{span.row} * args.spans * digit_values + thread_index();
    uint32_t earlier = 0, total = 0;
    WICK_NO_UNROLL
    for (uint32_t first = 0; first < args.spans; first += items) {
      WICK_UNROLL
      for (uint32_t i = 0; i < items; ++i) {
        const uint32_t count = first + i < args.spans ? counts[(first + i) * digit_values] : 0;
        total += count;
        earlier += first + i < span.number ? count : 0;
      }
    }
    return sum_before(total) + earlier;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const Span span(args);
    Shared& shared = *shared_array<Shared, 1>();
    const uint32_t thread = thread_index(), lane = thread % warp_size;
    uint16_t* own_ranks = shared.ranks[thread / warp_size];
    uint32_t next_place = first_place(args, span);

    WICK_NO_UNROLL
    for (uint32_t begin = span.begin; begin < span.end; begin += tile) {
      // A warp ranks a stretch of the tile, 32 elements at a time. Slots past the end take the last digit.
      const uint32_t first = begin + (thread - lane) * items + lane;
      Key bits[items];
      load_items(bits, args, span.row, first, warp_size, span.end);
      WICK_UNROLL
      for (int digit = 0; digit < digit_values; digit += warp_size) own_ranks[digit + lane] = 0;
      uint32_t ranked[items];  // The rank within the warp, above the digit.
      WICK_UNROLL
      for (int i = 0; i < items; ++i) {
        const uint32_t digit = i * warp_size < left_of(first, span.end) ? digit_of(bits[i], args) : digit_values - 1;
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
      shared.shifts[thread] = next_place - slot;
      next_place += total;
      WICK_UNROLL
      for (int warp = 0; warp < warps; ++warp) {
        const uint32_t count = shared.ranks[warp][thread];
        shared.ranks[warp][thread] = slot;
        slot += count;
      }
      barrier();

      WICK_UNROLL
      for (int i = 0; i < items; ++i) {
        ranked[i] = own_ranks[ranked[i] % digit_values] + ranked[i] / digit_values;
        shared.bits[ranked[i]] = bits[i];
      }
      uint32_t positions[items];
      if (args.in.positions != nullptr) {
        load_every(positions, static_cast<const uint32_t*>(args.in.positions) + uint64_t{span.row} * args.length, first,
                   warp_size, span.end);
      } else {
        WICK_UNROLL
        for (int i = 0; i < items; ++i) positions[i] = first + i * warp_size;
      }
      WICK_UNROLL
      for (int i = 0; i < items; ++i) shared.positions[ranked[i]] = positions[i];
      barrier();

      const uint32_t slots = lesser<uint32_t>(tile, span.end - begin);
      WICK_NO_UNROLL
      for (slot = thread; slot < slots; slot += block_size) {
        const Key item = shared.bits[slot];
        const uint32_t place = shared.shifts[digit_of(item, args)] + slot;
        if (place < args.count) store_item(args, uint64_t{span.row} * args.count + place, item, shared.positions[slot]);
      }
    }
  }
};

}  // namespace

const Kernel& count_digits_kernel(size_t item_bytes) { return keyed_kernel<CountDigits>(item_bytes); }
const Kernel& place_digits_kernel(size_t item_bytes) { return keyed_kernel<PlaceDigits>(item_bytes); }

}  // namespace wick::kernels::WICK_TARGET
