#pragma once

// Normalisation layers. Each `weight` starts as ones and each `bias` as zeros. A tensor that the options turn off is
// left undefined. A call returns a new tensor and does not wait for the GPU.

#include <wick/nn/module.h>
#include <wick/ops/norm.h>

namespace WICK_API wick {
namespace nn {

struct BatchNormOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  ///< `std::nullopt`: the running statistics are plain averages over batches.
  bool affine = true;
  bool track_running_stats = true;  ///< If not, evaluation too uses the batch's own.
};

/// For [batch, num_features, ...] of any rank: PyTorch's BatchNorm1d, 2d and 3d. In training mode a call updates the
/// buffers in place.
struct BatchNorm : Typed<BatchNorm> {
  using Options = BatchNormOptions;
  BatchNorm(const Module& module, Integer num_features, const Options& options = {});
  WICK_NEEDS_SCOPE(BatchNorm(Integer, const Options& = {}));

  Tensor operator()(const Tensor& input) const;

  Tensor weight, bias;
  Tensor running_mean, running_var;
  Tensor num_batches_tracked;  ///< One int64.
  double eps;
  std::optional<double> momentum;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

struct LayerNorm : Typed<LayerNorm> {
  using Options = LayerNormOptions;
  LayerNorm(const Module& module, const Shape& normalized_shape, const Options& options = {});
  WICK_NEEDS_SCOPE(LayerNorm(const Shape&, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const {
    return layer_norm(input, normalized_shape, weight, bias, eps);
  }

  Tensor weight, bias;
  Shape normalized_shape;
  double eps;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

struct GroupNorm : Typed<GroupNorm> {
  using Options = GroupNormOptions;
  GroupNorm(const Module& module, Integer num_groups, Integer num_channels, const Options& options = {});
  WICK_NEEDS_SCOPE(GroupNorm(Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const {
    return group_norm(input, num_groups, weight, bias, eps);
  }

  Tensor weight, bias;
  int64_t num_groups;
  double eps;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  bool affine = false;
};

/// For [batch, num_features, ...] of any rank: PyTorch's InstanceNorm1d, 2d and 3d. It keeps no running statistics.
struct InstanceNorm : Typed<InstanceNorm> {
  using Options = InstanceNormOptions;
  InstanceNorm(const Module& module, Integer num_features, const Options& options = {});
  WICK_NEEDS_SCOPE(InstanceNorm(Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const;

  Tensor weight, bias;
  int64_t num_features;
  double eps;
};

struct RMSNormOptions {
  std::optional<double> eps = {};  ///< Unset: as for `rms_norm`.
  bool elementwise_affine = true;
};

struct RMSNorm : Typed<RMSNorm> {
  using Options = RMSNormOptions;
  RMSNorm(const Module& module, const Shape& normalized_shape, const Options& options = {});
  WICK_NEEDS_SCOPE(RMSNorm(const Shape&, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return rms_norm(input, normalized_shape, weight, eps); }

  Tensor weight;
  Shape normalized_shape;
  std::optional<double> eps;
};

}  // namespace nn
}  // namespace wick
