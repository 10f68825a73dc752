// The kernels of `ActivationOps`.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* activation_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op(ActivationOps{}, op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
