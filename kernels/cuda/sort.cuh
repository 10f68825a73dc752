#pragma once

// Helpers for the kernels of sort.h. Those kernels are compiled once for each size of key, and are told the size of an
// element at run time.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/sort.h"

namespace wick::kernels::WICK_TARGET {

const Kernel& count_digits_kernel(size_t item_bytes);
const Kernel& place_digits_kernel(size_t item_bytes);
const Kernel& add_runs_kernel(DType dtype);
const Kernel& keep_last_kernel();
const Kernel& select_rank_kernel(size_t item_bytes);
const Kernel& search_sorted_kernel(DType dtype);
const Kernel& count_bins_kernel(bool is_weighted);
const Kernel& move_masked_kernel();

template <template <class> class Body>
const Kernel& keyed_kernel(size_t item_bytes) {
  return item_bytes == 8 ? kernel<Body<uint64_t>>() : kernel<Body<uint32_t>>();
}

/// Calls `body` with a zero of the unsigned type that has the elements' size.
template <class Key, class Body>
WICK_DEVICE void with_item(uint32_t item_bytes, const Body& body) {
  if constexpr (sizeof(Key) == 4) {
    if (item_bytes == 2) return body(uint16_t{});
    if (item_bytes == 1) return body(uint8_t{});
  }
  body(Key{});
}

/// The sum of `value` over the threads before this one.
template <class T>
WICK_DEVICE T sum_before(T value) {
  constexpr int warps = block_size / warp_size;
  T before = 0;
  WICK_UNROLL
  for (uint32_t distance = 1; distance < warp_size; distance *= 2) {
    const T other = shuffle_xor(value, distance);
    if ((thread_index() & distance) != 0) before += other;
    value += other;
  }
  T* totals = shared_array<T, warps>();
  if (thread_index() % warp_size == 0) totals[thread_index() / warp_size] = value;
  barrier();
  WICK_UNROLL
  for (uint32_t warp = 0; warp + 1 < warps; ++warp) before += warp < thread_index() / warp_size ? totals[warp] : 0;
  return before;
}

/// How far `end` lies beyond `first`, for comparing with constants. Both are in one span, which is below 2^31.
WICK_DEVICE int32_t left_of(uint32_t first, uint32_t end) { return static_cast<int32_t>(end - first); }

/// Reads `from[first]`, `from[first + step]` and so on. Those from `end` on are left 0.
template <class To, int Count, class From>
WICK_DEVICE void load_every(To (&to)[Count], const From* from, uint32_t first, int step, uint32_t end) {
  from += first;
  WICK_UNROLL
  for (int i = 0; i < Count; ++i) to[i] = i * step < left_of(first, end) ? from[i * step] : From{0};
}

/// The same for the bits of the elements in a row of the input.
template <class Key, int Count>
WICK_DEVICE void load_items(Key (&bits)[Count], const SortArguments& args, uint64_t row, uint32_t first, int step,
                            uint32_t end) {
  with_item<Key>(args.item_bytes, [&](auto zero) {
    load_every(bits, static_cast<const decltype(zero)*>(args.in.values) + row * args.length, first, step, end);
  });
}

template <class Key>
WICK_DEVICE Key load_item(const SortArguments& args, uint64_t row, uint32_t position) {
  Key bits[1];
  load_items(bits, args, row, position, 0, position + 1);
  return bits[0];
}

/// Where an element of the input was in the first input.
WICK_DEVICE uint32_t first_position(const SortArguments& args, uint64_t row, uint32_t position) {
  const auto* positions = static_cast<const uint32_t*>(args.in.positions);
  return positions != nullptr ? positions[row * args.length + position] : position;
}

template <class Key>
WICK_DEVICE void store_item(const SortArguments& args, uint64_t offset, Key bits, uint32_t position) {
  with_item<Key>(args.item_bytes, [&](auto zero) {
    static_cast<decltype(zero)*>(args.out.values)[offset] = static_cast<decltype(zero)>(bits);
  });
  if (args.out.positions == nullptr) return;
  if (args.is_last) {
    static_cast<int64_t*>(args.out.positions)[offset] = position;
  } else {
    static_cast<uint32_t*>(args.out.positions)[offset] = position;
  }
}

}  // namespace wick::kernels::WICK_TARGET
