#pragma once

// Float32 products whose second factor is a weight that `CpuBackend::pack` has laid out in strips.

#include "kernels/cpu/packed.h"
#include "src/cpu/product.h"

namespace wick::detail::host {

/// Rows that start this far apart share few cache sets, and have room for a line after the longest step of a sum.
inline constexpr int64_t gathered_pitch = simd::longest_depth_step + simd::line_bytes / sizeof(float);

/// A packed [columns, depth] weight.
struct Strips {
  const float* data;
  int64_t columns, depth;

  static int64_t width() { return table().gemm[float32].patch.columns; }
  int64_t pitch() const { return depth * width(); }
  int64_t size() const { return round_up(columns, width()) * depth; }
  /// `column` is the first of a strip.
  const float* at(int64_t column, int64_t term) const { return data + column * depth + term * width(); }
};

/// Part of a product's first factor, with adjacent columns.
struct RowBlock {
  const float* data;
  int64_t pitch;
};

/// Supplies a part of the first factor. It may write it to `room`, whose rows have the `gathered_pitch`.
using RowSource = FunctionRef<RowBlock(int64_t row, int64_t column, Extent extent, float* room)>;

/// The source for a first factor that is a matrix in memory.
struct RowsInMemory {
  RowBlock matrix;
  int64_t uses;  ///< The columns of the result.

  RowBlock operator()(int64_t row, int64_t column, Extent extent, float* room) const;
};

/// Multiplies that many rows by the weight, on all threads. The bits are those of `Product::run`.
void multiply_packed(const simd::Destination& to, int64_t rows, RowSource source, const Strips& weight);

/// Into how many parts the columns of each of `blocks` blocks of rows are cut, so that all threads have equal work.
int64_t column_parts(int64_t blocks);

}  // namespace wick::detail::host
