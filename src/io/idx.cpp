#include "src/io/idx.h"

#include <algorithm>

#include <wick/create.h>

#include "src/io/content.h"
#include "src/io/stored.h"

namespace wick::io {
namespace {

/// Past this ratio of promised bytes to file size, a gzipped file must first show that it holds them.
constexpr uint64_t plausible_compression = 16;

std::optional<StoredType> type_of(char code) {
  constexpr std::pair<char, StoredType> types[] = {{0x08, {uint8}}, {0x09, {int32, 1}}, {0x0b, {int32, 2}},
                                                   {0x0c, {int32}}, {0x0d, {float32}},  {0x0e, {float64}}};
  for (const auto& [known, type] : types) {
    if (known == code) return type;
  }
  return std::nullopt;
}

struct Header {
  StoredType type;
  Shape shape;
  uint64_t length = 0;      ///< Of the header itself.
  uint64_t data_bytes = 0;  ///< What it promises to follow.
};

Header read_header(const InputFile& file, Content& content) {
  Header header;
  const auto next_word = [&] {
    std::byte bytes[4];
    if (content.read(bytes) != sizeof bytes) file.refuse_as_cut_off("it ends inside its IDX header");
    header.length += sizeof bytes;
    uint32_t word = 0;
    for (const std::byte byte : bytes) word = word << 8 | std::to_integer<uint32_t>(byte);
    return word;
  };
  const uint32_t magic = next_word();
  const uint32_t rank = magic & 0xff;
  const std::optional<StoredType> type = type_of(static_cast<char>(magic >> 8));
  if (!type) file.refuse("is not an IDX file");
  if (rank > max_rank) file.refuse("has " + std::to_string(rank) + " dimensions, but a tensor has at most 8");
  for (uint32_t i = 0; i < rank; ++i) header.shape.push_back(next_word());
  const std::optional<uint64_t> bytes = stored_bytes(header.shape, *type);
  if (!bytes) file.refuse("is corrupt: its shape " + to_string(header.shape) + " is too large for any file");
  header.type = *type;
  header.data_bytes = *bytes;
  return header;
}

void check_length(const InputFile& file, const Header& header, uint64_t found) {
  if (found == header.data_bytes) return;
  const std::string promise =
      "its shape " + to_string(header.shape) + " needs " + std::to_string(header.data_bytes) + " bytes of data";
  if (found < header.data_bytes) file.refuse_as_cut_off(promise + ", but it holds " + std::to_string(found));
  file.refuse("is corrupt: " + promise + ", but it holds more");
}

/// Keeps a bad header from costing more memory than the file could fill.
void check_before_allocating(const InputFile& file) {
  Content content(file);
  const Header header = read_header(file, content);
  if (!content.is_gzipped()) {
    check_length(file, header, file.size() - header.length);
  } else if (header.data_bytes / plausible_compression > file.size()) {
    check_length(file, header, content.skip(header.data_bytes + 1));
  }
}

/// Turns `count` stored elements at the start of `data` into the tensor's. Going backwards, it widens in place.
void decode(std::byte* data, size_t count, StoredType type) {
  if (type.dtype == uint8) return;
  for (size_t i = count; i-- > 0;) {
    std::byte* element = data + i * type.size;
    std::reverse(element, element + type.size);
    if (!type.is_widened()) continue;
    const int32_t value = widen(element, type.size);
    std::memcpy(data + i * sizeof value, &value, sizeof value);
  }
}

}  // namespace

bool starts_like_idx(std::string_view start) {
  return start.size() >= 3 && start[0] == 0 && start[1] == 0 && type_of(start[2]);
}

Tensor load_idx(const InputFile& file) {
  check_before_allocating(file);
  Content content(file);
  const Header header = read_header(file, content);
  Tensor result = empty(header.shape, header.type.dtype);
  auto* data = static_cast<std::byte*>(result.data<void>());
  const uint64_t found = content.read({data, header.data_bytes});
  // Reading on to the end also makes zlib compare the checksum.
  check_length(file, header, found + content.skip(1));
  decode(data, static_cast<size_t>(result.numel()), header.type);
  return result;
}

}  // namespace wick::io
