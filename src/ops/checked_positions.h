#pragma once

#include <wick/create.h>
#include <wick/ops/index.h>

namespace wick::detail {

/// A copy of the list `positions` that a kernel can trust to lie in [0, size). A position outside that is reported as
/// any bad index is, and on a GPU it becomes 0.
inline Tensor checked_positions(const Tensor& positions, int64_t size) {
  return index_select(arange(size, positions.device()), 0, positions);
}

}  // namespace wick::detail
