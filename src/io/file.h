#pragma once

// Files whose every failure is an `Error` that names the op and the path.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>

#include <wick/error.h>

namespace wick::io {

/// Text from a file, in quotes and fit for an error message: cut short if long, and free of control characters.
std::string quoted_text(std::string_view text);

class InputFile {
 public:
  InputFile(const char* op, std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

  /// Fills `bytes` or throws. Several threads may read at once.
  void read(uint64_t offset, std::span<std::byte> bytes) const;
  std::string read_text(uint64_t offset, size_t length) const;

  /// Throws "OP: "PATH" PROBLEM.", so `problem` starts with a verb.
  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void refuse_as_cut_off(const std::string& evidence) const;

 private:
  const char* op_;
  std::string path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

/// Writes to a temporary file beside `path`, which takes its place on `commit()` and is removed otherwise.
class OutputFile {
 public:
  OutputFile(const char* op, std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(const void* bytes, size_t length);
  void commit();

 private:
  [[noreturn]] void fail(const std::string& reason) const;

  const char* op_;
  std::string path_;
  std::string target_;  ///< `path_` with links followed, so that a link stays one.
  std::string temporary_;
  std::FILE* stream_ = nullptr;
};

}  // namespace wick::io
