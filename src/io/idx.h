#pragma once

// IDX, the format of MNIST: two zero bytes, a type code, the rank, then big-endian sizes and elements.

#include <string_view>

#include <wick/tensor.h>

#include "src/io/file.h"

namespace wick::io {

bool starts_like_idx(std::string_view start);

/// The file's tensor, on the CPU. The file may be gzipped.
Tensor load_idx(const InputFile& file);

}  // namespace wick::io
