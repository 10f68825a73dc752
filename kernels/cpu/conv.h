#pragma once

// The CPU kernels of convolution and pooling, for float32 and float64.

#include "kernels/cpu/table.h"
#include "kernels/windows.h"

namespace wick::kernels::simd {

/// Part of the matrix that has a row for each channel and tap of a contiguous image, and a column for each output
/// pixel.
struct Patches {
  Plane matrix;  ///< Of that part alone, with adjacent columns.
  int64_t first_row, first_column;
  Extent extent;
  ConvAxis rows, columns;
};

struct ConvKernels {
  /// Fills the matrix from the image.
  ByDType<void (*)(const Patches& patches, const void* image)> unfold;
  /// Adds each entry of the matrix to the pixel that it stands for. Spoils the matrix.
  ByDType<void (*)(const Patches& patches, void* image)> fold;
};

/// Up to a vector's worth of channels of an image, as elements from its first.
struct Channels {
  void* data;
  int64_t stride;
};

/// What a pooling kernel computes in one call: some rows of some channels.
struct PoolTask {
  Channels out, in;
  Channels winners;  ///< Null data if there are none.
  int64_t channels;
  int64_t pixel_stride;
  Interval out_rows;
  const PoolAxis &rows, &columns;
};

struct PoolKernels {
  using Run = void (*)(const PoolTask& task);
  ByDType<int64_t> lanes;  ///< The most channels in a task.
  ByDType<Run> max;
  /// Adds to `out`, and `out_rows` counts the rows of `in`.
  ByDType<Run> max_backward;
  ByDType<Run> blend;
  ByDType<Run> blend_backward;
};

}  // namespace wick::kernels::simd
