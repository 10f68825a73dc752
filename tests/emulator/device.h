#pragma once

// The names in kernels/cuda/device.cuh, for the host. The build puts this file ahead of each kernel file.

#include <cmath>
#include <cstring>

#include "kernels/cuda/arguments.h"

#define WICK_TARGET emulated
#define WICK_DEVICE inline
#define WICK_UNROLL
#define WICK_NO_UNROLL

namespace wick::kernels::emulated {

/// What `Kernel::entry` points to.
struct Entry {
  void (*run)(const void* arguments);
  size_t argument_bytes;
  uint32_t max_threads;
};

/// The thread that is running. One runs at a time.
struct Running {
  Grid grid;
  uint32_t thread, block_x, block_y;
  uint64_t block_serial;  ///< Differs for every block ever run.
  void* dynamic_shared;
};
extern Running running;

/// Stops the tests, naming the kernel and thread.
[[noreturn]] void refuse(const char* what);

inline uint32_t thread_index() { return running.thread; }
inline uint32_t thread_count() { return running.grid.threads; }
inline uint32_t block_x() { return running.block_x; }
inline uint32_t block_y() { return running.block_y; }
inline uint32_t blocks_x() { return running.grid.blocks_x; }
inline uint32_t blocks_y() { return running.grid.blocks_y; }

bool barrier_any(bool flag);
inline void barrier() { barrier_any(false); }
void warp_barrier();
inline void fence() {}
inline void fence_to_host() {}

inline constexpr size_t shuffle_limit = 128;
void shuffle_bytes(void* value, size_t bytes, uint32_t distance);

template <class T>
T shuffle_xor(T value, uint32_t distance) {
  static_assert(sizeof(T) <= shuffle_limit);
  shuffle_bytes(&value, sizeof value, distance);
  return value;
}

/// Offers `bytes` to the warp, and returns what each lane offered. That lasts until this thread's next barrier.
using Offers = const std::byte (*)[shuffle_limit];
Offers exchange_bytes(const void* value, size_t bytes);

uint32_t lanes_with_byte(uint32_t byte);
inline uint32_t ballot(bool flag) { return flag ? lanes_with_byte(1) : ~lanes_with_byte(0); }
inline uint32_t bit_count(uint32_t bits) { return __builtin_popcount(bits); }

/// Shared memory starts as NaN, so that reading it early shows.
inline constexpr int poison = 0xff;

template <class T, int Count>
T* shared_array() {
  static T array[Count];
  static uint64_t owner = 0;
  if (owner != running.block_serial) std::memset(static_cast<void*>(array), poison, sizeof array);
  owner = running.block_serial;
  return array;
}
inline void* dynamic_shared() { return running.dynamic_shared; }

inline uint32_t atomic_increment(uint32_t* counter) { return (*counter)++; }
template <class T>
void atomic_add(T* address, T value) {
  *address += value;
}
template <class T>
void atomic_max(T* address, T value) {
  if (*address < value) *address = value;
}
template <class T>
T atomic_compare_exchange(T* address, T expected, T wanted) {
  const T seen = *address;
  if (seen == expected) *address = wanted;
  return seen;
}

inline void prefetch(const void* /*address*/) {}

inline void expect_aligned(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) refuse("a misaligned access");
}

inline double rounded_product(double a, double b) { return a * b; }
inline float fast_exp(float x) { return std::exp(x); }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_log(float x) { return std::log(x); }
inline float fast_sin(float x) { return std::sin(x); }
inline float fast_cos(float x) { return std::cos(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_sqrt(float x) { return std::sqrt(x); }

template <class Body>
void run_thread(const void* arguments) {
  const auto& typed = *static_cast<const typename Body::Arguments*>(arguments);
  if constexpr (requires { Body::prepare(typed); }) Body::prepare(typed);
  Body::run(typed);
}

template <class Body>
const Kernel& kernel() {
  static constexpr Entry entry{run_thread<Body>, sizeof(typename Body::Arguments), Body::max_threads};
  static constinit Kernel instance{&entry, Body::name, shared_limit_of<Body>};
  return instance;
}

}  // namespace wick::kernels::emulated
