#pragma once

// The activations that a kernel chooses between at run time.

#include <wick/ops/activation.h>

#include "kernels/ops.h"

namespace wick::kernels {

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
