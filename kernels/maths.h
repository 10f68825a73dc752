#pragma once

// The functions that the formulas in ops.h may call, defined here for plain numbers. The CPU's vector type and `Tensor`
// have functions of the same names, which argument-dependent lookup finds. Even the standard ones are declared here,
// because `wick::tanh`, for example, would otherwise hide the `tanh` for numbers.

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

template <class T>
concept Integer = std::is_integral_v<T>;

template <Number T>
WICK_HD T where(bool condition, T a, T b) {
  return condition ? a : b;
}

/// `a * b + c`. A GPU rounds a float's only once. Formulas spell this out, since their compilers are told to contract
/// nothing, so that a formula has the same bits in every kernel.
template <class T>
WICK_HD T multiply_add(T a, T b, T c) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_floating_point_v<T>) return ::fma(a, b, c);
#endif
  return a * b + c;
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
WICK_HD float expm1(float x) { return ::expm1f(x); }
WICK_HD float log1p(float x) { return ::log1pf(x); }
WICK_HD float log2(float x) { return ::log2f(x); }
WICK_HD float floor(float x) { return ::floorf(x); }
WICK_HD float ceil(float x) { return ::ceilf(x); }
WICK_HD float trunc(float x) { return ::truncf(x); }
WICK_HD float rint(float x) { return ::rintf(x); }
WICK_HD float atan2(float x, float y) { return ::atan2f(x, y); }
WICK_HD float fmod(float x, float y) { return ::fmodf(x, y); }
WICK_HD float copysign(float x, float y) { return ::copysignf(x, y); }
WICK_HD float pow(float x, float y) { return ::powf(x, y); }
WICK_HD float tan(float x) { return ::tanf(x); }
WICK_HD float asin(float x) { return ::asinf(x); }
WICK_HD float acos(float x) { return ::acosf(x); }
WICK_HD float atan(float x) { return ::atanf(x); }
WICK_HD float sinh(float x) { return ::sinhf(x); }
WICK_HD float cosh(float x) { return ::coshf(x); }
WICK_HD float acosh(float x) { return ::acoshf(x); }
WICK_HD float atanh(float x) { return ::atanhf(x); }
WICK_HD float exp2(float x) { return ::exp2f(x); }
WICK_HD float log10(float x) { return ::log10f(x); }
WICK_HD float erfc(float x) { return ::erfcf(x); }
WICK_HD float hypot(float x, float y) { return ::hypotf(x, y); }
WICK_HD double exp(double x) { return ::exp(x); }
WICK_HD double log(double x) { return ::log(x); }
WICK_HD double sqrt(double x) { return ::sqrt(x); }
WICK_HD double sin(double x) { return ::sin(x); }
WICK_HD double cos(double x) { return ::cos(x); }
WICK_HD double erf(double x) { return ::erf(x); }
WICK_HD double tanh(double x) { return ::tanh(x); }
WICK_HD double abs(double x) { return ::fabs(x); }
WICK_HD double expm1(double x) { return ::expm1(x); }
WICK_HD double log1p(double x) { return ::log1p(x); }
WICK_HD double floor(double x) { return ::floor(x); }
WICK_HD double ceil(double x) { return ::ceil(x); }
WICK_HD double trunc(double x) { return ::trunc(x); }
WICK_HD double rint(double x) { return ::rint(x); }
WICK_HD double atan2(double x, double y) { return ::atan2(x, y); }
WICK_HD double fmod(double x, double y) { return ::fmod(x, y); }
WICK_HD double copysign(double x, double y) { return ::copysign(x, y); }
WICK_HD double pow(double x, double y) { return ::pow(x, y); }
WICK_HD double tan(double x) { return ::tan(x); }
WICK_HD double asin(double x) { return ::asin(x); }
WICK_HD double acos(double x) { return ::acos(x); }
WICK_HD double atan(double x) { return ::atan(x); }
WICK_HD double sinh(double x) { return ::sinh(x); }
WICK_HD double cosh(double x) { return ::cosh(x); }
WICK_HD double asinh(double x) { return ::asinh(x); }
WICK_HD double acosh(double x) { return ::acosh(x); }
WICK_HD double atanh(double x) { return ::atanh(x); }
WICK_HD double exp2(double x) { return ::exp2(x); }
WICK_HD double log10(double x) { return ::log10(x); }
WICK_HD double erfc(double x) { return ::erfc(x); }
WICK_HD double hypot(double x, double y) { return ::hypot(x, y); }
template <Integer T> WICK_HD T floor(T x) { return x; }
template <Integer T> WICK_HD T ceil(T x) { return x; }
template <Integer T> WICK_HD T trunc(T x) { return x; }
template <Integer T> WICK_HD T rint(T x) { return x; }
// clang-format on

/// CUDA's is not exact for every power of two.
WICK_HD double log2(double x) {
  int exponent = 0;
  return ::frexp(x, &exponent) == 0.5 ? exponent - 1 : ::log2(x);
}

#ifdef __CUDA_ARCH__
WICK_HD float lgamma(float x) { return ::lgammaf(x); }
WICK_HD double lgamma(double x) { return ::lgamma(x); }
WICK_HD float erfinv(float x) { return ::erfinvf(x); }
WICK_HD double erfinv(double x) { return ::erfinv(x); }

/// CUDA's is too long to keep up with the memory. The hardware's logarithm is accurate from 2 on, which is a size of
/// 0.75, and a fitted polynomial serves below that.
WICK_HD float asinh(float x) {
  constexpr float terms[] = {-0.0153573966f, 0.0281610023f, -0.0442644395f, 0.074969478f, -0.166665837f};
  const float size = abs(x), square = x * x, sum = square + 1;
  float series = 0.00469239661f;
  for (const float term : terms) series = ::fmaf(series, square, term);
  const bool is_huge = size > 0x1p60f;
  const float bits = __log2f(is_huge ? size : ::fmaf(sum, ::rsqrtf(sum), size)) + (is_huge ? 1.f : 0.f);
  return copysign(size < 0.75f ? ::fmaf(series * square, size, size) : bits * static_cast<float>(M_LN2), x);
}
#else
WICK_HD float asinh(float x) { return ::asinhf(x); }

/// The C library's plain `lgamma` writes a global, which threads would race for.
template <Number T>
WICK_HD T lgamma(T x) {
  int sign = 0;
  return static_cast<T>(::lgamma_r(x, &sign));
}

/// The C library has none. Winitzki's approximation is good to three digits, and each step of Halley's method about
/// triples that.
template <Number T>
WICK_HD T erfinv(T x) {
  const double size = ::fabs(x);
  if (!(size < 1)) return size == 1 ? x * T(INFINITY) : T(NAN);
  constexpr double shape = 0.147;
  const double depth = -::log1p(-size * size), middle = M_2_PI / shape - depth / 2;
  double root = ::sqrt(depth / shape / (::sqrt(middle * middle + depth / shape) + middle));
  for (int step = 0; step < (sizeof(T) == 4 ? 2 : 3); ++step) {
    const double excess = size < 0.5 ? ::erf(root) - size : (1 - size) - ::erfc(root);
    const double newton = excess * ::exp(root * root) / M_2_SQRTPI;
    root -= newton / (1 + root * newton);
  }
  return static_cast<T>(::copysign(root, x));
}
#endif

template <Integer T>
WICK_HD T abs(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0 ? -x : x;
  return x;
}

/// Wraps on overflow. A negative exponent gives the true value rounded toward zero.
template <Integer T>
WICK_HD T pow(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 ? 1 : base == -1 ? (exponent % 2 == 0 ? 1 : -1) : 0;
  }
  std::make_unsigned_t<T> result = 1;
  for (auto factor = static_cast<decltype(result)>(base); exponent != 0; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return static_cast<T>(result);
}

/// A count that is negative, or not less than the width, shifts every bit out.
template <Integer T>
WICK_HD T shift_left(T x, T count) {
  using Unsigned = std::make_unsigned_t<T>;
  return static_cast<Unsigned>(count) < 8 * sizeof(T) ? static_cast<T>(static_cast<Unsigned>(x) << count) : 0;
}

/// The same, but it keeps the sign.
template <Integer T>
WICK_HD T shift_right(T x, T count) {
  return static_cast<std::make_unsigned_t<T>>(count) < 8 * sizeof(T) ? x >> count : x < 0 ? -1 : 0;
}

/// Whether dividing by `divisor` could trap: by 0, or the least integer by -1.
template <Integer T>
WICK_HD bool may_trap(T divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == static_cast<T>(-1));
}

/// With the sign of `a`, and 0 for a divisor of 0.
template <Integer T>
WICK_HD T fmod(T a, T b) {
  return may_trap(b) ? 0 : a % b;
}

/// Whether a division that left `rest` rounded its quotient up.
template <class T>
WICK_HD auto signs_differ(T rest, T divisor) {
  return (rest < T(0) && T(0) < divisor) || (T(0) < rest && divisor < T(0));
}

/// Wraps on overflow, and gives 0 for a divisor of 0.
template <Integer T>
WICK_HD T floor_quotient(T a, T b) {
  if (may_trap(b)) return b == 0 ? 0 : static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
  return a / b - signs_differ<T>(a % b, b);
}

/// Of floats. The floor of `a / b` would be one too high where that division rounds up to an integer.
template <class T>
WICK_HD T floor_quotient(T a, T b) {
  const T rest = fmod(a, b), plain = a / b;
  const T whole = rint((a - rest) / b) - where(signs_differ(rest, b), T(1), T(0));
  return where(b == T(0), plain, copysign(whole, plain));
}

}  // namespace wick::kernels
