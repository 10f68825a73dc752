#pragma once

// The names in kernels/cuda/tensor_cores.cuh, for the host. A copy lands at once.

#include "tests/emulator/device.h"

#define WICK_TENSOR_CORES

namespace wick::kernels::emulated {

inline std::byte* panel_memory() { return static_cast<std::byte*>(dynamic_shared()); }

inline void pin(uint32_t& /*value*/) {}

inline void start_copy(void* to, const void* from, bool is_inside) {
  expect_aligned(to, vector_bytes);
  expect_aligned(from, vector_bytes);
  is_inside ? std::memcpy(to, from, vector_bytes) : std::memset(to, 0, vector_bytes);
}
inline void end_copy_batch() {}
template <int Pending>
void wait_for_copies() {}

template <class T>
uint32_t rounded_pair(float low, float high) {
  return T::from(low).bits | uint32_t{T::from(high).bits} << 16;
}

/// Element `index` of the array of `T` that a lane offered.
template <class T>
T offered_by(Offers offers, uint32_t lane, uint32_t index) {
  T value;
  std::memcpy(&value, offers[lane] + index * sizeof value, sizeof value);
  return value;
}

template <bool Transposed>
__attribute__((noinline)) void load_matrices(uint32_t* pairs, const void* row) {
  expect_aligned(row, vector_bytes);
  const Offers rows = exchange_bytes(row, vector_bytes);
  const uint32_t lane = thread_index() % warp_size;
  for (uint32_t matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](uint32_t across) -> uint32_t {
      return Transposed ? offered_by<uint16_t>(rows, 8 * matrix + across, lane / 4)
                        : offered_by<uint16_t>(rows, 8 * matrix + lane / 4, across);
    };
    pairs[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
  }
}

template <class T>
__attribute__((noinline)) void warp_product(float* sums, const uint32_t* a, const uint32_t* b) {
  float own[12];  // The pairs of `a`, and then those of `b`.
  for (int i = 0; i < 12; ++i)
    own[i] = T{static_cast<uint16_t>((i < 8 ? a[i / 2] : b[i / 2 - 4]) >> i % 2 * 16)}.widen();
  const Offers offers = exchange_bytes(own, sizeof own);
  const uint32_t lane = thread_index() % warp_size;
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t column = lane % 4 * 2 + i % 2;
    for (uint32_t k = 0; k < 16; ++k) {
      sums[i] += offered_by<float>(offers, lane / 4 * 4 + k % 8 / 2, k / 8 * 4 + i / 2 * 2 + k % 2) *
                 offered_by<float>(offers, column * 4 + k % 8 / 2, 8 + k / 8 * 2 + k % 2);
    }
  }
}

}  // namespace wick::kernels::emulated
