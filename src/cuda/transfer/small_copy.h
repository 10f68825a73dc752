#pragma once

// Small downloads that a kernel carries out. After another kernel, a kernel starts about 8 µs sooner than the copy
// engine does.

#include <cstddef>
#include <cstdint>

namespace wick::detail {

class Launch;

inline constexpr size_t small_copy_limit = size_t{16} << 10;
inline constexpr size_t flagged_copy_limit = 256;

/// Between device and mapped memory, at any alignment. Up to `flagged_copy_limit` bytes, `landed` may be a mapped word,
/// which is set to 1 after them. The caller names the storages to `launch`.
void copy_small(Launch& launch, void* to, const void* from, size_t bytes, uint32_t* landed = nullptr);

}  // namespace wick::detail
