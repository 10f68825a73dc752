#pragma once

// How host code refers to a GPU kernel and its grid. This is plain C++, so code that launches a kernel needs no nvcc.

#include <cstddef>
#include <cstdint>

namespace wick::kernels {

/// One entry point, which takes one struct by value. Each has one `Kernel`, which lives until the end.
struct Kernel {
  const void* entry;
  const char* name;
  uint32_t shared_limit = 0;      ///< The dynamic shared memory that it may be given, if that is over 48 KiB.
  bool is_compiled_late = false;  ///< It comes from `Driver::compile`, and not from the build.
  /// Bit i is set once GPU i has loaded it. Loading can take long, so the first launch counts as a wait.
  mutable uint64_t loaded_on = 0;  // Reached through `std::atomic_ref`.
};

template <class Body>
inline constexpr uint32_t shared_limit_of = 0;
template <class Body>
requires(Body::shared_limit > 0) inline constexpr uint32_t shared_limit_of<Body> = Body::shared_limit;

struct Grid {
  uint32_t blocks_x = 1;
  uint32_t blocks_y = 1;  ///< At most 65535.
  uint32_t threads = 256;
  uint32_t shared_bytes = 0;  ///< Dynamic shared memory, at most 48 KiB or the kernel's `shared_limit`.
};

/// Where a kernel reports a bad index, in mapped host memory. It writes the other fields, fences, and sets `raised`,
/// unless that is set already. There is no device-side assert, so the GPU stays usable.
struct IndexFault {
  const char* op;  ///< A host pointer, which the kernel only passes on.
  int64_t index;
  int64_t size;
  int32_t raised;
};

/// The lookups that the kernel files export; see library.h.
struct KernelLibrary;

}  // namespace wick::kernels
