#pragma once

#include <wick/tensor.h>

namespace wick::test {

inline constexpr int cub_block = 128;

/// The sum of `cub_block` floats, by a user's own kernel on wick's stream.
float sum_with_cub(const Tensor& values);

}  // namespace wick::test
