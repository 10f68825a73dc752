#pragma once

// Copies made by a kernel, which for few bytes is quicker than the copy engine. Any alignment will do. The caller names
// the operands to the `Launch`.

#include <cstddef>

namespace wick::detail {

class Launch;

inline constexpr size_t small_copy_limit = size_t{64} << 10;
inline constexpr size_t small_write_limit = 256;

/// Up to `small_copy_limit` bytes. Either side may be mapped host memory.
void copy_small(Launch& launch, void* to, const void* from, size_t bytes);

/// Up to `small_write_limit` bytes, which ride in the kernel's arguments: `host_bytes` is free on return.
void write_small(Launch& launch, void* to, const void* host_bytes, size_t bytes);

}  // namespace wick::detail
