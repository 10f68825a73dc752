#pragma once

// The allocator of pageable memory for CPU tensors. It keeps freed blocks for reuse, so that a loop does not call
// `malloc` or fault its pages in again. It keeps 64 MiB, and beyond that only what a loop has come back for; see
// `IdleBudget`. It never keeps more than an eighth of the machine's memory.

#include <cstddef>

#include "src/backend/backend.h"

namespace wick::detail::host {

/// Aligned to 64 bytes. Throws `out_of_memory`, after giving back the idle blocks and trying again.
Ref<Storage> allocate(size_t bytes, Purpose purpose);

/// See `Backend::allocate_later`.
Ref<Storage> allocate_later(size_t bytes);

struct MemoryUse {
  size_t in_use = 0;
  size_t idle = 0;
};
MemoryUse memory_use();

/// Whether tensors would take at most a quarter of the machine's memory, with that many bytes more.
bool has_spare_memory(size_t bytes);

}  // namespace wick::detail::host
