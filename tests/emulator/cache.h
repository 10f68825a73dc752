#pragma once

// The names in kernels/cuda/cache.cuh, for the host.

#include "tests/emulator/device.h"

namespace wick::kernels::emulated {

inline void prefetch_run(const void* start, uint32_t bytes) {
  expect_aligned(start, vector_bytes);
  if (bytes == 0 || bytes % vector_bytes != 0) refuse("a prefetch that is not of whole vectors");
}

inline void load_once_if(bool wanted, uint32_t* words, const void* from) {
  expect_aligned(from, vector_bytes);
  if (wanted) std::memcpy(words, from, vector_bytes);
}

}  // namespace wick::kernels::emulated
