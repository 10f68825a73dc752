#pragma once

// Ops, with PyTorch's names, defaults, broadcasting and type promotion. Each returns a new tensor, records its
// gradient where an input requires one, and does not wait for the GPU unless its comment says so. Operands share a
// device, except that a CPU tensor with no dimensions can stand wherever a number can.

#include <wick/tensor.h>

namespace WICK_API wick {

// Arithmetic. At least one operand is a tensor.

Tensor add(const Operand& input, const Operand& other);
Tensor sub(const Operand& input, const Operand& other);
Tensor mul(const Operand& input, const Operand& other);
Tensor div(const Operand& input, const Operand& other);  ///< True division: integers give float32.
Tensor pow(const Operand& input, const Operand& exponent);
Tensor maximum(const Operand& input, const Operand& other);  ///< NaN wins.
Tensor minimum(const Operand& input, const Operand& other);  ///< NaN wins.
Tensor neg(const Tensor& input);
Tensor abs(const Tensor& input);
Tensor sign(const Tensor& input);
Tensor square(const Tensor& input);
/// Either bound may be `std::nullopt`.
Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max = {});

// Functions and activations. Integers give float32, except from `relu`.

Tensor exp(const Tensor& input);
Tensor log(const Tensor& input);
Tensor sqrt(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor reciprocal(const Tensor& input);
Tensor sin(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor erf(const Tensor& input);
Tensor tanh(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor relu(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
Tensor silu(const Tensor& input);
enum class Approximate { none, tanh };
Tensor gelu(const Tensor& input, Approximate approximate = Approximate::none);

// Comparisons and logic. The result is boolean.

Tensor eq(const Operand& input, const Operand& other);
Tensor ne(const Operand& input, const Operand& other);
Tensor lt(const Operand& input, const Operand& other);
Tensor le(const Operand& input, const Operand& other);
Tensor gt(const Operand& input, const Operand& other);
Tensor ge(const Operand& input, const Operand& other);
Tensor isnan(const Tensor& input);
Tensor logical_not(const Tensor& input);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);

/// `input` where the boolean `condition` holds, else `other`.
Tensor where(const Tensor& condition, const Operand& input, const Operand& other);
Tensor masked_fill(const Tensor& input, const Tensor& mask, Scalar value);

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator-(const Tensor& a) { return neg(a); }
inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

// Reductions over `dims`, or over all dimensions if there are none. Results repeat bit for bit.

Tensor sum(const Tensor& input, const Dims& dims = {}, bool keepdim = false);  ///< Integers and booleans give int64.
Tensor mean(const Tensor& input, const Dims& dims = {}, bool keepdim = false);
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

/// `sum`, `mean`, `amax` and `amin` under TensorFlow's names.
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

// Products. The operands share a dtype. Float32 is computed in float32, never in TF32.

/// Vectors, matrices, or batches of matrices whose leading dimensions broadcast.
Tensor matmul(const Tensor& input, const Tensor& other);
/// `input` [..., in] times the transpose of `weight` [out, in], plus `bias` [out].
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

// Joining and indexing. Indices are int64 or int32. On a GPU, one that is out of range throws from this thread's next
// host read or `gpu::synchronize()`, and the GPU keeps working.

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim = 0);
Tensor stack(const std::vector<Tensor>& tensors, int64_t dim = 0);
Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index);
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index);

// Layers and losses.

Tensor softmax(const Tensor& input, int64_t dim);
Tensor log_softmax(const Tensor& input, int64_t dim);
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// Zeroes each element with probability `p` and scales up the rest. Returns `input` itself when not `training`.
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);

enum class Reduction { none, mean, sum };

struct CrossEntropyOptions {
  Tensor weight = {};  ///< One factor per class.
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// `input` holds logits as [classes], [batch, classes] or [batch, classes, ...]; `target` holds integer labels, in the
/// same shape less the classes. A label out of range is reported as a bad index is.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});
Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);

}  // namespace wick
