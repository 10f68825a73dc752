#pragma once

#include <cmath>

#include "examples/burgers/model.h"

namespace burgers {

/// The exact solution at time `t`, for places `x` of shape [count, 1] in float64.
///
/// The Cole-Hopf transform turns Burgers' equation into the heat equation. That makes u a weighted mean of the initial
/// wave over y = x - sqrt(4 viscosity t) z, whose weights are exp(-cos(pi y) / (2 pi viscosity) - z^2). They are smooth
/// and vanish far inside the range of z below, so evenly spaced nodes give all the digits that matter.
inline Tensor exact_solution(const Tensor& x, double t) {
  const Tensor z = wick::linspace(-12, 12, 241, {.dtype = wick::float64, .device = x.device()});
  const Tensor y = x - std::sqrt(4 * viscosity * t) * z;
  const Tensor weights = softmax(-cos(pi * y) / (2 * pi * viscosity) - z * z, 1);
  return sum(-sin(pi * y) * weights, 1, /*keepdim=*/true);
}

}  // namespace burgers
