#pragma once

// The problems behind `Backend::convolve` and `Backend::pool`.

#include "kernels/windows.h"
#include "src/tensor/backend.h"

namespace wick::detail {

using kernels::ConvAxis;
using kernels::PoolAxis;
using kernels::PoolKind;

/// The strides of a dense [batch, channels, height, width] array.
inline Shape image_strides(const Shape& shape, bool channels_last) {
  if (channels_last) return {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
  return {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1};
}

/// One of three arrays, computed from the other two. They share a floating-point dtype and have `image_strides`.
struct Convolution {
  enum class Pass : uint8_t { forward, input_gradient, weight_gradient };

  Pass pass;
  View input;   ///< [batch, in, height, width], or its gradient.
  View weight;  ///< [out, in / groups, height, width], or its gradient.
  View output;  ///< [batch, out, height, width], or its gradient.
  View bias;    ///< Contiguous, and added to each channel of a result that is an image. May be left out.
  ConvAxis rows, columns;
  int64_t groups;
  bool channels_last;

  const View& result() const { return pass == Pass::forward ? output : pass == Pass::input_gradient ? input : weight; }
};

/// Pooling or resizing over contiguous floating-point [outer, height, width, inner] views.
struct Pooling {
  View out;
  View in;
  /// For `max`, int32 and shaped as the pooled side: each winner's `row * width + column`, modulo 2^32, which no window
  /// spans. Forward writes them, unless they are left out, and backward reads them.
  View winners;
  PoolAxis rows, columns;
  bool backward;  ///< `in` is the gradient of the result, and `out` that of the input.
};

}  // namespace wick::detail
