#pragma once

// The arguments of the kernels for depthwise and grouped convolutions.
//
// A thread works on a strip, which is a few neighbouring pixels in one row of the result. It takes a few neighbouring
// taps at a time, and loads the pixels under them only once for the whole strip.

#include "kernels/cuda/conv.h"

namespace wick::kernels {

/// "Filters" are the channels of the array that the strips cover, and "members" are the image's channels in one group.
enum class GroupedVariant : uint8_t {
  strided,  ///< A thread has one filter. This takes any layout and any size of group.
  quads,  ///< It has four, and takes four members at a time. For aligned channels-last arrays, but no weight gradient.
  depthwise,  ///< It has a vector of filters. For aligned channels-last arrays whose groups have one channel each.
};

/// How many filters a thread has.
constexpr int width_of(GroupedVariant variant, size_t element_bytes) {
  if (variant == GroupedVariant::depthwise) return width_of(Variant::vector, element_bytes);
  return variant == GroupedVariant::quads ? 4 : 1;
}

struct StripShape {
  int pixels, taps;
  int step;  ///< The stride along a row, whose taps are then adjacent. With 0, any stride and dilation will do.
};

/// Only the forward pass of the depthwise variant has a kernel for the last.
inline constexpr StripShape strip_shapes[] = {{4, 1, 0}, {4, 4, 1}, {2, 3, 2}};
inline constexpr int grouped_threads = 128;

/// Tap `t` of pixel `p` reads the image at `(p * step + origin + t * dilation) / spacing`, and 0 where that is no whole
/// number or lies outside. Negative numbers wrap around. Only a strided convolution's input gradient has a spacing.
struct StripAxis {
  uint32_t size, taps;
  uint32_t step, origin, dilation;
  Divisor<uint32_t> spacing;
};

/// The strides of a [batch, channels, height, width] array, or of a weight. Negative ones wrap around.
struct ShortStrides {
  uint32_t outer, channel, y, x;
};

/// Any pass of float32 or 16-bit floats. The strips cover the result, but for a weight gradient they cover `factor`.
struct GroupedConvArguments {
  void* out;  ///< For a weight gradient, float32, with a whole result for each y block.
  const void* image;
  const void* factor;  ///< The weight, or for a weight gradient the output's gradient.
  ConvEpilogue epilogue;
  StripAxis rows, columns;
  ShortStrides image_strides, strip_strides;
  /// `outer` leads to a group's next filter, and `channel` to its next member.
  ShortStrides weight_strides;
  uint32_t weight_group_stride, first_tap;
  uint32_t width, strips;  ///< Of the array that the strips cover, as are the next three.
  Divisor<uint32_t> height, strips_across;
  Divisor<uint32_t> filters;  ///< Counted in bundles, each of which is one thread's filters.
  Divisor<uint32_t> group_filters, members;

  // For the other passes. Consecutive threads take the bundles in one slice of the filters. They do so for
  // `slice_strips` strips, before the next slice begins. In the depthwise variant, that makes one block.
  Divisor<uint32_t> slice_bundles, slice_strips, slices;
  Divisor<uint32_t> taps;
  bool is_input_gradient;

  // For a weight gradient. A job is one filter, member and piece of a row of taps. Its lanes and the y blocks share out
  // the strips.
  Lanes lanes;
  Divisor<uint32_t> row_pieces;
  uint32_t strips_per_block, weight_count;
};

/// The dynamic shared memory of the depthwise variant: the norm's numbers, and then a line for each tap. A spare vector
/// in each line spreads the taps over the banks.
constexpr int64_t depthwise_shared_bytes(int64_t slice_vectors, int64_t width, int64_t taps) {
  return 3 * slice_vectors * width * 4 + taps * (slice_vectors + 1) * vector_bytes;
}

}  // namespace wick::kernels
