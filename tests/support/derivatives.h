#pragma once

// Checks higher derivatives against finite differences of the derivative one order below.

#include <cmath>
#include <functional>
#include <vector>

#include "tests/support/tensors.h"

namespace wick::test {

using Differentiated = std::function<Tensor(const std::vector<Tensor>&)>;

/// Random numbers in [-1, 1] that 16 bits hold exactly, with the shape, dtype and device of `model`.
inline Tensor direction_like(const Tensor& model, int seed) {
  const Tensor numbers = round(tensor(Dice(seed).several(model.numel())) * 64) / 64;
  return numbers.reshape(model.shape()).to(model.device(), model.dtype());
}

inline Tensor direction_of(const std::vector<Tensor>& inputs, size_t input, int order) {
  return direction_like(inputs[input], 100 * order + static_cast<int>(input));
}

/// A derivative of `sum(sin(function(inputs) + c))` along fixed directions, a new one for each order. The sine makes
/// the gradient that reaches the function depend on the inputs too. Inputs that require no gradient stay fixed.
inline Tensor directional_derivative(const Differentiated& function, const std::vector<Tensor>& inputs, int order) {
  const Tensor result = function(inputs).to(float64);
  Tensor value = sum(sin(result + direction_like(result, 0)));
  for (int level = 1; level <= order; ++level) {
    std::vector<Tensor> leaves, directions;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].requires_grad()) continue;
      leaves.push_back(inputs[i]);
      directions.push_back(direction_of(inputs, i, level));
    }
    if (!value.requires_grad()) return zeros_like(value);
    const std::vector<Tensor> gradients = grad({value}, leaves, {.create_graph = level < order, .allow_unused = true});
    value = zeros_like(value);
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (gradients[i].defined()) value = value + sum(gradients[i].to(float64) * directions[i]).to(value.device());
    }
  }
  return value;
}

/// Checks the derivatives from the second to that `order`. The inputs that require a gradient are float64 leaves.
inline void expect_derivatives(const Differentiated& function, const std::vector<Tensor>& inputs, int order) {
  constexpr double step = 0x1p-22;
  for (int level = 2; level <= order; ++level) {
    const auto move_by = [&](double distance) {
      const NoGrad no_grad;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].requires_grad()) inputs[i].add_(distance * direction_of(inputs, i, level));
      }
    };
    const auto actual = directional_derivative(function, inputs, level).item<double>();
    move_by(step);
    const auto above = directional_derivative(function, inputs, level - 1).item<double>();
    move_by(-2 * step);
    const auto below = directional_derivative(function, inputs, level - 1).item<double>();
    move_by(step);
    const double expected = (above - below) / (2 * step);
    ASSERT_NEAR(actual, expected, 1e-4 * (1 + std::abs(expected))) << "order " << level;
  }
}

}  // namespace wick::test
