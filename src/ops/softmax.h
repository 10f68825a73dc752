#pragma once

#include <wick/tensor.h>

namespace wick::detail {

/// The gradient of a softmax's input along `dim`, from that of its contiguous `result`. It is recorded
/// unless that is off.
Tensor softmax_gradient(const Tensor& gradient, const Tensor& result, int dim, bool log);

/// Whether a GPU would give only a few blocks to the lines of [outer, length, inner], and each a long task. Reductions
/// and elementwise ops are then faster than a kernel for lines, since they share every line out.
bool has_few_long_lines(const Tensor& input, const Shape& lines);

}  // namespace wick::detail
