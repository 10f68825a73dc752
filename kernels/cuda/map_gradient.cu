// The kernels of `GradientOps`.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* gradient_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op(GradientOps{}, op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
