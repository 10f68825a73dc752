#pragma once

// One matrix product in its compute type, for `gemm` and for the convolutions that are made of products.

#include "src/cpu/tiles.h"

namespace wick::detail::host {

struct Matrix : Plane {
  DType dtype;

  Matrix from(int64_t row, int64_t column) const {
    return {{element_at(data, dtype, row * row_stride + column * column_stride), row_stride, column_stride}, dtype};
  }
  Matrix transposed() const { return {{data, column_stride, row_stride}, dtype}; }

  static Matrix zeros(DType dtype) {
    alignas(double) static constinit std::byte zero[sizeof(double)] = {};
    return {{zero, 0, 0}, dtype};
  }
};

/// Multiply-adds that are worth a task.
inline constexpr int64_t product_grain = 1 << 19;

/// `out = start + a b`. No sum is split between tasks, so the result does not depend on `threads`.
///
/// Beside float32, one factor may have 16 bits. That is `b`, or else `a` if `out` is one contiguous column.
struct Product {
  Matrix out;    ///< [m, n], with adjacent columns.
  Matrix start;  ///< May be `out`. Its column stride is 0 or 1.
  Matrix a, b;   ///< [m, k] and [k, n], each with a stride of 1.
  int64_t m, n, k;
  int threads;  ///< How many are free to share it.

  void run() const;
};

/// Memory that stays with this thread, and so in its core's cache: `gemm_workspace_bytes` for each use.
enum class Workspace { packing, patches };
void* thread_workspace(Workspace use);

}  // namespace wick::detail::host
