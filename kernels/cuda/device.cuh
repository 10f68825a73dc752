#pragma once

// The only way in which kernels reach the GPU's built-in functions and variables. The tests' emulator defines the same
// names for the host and compiles the same kernel files, so a kernel must not use a CUDA built-in directly.
//
// A kernel is a struct with the members `Arguments`, `name`, `max_threads` and `static void run(const Arguments&)`. For
// such a struct `Body`, `kernel<Body>()` gives the entry point. The struct may also have these members:
//
// - `min_blocks` limits the kernel's registers so that a multiprocessor can hold that many blocks.
// - `shared_limit` means the same as it does in `Kernel`.
// - `static void prepare(const Arguments&)` may call `prefetch`, and must do nothing else.
//
// Every thread of a block must reach each barrier, and every thread of a warp must reach each shuffle.

#include "kernels/cuda/arguments.h"

#ifdef __CUDACC__

/// The namespace of all kernels, which keeps the emulator's apart from these in one program.
#define WICK_TARGET native
#define WICK_DEVICE __device__ __forceinline__
#define WICK_UNROLL _Pragma("unroll")
#define WICK_NO_UNROLL _Pragma("unroll 1")

namespace wick::kernels::native {

WICK_DEVICE uint32_t thread_index() { return threadIdx.x; }
WICK_DEVICE uint32_t thread_count() { return blockDim.x; }
WICK_DEVICE uint32_t block_x() { return blockIdx.x; }
WICK_DEVICE uint32_t block_y() { return blockIdx.y; }
WICK_DEVICE uint32_t blocks_x() { return gridDim.x; }
WICK_DEVICE uint32_t blocks_y() { return gridDim.y; }

WICK_DEVICE void barrier() { __syncthreads(); }
/// A barrier that tells every thread whether any passed true.
WICK_DEVICE bool barrier_any(bool flag) { return __syncthreads_or(flag) != 0; }
WICK_DEVICE void warp_barrier() { __syncwarp(); }
/// Orders this thread's accesses as other blocks see them.
WICK_DEVICE void fence() { __threadfence(); }
/// The same, as the host sees them.
WICK_DEVICE void fence_to_host() { __threadfence_system(); }

/// The `value` of the thread in this warp whose index differs from this one's by the bits in `distance`.
template <class T>
WICK_DEVICE T shuffle_xor(T value, uint32_t distance) {
  uint32_t words[sizeof(T) / 4];
  static_assert(sizeof words == sizeof value);
  memcpy(words, &value, sizeof value);
  WICK_UNROLL
  for (uint32_t& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
  memcpy(&value, words, sizeof value);
  return value;
}

/// Bit i says whether lane i of this warp passed true.
WICK_DEVICE uint32_t ballot(bool flag) { return __ballot_sync(0xffffffff, flag); }
WICK_DEVICE uint32_t bit_count(uint32_t bits) { return __popc(bits); }

/// Bit i says whether lane i of this warp passed the same `byte`. The match instruction is slower for random ones.
WICK_DEVICE uint32_t lanes_with_byte(uint32_t byte) {
  uint32_t same = 0xffffffff;
  WICK_UNROLL
  for (int bit = 0; bit < 8; ++bit) {
    const bool is_set = (byte & 1u << bit) != 0;
    same &= ballot(is_set) ^ (is_set ? 0 : 0xffffffff);
  }
  return same;
}

/// The block's one uninitialised array of this type and size.
template <class T, int Count>
WICK_DEVICE T* shared_array() {
  __shared__ T array[Count];
  return array;
}

/// The `Grid::shared_bytes` of the block, aligned for vectors.
WICK_DEVICE void* dynamic_shared() {
  extern __shared__ uint4 dynamic_area[];
  return dynamic_area;
}

/// Adds 1 and returns what was there.
WICK_DEVICE uint32_t atomic_increment(uint32_t* counter) { return atomicAdd(counter, 1u); }

/// For numbers of 32 and 64 bits.
template <class T>
WICK_DEVICE void atomic_add(T* address, T value) {
  using Word = unsigned long long;
  if constexpr (std::is_same_v<T, int64_t>) {
    atomicAdd(reinterpret_cast<Word*>(address), static_cast<Word>(value));
#if __CUDA_ARCH__ < 600
  } else if constexpr (std::is_same_v<T, double>) {
    Word seen = bits_as<Word>(*address), expected;
    do {
      expected = seen;
      seen = atomicCAS(reinterpret_cast<Word*>(address), expected, bits_as<Word>(bits_as<double>(expected) + value));
    } while (seen != expected);
#endif
  } else {
    atomicAdd(address, value);
  }
}

/// The type that CUDA's atomics take for an unsigned `T` of 32 or 64 bits, which the next two functions are for.
template <class T>
using AtomicWord = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

template <class T>
WICK_DEVICE void atomic_max(T* address, T value) {
  atomicMax(reinterpret_cast<AtomicWord<T>*>(address), AtomicWord<T>{value});
}

/// Writes `wanted` if `expected` is there. Returns what was there.
template <class T>
WICK_DEVICE T atomic_compare_exchange(T* address, T expected, T wanted) {
  return atomicCAS(reinterpret_cast<AtomicWord<T>*>(address), AtomicWord<T>{expected}, AtomicWord<T>{wanted});
}

/// Starts moving a line of memory to the cache that all blocks share.
WICK_DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Does nothing here, where the hardware checks.
WICK_DEVICE void expect_aligned(const void* /*address*/, size_t /*bytes*/) {}

/// A product that is not fused with an addition after it, so that it rounds as on the CPU.
WICK_DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// The special function unit's approximations: about 2^-21 of error, in a few instructions.
WICK_DEVICE float fast_exp(float x) { return __expf(x); }
WICK_DEVICE float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}
WICK_DEVICE float fast_log(float x) { return __logf(x); }
WICK_DEVICE float fast_sin(float x) { return __sinf(x); }  ///< For [-pi, pi], as is `fast_cos`.
WICK_DEVICE float fast_cos(float x) { return __cosf(x); }
WICK_DEVICE float fast_reciprocal(float x) { return __fdividef(1, x); }
WICK_DEVICE float fast_sqrt(float x) {
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
}

// Promises that the arguments are read where they are, even by a computed index, and never copied to local memory.
#if __CUDA_ARCH__ >= 700
#define WICK_IN_PLACE __grid_constant__
#else
#define WICK_IN_PLACE
#endif

template <class Body>
inline constexpr int min_blocks_of = 0;
template <class Body>
requires(Body::min_blocks > 0) inline constexpr int min_blocks_of<Body> = Body::min_blocks;

/// From Hopper on, a kernel is launched while the one before it still runs. So it waits for that one's results before
/// it touches memory, and only then lets the next be launched, so that at most one is ever waiting.
template <class Body>
__global__ void __launch_bounds__(Body::max_threads, min_blocks_of<Body>)
    entry(const WICK_IN_PLACE typename Body::Arguments arguments) {
#if __CUDA_ARCH__ >= 900
  if constexpr (requires { Body::prepare(arguments); }) Body::prepare(arguments);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  Body::run(arguments);
}

template <class Body>
const Kernel& kernel() {
  static const Kernel instance{reinterpret_cast<const void*>(&entry<Body>), Body::name, shared_limit_of<Body>};
  return instance;
}

}  // namespace wick::kernels::native

#endif
