#pragma once

// The problems behind `Backend::convolve` and `Backend::pool`.

#include "kernels/ops.h"
#include "kernels/windows.h"
#include "src/backend/backend.h"

namespace wick::detail {

using kernels::ConvAxis;
using kernels::PoolAxis;
using kernels::PoolKind;

/// The strides of a dense [batch, channels, height, width] array.
inline Shape image_strides(const Shape& shape, bool channels_last) {
  if (channels_last) return {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
  return {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1};
}

/// The last step of a `ConvEpilogue`: nothing, the formula `Relu`, or the formula `Clamp`.
struct ConvActivation {
  enum class Kind : uint8_t { none, relu, clamp };

  Kind kind = Kind::none;
  double low = 0, high = 0;  ///< The bounds of a clamp.
};

/// The steps that follow a forward pass, in this order. Each may be left out.
///
/// The convolution with its bias is rounded to the dtype, and so is the result of each step. The bits are therefore
/// those of the convolution followed by the same elementwise ops. For the same reason, neither the choice of a kernel
/// nor its order of summation may depend on the epilogue.
struct ConvEpilogue {
  /// For the formula `ScaleAbout`: all three or none. Each is a contiguous [channels] of float32, or of float64 beside
  /// a float64 image.
  View centre = {}, scale = {}, shift = {};
  View residual = {};  ///< For the formula `Add`. It has the dtype, shape and strides of the output.
  ConvActivation activation = {};
};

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
  /// This is a forward pass that records no gradient. An epilogue is then likely, so a back end may prefer a kernel
  /// that can apply one.
  bool is_inference = false;
  ConvEpilogue epilogue = {};
  View packed_weight = {};  ///< What `Backend::pack` has made of the weight of a forward pass. May be left out.

  const View& result() const { return pass == Pass::forward ? output : pass == Pass::input_gradient ? input : weight; }
};

/// Applies `bias`, which may be left out, and then the epilogue to the problem's result. It is for the kernels that
/// cannot do so themselves.
void apply_epilogue(const Convolution& problem, const View& bias);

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
