#pragma once

// Loss functions. Each returns a new tensor and does not wait for the GPU.
//
//     mse_loss(randn({8, 4}), randn({4}));  // The target is repeated for each row.
//     mse_loss(randn({8, 1}), randn({8}));  // Throws, rather than comparing 8 by 8 pairs.
//
// The losses of a distance, such as `mse_loss`, and `kl_div` broadcast one operand to the shape of the other, but
// refuse shapes where both would have to be broadcast. In the losses that take weights, a term whose weight is 0 adds
// nothing to the loss or its gradient, even if its logit is infinite.

#include <wick/tensor.h>

namespace WICK_API wick {

/// How the losses of all elements become the result.
enum class Reduction { none, mean, sum };

struct CrossEntropyOptions {
  Tensor weight = {};  ///< One factor per class.
  Integer ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;  ///< This share of each target is spread evenly over all classes.
};

/// `input` holds logits as [classes], [batch, classes] or [batch, classes, ...]. `target` holds probabilities in that
/// shape, or integer labels in that shape less the classes. A label out of range is reported as a bad index is.
///
/// With labels, the gradient takes the logits' own memory if by `backward()` no tensor refers to them any more.
[[nodiscard]] Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});
[[nodiscard]] Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
/// As `cross_entropy` with labels, from log-probabilities.
[[nodiscard]] Tensor nll_loss(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});
[[nodiscard]] Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean);
[[nodiscard]] Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean,
                                Real delta = 1);
/// `huber_loss` divided by `beta`, so that its slope far from 0 is 1. With a `beta` of 0 it is `l1_loss`.
[[nodiscard]] Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::mean,
                                    Real beta = 1);

struct BinaryCrossEntropyOptions {
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
  Tensor pos_weight = {};  ///< A factor for the positive examples of each class. Only for logits.
};

[[nodiscard]] Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                                      const BinaryCrossEntropyOptions& options = {});
/// `input` holds probabilities, whose logarithms are clamped at -100. A value outside [0, 1] in either tensor is an
/// error, which a GPU reports as it does a bad index. The form with logits is more accurate.
[[nodiscard]] Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                                          const BinaryCrossEntropyOptions& options = {});

/// As `Reduction`. `batchmean` divides the sum by the size of the first dimension, which gives the true divergence.
enum class KLDivReduction { none, mean, sum, batchmean };

struct KLDivOptions {
  KLDivReduction reduction = KLDivReduction::mean;
  bool log_target = false;  ///< The target holds log-probabilities too.
};

/// The Kullback-Leibler divergence. `input` holds log-probabilities, and `target` holds probabilities.
[[nodiscard]] Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivOptions& options = {});

}  // namespace wick
