#include "src/io/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <utility>

namespace wick::io {
namespace {

std::string system_reason() { return std::generic_category().message(errno); }

std::string path_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

/// The system would take a zero byte for the end, and so use another file.
void check_path(const char* op, const std::string& path) {
  if (path.find('\0') != path.npos) refuse_path(op, path, "is not a path, since it holds a zero byte");
}

/// Where the links at the end of `path` lead, whether or not anything is there.
std::string follow_links(std::string path) {
  constexpr int most_links = 40;
  char text[PATH_MAX];
  for (int links = 0; links < most_links; ++links) {
    const ssize_t length = readlink(path.c_str(), text, sizeof text);
    if (length <= 0) break;
    path = (text[0] == '/' ? "" : folder_of(path)) + std::string(text, static_cast<size_t>(length));
  }
  return path;
}

/// Null where the file system has no such files, or where there is no /proc through which to name one later.
std::FILE* open_nameless(const std::string& folder) {
  const int descriptor = open((folder + ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  std::FILE* stream = access(path_of(descriptor).c_str(), F_OK) == 0 ? fdopen(descriptor, "wb") : nullptr;
  if (stream == nullptr) close(descriptor);
  return stream;
}

}  // namespace

void refuse_path(const char* op, const std::string& path, const std::string& problem) {
  throw Error(ErrorKind::io, std::string(op) + ": " + quoted_path(path) + " " + problem + ".");
}

std::vector<std::string> names_in(const char* op, const std::string& folder) {
  check_path(op, folder);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.empty() ? "." : folder.c_str()), closedir);
  if (!listing) refuse_path(op, folder, "cannot be listed: " + system_reason());
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

InputFile::InputFile(const char* op, std::string path) : op_(op), path_(std::move(path)) {
  check_path(op_, path_);
  // Without O_NONBLOCK, opening a pipe that has no writer would hang.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) {
    const std::string problem = "cannot be opened: " + system_reason(), target = follow_links(path_);
    refuse(target == path_ ? problem : "is a link to " + quoted_path(target) + ", which " + problem);
  }
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    refuse(S_ISDIR(status.st_mode) ? "is a folder; name a file in it"
                                   : "is not a regular file; save its content to one first");
  }
  size_ = static_cast<uint64_t>(status.st_size);
  modified_ = static_cast<int64_t>(status.st_mtim.tv_sec % (1L << 32)) * 1'000'000'000 + status.st_mtim.tv_nsec;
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

void InputFile::refuse_as_cut_off(const std::string& evidence) const {
  refuse("is cut off: " + evidence + "; download or copy it again");
}

void InputFile::refuse_as_corrupt(const std::string& evidence) const {
  refuse("is corrupt: " + evidence + "; download or copy it again");
}

/// `create` makes a file of the name that it is given, and returns whether it could.
template <class Create>
void OutputFile::name_temporary(Create create) {
  static std::atomic<unsigned> serial = 0;
  do {
    std::string name =
        folder_of(target_) + ".wick-" + std::to_string(getpid()) + "-" + std::to_string(serial++) + ".tmp";
    if (create(name.c_str())) return temporary_.swap(name);
  } while (errno == EEXIST);
  const bool is_missing = errno == ENOENT;
  const std::string reason = system_reason(), folder = folder_of(target_);
  fail(reason + " for a new file in " + quoted_path(folder.empty() ? "." : folder) +
       (is_missing ? "; create that folder first" : ""));
}

OutputFile::OutputFile(const char* op, std::string path, Link link)
    : op_(op), path_(std::move(path)), target_(link == Link::kept ? follow_links(path_) : path_) {
  check_path(op_, path_);
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail(system_reason());
  if (exists && !S_ISREG(old.st_mode)) fail("it exists and is not a regular file");
  if (exists && access(target_.c_str(), W_OK) != 0) fail(system_reason());

  stream_ = open_nameless(folder_of(target_));
  if (stream_ == nullptr) {
    name_temporary([&](const char* name) { return (stream_ = std::fopen(name, "wbxe")) != nullptr; });
  }
  if (!exists) return;
  // Best effort: some file systems have no owners or modes, and only root may give a file away.
  const int descriptor = fileno(stream_);
  fchmod(descriptor, old.st_mode & 0777);
  for (const uid_t owner : {old.st_uid, static_cast<uid_t>(-1)}) {
    if (fchown(descriptor, owner, old.st_gid) == 0) break;
  }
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
  if (temporary_.empty()) {
    const std::string nameless = path_of(fileno(stream_));
    name_temporary(
        [&](const char* name) { return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
  }
  const std::string folder = folder_of(target_) + ".";
  if (std::fclose(std::exchange(stream_, nullptr)) != 0) fail(system_reason());
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail(system_reason());
  temporary_.clear();
  // Puts the name on the disk too, where the file system can, before the caller removes what this file replaces.
  if (const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); descriptor >= 0) {
    fsync(descriptor);
    close(descriptor);
  }
}

void OutputFile::fail(const std::string& reason) const { refuse_path(op_, path_, "cannot be written: " + reason); }

}  // namespace wick::io
