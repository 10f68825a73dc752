#pragma once

// Reductions over `dims`, or over all dimensions if there are none. Results repeat bit for bit.
//
// Each op returns a new tensor and does not wait for the GPU.

#include <wick/tensor.h>

namespace WICK_API wick {

Tensor sum(const Tensor& input, const Dims& dims = {}, bool keepdim = false);  ///< Integers and booleans give int64.
Tensor mean(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
Tensor prod(const Tensor& input, const Dims& dims = {}, bool keepdim = false);  ///< Integers and booleans give int64.
Tensor logsumexp(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
/// `ord` may be 0, negative or infinite.
Tensor vector_norm(const Tensor& input, double ord = 2, const Dims& dims = {}, bool keepdim = false);
Tensor amax(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
Tensor amin(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
/// The int64 position of the first largest element, NaN counting as largest. Over several dims, the position is
/// row-major within them.
Tensor argmax(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
Tensor argmin(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
Tensor any(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
Tensor all(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
Tensor var(const Tensor& input, const Dims& dims = {}, int64_t correction = 1, bool keepdim = false);
Tensor stddev(const Tensor& input, const Dims& dims = {}, int64_t correction = 1, bool keepdim = false);
/// Running sums along `dim`. Integers and booleans give int64.
Tensor cumsum(const Tensor& input, int64_t dim);

// `sum`, `mean`, `amax` and `amin` under TensorFlow's names.

inline Tensor reduce_sum(const Tensor& input, const Dims& dims = {}, bool keepdim = false) {
  return sum(input, dims, keepdim);
}
inline Tensor reduce_mean(const Tensor& input, const Dims& dims = {}, bool keepdim = false) {
  return mean(input, dims, keepdim);
}
inline Tensor reduce_max(const Tensor& input, const Dims& dims = {}, bool keepdim = false) {
  return amax(input, dims, keepdim);
}
inline Tensor reduce_min(const Tensor& input, const Dims& dims = {}, bool keepdim = false) {
  return amin(input, dims, keepdim);
}

}  // namespace wick
