// Stands in front of glibc's allocator, so that the count covers `operator new`, C code and the GPU's driver alike.

#include "bench/heap_count.h"

#include <cerrno>

namespace {
thread_local size_t allocations = 0;
}

size_t bench::heap_allocations() { return allocations; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones.
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* data, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}

void* calloc(size_t count, size_t bytes) noexcept {
  ++allocations;
  return __libc_calloc(count, bytes);
}

void* realloc(void* data, size_t bytes) noexcept {
  ++allocations;
  return __libc_realloc(data, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** data, size_t alignment, size_t bytes) noexcept {
  void* block = aligned_alloc(alignment, bytes);
  if (block == nullptr) return ENOMEM;
  *data = block;
  return 0;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
