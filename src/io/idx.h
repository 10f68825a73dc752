#pragma once

// IDX, the format of MNIST: two zero bytes, a type code, the rank, then big-endian sizes and elements.

#include "src/io/stored.h"

namespace wick::io {

bool starts_like_idx(std::string_view start);

/// `extent` is the whole file, gzipped or not.
Listing list_idx(const InputFile& file, const Extent& extent);

}  // namespace wick::io
