#pragma once

// The operators that a scan can run along a line. Both back ends use them. Each has these members:
//
// - `Term` is an element as it is read, and also a result as it is written.
// - `Value` stands for a stretch of elements. `none()` is that of no elements, and `of` makes that of one.
// - `merge` joins two stretches. Their order does not matter, and their grouping matters only for rounding.
// - `result` turns the stretch from a line's start into what is written at its end.

#include <cmath>

#include "kernels/element.h"

namespace wick::kernels {

/// Integers are unsigned here and in a product, so that they wrap.
template <class T>
struct RunningSum {
  using Term = T;
  using Value = T;

  WICK_HD static Value none() { return 0; }
  WICK_HD static Value of(Term term, uint64_t /*position*/) { return term; }
  WICK_HD static Value merge(Value a, Value b) { return a + b; }
  WICK_HD static Term result(Value value) { return value; }
};

/// A stretch in the middle of a line may overflow where no running product does, as after a zero. So each stretch has
/// an exponent of its own.
template <class Real>
struct RunningProduct {
  using Term = Real;
  struct Value {
    Real factor;
    Real exponent;  ///< Of a power of two.
  };

  WICK_HD static Value none() { return {1, 0}; }
  WICK_HD static Value of(Term term, uint64_t /*position*/) { return {term, 0}; }

  WICK_HD static Value merge(Value a, Value b) {
    const Real factor = a.factor * b.factor, exponent = a.exponent + b.exponent;
    if (std::fabs(factor) > Real(0x1p-100) && std::fabs(factor) < Real(0x1p100)) return {factor, exponent};
    int a_exponent = 0, b_exponent = 0;
    const Real scaled = std::frexp(a.factor, &a_exponent) * std::frexp(b.factor, &b_exponent);
    return {scaled, exponent + static_cast<Real>(a_exponent + b_exponent)};
  }

  WICK_HD static Term result(Value value) {
    constexpr Real beyond_any_float = 4096;
    if (value.exponent == 0) return value.factor;
    const Real exponent = std::fmin(std::fmax(value.exponent, -beyond_any_float), beyond_any_float);
    return std::ldexp(value.factor, static_cast<int>(exponent));
  }
};

template <>
struct RunningProduct<uint64_t> : RunningSum<uint64_t> {
  WICK_HD static Value none() { return 1; }
  WICK_HD static Value merge(Value a, Value b) { return a * b; }
};

/// The logarithm of a sum of exponentials.
template <class Real>
struct RunningLogSum {
  using Term = Real;
  struct Value {
    Real largest;
    Real rest;  ///< The sum of `exp(term - largest)` over all the other terms.
  };

  WICK_HD static Value none() { return {-Real(INFINITY), 0}; }
  WICK_HD static Value of(Term term, uint64_t /*position*/) { return {term, 0}; }

  WICK_HD static Value merge(Value a, Value b) {
    const Value high = a.largest < b.largest ? b : a, low = a.largest < b.largest ? a : b;
    // Subtracting equal infinities would give NaN.
    const Real gap = low.largest == high.largest ? 0 : low.largest - high.largest;
    return {high.largest, high.rest + std::exp(gap) * (1 + low.rest)};
  }

  WICK_HD static Term result(Value value) { return value.largest + std::log1p(value.rest); }
};

/// Its terms are keys from `KeyRule::key_with_nan_highest`, and its result is the last position of the highest.
template <class Key>
struct RunningExtreme {
  using Term = Key;
  struct Value {
    Key key;
    Key position;
  };

  WICK_HD static Value none() { return {0, 0}; }
  WICK_HD static Value of(Term term, uint64_t position) { return {term, static_cast<Key>(position)}; }
  WICK_HD static Value merge(Value a, Value b) {
    return a.key < b.key || (a.key == b.key && a.position < b.position) ? b : a;
  }
  WICK_HD static Term result(Value value) { return value.position; }
};

template <class Op>
inline constexpr bool finds_positions = std::is_same_v<Op, RunningExtreme<typename Op::Term>>;

}  // namespace wick::kernels
