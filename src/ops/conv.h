#pragma once

#include <wick/ops/conv.h>

#include "src/backend/problems/conv.h"
#include "src/ops/norm.h"

namespace wick::detail {

/// A `ConvEpilogue` with tensors in place of its views.
struct EpilogueTensors {
  NormTerms norm = {};
  Tensor residual = {};  ///< Has the result's shape and dtype, and any layout.
  ConvActivation activation = {};
};

/// `conv2d` of an input that is not empty, with no autocast. Where a gradient is recorded, the epilogue may have only a
/// residual and ReLU.
Tensor conv2d_with(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options,
                   const EpilogueTensors& epilogue);

}  // namespace wick::detail
