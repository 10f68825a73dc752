// The kernels of the activations and their gradients.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* activation_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op_in<ActivationOps, GradientOps>(op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
