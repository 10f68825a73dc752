#include "src/watch/growing_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "src/core/modes.h"
#include "src/io/file.h"

namespace wick::watch {

// Without O_NONBLOCK, opening a pipe that has no reader would hang.
GrowingFile::GrowingFile(std::string path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor_ < 0) fail();
}

GrowingFile::~GrowingFile() { close(descriptor_); }

// Some network file systems have no locks, and a log must work there too.
bool GrowingFile::try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void GrowingFile::cut_to(uint64_t bytes) const {
  if (ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail();
}

void GrowingFile::write() {
  while (!unwritten_.empty()) {
    const ssize_t written = ::write(descriptor_, unwritten_.data(), unwritten_.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) unwritten_.erase(0, static_cast<size_t>(written));
  }
}

void GrowingFile::synchronize() const {
  if (fdatasync(descriptor_) != 0 && errno != EINVAL) fail();
}

void GrowingFile::fail() const {
  const std::string reason = std::generic_category().message(errno);
  io::refuse_path(detail::thread_modes.call.name, path_, "cannot be written: " + reason);
}

}  // namespace wick::watch
