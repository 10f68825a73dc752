#pragma once

// The sizes that the two kinds of product share: those of gemm.cpp, which pack as they go, and those of packed.cpp.
// With the same sizes they add in the same order, and so give the same bits.

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {

// The patch of the result that is held in registers: 24 of 32, or 12 of 16.
inline constexpr int patch_rows = 6;
inline constexpr int patch_vectors = vector_bytes == 64 ? 4 : 2;

/// The columns of b that lie side by side once it is packed.
template <class T>
inline constexpr int64_t strip = patch_vectors* Vector<T>::lanes;

/// The length of the fewest even steps, each a multiple of `unit` and at most `limit`, that cover `count`.
inline int64_t even_step(int64_t count, int64_t limit, int64_t unit) {
  const int64_t steps = (count + limit - 1) / limit;
  return (count + steps * unit - 1) / (steps * unit) * unit;
}

/// How many terms of a sum of that `depth` are added up in registers at a time.
template <class T>
int64_t depth_step(int64_t depth) {
  return even_step(depth, longest_depth_step, Vector<T>::lanes);
}

}  // namespace wick::kernels::simd
