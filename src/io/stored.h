#pragma once

// How files hold elements, whatever their format.

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>

#include <wick/dtype.h>
#include <wick/shape.h>

namespace wick::io {

static_assert(std::endian::native == std::endian::little, "the readers and writers assume a little-endian host");

/// An element type in a file. Signed integers of 1 or 2 bytes have no dtype, and load as int32.
struct StoredType {
  DType dtype = float32;
  size_t size = element_size(dtype);  ///< Bytes per element in the file.

  bool is_widened() const { return size != element_size(dtype); }
};

/// The value of a little-endian signed integer of 1 or 2 bytes.
inline int32_t widen(const std::byte* element, size_t size) {
  const auto low = std::to_integer<int32_t>(element[0]);
  return size == 1 ? static_cast<int8_t>(low) + 0
                   : static_cast<int16_t>(low | std::to_integer<int32_t>(element[1]) << 8);
}

/// The bytes that a file needs for this tensor; nothing if its sizes, leaving out zeros, multiply past 63 bits.
inline std::optional<uint64_t> stored_bytes(const Shape& shape, StoredType type) {
  auto loaded = static_cast<int64_t>(element_size(type.dtype));
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size == 0) {
      is_empty = true;
    } else if (__builtin_mul_overflow(loaded, size, &loaded)) {
      return std::nullopt;
    }
  }
  return is_empty ? 0 : static_cast<uint64_t>(loaded) / element_size(type.dtype) * type.size;
}

}  // namespace wick::io
