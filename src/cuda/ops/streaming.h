#pragma once

// The functions through which other kernel families use the kernels in kernels/cuda/streaming.h.

#include "src/backend/backend.h"

namespace wick::detail {

/// Queues `op` if it is a GELU or its gradient on many contiguous 16-bit floats, where the shared elementwise kernel is
/// bound by arithmetic.
bool run_narrow_gelu(MapOp op, const View& out, std::span<const Input> inputs);

/// Queues the sums down `matrix` [1, rows, columns], of any layout, into the contiguous `sums`, which may be wider.
void sum_columns(const View& sums, const View& matrix);

}  // namespace wick::detail
