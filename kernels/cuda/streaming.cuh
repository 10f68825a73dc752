#pragma once

// What the two files of kernels behind streaming.h share.

#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/streaming.h"

namespace wick::kernels::WICK_TARGET {

const Kernel& layer_norm_kernel(DType dtype);
const Kernel& layer_norm_backward_kernel(DType in, DType gradient);

}  // namespace wick::kernels::WICK_TARGET
