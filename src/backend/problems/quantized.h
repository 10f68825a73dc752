#pragma once

#include "kernels/quantized.h"
#include "src/backend/backend.h"

namespace wick::detail {

/// A matrix in one of the formats of kernels/quantized.h.
struct QuantizedMatrix {
  View blocks;  ///< uint8 [rows, blocks in a row, bytes in a block], contiguous and aligned to `block_alignment`.
  Quantization format;

  int64_t rows() const { return blocks.shape[0]; }
  int64_t row_bytes() const { return blocks.shape[1] * blocks.shape[2]; }
  int64_t block_count() const { return blocks.shape[0] * blocks.shape[1]; }
};

/// `out = input weightᵀ + bias + addend`. The views are contiguous and have one floating-point dtype, other than
/// float64. A back end may round each span of `input` to integers of 8 bits or more.
struct QuantizedProduct {
  View out;                ///< [m, n]
  View input;              ///< [m, k]
  QuantizedMatrix weight;  ///< [n, k]
  View bias = {};          ///< [n]
  View addend = {};        ///< [m, n], which is added to the rounded product. Only a GPU is given one.

  /// Each row of the input costs a GPU's kernel its arithmetic again, so beyond this many it pays to unpack the
  /// weights.
  static constexpr int64_t most_rows_on_gpu = 8;
};

}  // namespace wick::detail
