#pragma once

// Functions that give weights their initial values, as PyTorch's `nn.init` does.
//
//     nn::init::kaiming_normal_(layer.weight);
//     layer.bias.detach().zero_();
//
// Each function fills a floating-point tensor in place and returns it. The tensor may be a parameter, because the write
// is not recorded in the autograd graph. None waits for the GPU. For a plain distribution or a constant, call
// `normal_`, `uniform_`, `fill_` or `zero_` on the detached tensor, as the second line does.
//
// For a weight of shape [out, in, kernel...], `fan_in` is `in` times the kernel's size, and `fan_out` is `out` times
// the kernel's size.

#include <wick/tensor.h>

namespace WICK_API wick {
namespace nn::init {

/// With the standard deviation `gain * sqrt(2 / (fan_in + fan_out))`.
Tensor xavier_uniform_(const Tensor& tensor, Real gain = 1);
Tensor xavier_normal_(const Tensor& tensor, Real gain = 1);  ///< Likewise.

/// Which fan a Kaiming initialisation keeps the variance for: the forward pass's or the backward's.
enum class Fan { in, out };

struct KaimingOptions {
  double a = 0;  ///< The negative slope of the activation that follows: 0 for ReLU, and 1 for none.
  Fan mode = Fan::in;
};

/// With the standard deviation `sqrt(2 / (1 + a * a) / fan)`.
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});  ///< Likewise.

/// The part of a normal distribution from `a` to `b`, which are values and not multiples of `stddev`.
Tensor trunc_normal_(const Tensor& tensor, Real mean = 0, Real stddev = 1, Real a = -2, Real b = 2);

/// A random matrix whose rows, or else columns if those are fewer, are orthonormal, times `gain`. All dimensions after
/// the first count as one.
Tensor orthogonal_(const Tensor& tensor, Real gain = 1);

}  // namespace nn::init
}  // namespace wick
