#include "src/io/idx.h"

namespace wick::io {
namespace {

const StoredType* idx_type(char code) {
  constexpr std::pair<char, const char*> names[] = {{0x08, "uint8"}, {0x09, "int8"},    {0x0b, "int16"},
                                                    {0x0c, "int32"}, {0x0d, "float32"}, {0x0e, "float64"}};
  for (const auto& [known, name] : names) {
    if (known == code) return find_type(&StoredType::name, name);
  }
  return nullptr;
}

}  // namespace

bool starts_like_idx(std::string_view start) {
  return start.size() >= 3 && start[0] == 0 && start[1] == 0 && idx_type(start[2]) != nullptr;
}

Listing list_idx(const InputFile& file, const Extent& extent) {
  Entry entry;
  entry.extent = extent;
  Content content(file, extent);
  const auto next_word = [&] {
    std::byte bytes[4];
    if (content.read(bytes) != sizeof bytes) file.refuse_as_cut_off("it ends inside its IDX header");
    entry.header_bytes += sizeof bytes;
    uint32_t word = 0;
    for (const std::byte byte : bytes) word = word << 8 | std::to_integer<uint32_t>(byte);
    return word;
  };
  const uint32_t magic = next_word();
  entry.type = idx_type(static_cast<char>(magic >> 8));
  if (entry.type == nullptr) file.refuse("is not an IDX file");
  entry.is_big_endian = entry.type->bits > 8;
  for (uint32_t dim = 0; dim < (magic & 0xff); ++dim) add_size(file, entry, next_word());
  check_length(file, entry, extent.packing == Packing::none ? std::optional(extent.size) : std::nullopt);
  return {{entry}};
}

}  // namespace wick::io
