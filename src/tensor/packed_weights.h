#pragma once

// Keeps a weight in the arrangement that a back end reads fastest, until the weight changes. The copy takes about as
// much memory as the weight. So it is made only for a weight that is used a second time with the same values, which
// leaves out those in training, and only while the back end has memory to spare.

#include <wick/tensor.h>

#include "src/backend/backend.h"

namespace wick::detail {

/// What `Backend::pack` makes of `weight`, or an undefined tensor if no copy is kept.
Tensor kept_packed(const Tensor& weight, Packing packing);

}  // namespace wick::detail
