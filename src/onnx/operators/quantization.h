#pragma once

// Linear quantisation, in which an integer `q` stands for `(q - zero_point) * scale`. A zero point may be undefined,
// which stands for 0. Scales and zero points are broadcast.

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {

/// `integers - zero_point`, as float32.
Tensor centred(const Tensor& integers, const Tensor& zero_point);

/// The float32 values that the integers stand for.
inline Tensor dequantized(const Tensor& integers, const Tensor& scale, const Tensor& zero_point) {
  return centred(integers, zero_point) * scale.to(float32);
}

/// The nearest integers for values that have been divided by their scale. They have the dtype of `zero_point`, or
/// `dtype` if there is none.
Tensor quantized(const Tensor& steps, const Tensor& zero_point, DType dtype);

/// The scale or zero point of a whole tensor, with no dimensions. It throws if there is more than one.
Tensor single_value(const Tensor& parameter);

struct Quantized {
  Tensor integers, scale, zero_point;
};

/// What `DynamicQuantizeLinear` computes.
Quantized quantized_by_range(const Tensor& input);

}  // namespace wick::onnx::network
