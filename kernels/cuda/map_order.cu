// The kernels of `OrderOps`.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel* order_kernel(MapOp op, DType dtype, Variant variant) { return find_op(OrderOps{}, op, dtype, variant); }

}  // namespace wick::kernels::WICK_TARGET
