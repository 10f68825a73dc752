#pragma once

// The passes between a model's products for which the general kernels fall short of the memory's speed: GELU in 16
// bits, ops on masks and other bytes, the sums that are a bias's gradient, and layer norm.

#include "kernels/cuda/arguments.h"
#include "kernels/norm.h"
#include "kernels/ops.h"

namespace wick::kernels {

inline constexpr int activate_items = 2;  ///< Vectors for each thread.

/// Of whole, aligned vectors of 16-bit floats.
struct ActivateArguments {
  void* out;
  const void* in;
  const void* gradient;  ///< If not null, `out` is the gradient of `in`.
  uint64_t vectors;
  Activation activation;
};

using ByteOps = OpList<Add, Sub, Mul, Maximum, Minimum, Eq, Ne, Lt, Le, BitAnd, BitOr, BitXor>;

/// One of `ByteOps` on whole, aligned vectors of bytes. A thread takes one vector.
struct MapBytesArguments {
  void* out;
  const void* inputs[2];  ///< Null for a number.
  uint8_t numbers[2];
  uint64_t vectors;
  MapOp op;
  bool is_signed;
};

inline constexpr int column_sum_batch = 4;  ///< Rows that a warp loads at once.

/// A warp takes a vector of columns for each lane. The warps of all y blocks take batches of rows in turn.
struct ColumnSumsArguments {
  const void* in;
  float* partials;  ///< [y blocks, columns]
  uint64_t rows, columns;
};

inline constexpr Lanes column_total_lanes{6, 4};
inline constexpr int column_total_threads = 1024;

/// Adds up [y blocks, parts, columns] along the middle.
struct ColumnTotalsArguments {
  Numbers totals[2];  ///< One for each y block.
  const float* partials;
  uint32_t parts;
  uint64_t columns;
};

inline constexpr int layer_norm_width = 4;  ///< Columns for each thread.
inline constexpr int layer_norm_rows = 2;   ///< That a block takes at once.
inline constexpr int layer_norm_threads = 1024;

/// A block spans a row. Arrays are of 16 or 32 bits, and aligned to `layer_norm_width` elements.
struct LayerNormArguments {
  const void* in;
  void* out;
  Numbers weight, bias;
  Standard<float>* saved;
  uint64_t rows;
  uint32_t length;
  float reciprocal_length;
  float eps;
};

/// A number for each row. Null `data` stands for zeros.
struct RowNumbers {
  const float* data;
  uint32_t stride_bytes;  ///< So that an address takes one instruction.

  /// 0 for a row that does not exist.
  WICK_HD float at(uint32_t row, bool exists) const {
    const char* address = reinterpret_cast<const char*>(data) + uint64_t{row} * stride_bytes;
    return data != nullptr && exists ? *reinterpret_cast<const float*>(address) : 0;
  }
};

/// The blocks take rows in turn.
struct LayerNormGradientArguments {
  const void* in;
  const void* gradient;
  const void* earlier;  ///< If not null, it is added to the result. It has the dtype of `in`, as `out` has.
  void* out;
  Numbers weight;
  RowNumbers centres, residuals, scales;  ///< The members of each row's `Standard`.
  float* partials;                        ///< [2, blocks, length], for the weight and the bias; may be null.
  uint64_t rows;
  uint32_t length;
  float reciprocal_length;
};

struct StreamingKernels {
  const Kernel& (*activate)(DType);     ///< `ActivateArguments`
  const Kernel& (*map_bytes)();         ///< `MapBytesArguments`
  const Kernel& (*column_sums)(DType);  ///< `ColumnSumsArguments`, for 16 and 32 bits
  const Kernel& (*column_totals)();     ///< `ColumnTotalsArguments`
  const Kernel& (*layer_norm)(DType);   ///< `LayerNormArguments`
  /// `LayerNormGradientArguments`. The gradient has the input's dtype, or else 16 bits beside float32.
  const Kernel& (*layer_norm_backward)(DType in, DType gradient);
};

}  // namespace wick::kernels
