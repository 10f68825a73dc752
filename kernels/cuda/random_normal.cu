// Normal float32 values, apart from the other distributions so that they load quickly.

#include "kernels/cuda/random.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& normal_float32_kernel() { return kernel<Random<float, Distribution::normal>>(); }

}  // namespace wick::kernels::WICK_TARGET
