#pragma once

#include <wick/ops/conv.h>

namespace wick::detail {

inline bool takes_nearest(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

struct ResizedSide {
  int32_t in, out;
  double scale;  ///< How far one step in the result goes in the input.

  bool is_unchanged() const { return in == out && scale == 1; }
};

/// `interpolate` for images, where it is bicubic, antialiased or of bytes. The caller has checked the arguments.
Tensor resample(const Tensor& input, const ResizedSide& rows, const ResizedSide& columns,
                const InterpolateOptions& options);

}  // namespace wick::detail
