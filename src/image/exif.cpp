#include "src/image/exif.h"

namespace wick::image {

int exif_orientation(std::span<const uint8_t> exif) {
  constexpr uint64_t header_bytes = 8, entry_bytes = 12, orientation_tag = 0x112, long_type = 4;
  if (exif.size() < header_bytes || exif[0] != exif[1] || (exif[0] != 'I' && exif[0] != 'M')) return 1;
  // Reads 0 past the end.
  const auto number = [&](uint64_t offset, uint64_t bytes) {
    uint64_t value = 0;
    if (offset + bytes > exif.size()) return value;
    for (uint64_t i = 0; i < bytes; ++i) value = value << 8 | exif[offset + (exif[0] == 'M' ? i : bytes - 1 - i)];
    return value;
  };
  const uint64_t directory = number(4, 4), entries = number(directory, 2);
  for (uint64_t i = 0; i < entries; ++i) {
    // A tag, a type, a count and a value.
    const uint64_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace wick::image
