#pragma once

// Reads a view whose elements lie anywhere in a storage, without ever holding the storage in memory.

#include "src/io/stored.h"

namespace wick::io {

/// Fills `piece` from byte `offset` on of the stored elements in row-major order, for an entry that has strides.
void gather_piece(const InputFile& file, const Entry& entry, uint64_t offset, std::span<std::byte> piece);

}  // namespace wick::io
