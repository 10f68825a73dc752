// The kernels of `ArithmeticOps`.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* arithmetic_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op(ArithmeticOps{}, op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
