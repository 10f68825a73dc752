#pragma once

// Zip archives, through minizip.

#include "src/io/content.h"

namespace wick::io {

struct ZipMember {
  std::string name;
  Extent extent;
  uint64_t unpacked_bytes = 0;
};

/// In the order of their bytes. They lie within the file, do not overlap, and keep to the limits.
std::vector<ZipMember> list_zip(const InputFile& file);

/// Stores members without compression, with zip64 where their sizes or places need it.
class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file);

  /// `name` is UTF-8 with no zero byte. The member's `bytes` follow through `write`.
  void start_member(const std::string& name, uint64_t bytes);
  void write(const void* bytes, size_t length);
  void finish();

 private:
  void check(int status) const;

  OutputFile& file_;
  std::unique_ptr<void, int (*)(void*)> archive_;
};

}  // namespace wick::io
