#pragma once

// The float32 kernels for weights that were packed beforehand: products, and convolutions of channels-last images.
// A packed [out, in] matrix is [strips, in, strip], as `GemmKernels::pack` lays it out. A pitch counts elements.

#include <initializer_list>

#include "kernels/cpu/table.h"
#include "kernels/windows.h"

namespace wick::kernels::simd {

/// Where sums go, and the steps that they take on the way, in this order. A step with a null pointer is left out.
/// A row is a pixel and a column is a channel.
struct Destination {
  float* out;
  int64_t pitch;
  const float* bias = nullptr;
  const float *centre = nullptr, *scale = nullptr, *shift = nullptr;  ///< For `ScaleAbout`: all three or none.
  const float* residual = nullptr;                                    ///< Laid out like `out`.
  bool clamps = false;
  float low = 0, high = 0;  ///< Neither is NaN, `low` is not -0, and `high` is above 0.

  Destination from(int64_t row, int64_t column) const {
    Destination part = *this;
    part.out += row * pitch + column;
    if (residual != nullptr) part.residual += row * pitch + column;
    for (const float** numbers : {&part.bias, &part.centre, &part.scale, &part.shift}) {
      if (*numbers != nullptr) *numbers += column;
    }
    return part;
  }
};

/// One step of a product's depth, for a block of its result.
struct StripProduct {
  const float* a;
  int64_t a_pitch;
  const float* strips;
  int64_t strip_pitch;
  const float* next_strip;  ///< The one that the next product starts with, to be fetched early.
  Extent extent;
  int64_t depth;
  bool adds;  ///< The sums start from what the destination holds, in place of its bias.
  /// Unless it is 0, the weights are in the cache. The rows that lie this many further on are then fetched instead.
  int64_t rows_ahead = 0;
};

/// Dense channels-last images, and how a filter moves over them.
struct FilteredImages {
  const float* data;
  int64_t channels;
  ConvAxis rows, columns;
};

/// A depthwise convolution computes this many pixels at once. Seven sums keep the multipliers busy, and the images of
/// most networks are a multiple of seven wide.
inline constexpr int depthwise_pixels = 7;

/// One row of a depthwise convolution's result.
struct DepthwiseRow {
  const ConvAxis &rows, &columns;
  /// A pointer to the channels of each pixel that it reads, padding included. There are `reach` of them for each row of
  /// the filter, which is enough for a multiple of `depthwise_pixels` results.
  const float* const* pixels;
  int64_t reach;
  const float* strips;
  const float* upcoming;  ///< The first pixel that only later rows read, to be fetched early. It may be null.
};

/// Winograd's method for 3x3 filters makes a tile of 2x2 pixels from this many products.
inline constexpr int winograd_products = 16;

/// Neighbouring tiles of one image, counted along its rows, and a matrix for each product with a row for each tile.
struct WinogradTiles {
  int64_t first, count;
  float* matrices;
  int64_t pitch, matrix_pitch;
};

struct PackedKernels {
  /// How long the steps of a sum of that depth are.
  int64_t (*depth_step)(int64_t depth);
  void (*multiply)(const Destination& to, const StripProduct& product);

  /// Writes part of the matrix that has a row for each output pixel, and a column for each tap and channel. It may
  /// spoil a line after each row.
  void (*gather)(float* out, int64_t pitch, const FilteredImages& images, int64_t first_row, int64_t first_column,
                 Extent extent);

  void (*depthwise)(const Destination& to, const DepthwiseRow& row);

  // For Winograd's method, the numbers of channels are multiples of a line.

  /// From packed filters, makes a packed [filters, channels] matrix for each product.
  void (*transform_filters)(float* matrices, const float* packed, int64_t strips, int64_t channels);
  void (*transform_input)(const WinogradTiles& tiles, const FilteredImages& image);
  /// Writes that many channels of the tiles to their image. False if a sum is not finite.
  bool (*transform_output)(const Destination& to, const WinogradTiles& tiles, Extent image, int64_t channels);
};

}  // namespace wick::kernels::simd
