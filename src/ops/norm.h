#pragma once

#include <wick/ops/conv.h>

namespace wick::detail {

/// The operands of the formula `ScaleAbout`, which is a batch norm that is not training. Each is a contiguous
/// [channels] of float32, or of float64 for a float64 input.
struct NormTerms {
  Tensor centre = {}, scale = {}, shift = {};
};

/// Whether `norm` is not training, records no gradient, and is valid for an input with these properties.
bool has_norm_terms(const BatchNormArguments& norm, int64_t channels, DType dtype, Device device);
/// The terms of such a norm. They are kept until one of its tensors changes, and must not be written.
NormTerms norm_terms(const BatchNormArguments& norm, DType dtype);

/// `batch_norm` and then `activation`. When training on a GPU, ReLU takes no pass of its own in either direction.
Tensor activated_batch_norm(const Tensor& input, const BatchNormArguments& norm, Activation activation);

}  // namespace wick::detail
