// The kernels of the activations' gradients.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* gradient_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op_in<GradientOps>(op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
