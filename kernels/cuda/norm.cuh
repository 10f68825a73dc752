#pragma once

// What the files of normalisation kernels export; norm_channels.cu gathers them.

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/norm.h"

namespace wick::kernels::WICK_TARGET {

const Kernel& moments_kernel(DType dtype, ReduceVariant variant);
const Kernel& gradient_sums_kernel(DType dtype, ReduceVariant variant, bool with_relu);
const Kernel& row_norm_kernel(DType dtype, Variant variant);
const Kernel& row_norm_backward_kernel(DType dtype, Variant variant);

}  // namespace wick::kernels::WICK_TARGET
