#pragma once

// Applies a formula or a conversion to each element of a pack.

#include "kernels/cuda/block.cuh"

namespace wick::kernels::WICK_TARGET {

template <class T, int Width, class Formula, class... Others>
WICK_DEVICE Pack<float, Width> mapped(Formula formula, const Pack<T, Width>& first, const Others&... others) {
  Pack<float, Width> results;
  WICK_UNROLL
  for (int i = 0; i < Width; ++i) results.at[i] = formula(widen(first.at[i]), widen(others.at[i])...);
  return results;
}

template <class T, int Width>
WICK_DEVICE Pack<float, Width> widened(const Pack<T, Width>& elements) {
  return mapped([](float x) { return x; }, elements);
}

template <class T, int Width>
WICK_DEVICE Pack<T, Width> narrowed(const Pack<float, Width>& values) {
  Pack<T, Width> results;
  WICK_UNROLL
  for (int i = 0; i < Width; ++i) results.at[i] = convert<T>(values.at[i]);
  return results;
}

}  // namespace wick::kernels::WICK_TARGET
