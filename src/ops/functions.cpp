// The rarer mathematical functions, and the ops on bits. The formulas are in kernels/ops.h.

#include <cfloat>
#include <cmath>

#include <wick/create.h>
#include <wick/ops/elementwise.h>

#include "src/autograd/node.h"
#include "src/ops/composed.h"
#include "src/ops/elementwise.h"
#include "src/ops/map.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// The derivative of `lgamma`, for float32 or float64. A negative `x` is reflected. The argument is then raised by ones
/// until the asymptotic series holds.
Tensor digamma(const Tensor& x) {
  constexpr double series_terms[] = {1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12};
  const bool is_double = x.dtype() == float64;
  const int raises = is_double ? 10 : 5, terms = is_double ? 7 : 3;
  const Tensor is_negative = x < 0, start = where(is_negative, 1 - x, x), raised = start + raises;
  const Tensor inverse = 1 / raised, step = inverse * inverse;
  Tensor series = step * series_terms[terms - 1];
  for (int term = terms - 2; term >= 0; --term) series = step * (series + series_terms[term]);
  Tensor result = log(raised) - 0.5 * inverse - series;
  for (int raise = raises - 1; raise > 0; --raise) result = result - 1 / (start + raise);
  result = result - 1 / start;

  const Tensor fraction = where(is_negative, x - round(x), 0.25);
  return where(fraction == 0, NAN, where(is_negative, result - M_PI / tan(M_PI * fraction), result));
}

/// A number becomes a tensor on the CPU with no dimensions, which counts as a number on any device.
Tensor operand_as(const Operand& operand, DType dtype) {
  return operand.tensor() != nullptr ? operand.tensor()->to(dtype) : filled({}, operand.scalar(), dtype, cpu);
}

Tensor on_bits(const ElementwiseOp& kernel, const Operand& input, const Operand& other) {
  const Call call(kernel.traits.name);
  return map(kernel, input, other);
}

double largest_finite(DType dtype) {
  return dtype == float16 ? 65504 : dtype == bfloat16 ? 0x1.fep127 : dtype == float32 ? FLT_MAX : DBL_MAX;
}

}  // namespace

Tensor tan(const Tensor& input) { return wide_unary<kernels::Tan>(input); }
Tensor asin(const Tensor& input) { return wide_unary<kernels::Asin>(input); }
Tensor acos(const Tensor& input) { return wide_unary<kernels::Acos>(input); }
Tensor atan(const Tensor& input) { return unary<kernels::Atan>(input); }
Tensor sinh(const Tensor& input) { return wide_unary<kernels::Sinh>(input); }
Tensor cosh(const Tensor& input) { return wide_unary<kernels::Cosh>(input); }
Tensor asinh(const Tensor& input) { return unary<kernels::Asinh>(input); }
Tensor acosh(const Tensor& input) { return unary<kernels::Acosh>(input); }
Tensor atanh(const Tensor& input) { return unary<kernels::Atanh>(input); }
Tensor exp2(const Tensor& input) { return unary<kernels::Exp2>(input); }
Tensor log10(const Tensor& input) { return wide_unary<kernels::Log10>(input); }
Tensor erfc(const Tensor& input) { return unary<kernels::Erfc>(input); }
Tensor erfinv(const Tensor& input) { return wide_unary<kernels::Erfinv>(input); }

Tensor lgamma(const Tensor& input) {
  const Call call("lgamma");
  Tensor result = map(kernel_of<kernels::Lgamma>, input);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [x = Saved(input)](const Tensor& g, InputGradients in) {
    in[0].value = wide(g) * digamma(wide(*x));
  });
  return result;
}

Tensor logit(const Tensor& input, std::optional<Real> eps) {
  const Call call("logit");
  const double margin = eps.value_or(-1);
  const bool clamps = margin >= 0;  // As in PyTorch, a negative `eps` means none.
  const Tensor x = wide(input.detach()), rest = 1 - x;
  Tensor result = log(x / rest);
  if (clamps) {
    // The limit is computed here, because `1 - eps` would lose most digits of a small `eps` in float32.
    const double limit = std::log((1 - margin) / margin);
    result = where(x < margin, -limit, where(rest < margin, limit, result));
  }
  result = result.to(floating(input.dtype()));
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [x = Saved(input), margin, clamps](const Tensor& g, InputGradients in) {
    const Tensor p = wide(*x), q = 1 - p, is_outside = minimum(p, q) < (clamps ? margin : 0);
    in[0].value = where(is_outside, clamps ? 0 : NAN, wide(g) / where(is_outside, 1, p * q));
  });
  return result;
}

Tensor nan_to_num(const Tensor& input, Real nan, std::optional<Real> posinf, std::optional<Real> neginf) {
  const Call call("nan_to_num");
  if (!is_floating_point(input.dtype())) return input.clone();
  const double largest = largest_finite(input.dtype());
  const Tensor unless_positive = where(input < 0, neginf.value_or(-largest), operand_as(nan, input.dtype()));
  return where(isfinite(input), input, where(input > 0, posinf.value_or(largest), unless_positive));
}

Tensor fmod(const Operand& input, const Operand& other) {
  const Call call("fmod");
  Tensor result = map_promoted(kernel_of<kernels::Fmod>, {input, other});
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {input.tensor(), other.tensor()},
                        [a = SavedOperand(input, tracks(other)), b = SavedOperand(other, tracks(other))](
                            const Tensor& g, InputGradients in) {
                          const DType dtype = wide_dtype(g.dtype());
                          if (in[0].wanted) in[0].value = g;
                          if (in[1].wanted) in[1].value = -g * trunc(operand_as(*a, dtype) / operand_as(*b, dtype));
                        });
  return result;
}

Tensor copysign(const Operand& input, const Operand& other) {
  const Call call("copysign");
  Tensor result = map(kernel_of<kernels::Copysign>, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {input.tensor(), other.tensor()},
                        [x = SavedOperand(input, tracks(input)), y = saved_if(tracks(input), result)](
                            const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = g * (sign(x.like(g)) * sign(*y));
                          if (in[1].wanted) in[1].value = zeros_like(g);
                        });
  return result;
}

Tensor hypot(const Tensor& input, const Tensor& other) {
  const Call call("hypot");
  Tensor result = map(kernel_of<kernels::Hypot>, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {&input, &other},
                        [a = saved_if(tracks(input), input), b = saved_if(tracks(other), other), y = Saved(result)](
                            const Tensor& g, InputGradients in) {
                          const Tensor length = where(*y == 0, 1, *y);
                          if (in[0].wanted) in[0].value = g * (*a / length);
                          if (in[1].wanted) in[1].value = g * (*b / length);
                        });
  return result;
}

Tensor logaddexp(const Tensor& input, const Tensor& other) {
  const Call call("logaddexp");
  const DType dtype = floating(result_type({input, other})), computed = wide_dtype(dtype);
  // Two equal infinities are 0 apart, where subtracting them gives NaN.
  const auto gap = [](const Tensor& a, const Tensor& b) { return where((a == b) & isinf(a), 0, a - b); };
  const Tensor x = input.detach().to(computed), y = other.detach().to(computed);
  Tensor result = (maximum(x, y) + log1p(exp(-abs(gap(x, y))))).to(dtype);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {&input, &other},
                        [a = Saved(input), b = Saved(other), gap, computed](const Tensor& g, InputGradients in) {
                          const Tensor lead = gap((*a).to(computed), (*b).to(computed));
                          if (in[0].wanted) in[0].value = g * sigmoid(lead);
                          if (in[1].wanted) in[1].value = g * sigmoid(-lead);
                        });
  return result;
}

Tensor xlogy(const Operand& input, const Operand& other) {
  const Call call("xlogy");
  WICK_CHECK(input.tensor() != nullptr || other.tensor() != nullptr, value,
             "every operand is a number; make one a tensor with tensor(value)");
  const DType dtype = floating(result_type({input, other})), computed = wide_dtype(dtype);
  Tensor result;
  {
    const NoGrad unrecorded;
    const Tensor x = operand_as(input, computed), y = operand_as(other, computed);
    result = where((x == 0) & ~isnan(y), 0, x * log(y)).to(dtype);
  }
  if (!tracks(input, other)) return result;
  attach_differentiable(
      result, {input.tensor(), other.tensor()},
      [a = SavedOperand(input), b = SavedOperand(other), computed](const Tensor& g, InputGradients in) {
        const Tensor x = operand_as(*a, computed), y = operand_as(*b, computed);
        if (in[0].wanted) in[0].value = xlogy(wide(g), where((x == 0) & (y <= 0), 1, y));
        if (in[1].wanted) in[1].value = wide(g) * x / y;
      });
  return result;
}

Tensor logical_xor(const Tensor& input, const Tensor& other) {
  const Call call("logical_xor");
  return input.to(boolean) != other.to(boolean);
}

Tensor bitwise_not(const Tensor& input) {
  const Call call("bitwise_not");
  return input.dtype() == boolean ? logical_not(input) : bitwise_xor(input, -1);
}

Tensor bitwise_and(const Operand& input, const Operand& other) {
  return on_bits(kernel_of<kernels::BitAnd>, input, other);
}

Tensor bitwise_or(const Operand& input, const Operand& other) {
  return on_bits(kernel_of<kernels::BitOr>, input, other);
}

Tensor bitwise_xor(const Operand& input, const Operand& other) {
  return on_bits(kernel_of<kernels::BitXor>, input, other);
}

Tensor bitwise_left_shift(const Operand& input, const Operand& other) {
  return on_bits(kernel_of<kernels::ShiftLeft>, input, other);
}

Tensor bitwise_right_shift(const Operand& input, const Operand& other) {
  return on_bits(kernel_of<kernels::ShiftRight>, input, other);
}

}  // namespace wick
