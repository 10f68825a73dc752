// Variances and normalisations.

#include "kernels/cpu/norm.h"

#include "kernels/cpu/vector.h"
#include "kernels/norm.h"

namespace wick::kernels::simd {
namespace {

using Doubles = Vector<double>;

template <class T>
WICK_HD Doubles load_doubles(const T* in) {
  Raw<T, Doubles::lanes> values;
  memcpy(&values, in, sizeof values);
  // g++ 12 would convert by halves.
#if defined(__AVX512BW__)
  if constexpr (std::is_same_v<T, float>) return _mm512_cvtps_pd(values);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) return _mm256_cvtps_pd(values);
#endif
  return __builtin_convertvector(values, Raw<double>);
}

template <class T>
void sum_each_row(const TwoSums& sums, const Plane& in, const void* gradient, Extent extent) {
  constexpr int lanes = Doubles::lanes;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* x = static_cast<const T*>(in.data) + row * in.row_stride;
    const T* factors = gradient != nullptr ? static_cast<const T*>(gradient) + row * in.row_stride : nullptr;
    const double pivot = sums.pivots[row];
    Doubles plain[2] = {}, products[2] = {};
    int64_t i = 0;
    for (; i + 2 * lanes <= extent.columns; i += 2 * lanes) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Doubles deviation = load_doubles(x + i + half * lanes) - Doubles(pivot);
        const Doubles factor = factors != nullptr ? load_doubles(factors + i + half * lanes) : deviation;
        plain[half] = plain[half] + factor;
        products[half] = multiply_add(factor, deviation, products[half]);
      }
    }
    double plain_sum = (plain[0] + plain[1]).sum(), product_sum = (products[0] + products[1]).sum();
    for (; i < extent.columns; ++i) {
      const double deviation = x[i] - pivot, factor = factors != nullptr ? factors[i] : deviation;
      plain_sum += factor;
      product_sum += factor * deviation;
    }
    sums.plain[row] += plain_sum;
    sums.products[row] += product_sum;
  }
}

/// A few rows at a time, so that the sums stay in registers and memory is still read nearly in order.
template <class T>
void sum_each_column(const TwoSums& sums, const Plane& in, const void* gradient, Extent extent) {
  const T *x = static_cast<const T*>(in.data), *factors = static_cast<const T*>(gradient);
  for (int64_t top = 0; top < extent.rows; top += 8) {
    const int64_t bottom = std::min(extent.rows, top + 8);
    const auto add_down = [&](int64_t column, auto pivot, auto& plain, auto& products, auto load) {
      for (int64_t row = top, i = top * in.row_stride + column; row < bottom; ++row, i += in.row_stride) {
        const auto deviation = load(x + i) - pivot, factor = factors != nullptr ? load(factors + i) : deviation;
        plain = plain + factor;
        products = products + factor * deviation;
      }
    };
    int64_t i = 0;
    for (; i + Doubles::lanes <= extent.columns; i += Doubles::lanes) {
      Doubles plain = Doubles::load(sums.plain + i), products = Doubles::load(sums.products + i);
      add_down(i, Doubles::load(sums.pivots + i), plain, products, [](const T* from) { return load_doubles(from); });
      plain.store(sums.plain + i);
      products.store(sums.products + i);
    }
    for (; i < extent.columns; ++i) {
      double plain = sums.plain[i], products = sums.products[i];
      add_down(i, sums.pivots[i], plain, products, [](const T* from) -> double { return *from; });
      sums.plain[i] = plain;
      sums.products[i] = products;
    }
  }
}

template <class T>
struct Pair {
  T first, second;
};

/// The means of `a` and of `a * b`, where `factors(first, count)` gives those vectors. As accurate as `sum_terms`.
template <class T, class Factors>
WICK_HD Pair<T> mean_and_product(int64_t length, Factors factors) {
  using V = Vector<T>;
  constexpr int64_t block = 32 * V::lanes;
  double plain = 0, products = 0;
  for (int64_t begin = 0; begin < length; begin += block) {
    V plain_part(0), product_part(0);
    for_each_vector<T>(std::min(block, length - begin), [&](int64_t first, int64_t count) {
      Pair<V> pair = factors(begin + first, count);
      if (count < V::lanes) {
        pair = {where(V::first_lanes(count), pair.first, V(0)), where(V::first_lanes(count), pair.second, V(0))};
      }
      plain_part = plain_part + pair.first;
      product_part = multiply_add(pair.first, pair.second, product_part);
    });
    plain += plain_part.sum();
    products += product_part.sum();
  }
  const double share = 1 / static_cast<double>(length);
  return {static_cast<T>(plain * share), static_cast<T>(products * share)};
}

template <class T>
WICK_HD Vector<T> standardised(const T* in, int64_t count, const Standard<T>& standard) {
  using V = Vector<T>;
  return (V::load(in, count) - V(standard.centre) - V(standard.residual)) * V(standard.scale);
}

template <class T>
WICK_HD Vector<T> parameter(const void* data, int64_t first, int64_t count, T if_absent) {
  return data != nullptr ? Vector<T>::load(static_cast<const T*>(data) + first, count) : Vector<T>(if_absent);
}

template <class T>
[[gnu::flatten]] void rows(const NormRows& given) {
  using V = Vector<T>;
  const NormRows p = given;  // Stores cannot alias a copy.
  const int64_t length = p.extent.columns;
  for (int64_t row = 0; row < p.extent.rows; ++row) {
    const T* in = static_cast<const T*>(p.in) + row * length;
    T* out = static_cast<T*>(p.out) + row * length;
    const auto load = [&](int64_t first, int64_t count) { return V::load(in + first, count); };
    const auto centre = static_cast<T>(p.centred ? sum_terms<T>(length, load) / static_cast<double>(length) : 0);
    const auto means = mean_and_product<T>(length, [&](int64_t first, int64_t count) {
      const V deviation = load(first, count) - V(centre);
      return Pair<V>{deviation, deviation};
    });
    const auto standard = Standard<T>::of(centre, p.centred ? means.first : 0, means.second, static_cast<T>(p.eps));
    if (p.saved != nullptr) static_cast<Standard<T>*>(p.saved)[row] = standard;
    for_each_vector<T>(length, [&](int64_t first, int64_t count) {
      const V weight = parameter<T>(p.weight, first, count, 1), bias = parameter<T>(p.bias, first, count, 0);
      multiply_add(standardised(in + first, count, standard), weight, bias).store(out + first, count);
    });
  }
}

template <class T>
[[gnu::flatten]] void rows_backward(const NormRows& given) {
  using V = Vector<T>;
  const NormRows p = given;
  const int64_t length = p.extent.columns;
  T* sums = static_cast<T*>(p.sums);
  if (sums != nullptr) memset(sums, 0, 2 * length * sizeof(T));
  for (int64_t row = 0; row < p.extent.rows; ++row) {
    const T *in = static_cast<const T*>(p.in) + row * length,
            *gradient = static_cast<const T*>(p.gradient) + row * length;
    const auto standard = static_cast<const Standard<T>*>(p.saved)[row];
    const auto means = mean_and_product<T>(length, [&](int64_t first, int64_t count) {
      const V g = V::load(gradient + first, count), x = standardised(in + first, count, standard);
      if (sums != nullptr) {
        (V::load(sums + first, count) + g).store(sums + first, count);
        multiply_add(g, x, V::load(sums + length + first, count)).store(sums + length + first, count);
      }
      return Pair<V>{g * parameter<T>(p.weight, first, count, 1), x};
    });
    if (p.out == nullptr) continue;
    const V shift(p.centred ? means.first : 0), slope(means.second);
    for_each_vector<T>(length, [&](int64_t first, int64_t count) {
      const V weighted = V::load(gradient + first, count) * parameter<T>(p.weight, first, count, 1);
      const V result = (weighted - shift - standardised(in + first, count, standard) * slope) * V(standard.scale);
      result.store(static_cast<T*>(p.out) + row * length + first, count);
    });
  }
}

template <class T, bool ByColumn>
[[gnu::flatten]] void affine(const AffineRows& given) {
  using V = Vector<T>;
  const AffineRows p = given;
  for (int64_t row = 0; row < p.extent.rows; ++row) {
    const T* terms = static_cast<const T*>(p.terms.data) + (ByColumn ? 0 : row);
    const int64_t apart = p.terms.row_stride;
    const T own[] = {terms[0], terms[apart], terms[2 * apart], terms[3 * apart]};
    for_each_vector<T>(p.extent.columns, [&](int64_t first, int64_t count) {
      const auto term = [&](int i) { return ByColumn ? V::load(terms + i * apart + first, count) : V(own[i]); };
      const int64_t at = row * p.pitch + first;
      V result = multiply_add(V::load(static_cast<const T*>(p.in) + at, count) - term(0), term(1), term(2));
      if (p.gradient != nullptr)
        result = multiply_add(V::load(static_cast<const T*>(p.gradient) + at, count), term(3), result);
      result.store(static_cast<T*>(p.out) + at, count);
    });
  }
}

}  // namespace

constinit const NormKernels norm_kernels{by_type<float, double>([]<class T>() {
  return NormKernels::OfType{sum_each_row<T>,  sum_each_column<T>, rows<T>,
                             rows_backward<T>, affine<T, false>,   affine<T, true>};
})};

}  // namespace wick::kernels::simd
