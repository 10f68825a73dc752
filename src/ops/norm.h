#pragma once

// What the normalisations over rows and over channels share.

#include <wick/ops/conv.h>

namespace wick::detail {

/// A weight, bias or running statistic may be undefined, and may be float32 beside a 16-bit input.
void check_norm_parameter(const char* name, const Tensor& parameter, const Tensor& input, const char* role,
                          const Shape& shape);
/// Room for the statistics that a backward pass needs.
Tensor allocate_statistics(const Tensor& input, int64_t sets);
/// `(input - mean) / sqrt(variance + eps)` over `dims`, in float32 or wider, and from ops that have second derivatives.
/// Unless it is `centred`, the mean is taken to be zero.
Tensor standardized(const Tensor& input, const Dims& dims, double eps, bool centred = true);
/// The result for an empty input, whose parameters get gradients of zero.
Tensor normalize_nothing(const Tensor& input, const Tensor& weight, const Tensor& bias, const Shape& parameter_shape);

/// As `BatchNormArguments`, but without copies of the handles, which cost more for a module's members than for others.
struct BatchNormOperands {
  const Tensor &running_mean, &running_var, &weight, &bias;
  bool training;
  double momentum, eps;
};

/// `batch_norm` and then `activation`. When training on a GPU, ReLU takes no pass of its own in either direction.
Tensor activated_batch_norm(const Tensor& input, const BatchNormOperands& norm, Activation activation);

}  // namespace wick::detail
