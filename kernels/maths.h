#pragma once

// The vocabulary of the formulas in ops.h, for plain numbers. The CPU's vector type and `Tensor` offer the same names,
// which argument-dependent lookup finds. They are declared here because `wick::tanh` would hide the scalar one.

#include <cmath>

#include "kernels/element.h"

namespace wick::kernels {

/// The type of a literal beside a `T`: a double beside a float would drag the arithmetic into double.
template <class T>
struct LiteralOf {
  using type = T;
};
template <class T>
using Literal = typename LiteralOf<T>::type;

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <Number T>
WICK_HD T where(bool condition, T a, T b) {
  return condition ? a : b;
}

// clang-format off
WICK_HD float exp(float x) { return ::expf(x); }
WICK_HD float log(float x) { return ::logf(x); }
WICK_HD float sqrt(float x) { return ::sqrtf(x); }
WICK_HD float sin(float x) { return ::sinf(x); }
WICK_HD float cos(float x) { return ::cosf(x); }
WICK_HD float erf(float x) { return ::erff(x); }
WICK_HD float tanh(float x) { return ::tanhf(x); }
WICK_HD float abs(float x) { return ::fabsf(x); }
WICK_HD float pow(float x, float y) { return ::powf(x, y); }
WICK_HD double exp(double x) { return ::exp(x); }
WICK_HD double log(double x) { return ::log(x); }
WICK_HD double sqrt(double x) { return ::sqrt(x); }
WICK_HD double sin(double x) { return ::sin(x); }
WICK_HD double cos(double x) { return ::cos(x); }
WICK_HD double erf(double x) { return ::erf(x); }
WICK_HD double tanh(double x) { return ::tanh(x); }
WICK_HD double abs(double x) { return ::fabs(x); }
WICK_HD double pow(double x, double y) { return ::pow(x, y); }
// clang-format on

template <class T>
requires std::is_integral_v<T> WICK_HD T abs(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0 ? -x : x;
  return x;
}

/// Wraps on overflow. A negative exponent gives the true value rounded toward zero.
template <class T>
requires std::is_integral_v<T> WICK_HD T pow(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 ? 1 : base == -1 ? (exponent % 2 == 0 ? 1 : -1) : 0;
  }
  std::make_unsigned_t<T> result = 1;
  for (auto factor = static_cast<decltype(result)>(base); exponent != 0; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return static_cast<T>(result);
}

}  // namespace wick::kernels
