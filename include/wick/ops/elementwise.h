#pragma once

// Ops that compute each element of the result from the matching elements of the inputs. Each returns a new tensor and
// does not wait for the GPU, unless it says otherwise.

#include <wick/detail/assignment.h>
#include <wick/tensor.h>

namespace WICK_API wick {

// Arithmetic. At least one operand is a tensor.

[[nodiscard]] Tensor add(const Operand& input, const Operand& other);
[[nodiscard]] Tensor sub(const Operand& input, const Operand& other);
[[nodiscard]] Tensor mul(const Operand& input, const Operand& other);
[[nodiscard]] Tensor div(const Operand& input, const Operand& other);  ///< True division: integers give float32.
/// Rounds the quotient down, as Python does.
[[nodiscard]] Tensor floor_divide(const Operand& input, const Operand& other);
[[nodiscard]] Tensor remainder(const Operand& input,
                               const Operand& other);  ///< It has the sign of `other`, as in Python.
/// The remainder with the sign of `input`, as in C.
[[nodiscard]] Tensor fmod(const Operand& input, const Operand& other);
[[nodiscard]] Tensor pow(const Operand& input, const Operand& exponent);
[[nodiscard]] Tensor maximum(const Operand& input, const Operand& other);  ///< NaN wins.
[[nodiscard]] Tensor minimum(const Operand& input, const Operand& other);  ///< NaN wins.
[[nodiscard]] Tensor neg(const Tensor& input);
[[nodiscard]] Tensor abs(const Tensor& input);
[[nodiscard]] Tensor sign(const Tensor& input);
[[nodiscard]] Tensor square(const Tensor& input);
[[nodiscard]] Tensor floor(const Tensor& input);
[[nodiscard]] Tensor ceil(const Tensor& input);
[[nodiscard]] Tensor trunc(const Tensor& input);
[[nodiscard]] Tensor round(const Tensor& input);  ///< Halves go to the even neighbour.
/// `input + weight * (end - input)`.
[[nodiscard]] Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight);
/// Either bound may be `std::nullopt`.
[[nodiscard]] Tensor clamp(const Tensor& input, const std::optional<Operand>& min,
                           const std::optional<Operand>& max = {});

/// Replaces NaN and the two infinities. An infinity's default is the dtype's largest or lowest finite value.
[[nodiscard]] Tensor nan_to_num(const Tensor& input, Real nan = 0, std::optional<Real> posinf = {},
                                std::optional<Real> neginf = {});

// Ops on the bits of integers and booleans. A shift by a negative count, or by the dtype's width or more, gives 0, or
// -1 for a negative value that is shifted right.

[[nodiscard]] Tensor bitwise_not(const Tensor& input);
[[nodiscard]] Tensor bitwise_and(const Operand& input, const Operand& other);
[[nodiscard]] Tensor bitwise_or(const Operand& input, const Operand& other);
[[nodiscard]] Tensor bitwise_xor(const Operand& input, const Operand& other);
[[nodiscard]] Tensor bitwise_left_shift(const Operand& input, const Operand& other);
[[nodiscard]] Tensor bitwise_right_shift(const Operand& input, const Operand& other);

// Functions. Integers give float32.

[[nodiscard]] Tensor exp(const Tensor& input);
[[nodiscard]] Tensor exp2(const Tensor& input);
[[nodiscard]] Tensor log(const Tensor& input);
[[nodiscard]] Tensor expm1(const Tensor& input);
[[nodiscard]] Tensor log1p(const Tensor& input);
[[nodiscard]] Tensor log2(const Tensor& input);
[[nodiscard]] Tensor log10(const Tensor& input);
[[nodiscard]] Tensor sqrt(const Tensor& input);
[[nodiscard]] Tensor rsqrt(const Tensor& input);
[[nodiscard]] Tensor reciprocal(const Tensor& input);
[[nodiscard]] Tensor sin(const Tensor& input);
[[nodiscard]] Tensor cos(const Tensor& input);
[[nodiscard]] Tensor tan(const Tensor& input);
[[nodiscard]] Tensor asin(const Tensor& input);
[[nodiscard]] Tensor acos(const Tensor& input);
[[nodiscard]] Tensor atan(const Tensor& input);
[[nodiscard]] Tensor atan2(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor sinh(const Tensor& input);
[[nodiscard]] Tensor cosh(const Tensor& input);
[[nodiscard]] Tensor tanh(const Tensor& input);
[[nodiscard]] Tensor asinh(const Tensor& input);
[[nodiscard]] Tensor acosh(const Tensor& input);
[[nodiscard]] Tensor atanh(const Tensor& input);
[[nodiscard]] Tensor erf(const Tensor& input);
[[nodiscard]] Tensor erfc(const Tensor& input);
[[nodiscard]] Tensor erfinv(const Tensor& input);
/// The logarithm of the absolute value of the gamma function.
[[nodiscard]] Tensor lgamma(const Tensor& input);
/// `log(input / (1 - input))`. With `eps`, the input is first clamped to [eps, 1 - eps].
[[nodiscard]] Tensor logit(const Tensor& input, std::optional<Real> eps = {});
/// `sqrt(input² + other²)`, with no overflow on the way.
[[nodiscard]] Tensor hypot(const Tensor& input, const Tensor& other);
/// `log(exp(input) + exp(other))`, with no overflow on the way.
[[nodiscard]] Tensor logaddexp(const Tensor& input, const Tensor& other);
/// `input * log(other)`, but 0 where `input` is 0, unless `other` is NaN.
[[nodiscard]] Tensor xlogy(const Operand& input, const Operand& other);
/// The size of `input` with the sign of `other`, where -0 counts as negative.
[[nodiscard]] Tensor copysign(const Operand& input, const Operand& other);

// Activations. Integers give float32, except from `relu`, `relu6` and `hardtanh`.

[[nodiscard]] Tensor sigmoid(const Tensor& input);
[[nodiscard]] Tensor relu(const Tensor& input);
[[nodiscard]] Tensor relu6(const Tensor& input);
/// Clamps to the two bounds. Unlike `clamp`, it has a gradient of 0 on them.
[[nodiscard]] Tensor hardtanh(const Tensor& input, Real min_val = -1, Real max_val = 1);
[[nodiscard]] Tensor leaky_relu(const Tensor& input, Real negative_slope = 0.01);
/// `leaky_relu` with learned slopes. `weight` has one element, or one for each channel along dimension 1. Both are
/// floats.
[[nodiscard]] Tensor prelu(const Tensor& input, const Tensor& weight);
[[nodiscard]] Tensor elu(const Tensor& input, Real alpha = 1);
[[nodiscard]] Tensor selu(const Tensor& input);
[[nodiscard]] Tensor mish(const Tensor& input);
[[nodiscard]] Tensor hardsigmoid(const Tensor& input);
[[nodiscard]] Tensor hardswish(const Tensor& input);
[[nodiscard]] Tensor logsigmoid(const Tensor& input);
/// The first half of `input` along `dim`, times the sigmoid of the second half.
[[nodiscard]] Tensor glu(const Tensor& input, Integer dim = -1);
[[nodiscard]] Tensor silu(const Tensor& input);
[[nodiscard]] Tensor softplus(const Tensor& input, Real beta = 1, Real threshold = 20);
/// How `gelu` is computed: exactly, or by the formula with tanh.
enum class Approximate { none, tanh };
[[nodiscard]] Tensor gelu(const Tensor& input, Approximate approximate = Approximate::none);

// Comparisons and logic. The result is boolean.

[[nodiscard]] Tensor eq(const Operand& input, const Operand& other);
[[nodiscard]] Tensor ne(const Operand& input, const Operand& other);
[[nodiscard]] Tensor lt(const Operand& input, const Operand& other);
[[nodiscard]] Tensor le(const Operand& input, const Operand& other);
[[nodiscard]] Tensor gt(const Operand& input, const Operand& other);
[[nodiscard]] Tensor ge(const Operand& input, const Operand& other);
[[nodiscard]] Tensor isnan(const Tensor& input);
[[nodiscard]] Tensor isinf(const Tensor& input);
[[nodiscard]] Tensor isfinite(const Tensor& input);
[[nodiscard]] Tensor logical_not(const Tensor& input);
[[nodiscard]] Tensor logical_and(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor logical_or(const Tensor& input, const Tensor& other);
[[nodiscard]] Tensor logical_xor(const Tensor& input, const Tensor& other);
/// Where `|input - other| <= atol + rtol * |other|`.
[[nodiscard]] Tensor isclose(const Tensor& input, const Tensor& other, Real rtol = 1e-5, Real atol = 1e-8,
                             Flag equal_nan = false);
/// Whether all are close. Waits.
[[nodiscard]] bool allclose(const Tensor& input, const Tensor& other, Real rtol = 1e-5, Real atol = 1e-8,
                            Flag equal_nan = false, Place place = Place::here());
/// Whether the shapes and all elements are equal. Waits.
[[nodiscard]] bool equal(const Tensor& input, const Tensor& other, Place place = Place::here());

// Choosing, by a mask or at random.

/// `input` where the boolean `condition` holds, else `other`.
[[nodiscard]] Tensor where(const Tensor& condition, const Operand& input, const Operand& other);
[[nodiscard]] Tensor masked_fill(const Tensor& input, const Tensor& mask, Scalar value);

/// Zeroes each element with probability `p` and scales up the rest. Returns `input` itself if `p` is 0 or it is not
/// `training`.
[[nodiscard]] Tensor dropout(const Tensor& input, Real p = 0.5, Flag training = true);
/// 1 with the probability in each element of `input`, else 0.
[[nodiscard]] Tensor bernoulli(const Tensor& input);

// Operators, which take a number on either side.

[[nodiscard]] inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
[[nodiscard]] inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
[[nodiscard]] inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
[[nodiscard]] inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
[[nodiscard]] inline Tensor operator-(const Tensor& a) { return neg(a); }
[[nodiscard]] inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
[[nodiscard]] inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
[[nodiscard]] inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
[[nodiscard]] inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
[[nodiscard]] inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
[[nodiscard]] inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }
[[nodiscard]] inline Tensor operator~(const Tensor& a) { return bitwise_not(a); }

// These ask for a `Tensor` on one side, so that they never compete with the operators of streams and numbers.

[[nodiscard]] inline Tensor operator%(const Tensor& a, const Operand& b) { return remainder(a, b); }
[[nodiscard]] inline Tensor operator%(Scalar a, const Tensor& b) { return remainder(a, b); }
[[nodiscard]] inline Tensor operator&(const Tensor& a, const Operand& b) { return bitwise_and(a, b); }
[[nodiscard]] inline Tensor operator&(Scalar a, const Tensor& b) { return bitwise_and(a, b); }
[[nodiscard]] inline Tensor operator|(const Tensor& a, const Operand& b) { return bitwise_or(a, b); }
[[nodiscard]] inline Tensor operator|(Scalar a, const Tensor& b) { return bitwise_or(a, b); }
[[nodiscard]] inline Tensor operator^(const Tensor& a, const Operand& b) { return bitwise_xor(a, b); }
[[nodiscard]] inline Tensor operator^(Scalar a, const Tensor& b) { return bitwise_xor(a, b); }
[[nodiscard]] inline Tensor operator<<(const Tensor& a, const Operand& b) { return bitwise_left_shift(a, b); }
[[nodiscard]] inline Tensor operator<<(Scalar a, const Tensor& b) { return bitwise_left_shift(a, b); }
[[nodiscard]] inline Tensor operator>>(const Tensor& a, const Operand& b) { return bitwise_right_shift(a, b); }
[[nodiscard]] inline Tensor operator>>(Scalar a, const Tensor& b) { return bitwise_right_shift(a, b); }

// These write in place, as `+=` does. The target may also be a temporary view, or a selection such as `a[mask]`.

template <detail::AssignableTensor T>
decltype(auto) operator%=(T&& target, const Operand& other) {
  return detail::assign(std::forward<T>(target), detail::Assignment::remainder, other);
}
template <detail::AssignableTensor T>
decltype(auto) operator&=(T&& target, const Operand& other) {
  return detail::assign(std::forward<T>(target), detail::Assignment::bitwise_and, other);
}
template <detail::AssignableTensor T>
decltype(auto) operator|=(T&& target, const Operand& other) {
  return detail::assign(std::forward<T>(target), detail::Assignment::bitwise_or, other);
}
template <detail::AssignableTensor T>
decltype(auto) operator^=(T&& target, const Operand& other) {
  return detail::assign(std::forward<T>(target), detail::Assignment::bitwise_xor, other);
}
template <detail::AssignableTensor T>
decltype(auto) operator<<=(T&& target, const Operand& other) {
  return detail::assign(std::forward<T>(target), detail::Assignment::bitwise_left_shift, other);
}
template <detail::AssignableTensor T>
decltype(auto) operator>>=(T&& target, const Operand& other) {
  return detail::assign(std::forward<T>(target), detail::Assignment::bitwise_right_shift, other);
}

}  // namespace wick
