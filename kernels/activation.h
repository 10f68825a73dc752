#pragma once

// The activations that are fused into other kernels, chosen at run time.

#include <wick/ops/activation.h>

#include "kernels/ops.h"

namespace wick::kernels {

/// Integers are left as they are.
template <class T>
WICK_HD T activated(Activation activation, T x) {
  if constexpr (std::is_floating_point_v<T>) {
    if (activation == Activation::relu) return Relu::value(x);
    if (activation == Activation::gelu) return Gelu::value(x);
    if (activation == Activation::gelu_tanh) return GeluTanh::value(x);
  }
  return x;
}

// The elementwise ops of an activation other than `none`, and of its gradient.
constexpr MapOp op_of(Activation activation) {
  return activation == Activation::relu   ? map_op<Relu>
         : activation == Activation::gelu ? map_op<Gelu>
                                          : map_op<GeluTanh>;
}
constexpr MapOp gradient_op_of(Activation activation) {
  return activation == Activation::relu   ? map_op<Grad<Relu>>
         : activation == Activation::gelu ? map_op<Grad<Gelu>>
                                          : map_op<Grad<GeluTanh>>;
}

}  // namespace wick::kernels
