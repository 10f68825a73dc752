// The kernels of `FunctionOps`.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* function_kernel(MapOp op, DType dtype, Variant variant) {
  return find_op(FunctionOps{}, op, dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
