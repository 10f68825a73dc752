#pragma once

// Resizing with a filter along one axis is a product with a banded matrix. Both back ends build that matrix with these
// functions.

#include <cmath>

#include "kernels/windows.h"

namespace wick::kernels {

enum class Filter : uint8_t {
  // Pillow's, which widen when shrinking and are cut off at the border.
  smooth_linear,
  smooth_cubic,
  cubic,    ///< PyTorch's four taps, which repeat the border.
  nearest,  ///< The one position under the output's centre or, with no `shift`, under its start.
};

/// Bytes are weighted in Pillow's fixed point, which gives its results exactly and the same on every device.
inline constexpr int fraction_bits = 22;

template <class T>
using ResampleWeight = std::conditional_t<std::is_same_v<T, uint8_t>, int32_t, T>;

/// A weighted sum as an element. `Sum` may be a vector.
template <class T, class Sum>
WICK_HD Sum resampled(Sum sum) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    sum = (sum + (1 << (fraction_bits - 1))) >> fraction_bits;
    sum = sum < 0 ? Sum{} : sum;
    sum = sum > 255 ? Sum{} + 255 : sum;
  }
  return sum;
}

/// Each row of the matrix makes one position of the result. For a gradient the matrix is `transposed`.
struct ResampleAxis {
  Filter filter;
  int32_t in, out;
  double scale;  ///< Output `o` lies at `(o + shift) * scale - shift`.
  double shift;
  bool transposed = false;

  WICK_HD int32_t rows() const { return transposed ? in : out; }

  /// No row has more entries. It leaves room for a device that rounds the ends of a span otherwise.
  int32_t widest_row() const {
    int32_t widest = 0;
    for (int32_t row = 0; row < rows(); ++row) {
      const Interval entries = span(row);
      if (entries.end - entries.first > widest) widest = entries.end - entries.first;
    }
    return widest + 2;
  }

  /// Returns the positions that `row` reads, and writes their weights.
  template <class Weight>
  WICK_HD Interval fill_row(int32_t row, Weight* weights) const {
    const Interval entries = span(row);
    const double row_total = transposed ? 0 : total(row);
    for (int32_t i = entries.first; i < entries.end; ++i) {
      double share = transposed ? weight(i, row) / total(i) : weight(row, i) / row_total;
      if constexpr (std::is_integral_v<Weight>) share = share * (1 << fraction_bits) + (share < 0 ? -0.5 : 0.5);
      weights[i - entries.first] = static_cast<Weight>(share);
    }
    return entries;
  }

 private:
  WICK_HD static double cubic(double x, double a) {
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

  WICK_HD double centre(int32_t output) const { return (output + shift) * scale; }
  WICK_HD double stretch() const { return scale > 1 ? scale : 1; }
  WICK_HD static int32_t clamped(double place, int32_t least, int32_t most) {
    return place < least ? least : place > most ? most : static_cast<int32_t>(place);
  }

  WICK_HD Interval taps(int32_t output) const {
    if (filter == Filter::nearest) {
      // In float32, since PyTorch's choice between two pixels that are equally near depends on that rounding.
      const int32_t source =
          clamped((static_cast<float>(output) + static_cast<float>(shift)) * static_cast<float>(scale), 0, in - 1);
      return {source, source + 1};
    }
    if (filter == Filter::cubic) {
      const double below = ::floor(centre(output) - shift);
      return {clamped(below - 1, 0, in - 1), clamped(below + 3, 1, in)};
    }
    const double reach = stretch() * (filter == Filter::smooth_cubic ? 2 : 1);
    return {clamped(centre(output) - reach + 0.5, 0, in), clamped(centre(output) + reach + 0.5, 0, in)};
  }

  WICK_HD double weight(int32_t output, int32_t source) const {
    if (filter == Filter::nearest) return 1;
    if (filter == Filter::cubic) {
      const double place = centre(output) - shift, below = ::floor(place);
      double sum = 0;
      for (int tap = -1; tap < 3; ++tap) {
        if (clamped(below + tap, 0, in - 1) == source) sum += cubic(::fabs(below + tap - place), -0.75);
      }
      return sum;
    }
    const double distance = ::fabs((source - centre(output) + 0.5) * (1 / stretch()));
    return filter == Filter::smooth_cubic ? cubic(distance, -0.5) : distance < 1 ? 1 - distance : 0;
  }

  WICK_HD double total(int32_t output) const {
    const Interval sources = taps(output);
    double sum = 0;
    for (int32_t source = sources.first; source < sources.end; ++source) sum += weight(output, source);
    return sum;
  }

  /// The first output for which that end of its taps lies past `source`. Taps only ever move forward.
  WICK_HD int32_t first_past(int32_t source, bool by_end) const {
    int32_t low = 0, high = out;
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      const Interval sources = taps(middle);
      if ((by_end ? sources.end : sources.first) > source) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  WICK_HD Interval span(int32_t row) const {
    return transposed ? Interval{first_past(row, true), first_past(row, false)} : taps(row);
  }
};

}  // namespace wick::kernels
