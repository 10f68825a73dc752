#pragma once

// The functions of kernels/maths.h that need no Eigen, which takes longer to parse than most kernels do to compile.

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {

template <class T, class Function, class... More>
WICK_HD Vector<T> by_lane(Function function, Vector<T> x, More... more) {
  for (int lane = 0; lane < Vector<T>::lanes; ++lane) x.raw[lane] = function(T{x.raw[lane]}, T{more.raw[lane]}...);
  return x;
}

template <class T>
WICK_HD auto bits_of(Vector<T> x) {
  return bits_as<Raw<std::make_unsigned_t<SignedOfSize<sizeof(T)>>>>(x.raw);
}

template <class T>
WICK_HD Vector<T> abs(Vector<T> x) {
  if constexpr (std::is_floating_point_v<T>) return bits_as<Raw<T>>(bits_of(x) & ~bits_of(Vector<T>(-0.0)));
  return larger(x, std::is_signed_v<T> ? -x : x);
}

template <class T>
WICK_HD Vector<T> sqrt(Vector<T> x) {
  return by_lane([](T lane) { return kernels::sqrt(lane); }, x);
}

/// Eigen's stops falling at the first subnormal, so that masked logits would keep a share. This is 2^n e^r for
/// |r| <= ln(2) / 2, with as much of the Taylor series as the type resolves.
template <class T>
WICK_HD Vector<T> exp(Vector<T> x) {
  using V = Vector<T>;
  using Limits = std::numeric_limits<T>;
  constexpr bool single = std::is_same_v<T, float>;
  constexpr int fraction_bits = Limits::digits - 1, bias = Limits::max_exponent - 1, degree = single ? 7 : 13;
  // ln(2) in two parts, of which the first is short enough for its product with n to be exact.
  constexpr double ln2_high = single ? 0x1.62ep-1 : 0x1.62e42feep-1;
  constexpr double ln2_low = single ? M_LN2 - ln2_high : 0x1.a39ef35793c76p-33;

  // Underflow is slow on many processors, so lanes that must give 0 are kept out of the arithmetic.
  const Mask<T> vanishes = x < V(single ? -104 : -746);
  x = where(vanishes, V(0), smaller(V(single ? 89 : 710), x));

  // Adding this rounds to an integer, and leaves n + 2 bias in the low bits.
  const V rounder(static_cast<T>(uint64_t{3} << (fraction_bits - 1)) + 2 * bias);
  const V rounded = multiply_add(x, V(M_LOG2E), rounder), n = rounded - rounder;
  const V r = multiply_add(n, V(-ln2_low), multiply_add(n, V(-ln2_high), x));

  double factorial = single ? 5040.0 : 6227020800.0;
  V series(1 / factorial);
#pragma GCC unroll 16
  for (int power = degree; power > 0; --power) series = multiply_add(series, r, V(1 / (factorial /= power)));

  // 2^n in two factors, which reach both the subnormals and infinity.
  const auto exponent = bits_of(rounded), half = exponent >> 1;
  const V first = bits_as<Raw<T>>(half << fraction_bits), second = bits_as<Raw<T>>((exponent - half) << fraction_bits);
  return where(vanishes, V(0), series * first * second);
}

}  // namespace wick::kernels::simd
