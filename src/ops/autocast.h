#pragma once

// An op takes part in autocast by calling itself again with converted operands, straight after its `Call`:
//
//     if (autocasts(call)) return mm(to_autocast_dtype(input), to_autocast_dtype(other));
//
// Only the op that the user has called converts anything. So the ops that run inside another op, or in a backward pass,
// keep the dtypes that were chosen for them.

#include "src/tensor/tensor_impl.h"
#include "src/tensor/weight_cache.h"

namespace wick::detail {

inline bool autocasts(const Call& call) { return thread_modes.autocast && call.is_outermost(); }

// These three pass on an undefined tensor, and one that is float64 or not floating point.

/// The elements in the guard's dtype, with no history. For a parameter or a view of one, that is the same view of the
/// parameter's kept copy, which must not be written.
Tensor values_in_autocast_dtype(const Tensor& tensor);
/// The same for an input that is read at once. Several layers that take one input, as attention's do, share one copy.
Tensor shared_values_in_autocast_dtype(const Tensor& tensor);
/// The same with a node, whose dtype stays that of `tensor`: a gradient function may give it either.
Tensor to_autocast_dtype(const Tensor& tensor);
/// As float32.
Tensor to_float32(const Tensor& tensor);

/// The kept copy of `parameter`, laid out like it, if one is up to date; see `find_cached`.
Tensor cached_copy(const Tensor& parameter);

}  // namespace wick::detail
