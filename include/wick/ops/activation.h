#pragma once

// The activations that `linear` and `conv2d` can apply to their results.

#include <wick/export.h>

namespace WICK_API wick {

/// A function that a product or convolution applies to its result. It is the same as calling that function afterwards.
enum class Activation { none, relu, gelu, gelu_tanh };

}  // namespace wick
