#pragma once

// The lookups and arguments of resizing by a filter.

#include "kernels/cuda/arguments.h"
#include "kernels/resample.h"

namespace wick::kernels {

struct ResampleArguments {
  void* out;
  const void* in;
  Interval* spans;  ///< One for each row of the matrix.
  void* weights;    ///< `width` for each.
  ResampleAxis axis;
  uint64_t width;
  uint64_t count;   ///< Elements of `out`.
  uint64_t length;  ///< Of the middle of `in`.
  Divisor<uint64_t> rows, inner;
};

/// For uint8, float32 and float64.
struct ResampleKernels {
  const Kernel& (*weigh)(DType);  ///< Fills `spans` and `weights`.
  const Kernel& (*mix)(DType);
};

}  // namespace wick::kernels
