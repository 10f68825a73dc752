#pragma once

// Hints to the cache that all blocks share. As with device.cuh, the tests' emulator defines the same names.

#include "kernels/cuda/device.cuh"

#ifdef __CUDACC__

namespace wick::kernels::native {

/// `prefetch` for a run of whole vectors, which goes on while the thread does. It does nothing before Hopper.
WICK_DEVICE void prefetch_run([[maybe_unused]] const void* start, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

/// If `wanted`, loads a vector that is not needed again, and so is the first to leave the cache.
WICK_DEVICE void load_once_if(bool wanted, uint32_t* words, const void* from) {
  asm volatile("{.reg .pred wanted; setp.ne.b32 wanted, %5, 0; @wanted ld.global.cs.v4.u32 {%0,%1,%2,%3}, [%4];}"
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
               : "l"(from), "r"(int{wanted}));
}

}  // namespace wick::kernels::native

#endif
