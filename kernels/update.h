#pragma once

// The optimizers' formulas. `T` is a number on the GPU and a short vector on the CPU, and `F` is its float type.
//
//     SgdRule<float>::from(settings).at(lr, step).apply(param, grad, state);
//
// `from` makes a rule from the settings. The rule is ready to apply only after `at` has added the learning rate and the
// step. `state` has one value for each of the rule's `moments`, and a rule leaves alone those that its settings do not
// use.

#include "kernels/element.h"
#include "kernels/kinds.h"
#include "kernels/maths.h"

namespace wick::kernels {

template <class F>
struct SgdRule {
  static constexpr const char* name = "sgd";
  static constexpr int moments = 1;

  F lr, momentum, weight_decay;
  bool nesterov;

  static SgdRule from(const UpdateSettings& s) { return {0, F(s.beta1), F(s.weight_decay), s.nesterov}; }
  WICK_HD SgdRule at(double rate, F /*step*/) const { return {F(rate), momentum, weight_decay, nesterov}; }

  template <class T>
  WICK_HD void apply(T& param, T grad, T (&state)[moments]) const {
    T& buffer = state[0];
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
  static constexpr const char* name = "adamw";
  static constexpr int moments = 2;

  double weight_decay;
  F gradient_decay, beta1, rest1, log_beta1, beta2, rest2, log_beta2, eps;
  F decay = 0, step_size = 0, correction = 0;

  /// The differences from 1 are taken in double: in float, 1 - 0.999 is off by 5 parts in 100,000.
  static AdamWRule from(const UpdateSettings& s) {
    return {.weight_decay = s.decays_gradient ? 0 : s.weight_decay,
            .gradient_decay = F(s.decays_gradient ? s.weight_decay : 0),
            .beta1 = F(s.beta1),
            .rest1 = F(1 - s.beta1),
            .log_beta1 = F(log(s.beta1)),
            .beta2 = F(s.beta2),
            .rest2 = F(1 - s.beta2),
            .log_beta2 = F(log(s.beta2)),
            .eps = F(s.eps)};
  }

  /// `expm1` gives one less a power of beta to the last digits with no double, which most GPUs are slow in.
  WICK_HD AdamWRule at(double lr, F step) const {
    AdamWRule rule = *this;
    rule.decay = F(1 - lr * weight_decay);
    rule.step_size = F(lr) / -expm1(step * log_beta1);
    rule.correction = 1 / sqrt(-expm1(step * log_beta2));
    return rule;
  }

  template <class T>
  WICK_HD void apply(T& param, T grad, T (&state)[moments]) const {
    T &mean = state[0], &mean_square = state[1];
    if (gradient_decay != 0) grad = grad + T(gradient_decay) * param;
    mean = T(beta1) * mean + T(rest1) * grad;
    mean_square = T(beta2) * mean_square + T(rest2) * grad * grad;
    param = param * T(decay) - T(step_size) * mean / (sqrt(mean_square) * T(correction) + T(eps));
  }
};

/// Adagrad too: it keeps all of the old squares and adds all of the new one, and its rate decays.
template <class F>
struct RmsPropRule {
  static constexpr const char* name = "rmsprop";
  static constexpr int moments = 3;

  F weight_decay, old_share, new_share, momentum, eps, lr_decay;
  bool centered;
  F lr = 0;

  static RmsPropRule from(const UpdateSettings& s) {
    return {.weight_decay = F(s.weight_decay),
            .old_share = F(s.sums_squares ? 1 : s.beta2),
            .new_share = F(s.sums_squares ? 1 : 1 - s.beta2),
            .momentum = F(s.beta1),
            .eps = F(s.eps),
            .lr_decay = F(s.lr_decay),
            .centered = s.centered};
  }

  WICK_HD RmsPropRule at(double rate, F step) const {
    RmsPropRule rule = *this;
    rule.lr = F(rate) / (1 + (step - 1) * lr_decay);
    return rule;
  }

  template <class T>
  WICK_HD void apply(T& param, T grad, T (&state)[moments]) const {
    T &squares = state[0], &buffer = state[1], &mean = state[2];
    if (weight_decay != 0) grad = grad + T(weight_decay) * param;
    squares = T(old_share) * squares + T(new_share) * grad * grad;
    T spread = squares;
    if (centered) {
      mean = mean + T(new_share) * (grad - mean);
      spread = squares - mean * mean;
      spread = where(spread < T(0), T(0), spread);  // Rounding takes a steady gradient's variance below 0.
    }
    T change = grad / (sqrt(spread) + T(eps));
    if (momentum != 0) change = buffer = T(momentum) * buffer + change;
    param = param - T(lr) * change;
  }
};

/// Calls `use.template operator()<Rule>()` with the template that `rule` names.
template <class Use>
auto with_rule(UpdateRule rule, const Use& use) {
  if (rule == UpdateRule::sgd) return use.template operator()<SgdRule>();
  if (rule == UpdateRule::adamw) return use.template operator()<AdamWRule>();
  return use.template operator()<RmsPropRule>();
}

// Clipping and unscaling.

inline constexpr double clip_eps = 1e-6;

WICK_HD bool is_within(double norm, double max_norm) { return norm + clip_eps <= max_norm; }

/// `number` is the norm that is not within `max_norm`, or else the scale to undo.
WICK_HD double rescaling_factor(double number, double max_norm, bool clips) {
  return clips ? max_norm / (number + clip_eps) : 1 / number;
}

/// Returns whether the result is finite.
template <class T>
WICK_HD bool rescale(T& value, Compute<T> factor) {
  value = convert<T>(widen(value) * factor);
  return widen(value) * 0 == 0;
}

}  // namespace wick::kernels
