#pragma once

#include <wick/ops/conv.h>

namespace wick::detail {

/// `interpolate` where it is bicubic or antialiased. The caller has checked the shape of `input` and `size`.
Tensor resample(const Tensor& input, Size2d size, const InterpolateOptions& options);

}  // namespace wick::detail
