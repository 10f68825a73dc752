#pragma once

// Reductions, which combine the elements along some dimensions.
//
//     Tensor x = ones({2, 3});
//     Tensor rows = sum(x, 1);  // [3, 3]
//     Tensor total = sum(x);    // 6
//
// With no `dims`, an op reduces over all dimensions. Results are the same from run to run, bit for bit. Each op returns
// a new tensor and does not wait for the GPU.

#include <wick/tensor.h>

namespace WICK_API wick {

[[nodiscard]] Tensor sum(const Tensor& input, const Dims& dims = {},
                         Flag keepdim = false);  ///< Integers and booleans give int64.
[[nodiscard]] Tensor mean(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
/// The sum of the elements that are not NaN.
[[nodiscard]] Tensor nansum(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor nanmean(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);  ///< Their mean.
[[nodiscard]] Tensor count_nonzero(const Tensor& input, const Dims& dims = {});  ///< The counts are int64.
[[nodiscard]] Tensor prod(const Tensor& input, const Dims& dims = {},
                          Flag keepdim = false);  ///< Integers and booleans give int64.
[[nodiscard]] Tensor logsumexp(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
/// `ord` may be 0, negative or infinite.
[[nodiscard]] Tensor vector_norm(const Tensor& input, Real ord = 2, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor amax(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor amin(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
/// The int64 position of the first largest element, NaN counting as largest. Over several dims, the position is
/// row-major within them.
[[nodiscard]] Tensor argmax(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor argmin(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor any(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor all(const Tensor& input, const Dims& dims = {}, Flag keepdim = false);
[[nodiscard]] Tensor var(const Tensor& input, const Dims& dims = {}, Integer correction = 1, Flag keepdim = false);
[[nodiscard]] Tensor stddev(const Tensor& input, const Dims& dims = {}, Integer correction = 1, Flag keepdim = false);
/// Running sums along `dim`. Integers and booleans give int64.
[[nodiscard]] Tensor cumsum(const Tensor& input, Integer dim);
/// Running products along `dim`. Integers and booleans give int64.
[[nodiscard]] Tensor cumprod(const Tensor& input, Integer dim);
/// `log(cumsum(exp(input), dim))`, computed so that it does not overflow.
[[nodiscard]] Tensor logcumsumexp(const Tensor& input, Integer dim);
/// The sum of a matrix's diagonal. Integers and booleans give int64.
[[nodiscard]] Tensor trace(const Tensor& input);

// `sum`, `mean`, `amax` and `amin` under TensorFlow's names.

[[nodiscard]] inline Tensor reduce_sum(const Tensor& input, const Dims& dims = {}, Flag keepdim = false) {
  return sum(input, dims, keepdim);
}
[[nodiscard]] inline Tensor reduce_mean(const Tensor& input, const Dims& dims = {}, Flag keepdim = false) {
  return mean(input, dims, keepdim);
}
[[nodiscard]] inline Tensor reduce_max(const Tensor& input, const Dims& dims = {}, Flag keepdim = false) {
  return amax(input, dims, keepdim);
}
[[nodiscard]] inline Tensor reduce_min(const Tensor& input, const Dims& dims = {}, Flag keepdim = false) {
  return amin(input, dims, keepdim);
}

}  // namespace wick
