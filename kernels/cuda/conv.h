#pragma once

// The lookups and arguments of the convolution and pooling kernels.

#include "kernels/cuda/arguments.h"
#include "kernels/windows.h"

namespace wick::kernels {

/// Between a channels-last image and the [groups, pixels, kernel rows, kernel columns, channels of a group] patches of
/// some of its output pixels, which are counted through the batch.
struct PatchArguments {
  void* patches;
  void* image;
  uint64_t first_element;  ///< Of the image, for `fold`.
  uint64_t count;          ///< Threads: one for each element that is written.
  uint64_t first_pixel;
  ConvAxis rows, columns;
  Divisor<uint64_t> pixels, groups, channels;
  Divisor<uint64_t> kernel_height, kernel_width, row_stride, column_stride;
  Divisor<uint64_t> height, width;  ///< Of the output for `unfold`, and of the input for `fold`.
};

/// For float32 and float64.
struct ConvKernels {
  const Kernel& (*unfold)(DType);
  const Kernel& (*fold)(DType);  ///< Adds to the image.
};

/// A job is one pixel of a bundle of channels, which so share the work of finding its window.
constexpr int bundle_size(Variant variant, size_t element_bytes) {
  return variant == Variant::vector ? width_of(variant, element_bytes) : 4;
}

struct PoolArguments {
  void* out;
  const void* in;
  uint32_t* winners;
  PoolAxis rows, columns;
  bool backward;
  /// In the strided variant, 2^x by 2^y threads may share a job's window.
  uint8_t lanes_x_log2, lanes_y_log2;
  uint64_t jobs;
  uint64_t channels;
  uint64_t pixel_stride;  ///< The number of channels, or 1 where each is a plane.
  uint64_t in_pixels, out_pixels;
  Divisor<uint64_t> bundles;        ///< In a pixel; 1 for planes.
  Divisor<uint64_t> width, height;  ///< Of `out`.
};

/// The vector variant takes aligned channels-last images of any float but float64.
struct PoolKernels {
  const Kernel& (*max)(DType, Variant);
  const Kernel& (*max_backward)(DType, Variant);
  const Kernel& (*blend)(DType, Variant);  ///< Every other kind, in both directions.
};

}  // namespace wick::kernels
