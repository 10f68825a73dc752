#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "src/io/file.h"

struct z_stream_s;

namespace wick::io {

enum class Packing : uint8_t { none, gzip, deflate };

/// A range of a file: a tensor's bytes, a member of an archive, or all of it.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
  Packing packing = Packing::none;
  std::optional<uint32_t> crc = {};  ///< Of the unpacked bytes.
};

/// Reads an extent from its start, unpacking it on the way. A file may have many at once.
class Content {
 public:
  Content(const InputFile& file, const Extent& extent);

  /// Returns how many bytes it read, which is fewer than asked only at the end. Damaged packing throws.
  size_t read(std::span<std::byte> bytes);
  /// Up to `count` bytes.
  std::string read_text(size_t count);
  /// Whether nothing is left. If so, the checksum has been compared.
  bool is_at_end();

 private:
  size_t unpack(std::span<std::byte> bytes);
  void refill(size_t wanted);

  const InputFile& file_;
  Extent rest_;
  uint32_t crc_ = 0;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
  std::vector<std::byte> packed_;
  bool has_ended_ = false;
};

}  // namespace wick::io
