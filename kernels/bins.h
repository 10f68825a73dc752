#pragma once

// Which bin of a histogram a number falls into. Both back ends use it.

#include <cmath>

#include "kernels/element.h"

namespace wick::kernels {

/// A range that is cut into equal parts. The last one includes its upper end.
struct EqualBins {
  double low, high;
  int64_t count;
  double shrink;  ///< A power of two that keeps the arithmetic on a very wide range finite.

  /// A range of one number is widened to both sides.
  WICK_HD static EqualBins of(double low, double high, int64_t count) {
    const double margin = low == high ? ::fmax(1.0, ::fabs(low) * 0x1p-40) : 0;
    return {low - margin, high + margin, count, high - low > 0x1p900 ? 0x1p-100 : 1};
  }

  /// It is -1 for NaN, and for a number outside the range.
  WICK_HD int64_t bin_of(double number) const {
    if (!(number >= low && number <= high)) return -1;
    const auto bins = static_cast<double>(count);
    const double place = (number * shrink - low * shrink) * bins / (high * shrink - low * shrink);
    return place < bins ? static_cast<int64_t>(place) : count - 1;
  }
};

}  // namespace wick::kernels
