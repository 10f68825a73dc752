#pragma once

// The in-place form of any op.

#include <wick/tensor.h>

#include "src/core/function_ref.h"

namespace wick::detail {

/// `target = op(target)`, under the given name and with every check of an in-place op. Fusion makes one kernel of an
/// elementwise op and the write.
const Tensor& write_result(const char* name, const Tensor& target, FunctionRef<Tensor(const Tensor&)> op);

}  // namespace wick::detail
