#pragma once

// What the files of convolution kernels export; conv.cu gathers them.

#include "kernels/cuda/conv.h"
#include "kernels/cuda/device.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& direct_conv_kernel(int tile, bool along_rows);
const Kernel& winograd_kernel(bool is_weight_gradient);
const Kernel& tensor_conv_kernel(DType dtype, int tile);
const Kernel& grouped_conv_kernel(DType dtype, GroupedVariant variant, int shape, bool is_weight_gradient);
const Kernel& runs_kernel();
const Kernel& mend_kernel(DType dtype);

}  // namespace wick::kernels::WICK_TARGET
