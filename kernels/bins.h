#pragma once

// Which bin of a histogram a number falls into. Both back ends use it.

#include "kernels/maths.h"

namespace wick::kernels {

/// A range that is cut into equal parts. The last one includes its upper end. The arithmetic is PyTorch's, in the
/// elements' own type, so that an element and an edge that were both written as 0.7 are equal.
template <class T>
struct EqualBins {
  T low, high;
  int64_t count;
  T shrink;  ///< A power of two that keeps the arithmetic on a very wide range finite.

  /// A range of one number is widened to both sides.
  WICK_HD static EqualBins of(T low, T high, int64_t count) {
    const T least_margin = abs(low) * T(0x1p-22), margin = low != high ? 0 : least_margin > 1 ? least_margin : 1;
    return {low - margin, high + margin, count, high - low > T(0x1p60) ? T(0x1p-64) : T(1)};
  }

  /// It is -1 for NaN, and for a number outside the range.
  WICK_HD int64_t bin_of(T number) const {
    if (!(number >= low && number <= high)) return -1;
    const auto bins = static_cast<T>(count);
    const T place = (number * shrink - low * shrink) * bins / (high * shrink - low * shrink);
    return place < bins ? static_cast<int64_t>(place) : count - 1;
  }
};

}  // namespace wick::kernels
