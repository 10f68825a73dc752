#pragma once

// Softmax and the normalisation ops. To do without a `weight` or a `bias`, pass an undefined tensor, written `{}`.
//
// Each op returns new tensors and does not wait for the GPU.

#include <wick/tensor.h>

namespace WICK_API wick {

[[nodiscard]] Tensor softmax(const Tensor& input, Integer dim);
[[nodiscard]] Tensor log_softmax(const Tensor& input, Integer dim);
/// `input` divided by its `p`-norm along `dim`, or by `eps` if that is larger.
[[nodiscard]] Tensor normalize(const Tensor& input, Real p = 2, Integer dim = 1, Real eps = 1e-12);
/// The cosine of the angle between the vectors along `dim`, once `x1` and `x2` are broadcast. A length below `eps`
/// counts as `eps`.
[[nodiscard]] Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, Integer dim = 1, Real eps = 1e-8);
[[nodiscard]] Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                                const Tensor& bias = {}, Real eps = 1e-5);

struct SumAndNormalized {
  Tensor sum;
  Tensor normalized;
};

/// `input + residual`, and `layer_norm` of that sum. The sum has the promoted dtype, so a float32 stream can take a
/// 16-bit branch. Under `Autocast`, `normalized` has the guard's dtype, ready for a product.
[[nodiscard]] SumAndNormalized add_layer_norm(const Tensor& input, const Tensor& residual,
                                              const Shape& normalized_shape, const Tensor& weight = {},
                                              const Tensor& bias = {}, Real eps = 1e-5);
/// `eps` defaults to the epsilon of the dtype that is computed in.
[[nodiscard]] Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                              std::optional<Real> eps = {});
/// `input` is [batch, channels, ...], as for `batch_norm`.
[[nodiscard]] Tensor group_norm(const Tensor& input, Integer num_groups, const Tensor& weight = {},
                                const Tensor& bias = {}, Real eps = 1e-5);
/// Normalises each channel of each entry of the batch by its own mean and variance.
[[nodiscard]] Tensor instance_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                                   Real eps = 1e-5);
/// When `training`, it uses the batch's statistics, and moves the running ones, if given, toward them in place. A
/// batch that would make any of them infinite or NaN leaves them all alone.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, Flag training = false, Real momentum = 0.1, Real eps = 1e-5);

}  // namespace wick
