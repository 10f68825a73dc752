#pragma once

// The CPU's kernels for quantised weights. A product first rounds its input to signed bytes, since a processor
// multiplies two to three times as many of those as floats.

#include "kernels/cpu/table.h"
#include "kernels/quantized.h"

namespace wick::kernels::simd {

/// 32 neighbouring inputs, each of which is `scale` times its integer.
struct RoundedSpan {
  int8_t integers[span_elements];
  float scale;
  float sum;  ///< Of all that the integers stand for.
};

/// A product with more rows than this rearranges the weights first, for so many columns of the result at a time.
inline constexpr int most_rows_from_blocks = 2, panel_columns = 16;

/// `out = input weightᵀ + bias`, where `weight` has a row of blocks for each column of `out`.
struct QuantizedTile {
  float* out;
  int64_t out_stride;
  const RoundedSpan* input;
  const uint8_t* weight;
  const float* bias;  ///< May be null.
  Extent extent;
  int64_t spans;  ///< In a row of `input`.
};

struct QuantizedKernels {
  struct OfFormat {
    void (*pack)(uint8_t* blocks, const float* weights, int64_t count);  ///< Null unless `can_pack`.
    void (*unpack)(float* weights, const uint8_t* blocks, int64_t count);
    void (*multiply_few)(const QuantizedTile& tile);
    void (*multiply_many)(const QuantizedTile& tile);  ///< Null in the baseline build.
  };

  /// A span with a number that is not finite gets the scale NaN.
  void (*round)(RoundedSpan* out, const float* in, int64_t spans);
  OfFormat formats[format_count];  ///< By `Quantization`.
};

}  // namespace wick::kernels::simd
