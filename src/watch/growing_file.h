#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace wick::watch {

/// A file that is only added to, and is created if it is missing. Bytes that cannot be written stay in memory, so a
/// file is whole again once a full disk has room. Every failure throws an `Error` that names the current call and the
/// path.
class GrowingFile {
 public:
  explicit GrowingFile(std::string path);
  ~GrowingFile();
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;

  const std::string& path() const { return path_; }

  /// False if another has locked the file. The lock ends with this object, or with its process.
  bool try_lock() const;
  void cut_to(uint64_t bytes) const;

  /// Keeps the bytes for the next `write`.
  void add(std::string_view bytes) { unwritten_ += bytes; }
  void write();
  /// Waits until the disk has what was written. Some file systems report a full disk only then.
  void synchronize() const;

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  int descriptor_;
  std::string unwritten_;
};

}  // namespace wick::watch
