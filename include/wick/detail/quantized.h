#pragma once

// The hooks that modules and files use for weights that are quantised in place. They are not part of the API.

#include <cstddef>

#include <wick/ops/quantized.h>

namespace wick::detail {

/// Unpacks `count` blocks in host memory, on the calling thread.
void unpack_blocks(float* to, const std::byte* blocks, Quantization format, size_t count);

}  // namespace wick::detail
