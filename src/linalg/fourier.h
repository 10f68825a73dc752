#pragma once

// What the short-time transforms share with the plain ones.

#include <wick/create.h>

namespace wick::linalg {

/// `input` as float32 or float64. These throw if it cannot hold such signals.
Tensor real_signals(const Tensor& input);
Tensor complex_signals(const Tensor& input);

/// A factory's result. It computes its `values` in float64 on the CPU, so they are the same on every device.
Tensor with_options(const Tensor& values, const Options& options);

}  // namespace wick::linalg
