#pragma once

// The vector versions of the rarer functions in kernels/maths.h. Most are made of those in vector_maths.h, and the rest
// call <cmath> for each lane.

#include "kernels/cpu/vector_maths.h"

namespace wick::kernels::simd {

// Several functions below share each of these three. Keeping them out of line saves build time and code.

template <class T>
[[gnu::noinline]] Vector<T> shared_atan2(Vector<T> y, Vector<T> x) {
  return atan2(y, x);
}

template <class T>
[[gnu::noinline]] Vector<T> shared_expm1(Vector<T> x) {
  return expm1(x);
}

template <class T>
[[gnu::noinline]] Vector<T> shared_log1p(Vector<T> x) {
  return log1p(x);
}

template <class T>
WICK_HD Vector<T> tan(Vector<T> x) {
  return sin(x) / cos(x);
}

/// The other side of a right triangle whose longest side is 1.
template <class T>
WICK_HD Vector<T> other_side(Vector<T> x) {
  return sqrt((Vector<T>(1) - x) * (Vector<T>(1) + x));
}

template <class T>
WICK_HD Vector<T> asin(Vector<T> x) {
  return shared_atan2(x, other_side(x));
}

template <class T>
WICK_HD Vector<T> acos(Vector<T> x) {
  return shared_atan2(other_side(x), x);
}

template <class T>
WICK_HD Vector<T> atan(Vector<T> x) {
  return shared_atan2(x, Vector<T>(1));
}

/// `near(e^|x| - 1)` for a small `x`. For a large one, both sinh and cosh are half of e^|x|. That is computed as a
/// square, because e^|x| itself overflows before they do.
template <class T, class Near>
WICK_HD Vector<T> hyperbolic(Vector<T> x, Near near) {
  using V = Vector<T>;
  const V size = abs(x);
  const Mask<T> is_large = V(40) < size;
  const V rise = shared_expm1(where(is_large, V(0.5) * size, size)), power = rise + V(1);
  return where(is_large, V(0.5) * power * power, near(rise));
}

template <class T>
WICK_HD Vector<T> sinh(Vector<T> x) {
  using V = Vector<T>;
  return copysign(hyperbolic(x, [](V rise) { return V(0.5) * (rise + rise / (rise + V(1))); }), x);
}

template <class T>
WICK_HD Vector<T> cosh(Vector<T> x) {
  using V = Vector<T>;
  return hyperbolic(x, [](V rise) { return V(0.5) * (rise + V(1) + V(1) / (rise + V(1))); });
}

/// `log1p(excess)`. But `excess` comes from the square of `size`, so where that could overflow this gives `log(2
/// size)`.
template <class T>
WICK_HD Vector<T> inverse_hyperbolic(Vector<T> size, Vector<T> excess) {
  using V = Vector<T>;
  const Mask<T> is_large = V(0x1p60) < size;
  return shared_log1p(where(is_large, size, excess)) + where(is_large, V(M_LN2), V(0));
}

template <class T>
WICK_HD Vector<T> asinh(Vector<T> x) {
  using V = Vector<T>;
  const V size = abs(x), square = x * x;
  return copysign(inverse_hyperbolic(size, size + square / (V(1) + sqrt(V(1) + square))), x);
}

template <class T>
WICK_HD Vector<T> acosh(Vector<T> x) {
  using V = Vector<T>;
  const V above = x - V(1);
  return where(x < V(1), V(NAN), inverse_hyperbolic(x, above + sqrt(above * (x + V(1)))));
}

template <class T>
WICK_HD Vector<T> atanh(Vector<T> x) {
  using V = Vector<T>;
  const V size = abs(x);
  return copysign(V(0.5) * shared_log1p((size + size) / (V(1) - size)), x);
}

template <class T>
WICK_HD Vector<T> exp2(Vector<T> x) {
  return by_lane([](T lane) { return kernels::exp2(lane); }, x);
}

template <class T>
WICK_HD Vector<T> log10(Vector<T> x) {
  return by_lane([](T lane) { return kernels::log10(lane); }, x);
}

template <class T>
WICK_HD Vector<T> erfc(Vector<T> x) {
  return by_lane([](T lane) { return kernels::erfc(lane); }, x);
}

template <class T>
WICK_HD Vector<T> erfinv(Vector<T> x) {
  return by_lane([](T lane) { return kernels::erfinv(lane); }, x);
}

template <class T>
WICK_HD Vector<T> lgamma(Vector<T> x) {
  return by_lane([](T lane) { return kernels::lgamma(lane); }, x);
}

template <class T>
WICK_HD Vector<T> hypot(Vector<T> a, Vector<T> b) {
  return by_lane([](T x, T y) { return kernels::hypot(x, y); }, a, b);
}

template <Integer T>
WICK_HD Mask<T> is_within_width(Vector<T> count) {
  return Vector<T>(0) <= count && count < Vector<T>(8 * sizeof(T));
}

template <Integer T>
WICK_HD Vector<T> shift_left(Vector<T> x, Vector<T> count) {
  const auto shifted = bits_of(x) << (bits_of(count) & (8 * sizeof(T) - 1));
  return where(is_within_width(count), Vector<T>(bits_as<Raw<T>>(shifted)), Vector<T>(0));
}

template <Integer T>
WICK_HD Vector<T> shift_right(Vector<T> x, Vector<T> count) {
  using V = Vector<T>;
  const V shifted = x.raw >> (count & V(8 * sizeof(T) - 1)).raw;
  return where(is_within_width(count), shifted, where(x < V(0), V(-1), V(0)));
}

}  // namespace wick::kernels::simd
