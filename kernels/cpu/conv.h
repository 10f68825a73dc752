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

/// One channel of several neighbouring groups, along a row of an image.
struct GroupRow {
  void* data;
  int64_t groups;  ///< At most as many as a line has elements.
  int64_t group_stride, pixel_stride;
};

/// One term of a sum: a line of a window, and the line of the weights that multiplies it.
struct WindowTap {
  int32_t pixel, weight;
};

/// The taps of a filter as it moves over a window. The steps count lines.
struct TapWalk {
  const void* window;
  int64_t row_step, column_step;
  const WindowTap* taps;
  int64_t tap_count;
};

/// The kernels for many small groups. They work on cache lines in which each element belongs to another group.
struct GroupKernels {
  /// Writes `before` lines of zeros, then a line for each of `count` pixels, and then `after` lines of zeros.
  void (*pack)(void* lines, const GroupRow& row, int64_t before, int64_t count, int64_t after);
  void (*unpack)(const GroupRow& row, const void* lines, int64_t count);
  /// Writes `count` lines, `out_step` elements apart. Each is the line `start` plus the weighted sum of its taps.
  void (*filter)(void* out, int64_t out_step, const TapWalk& walk, const void* weights, const void* start,
                 int64_t count);
  /// Adds to each tap's weight the sum of its pixels times the contiguous lines of `gradient`.
  void (*correlate)(void* weights, const TapWalk& walk, const void* gradient, Extent extent);
};

extern const ByDType<GroupKernels> group_kernels;

struct ConvKernels {
  /// Fills the matrix from the image.
  ByDType<void (*)(const Patches& patches, const void* image)> unfold;
  /// Adds each entry of the matrix to the pixel that it stands for. Spoils the matrix.
  ByDType<void (*)(const Patches& patches, void* image)> fold;
  const ByDType<GroupKernels>& groups;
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
  /// Takes all the channels of a channels-last image, which are at least `lanes`, and finds no winners.
  ByDType<Run> max_of_pixels;
  /// Adds to `out`, and `out_rows` counts the rows of `in`.
  ByDType<Run> max_backward;
  ByDType<Run> blend;
  ByDType<Run> blend_backward;
};

}  // namespace wick::kernels::simd
