// The kernels of the rarer mathematical functions, and of the ops on bits.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* special_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op_in<SpecialOps, BitwiseOps>(op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
