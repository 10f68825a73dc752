// Softmax and the parts of cross-entropy, a row at a time. A row of only -inf, or with +inf or NaN, gives NaN.

#include "kernels/cpu/vector_maths.h"

namespace wick::kernels::simd {
namespace {

/// The sum of `exp(in - largest)`, whose terms are stored too unless `out` is null.
template <class T>
[[gnu::flatten, gnu::noinline]] double sum_exponentials(T* out, const T* in, int64_t length, T largest) {
  using V = Vector<T>;
  return sum_terms<T>(length, [&](int64_t first, int64_t count) {
    const V term = exp(V::load(in + first, count) - V(largest));
    if (out != nullptr) term.store(out + first, count);
    return term;
  });
}

template <class T>
void scaled_softmax(T* out, const T* in, int64_t length, double scale) {
  using V = Vector<T>;
  const V factor(scale / sum_exponentials(out, in, length, extreme<true>(in, length)));
  for_each_vector<T>(
      length, [&](int64_t first, int64_t count) { (V::load(out + first, count) * factor).store(out + first, count); });
}

template <class T>
void log_sum_exp(double* largest, double* rest, const void* in, int64_t length) {
  const auto* row = static_cast<const T*>(in);
  const T top = extreme<true>(row, length);
  *largest = top;
  *rest = kernels::log(static_cast<T>(sum_exponentials<T>(nullptr, row, length, top)));
}

template <class T>
void forward(void* out, const void* in, Extent extent, bool log) {
  using V = Vector<T>;
  const int64_t length = extent.columns;
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* to = static_cast<T*>(out) + row * length;
    const T* from = static_cast<const T*>(in) + row * length;
    if (!log) {
      scaled_softmax(to, from, length, 1);
      continue;
    }
    double largest, rest;
    log_sum_exp<T>(&largest, &rest, from, length);
    for_each_vector<T>(length, [&, top = V(largest), shift = V(rest)](int64_t first, int64_t count) {
      (V::load(from + first, count) - top - shift).store(to + first, count);
    });
  }
}

template <class T>
[[gnu::flatten]] void backward(void* out, const void* gradient, const void* result, Extent extent, bool log) {
  using V = Vector<T>;
  const int64_t length = extent.columns;
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* to = static_cast<T*>(out) + row * length;
    const T* gradients = static_cast<const T*>(gradient) + row * length;
    const T* results = static_cast<const T*>(result) + row * length;
    const V total(sum_terms<T>(length, [&](int64_t first, int64_t count) {
      const V g = V::load(gradients + first, count);
      return log ? g : g * V::load(results + first, count);
    }));
    for_each_vector<T>(length, [&](int64_t first, int64_t count) {
      const V g = V::load(gradients + first, count), y = V::load(results + first, count);
      (log ? g - exp(y) * total : y * (g - total)).store(to + first, count);
    });
  }
}

template <class T>
void label_gradient(void* out, const void* in, int64_t length, int64_t label, double scale) {
  scaled_softmax(static_cast<T*>(out), static_cast<const T*>(in), length, scale);
  static_cast<T*>(out)[label] -= static_cast<T>(scale);
}

}  // namespace

constinit const ByDType<SoftmaxKernels> softmax_kernels = by_type<float, double>([]<class T>() {
  return SoftmaxKernels{forward<T>, backward<T>, log_sum_exp<T>, label_gradient<T>};
});

}  // namespace wick::kernels::simd
