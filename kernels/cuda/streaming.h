#pragma once

// Two large passes between a model's products, for which the general kernels fall short of the memory's speed: GELU in
// 16 bits, and the sums that are a bias's gradient.

#include "kernels/cuda/arguments.h"
#include "kernels/norm.h"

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

inline constexpr int column_sum_batch = 4;  ///< Rows that a warp loads at once.

/// A warp takes a vector of columns for each lane. The warps of all y blocks take batches of rows in turn.
struct ColumnSumsArguments {
  const void* in;
  float* partials;  ///< [y blocks, columns]
  uint64_t rows, columns;
};

inline constexpr Lanes column_total_lanes{6, 4};
inline constexpr int column_total_threads = 1024;

/// Adds up the rows of [parts, columns].
struct ColumnTotalsArguments {
  Numbers totals;
  const float* partials;
  uint32_t parts;
  uint64_t columns;
};

struct StreamingKernels {
  const Kernel& (*activate)(DType);     ///< `ActivateArguments`
  const Kernel& (*column_sums)(DType);  ///< `ColumnSumsArguments`, for 16 and 32 bits
  const Kernel& (*column_totals)();     ///< `ColumnTotalsArguments`
};

}  // namespace wick::kernels
