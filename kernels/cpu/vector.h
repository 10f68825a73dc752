#pragma once

// The CPU's vector type, which holds one SIMD register of numbers and has the operators that the formulas use.
// vector_maths.h and eigen_maths.h add functions such as `exp`.

#include <algorithm>
#include <limits>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels/cpu/table.h"
#include "kernels/maths.h"

namespace wick::kernels::simd {

#if defined(__AVX512BW__)
inline constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int vector_bytes = 32;
#else
inline constexpr int vector_bytes = 16;
#endif

template <class T, int Lanes>
struct RawOf {
  using type [[gnu::vector_size(Lanes * sizeof(T))]] = T;
};

/// The compiler's own vector type.
template <class T, int Lanes = vector_bytes / sizeof(T)>
using Raw = typename RawOf<T, Lanes>::type;

template <int Bytes>
using SignedOfSize =
    std::conditional_t<Bytes == 1, int8_t,
                       std::conditional_t<Bytes == 2, int16_t, std::conditional_t<Bytes == 4, int32_t, int64_t>>>;

/// Combines the lanes of `all` by halves, so that the chain of dependent steps is short.
template <class T, int Lanes, class Combine>
WICK_HD T fold_lanes(Raw<T, Lanes> all, Combine combine) {
  if constexpr (Lanes == 2) {
    return combine(T{all[0]}, T{all[1]});
  } else {
    struct Halves {
      Raw<T, Lanes / 2> low, high;
    };
    const auto halves = bits_as<Halves>(all);
    return fold_lanes<T, Lanes / 2>(combine(halves.low, halves.high), combine);
  }
}

/// The result of comparing two `Vector<T>`: all ones in the lanes where it holds.
template <class T>
struct Mask {
  using Lane = SignedOfSize<sizeof(T)>;
  static constexpr int lanes = vector_bytes / sizeof(T);
  Raw<Lane> raw;

  WICK_HD friend Mask operator&&(Mask a, Mask b) { return {a.raw & b.raw}; }
  WICK_HD friend Mask operator||(Mask a, Mask b) { return {a.raw | b.raw}; }
  WICK_HD friend Mask operator!(Mask a) { return {~a.raw}; }

  WICK_HD bool any() const {
    return fold_lanes<int64_t, vector_bytes / 8>(bits_as<Raw<int64_t>>(raw), [](auto a, auto b) { return a | b; }) != 0;
  }

  /// As booleans.
  WICK_HD void store(uint8_t* out) const { store_narrowed<sizeof(T)>(out, raw); }

 private:
  // By halves: g++ does a longer jump lane by lane.
  template <int Bytes>
  WICK_HD static void store_narrowed(uint8_t* out, Raw<SignedOfSize<Bytes>, lanes> wide) {
    if constexpr (Bytes == 1) {
      wide &= 1;
      memcpy(out, &wide, lanes);
    } else {
      store_narrowed<Bytes / 2>(out, __builtin_convertvector(wide, Raw<SignedOfSize<Bytes / 2>, lanes>));
    }
  }
};

template <class T>
struct Vector {
  static constexpr int lanes = vector_bytes / sizeof(T);
  Raw<T> raw;

  Vector() = default;
  WICK_HD Vector(Raw<T> values) : raw(values) {}
  /// The same in every lane. Subtracting zero, unlike adding it, keeps the sign of -0.
  template <Number From>
  WICK_HD explicit Vector(From value) : raw(static_cast<T>(value) - Raw<T>{}) {}

  WICK_HD static Vector load(const T* in) {
    Raw<T> values;
    memcpy(&values, in, sizeof values);
    return values;
  }
  WICK_HD void store(T* out) const { memcpy(out, &raw, sizeof raw); }

  WICK_HD static Mask<T> first_lanes(int64_t count) {
    Mask<T> order{};
#pragma GCC unroll 64
    for (int lane = 0; lane < lanes; ++lane) order.raw[lane] = lane;
    return {order.raw < static_cast<typename Mask<T>::Lane>(count)};
  }

  /// Touches only `count` elements, at most `lanes`; the other lanes are 0.
  WICK_HD static Vector load(const T* in, int64_t count) {
    if (count == lanes) return load(in);
#if defined(__AVX512BW__)
    return bits_as<Raw<T>>(_mm512_maskz_loadu_epi8((uint64_t{1} << count * sizeof(T)) - 1, in));
#elif defined(__AVX2__)
    if constexpr (sizeof(T) >= 4) {
      const auto mask = bits_as<__m256i>(first_lanes(count));
      return bits_as<Raw<T>>(_mm256_maskload_ps(reinterpret_cast<const float*>(in), mask));
    }
#endif
    Raw<T> values{};
    memcpy(&values, in, count * sizeof(T));
    return values;
  }

  WICK_HD void store(T* out, int64_t count) const {
    if (count == lanes) return store(out);
#if defined(__AVX512BW__)
    _mm512_mask_storeu_epi8(out, (uint64_t{1} << count * sizeof(T)) - 1, bits_as<__m512i>(raw));
#else
    const Raw<T> values = raw;
    memcpy(out, &values, count * sizeof(T));
#endif
  }

  WICK_HD friend Vector operator+(Vector a, Vector b) { return a.raw + b.raw; }
  WICK_HD friend Vector operator-(Vector a, Vector b) { return a.raw - b.raw; }
  WICK_HD friend Vector operator*(Vector a, Vector b) { return a.raw * b.raw; }
  WICK_HD friend Vector operator/(Vector a, Vector b) { return a.raw / b.raw; }
  WICK_HD friend Vector operator&(Vector a, Vector b) { return a.raw & b.raw; }
  WICK_HD friend Vector operator|(Vector a, Vector b) { return a.raw | b.raw; }
  WICK_HD friend Vector operator^(Vector a, Vector b) { return a.raw ^ b.raw; }
  WICK_HD friend Vector operator-(Vector a) { return -a.raw; }
  WICK_HD friend Mask<T> operator==(Vector a, Vector b) { return mask(a.raw == b.raw); }
  WICK_HD friend Mask<T> operator!=(Vector a, Vector b) { return mask(a.raw != b.raw); }
  WICK_HD friend Mask<T> operator<(Vector a, Vector b) { return mask(a.raw < b.raw); }
  WICK_HD friend Mask<T> operator<=(Vector a, Vector b) { return mask(a.raw <= b.raw); }
  WICK_HD friend Mask<T> operator>(Vector a, Vector b) { return b < a; }
  WICK_HD friend Mask<T> operator>=(Vector a, Vector b) { return b <= a; }
  WICK_HD friend Vector where(Mask<T> condition, Vector a, Vector b) { return condition.raw ? a.raw : b.raw; }

  /// One instruction each; if either is NaN, they give `b`.
  WICK_HD friend Vector larger(Vector a, Vector b) { return a.raw > b.raw ? a.raw : b.raw; }
  WICK_HD friend Vector smaller(Vector a, Vector b) { return a.raw < b.raw ? a.raw : b.raw; }

  WICK_HD T sum() const {
    return fold_lanes<T, lanes>(raw, [](auto a, auto b) { return a + b; });
  }

 private:
  // Compilers disagree on the lane type of a comparison.
  template <class Comparison>
  WICK_HD static Mask<T> mask(Comparison holds) {
    return {reinterpret_cast<decltype(Mask<T>::raw)>(holds)};
  }
};

/// `a * b + c`, rounded once where the processor can.
template <class T>
WICK_HD Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> c) {
#if defined(__AVX512BW__)
  if constexpr (std::is_same_v<T, float>) return _mm512_fmadd_ps(a.raw, b.raw, c.raw);
  if constexpr (std::is_same_v<T, double>) return _mm512_fmadd_pd(a.raw, b.raw, c.raw);
#elif defined(__AVX2__) && defined(__FMA__)
  if constexpr (std::is_same_v<T, float>) return _mm256_fmadd_ps(a.raw, b.raw, c.raw);
  if constexpr (std::is_same_v<T, double>) return _mm256_fmadd_pd(a.raw, b.raw, c.raw);
#endif
  return a * b + c;
}

/// Calls `body(first, count)` for each vector of `length` elements; only the last can be short.
template <class T, class Body>
WICK_HD void for_each_vector(int64_t length, Body body) {
  constexpr int lanes = Vector<T>::lanes;
  int64_t first = 0;
  for (; first + lanes <= length; first += lanes) body(first, lanes);
  if (first < length) body(first, length - first);
}

/// The type in which results are gathered.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

/// The sum of the vectors `term(first, count)` over `length` elements. No lane adds up more than 32 terms before they
/// move to a wide total, so the error does not grow with the length.
template <class T, class Term>
WICK_HD Wide<T> sum_terms(int64_t length, Term term) {
  using V = Vector<T>;
  constexpr int lanes = V::lanes;
  Wide<T> total = 0;
  for (int64_t first = 0; first < length;) {
    const int64_t end = std::min<int64_t>(length, first + 64 * lanes);
    V even(0), odd(0);
    for (; first + 2 * lanes <= end; first += 2 * lanes) {
      even = even + term(first, lanes);
      odd = odd + term(first + lanes, lanes);
    }
    for (; first < end; first += lanes) {
      const int64_t count = std::min<int64_t>(lanes, end - first);
      even = even + where(V::first_lanes(count), term(first, count), V(0));
    }
    total += (even + odd).sum();
  }
  return total;
}

/// Whether `a` displaces `b` as the largest, or the smallest, so far. NaN wins, and a tie does not.
template <bool Largest, class T>
WICK_HD bool beats(T a, T b) {
  return !(Largest ? a <= b : b <= a) & (b == b);
}

/// The largest or smallest of at least one element, or NaN if there is one.
template <bool Largest, class T>
WICK_HD T extreme(const T* in, int64_t length) {
  using V = Vector<T>;
  constexpr int lanes = V::lanes;
  const auto pick = [](auto a, auto b) { return (Largest ? a > b : a < b) ? a : b; };
  V even(in[0]), odd = even;
  Mask<T> nan{};
  const auto take = [&](V& best, V next) {
    best = pick(best.raw, next.raw);
    nan = nan || next != next;
  };
  int64_t first = 0;
  for (; first + 2 * lanes <= length; first += 2 * lanes) {
    take(even, V::load(in + first));
    take(odd, V::load(in + first + lanes));
  }
  for (; first < length; first += lanes) {
    const int64_t count = std::min<int64_t>(lanes, length - first);
    take(even, where(V::first_lanes(count), V::load(in + first, count), even));
  }
  return nan.any() ? std::numeric_limits<T>::quiet_NaN() : fold_lanes<T, lanes>(pick(even.raw, odd.raw), pick);
}

}  // namespace wick::kernels::simd
