#pragma once

// The GPU kernels' own source, compiled for the host, so that they are tested with no GPU and under sanitizers.

#include "kernels/cuda/library.h"

namespace wick::test {

const kernels::KernelLibrary& emulated_kernels();

/// Runs one of `emulated_kernels()` over `grid`, to the end. Any thread may call it; calls take turns. It aborts, with
/// the kernel's name, on what a GPU would refuse or hang on: a bad grid, a misaligned vector, a barrier not all reach.
void emulate(const kernels::Kernel& kernel, const kernels::Grid& grid, const void* arguments);

}  // namespace wick::test
