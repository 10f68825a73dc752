// Conversions between dtypes.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& cast_kernel(DType from, Variant variant) { return *list_kernel<Cast>(from, variant); }

}  // namespace wick::kernels::WICK_TARGET
