#include "src/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace wick::io {
namespace {

std::string system_reason() { return std::generic_category().message(errno); }

}  // namespace

std::string quoted_text(std::string_view text) {
  constexpr size_t longest = 200;
  std::string shown(text.substr(0, longest));
  for (char& letter : shown) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7f') letter = '?';
  }
  return "\"" + shown + (text.size() > longest ? "...\"" : "\"");
}

InputFile::InputFile(const char* op, std::string path) : op_(op), path_(std::move(path)) {
  // Without O_NONBLOCK, opening a pipe that has no writer would hang.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) refuse("cannot be opened: " + system_reason());
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    refuse(S_ISDIR(status.st_mode) ? "is a folder; name a file in it"
                                   : "is not a regular file; save its content to one first");
  }
  size_ = static_cast<uint64_t>(status.st_size);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse("cannot be read: " + system_reason());
    if (got == 0) refuse("became shorter while it was being read");
    offset += static_cast<uint64_t>(got);
    bytes = bytes.subspan(static_cast<size_t>(got));
  }
}

std::string InputFile::read_text(uint64_t offset, size_t length) const {
  std::string text(length, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void InputFile::refuse(const std::string& problem) const {
  throw Error(ErrorKind::io, std::string(op_) + ": \"" + path_ + "\" " + problem + ".");
}

void InputFile::refuse_as_cut_off(const std::string& evidence) const {
  refuse("is cut off: " + evidence + "; download or copy it again");
}

OutputFile::OutputFile(const char* op, std::string path) : op_(op), path_(std::move(path)), target_(path_) {
  char resolved[PATH_MAX];
  if (realpath(path_.c_str(), resolved) != nullptr) target_ = resolved;
  struct stat old = {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail("it exists and is not a regular file");
  if (exists && access(target_.c_str(), W_OK) != 0) fail(system_reason());

  static std::atomic<unsigned> serial = 0;
  const std::string stem = target_.substr(0, target_.rfind('/') + 1) + ".wick-" + std::to_string(getpid()) + "-";
  do {
    temporary_ = stem + std::to_string(serial++) + ".tmp";
    stream_ = std::fopen(temporary_.c_str(), "wbxe");
  } while (stream_ == nullptr && errno == EEXIST);
  if (stream_ == nullptr) fail(system_reason());
  // Best effort: some file systems have no modes.
  if (exists) fchmod(fileno(stream_), old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) std::fclose(stream_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(const void* bytes, size_t length) {
  if (std::fwrite(bytes, 1, length, stream_) != length) fail(system_reason());
}

void OutputFile::commit() {
  // The bytes must be on the disk before the name is, or a power cut could leave neither version.
  if (std::fflush(stream_) != 0 || (fsync(fileno(stream_)) != 0 && errno != EINVAL)) fail(system_reason());
  if (std::fclose(std::exchange(stream_, nullptr)) != 0) fail(system_reason());
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail(system_reason());
  temporary_.clear();
}

void OutputFile::fail(const std::string& reason) const {
  throw Error(ErrorKind::io, std::string(op_) + ": \"" + path_ + "\" cannot be written: " + reason + ".");
}

}  // namespace wick::io
