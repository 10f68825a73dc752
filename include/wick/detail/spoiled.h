#pragma once

// A hook for wick's logs, which is not part of the API.

#include <wick/tensor.h>

namespace wick::detail {

/// Whether a tensor that the host has waited for was computed from bad input to a kernel. A read throws that error only
/// once, but this stays true.
bool is_spoiled(const Tensor& tensor);

}  // namespace wick::detail
