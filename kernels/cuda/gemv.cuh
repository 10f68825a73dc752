#pragma once

// What the kernels for a few rows share.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/gemv.h"
#include "kernels/cuda/narrow_gelu.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& tensor_gemv_kernel(DType dtype, bool b_along_k, int row_groups);

template <class T>
WICK_DEVICE void store_result(const GemvArguments& args, uint32_t row, uint64_t column, float sum) {
  static_cast<T*>(args.out)[row * uint64_t{args.n} + column] =
      after_epilogue<T>(sum, args.addend, row, static_cast<int64_t>(column), args.activation);
}

}  // namespace wick::kernels::WICK_TARGET
