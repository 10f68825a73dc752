#pragma once

// What the kernels for a few rows share.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/gemv.h"
#include "kernels/cuda/narrow_gelu.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& tensor_gemv_kernel(DType dtype, bool b_along_k, int row_groups);

/// Stores one result. The activation is given the rounded sum, as it would be if it were an op of its own.
template <class T>
WICK_DEVICE void store_result(const GemvArguments& args, uint32_t row, uint64_t column, float sum) {
  const uint64_t index = row * uint64_t{args.n} + column;
  const T rounded = convert<T>(sum);
  if (args.preactivation != nullptr) static_cast<T*>(args.preactivation)[index] = rounded;
  static_cast<T*>(args.out)[index] = convert<T>(activated_for<T>(args.activation, widen(rounded)));
}

}  // namespace wick::kernels::WICK_TARGET
