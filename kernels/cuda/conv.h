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

/// What a kernel does to its sums before it stores them. The pointers may be null.
struct ConvEpilogue {
  const void* bias = nullptr;
  const float* norm[3] = {};       ///< The centre, the scale and the shift of each channel.
  const void* residual = nullptr;  ///< Laid out as the result.
  /// Every activation is a clamp to these bounds, which the dtype holds. `low` is never -0, and `high` never +0.
  float low = -__builtin_inff(), high = __builtin_inff();

  WICK_HD bool has_norm() const { return norm[0] != nullptr; }
};

/// An offset past every array, and a row that no image has, even when added to itself.
inline constexpr uint32_t nowhere = 1u << 30;

/// The pixels or the taps of a convolution, by a flat index. Negative steps wrap around.
struct PatchAxis {
  enum Operand { image, y, x, other, operands };  ///< `other` is the array that is not the image and has this axis.

  uint32_t count;
  Walk<uint32_t, operands, 3> walk;
};

struct DirectTile {
  int rows, columns;
};

inline constexpr DirectTile direct_tiles[] = {{32, 32}, {64, 32}, {64, 64}};
inline constexpr int direct_threads = 128, direct_step = 16;

/// Any pass in float32, as `out[row, column] = sum of image[row, depth] * factor[depth, column]`. An element of the
/// image lies at the sum of the places of its row and its depth, one of which is a pixel and the other a tap. An x
/// block makes one tile. The y blocks split the depth, and each writes a whole result of its own. The
/// epilogue is then only a bias, which the first of them adds.
struct DirectConvArguments {
  float* out;
  const float* image;
  const float* factor;
  ConvEpilogue epilogue;
  PatchAxis rows, depth;
  uint32_t origin[PatchAxis::operands];  ///< Added to the place of each row.
  uint32_t height, width;                ///< Of the image.
  uint32_t columns, out_column_stride, factor_column_stride;
  uint32_t depth_per_block;  ///< A multiple of `direct_step`.
  Divisor<uint32_t> column_tiles;
};

/// An [outer, channels, height, width] array, of which a Winograd convolution takes small squares.
struct Squares {
  float* data;
  uint32_t outer_stride, channel_stride, y_stride, x_stride;  ///< Negative ones wrap around.
  uint32_t height, width;
};

inline constexpr int winograd_tile = 32, winograd_step = 8, winograd_threads = 256;

/// A float32 convolution of 3x3 adjacent taps, over the cells of 2x2 pixels that cover its result. Rows, columns and
/// depth are cells, filters and channels; for a weight gradient they are channels, filters and cells. Blocks divide
/// them as for `DirectConvArguments`.
struct WinogradArguments {
  Squares out;  ///< Dense, and aligned to two elements.
  Squares image, factor;
  ConvEpilogue epilogue;
  uint32_t top, left;  ///< Of the first cell's square in the image.
  uint32_t rows, columns, depth;
  uint32_t out_elements;
  uint32_t depth_per_block;  ///< A multiple of `winograd_step`.
  Divisor<uint32_t> cells_across, cells_down, column_tiles;
  bool image_along_depth, factor_along_depth, out_along_rows;  ///< Which way neighbours in memory differ.
};

/// How a block of the tensor-core convolution is cut. A step takes `tensor_conv_step` of the depth.
struct ConvTile {
  int pixels, filters;
  int warps_down, warps_across;
  int stages;      ///< Steps that shared memory holds at once.
  int min_blocks;  ///< On a multiprocessor, which bounds the registers.
  bool splits;     ///< Whether y blocks may split the depth.

  constexpr int threads() const { return warps_down * warps_across * warp_size; }
  constexpr int norm_bytes() const { return 3 * filters * 4; }
  constexpr int shared_bytes() const { return norm_bytes() + stages * (pixels + filters) * 128; }
};

inline constexpr int tensor_conv_step = 64;
/// None takes more than the 99 KiB of shared memory that every GPU from Ampere on can give a block.
inline constexpr ConvTile conv_tiles[] = {{128, 128, 2, 2, 3, 2, false},
                                          {128, 64, 4, 1, 3, 3, false},
                                          {64, 64, 2, 2, 4, 3, true},
                                          {128, 32, 4, 1, 2, 4, false}};

/// A `ConvAxis` in 32 bits.
struct ShortAxis {
  uint32_t in, stride, padding, dilation;
  Divisor<uint32_t> out;
};

/// A forward pass over aligned channels-last arrays of 16-bit floats. Channels and depth are counted in
/// vectors of 8. An x block makes one tile.
struct TensorConvArguments {
  void* out;
  const void* image;
  const void* weight;
  ConvEpilogue epilogue;
  float* partials;     ///< With y blocks: a tile for each block.
  uint32_t* counters;  ///< With y blocks: one per x block.
  ShortAxis rows, columns;
  Divisor<uint32_t> channels, kernel_width, filter_tiles;
  uint32_t pixels, filters, depth;
  uint32_t steps_per_block;
  bool is_pointwise;  ///< Each pixel of the result reads only the same pixel of the image.
};

/// Copies runs of 16-bit elements, with zeros for what lies outside its line, and pads each to whole vectors.
struct Runs {
  void* out;
  const void* in;
  uint32_t vectors;  ///< In all of `out`.
  uint32_t length, line_length;
  uint32_t step, overhang;  ///< Run i of a line starts at `i * step - overhang`.
  Divisor<uint32_t> vectors_per_run, runs_per_line;
};

struct RunsArguments {
  Runs arrays[2];
};

/// A dense [outer, channels, height, width] array.
struct ImageArray {
  void* data;
  int64_t sizes[4], strides[4];
};

inline constexpr int mend_items = 16;  ///< Elements of the result that a thread looks at.

/// Any pass of any convolution, whose result has been written already.
struct MendArguments {
  ImageArray input, weight, output;
  ImageArray result;  ///< One of those three.
  uint64_t count;     ///< Of the result's elements.
  ConvAxis rows, columns;
  int64_t group_filters;

  WICK_HD bool is_result(const ImageArray& array) const { return array.data == result.data; }
};

enum class GroupedVariant : uint8_t;

struct ConvKernels {
  const Kernel& (*unfold)(size_t item_bytes);  ///< `PatchArguments`, with the channels counted in items.
  const Kernel& (*fold)(DType);                ///< `PatchArguments`, for float32 and float64. Adds to the image.
  const Kernel& (*direct)(int tile, bool along_rows);  ///< `DirectConvArguments`
  const Kernel& (*winograd)(bool is_weight_gradient);  ///< `WinogradArguments`
  const Kernel& (*tensor)(DType, int tile);            ///< `TensorConvArguments`; needs code for capability 8.0.
  const Kernel& (*runs)();                             ///< `RunsArguments`
  const Kernel& (*mend)(DType);                        ///< `MendArguments`
  /// `GroupedConvArguments`. `shape` is an index into `strip_shapes`.
  const Kernel& (*grouped)(DType, GroupedVariant, int shape, bool is_weight_gradient);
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

/// The gradient of a maximum over planes, whose windows cover each pixel once. A thread writes one window.
struct UnpoolArguments {
  void* out;
  const void* in;
  const uint32_t* winners;
  uint32_t windows, window_height, window_width;
  Divisor<uint32_t> width, height;  ///< Of `in`.
};

/// The vector variant takes aligned channels-last images of any float but float64.
struct PoolKernels {
  const Kernel& (*max)(DType, Variant);
  const Kernel& (*max_backward)(DType, Variant);
  /// For windows that are large: a job is an element of `in`, and `out` holds zeros. `width` and `height` are those of
  /// `in`, and `bundles` counts single channels.
  const Kernel& (*sparse_max_backward)(DType);
  const Kernel& (*nearest)(DType, Variant);  ///< In both directions, with a thread to each job.
  const Kernel& (*blend)(DType, Variant);    ///< Every kind but a maximum, in both directions.
  const Kernel& (*long_blend)(DType);        ///< As the strided `blend`, for windows of any size.
  const Kernel& (*unpool)(size_t item_bytes);
};

}  // namespace wick::kernels
