#pragma once

// Matrix products. The operands must have the same dtype, unless an op says otherwise. Float32 products are computed in
// full float32, unless you allow TF32 with `set_allow_tf32`.
//
// Each op returns a new tensor and does not wait for the GPU.

#include <wick/ops/activation.h>
#include <wick/tensor.h>

namespace WICK_API wick {

/// Vectors, matrices, or batches of matrices whose leading dimensions broadcast.
[[nodiscard]] Tensor matmul(const Tensor& input, const Tensor& other);
/// `input` [..., in] times the transpose of `weight` [out, in], plus `bias` [out], and then the `activation`, which
/// takes only floats. A weight that is stored as [in, out] is as fast, given as `weight.t()`.
[[nodiscard]] Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                            Activation activation = Activation::none);

[[nodiscard]] Tensor mm(const Tensor& input, const Tensor& other);   ///< `matmul` of exactly two matrices.
[[nodiscard]] Tensor bmm(const Tensor& input, const Tensor& other);  ///< `matmul` of exactly two batches of one size.
/// As in `einsum("bij,bjk->bik", {a, b})`. `...` and an implicit output work as in NumPy. More than two operands are
/// multiplied a pair at a time, in an order that keeps the work small.
[[nodiscard]] Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands);

[[nodiscard]] Tensor dot(const Tensor& input, const Tensor& other);  ///< Of two lists of one length.
/// The matrix of all products of the elements of two lists. Their dtypes are promoted, as by `*`.
[[nodiscard]] Tensor outer(const Tensor& input, const Tensor& vec2);
/// The Kronecker product: a copy of `other` for each element of `input`, times that element. Dtypes are promoted.
[[nodiscard]] Tensor kron(const Tensor& input, const Tensor& other);
/// The cross products of the vectors along `dim`, which has size 3. The other dimensions broadcast.
[[nodiscard]] Tensor cross(const Tensor& input, const Tensor& other, Integer dim = -1);
/// [..., n, m]: the `p`-norm of the difference between each row of `x1` [..., n, d] and each row of `x2` [..., m, d].
/// A large problem with a `p` of 2 is solved by a matrix product, unless `allow_mm` is false. That is much faster, but
/// in float32 a distance near 0 is then off by about a thousandth of the points' spread.
[[nodiscard]] Tensor cdist(const Tensor& x1, const Tensor& x2, Real p = 2, Flag allow_mm = true);

}  // namespace wick
