#pragma once

#include "src/backend/problems/conv.h"

namespace wick::detail::host {

/// Runs a forward pass and its epilogue with a packed weight. False, with nothing done, unless a packing suits it.
bool convolve_packed(const Convolution& problem);

}  // namespace wick::detail::host
