#pragma once

// Switches that choose between speed and exact or repeatable results. Each applies to all threads, starting with the
// next op. None waits for the GPU.

#include <wick/export.h>

namespace WICK_API wick {

/// Lets large float32 products and convolutions on a GPU round their inputs to TF32's 10 bits. Off by default.
void set_allow_tf32(bool allow);
bool is_tf32_allowed();

/// Lets cuDNN round the partial sums of a 16-bit convolution to 16 bits, which is faster for some shapes, and can
/// overflow float16 where the whole sum would not. Off by default.
void set_allow_reduced_precision_reduction(bool allow);
[[nodiscard]] bool is_reduced_precision_reduction_allowed();

/// Results repeat bit for bit, except on a GPU where repeated indices meet (scatters, the gradients of gathers) and in
/// some of cuDNN's gradients. This makes those repeat too, at some cost in speed. Off by default.
void use_deterministic_algorithms(bool deterministic);
bool are_deterministic_algorithms_enabled();

/// Makes ops on the CPU treat float32 and float64 values that are too small to be normal as 0, which many processors
/// compute much faster. It leaves your own arithmetic alone. Returns false if the processor cannot. Off by default.
bool set_flush_denormal(bool flush);
[[nodiscard]] bool is_flush_denormal_enabled();

}  // namespace wick
