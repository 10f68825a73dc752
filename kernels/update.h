#pragma once

// The optimizers' formulas. `T` is a number on the GPU and a short vector on the CPU; `F` is its float type.

#include "kernels/kinds.h"
#include "kernels/maths.h"

namespace wick::kernels {

template <class F>
struct SgdRule {
  F lr, momentum, weight_decay;
  bool nesterov;

  static SgdRule from(const UpdateSettings& s) { return {F(s.lr), F(s.beta1), F(s.weight_decay), s.nesterov}; }

  /// `buffer` is left alone when there is no momentum.
  template <class T>
  WICK_HD void apply(T& param, T grad, T& buffer) const {
    if (weight_decay != 0) grad = grad + T(weight_decay) * param;
    if (momentum != 0) {
      buffer = T(momentum) * buffer + grad;
      grad = nesterov ? grad + T(momentum) * buffer : buffer;
    }
    param = param - T(lr) * grad;
  }
};

/// Adam too: its weight decay is `gradient_decay`, and its `decay` is 1.
template <class F>
struct AdamWRule {
  F decay, gradient_decay, beta1, rest1, beta2, rest2, step_size, correction, eps;

  /// The differences from 1 are taken in double: in float, 1 - 0.999 is off by 5 parts in 100,000.
  static AdamWRule from(const UpdateSettings& s) {
    const auto step = static_cast<double>(s.step);
    return {.decay = F(s.decays_gradient ? 1 : 1 - s.lr * s.weight_decay),
            .gradient_decay = F(s.decays_gradient ? s.weight_decay : 0),
            .beta1 = F(s.beta1),
            .rest1 = F(1 - s.beta1),
            .beta2 = F(s.beta2),
            .rest2 = F(1 - s.beta2),
            .step_size = F(s.lr / (1 - pow(s.beta1, step))),
            .correction = F(1 / sqrt(1 - pow(s.beta2, step))),
            .eps = F(s.eps)};
  }

  template <class T>
  WICK_HD void apply(T& param, T grad, T& mean, T& mean_square) const {
    if (gradient_decay != 0) grad = grad + T(gradient_decay) * param;
    mean = T(beta1) * mean + T(rest1) * grad;
    mean_square = T(beta2) * mean_square + T(rest2) * grad * grad;
    param = param * T(decay) - T(step_size) * mean / (sqrt(mean_square) * T(correction) + T(eps));
  }
};

}  // namespace wick::kernels
