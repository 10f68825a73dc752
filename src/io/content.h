#pragma once

#include <cstddef>
#include <span>

#include "src/io/file.h"

struct gzFile_s;

namespace wick::io {

/// A file's content from its start, unpacked on the way if it is gzipped. A file has one at a time.
class Content {
 public:
  explicit Content(const InputFile& file);
  ~Content();
  Content(const Content&) = delete;
  Content& operator=(const Content&) = delete;

  bool is_gzipped() const;
  /// Returns how many bytes it read, which is fewer than asked only at the end. Damaged gzip data throws.
  size_t read(std::span<std::byte> bytes);
  /// Reads and drops up to `count` bytes, and returns how many there were.
  uint64_t skip(uint64_t count);

 private:
  const InputFile& file_;
  gzFile_s* stream_ = nullptr;
};

}  // namespace wick::io
