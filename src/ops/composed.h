#pragma once

// For ops that are made of several elementwise ops. Such an op computes in float32 or float64, and rounds once at the
// end. Fusion makes one kernel of the whole, conversions included.

#include "src/core/layout.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

/// The dtype of a function's result: integers and booleans give float32.
constexpr DType floating(DType dtype) { return is_floating_point(dtype) ? dtype : float32; }

/// In the dtype that it is computed in. It keeps its history.
inline Tensor wide(const Tensor& values) { return values.to(wide_dtype(values.dtype())); }

}  // namespace wick::detail
