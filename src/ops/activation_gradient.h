#pragma once

#include "src/ops/map.h"

namespace wick::detail {

/// Applies `kernel`, which is the `kernels::Grad` of an activation, and records that like any op.
Tensor activation_gradient(const ElementwiseOp& kernel, const Tensor& gradient, const Tensor& saved);

}  // namespace wick::detail
