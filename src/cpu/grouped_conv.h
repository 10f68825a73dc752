#pragma once

#include "src/backend/problems/conv.h"

namespace wick::detail::host {

/// Runs a convolution of many small groups, such as a depthwise one, but not its epilogue. False, with nothing done,
/// for a problem that products suit better.
bool convolve_small_groups(const Convolution& problem);

}  // namespace wick::detail::host
