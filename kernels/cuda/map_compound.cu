// The kernels of the formulas with more than two operands.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* compound_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op_in<TernaryOps, QuaternaryOps>(op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
