#include "src/io/content.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <vector>

namespace wick::io {

Content::Content(const InputFile& file) : file_(file) {
  const int descriptor = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (descriptor >= 0 && lseek(descriptor, 0, SEEK_SET) == 0) stream_ = gzdopen(descriptor, "rb");
  if (stream_ == nullptr) {
    if (descriptor >= 0) close(descriptor);
    file.refuse("cannot be read: this process is out of memory or of file descriptors");
  }
  gzbuffer(stream_, 1 << 16);
}

Content::~Content() { gzclose(stream_); }

bool Content::is_gzipped() const { return gzdirect(stream_) == 0; }

size_t Content::read(std::span<std::byte> bytes) {
  const size_t got = gzfread(bytes.data(), 1, bytes.size(), stream_);
  int status = Z_OK;
  const std::string_view message = gzerror(stream_, &status);
  if (status == Z_BUF_ERROR) file_.refuse_as_cut_off("its gzip data stops before its end");
  if (status != Z_OK) {
    // zlib starts its messages with "<fd:3>: ".
    const size_t colon = message.find(": ");
    const std::string reason(colon == message.npos ? message : message.substr(colon + 2));
    file_.refuse(status == Z_DATA_ERROR ? "holds corrupt gzip data (" + reason + "); download or copy it again"
                                        : "cannot be read: " + reason);
  }
  return got;
}

uint64_t Content::skip(uint64_t count) {
  std::vector<std::byte> scratch(std::min<uint64_t>(count, 1 << 18));
  uint64_t skipped = 0;
  while (skipped < count) {
    const size_t got = read(std::span(scratch).first(std::min<uint64_t>(scratch.size(), count - skipped)));
    if (got == 0) break;
    skipped += got;
  }
  return skipped;
}

}  // namespace wick::io
