// The kernels of the cheap formulas.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* arithmetic_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op_in<ArithmeticOps, SimpleOps>(op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
