#pragma once

// Ops on each element by itself. Each returns a new tensor and does not wait for the GPU, unless it says otherwise.

#include <wick/tensor.h>

namespace WICK_API wick {

// Arithmetic. At least one operand is a tensor.

Tensor add(const Operand& input, const Operand& other);
Tensor sub(const Operand& input, const Operand& other);
Tensor mul(const Operand& input, const Operand& other);
Tensor div(const Operand& input, const Operand& other);  ///< True division: integers give float32.
/// Rounds the quotient down, as Python does.
Tensor floor_divide(const Operand& input, const Operand& other);
Tensor remainder(const Operand& input, const Operand& other);  ///< It has the sign of `other`, as in Python.
Tensor pow(const Operand& input, const Operand& exponent);
Tensor maximum(const Operand& input, const Operand& other);  ///< NaN wins.
Tensor minimum(const Operand& input, const Operand& other);  ///< NaN wins.
Tensor neg(const Tensor& input);
Tensor abs(const Tensor& input);
Tensor sign(const Tensor& input);
Tensor square(const Tensor& input);
Tensor floor(const Tensor& input);
Tensor ceil(const Tensor& input);
Tensor trunc(const Tensor& input);
Tensor round(const Tensor& input);  ///< Halves go to the even neighbour.
/// `input + weight * (end - input)`.
Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight);
/// Either bound may be `std::nullopt`.
Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max = {});

// Functions and activations. Integers give float32, except from `relu`.

Tensor exp(const Tensor& input);
Tensor log(const Tensor& input);
Tensor expm1(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor log2(const Tensor& input);
Tensor sqrt(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor reciprocal(const Tensor& input);
Tensor sin(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor atan2(const Tensor& input, const Tensor& other);
Tensor erf(const Tensor& input);
Tensor tanh(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor relu(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
Tensor silu(const Tensor& input);
Tensor softplus(const Tensor& input, double beta = 1, double threshold = 20);
/// How `gelu` is computed: exactly, or by the formula with tanh.
enum class Approximate { none, tanh };
Tensor gelu(const Tensor& input, Approximate approximate = Approximate::none);

// Comparisons and logic. The result is boolean.

Tensor eq(const Operand& input, const Operand& other);
Tensor ne(const Operand& input, const Operand& other);
Tensor lt(const Operand& input, const Operand& other);
Tensor le(const Operand& input, const Operand& other);
Tensor gt(const Operand& input, const Operand& other);
Tensor ge(const Operand& input, const Operand& other);
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);
Tensor logical_not(const Tensor& input);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);
/// Where `|input - other| <= atol + rtol * |other|`.
Tensor isclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);
/// Whether all are close. Waits.
bool allclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false,
              Place place = Place::here());
/// Whether the shapes and all elements are equal. Waits.
bool equal(const Tensor& input, const Tensor& other, Place place = Place::here());

// Choosing, by a mask or at random.

/// `input` where the boolean `condition` holds, else `other`.
Tensor where(const Tensor& condition, const Operand& input, const Operand& other);
Tensor masked_fill(const Tensor& input, const Tensor& mask, Scalar value);

/// Zeroes each element with probability `p` and scales up the rest. Returns `input` itself if `p` is 0 or it is not
/// `training`.
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);
/// 1 with the probability in each element of `input`, else 0.
Tensor bernoulli(const Tensor& input);

// Operators, which take a number on either side.

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator-(const Tensor& a) { return neg(a); }
inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

}  // namespace wick
