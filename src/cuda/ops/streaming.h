#pragma once

// The functions through which other kernel families use the kernels in kernels/cuda/streaming.h.

#include "src/backend/problems/norm.h"
#include "src/cuda/launch.h"

namespace wick::detail {

/// Queues `op` if it is a GELU or its gradient on many contiguous 16-bit floats, where the shared elementwise kernel is
/// bound by arithmetic.
bool run_narrow_gelu(MapOp op, const View& out, std::span<const Input> inputs);

/// Queues `op` if it is a cheap one on many contiguous bytes, of which the shared kernel takes too few at a time.
bool run_on_bytes(MapOp op, const View& out, std::span<const Input> inputs);

/// Queues the sums down `matrix` [1, rows, columns], of any layout, into the contiguous `sums`, which may be wider.
void sum_columns(const View& sums, const View& matrix);

/// Queues either pass of a layer norm, if `Normalization::holds_rows` and the views are aligned. `launch` knows them.
bool run_layer_norm(Launch& launch, const Normalization& problem);

}  // namespace wick::detail
