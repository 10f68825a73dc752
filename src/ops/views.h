#pragma once

#include <span>

#include <wick/tensor.h>

namespace wick::detail {

/// The view `source[indices]`, or `source` itself if they take all of it.
Tensor viewed_at(const Tensor& source, std::span<const Index> indices);

}  // namespace wick::detail
