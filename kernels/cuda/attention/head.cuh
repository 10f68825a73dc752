#pragma once

// What the attention kernels share.

#include "kernels/cuda/attention.h"
#include "kernels/cuda/block.cuh"

namespace wick::kernels::WICK_TARGET {

inline constexpr float log2_e = 1.44269504f;

const Kernel& tiled_attention_kernel(TiledPass pass, DType dtype, int panels);

/// One entry of the batch.
class Head {
 public:
  WICK_DEVICE Head(const AttentionArguments& args, uint32_t index) {
    WICK_UNROLL
    for (int dim = 0; dim < attention_batch_rank - 1; ++dim) {
      const uint32_t outer = args.batch_sizes[dim].divide(index);
      at_[dim] = index - outer * args.batch_sizes[dim].value;
      index = outer;
    }
    at_[attention_batch_rank - 1] = index;
  }

  WICK_DEVICE int64_t offset(const AttentionOperand& operand, uint32_t row) const {
    int64_t offset = int64_t{row} * operand.row_stride;
    WICK_UNROLL
    for (int dim = 0; dim < attention_batch_rank; ++dim) offset += at_[dim] * operand.batch_strides[dim];
    return offset;
  }

  template <class T>
  WICK_DEVICE T* row(const AttentionOperand& operand, uint32_t row) const {
    return static_cast<T*>(operand.data) + offset(operand, row);
  }

 private:
  uint32_t at_[attention_batch_rank];
};

/// What to subtract from scores before their powers are taken. With every key masked, it leaves them minus infinity.
WICK_DEVICE float finite_peak(float peak) { return peak == -INFINITY ? 0 : peak; }

}  // namespace wick::kernels::WICK_TARGET
