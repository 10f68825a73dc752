// The kernels of the mathematical functions.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* function_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op_in<FunctionOps, CircularOps, BinaryFunctionOps>(op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
