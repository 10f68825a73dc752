#include "src/io/content.h"

#include <zlib.h>

#include <algorithm>

namespace wick::io {
namespace {

void end_stream(z_stream* stream) {
  inflateEnd(stream);
  delete stream;
}

}  // namespace

Content::Content(const InputFile& file, const Extent& extent)
    : file_(file), rest_(extent), stream_(nullptr, end_stream) {
  if (extent.packing == Packing::none) return;
  stream_.reset(new z_stream{});
  // zlib takes the framing in its window size.
  const int window = extent.packing == Packing::gzip ? 16 + MAX_WBITS : -MAX_WBITS;
  if (inflateInit2(stream_.get(), window) != Z_OK) file.refuse("cannot be unpacked: this process is out of memory");
}

size_t Content::read(std::span<std::byte> bytes) {
  if (bytes.empty()) return 0;
  if (stream_) {
    bytes = bytes.first(unpack(bytes));
  } else {
    bytes = bytes.first(std::min<uint64_t>(bytes.size(), rest_.size));
    file_.read(rest_.offset, bytes);
    rest_.offset += bytes.size();
    rest_.size -= bytes.size();
  }
  if (rest_.crc) crc_ = static_cast<uint32_t>(crc32_z(crc_, reinterpret_cast<Bytef*>(bytes.data()), bytes.size()));
  return bytes.size();
}

std::string Content::read_text(size_t count) {
  std::string text(count, '\0');
  text.resize(read(std::as_writable_bytes(std::span(text))));
  return text;
}

bool Content::is_at_end() {
  if (!read_text(1).empty()) return false;
  if (rest_.crc && *rest_.crc != crc_) file_.refuse_as_corrupt("a zip checksum does not match");
  return true;
}

/// A header needs only a little of the file, and the elements go fastest in large reads.
void Content::refill(size_t wanted) {
  packed_.resize(std::min<uint64_t>(rest_.size, std::clamp<size_t>(wanted, 4 << 10, 256 << 10)));
  file_.read(rest_.offset, packed_);
  rest_.offset += packed_.size();
  rest_.size -= packed_.size();
  stream_->next_in = reinterpret_cast<Bytef*>(packed_.data());
  stream_->avail_in = static_cast<uInt>(packed_.size());
}

size_t Content::unpack(std::span<std::byte> bytes) {
  const bool is_gzip = rest_.packing == Packing::gzip;
  size_t done = 0;
  while (done < bytes.size() && !has_ended_) {
    if (stream_->avail_in == 0) refill(bytes.size() - done);
    const auto room = static_cast<uInt>(std::min<size_t>(bytes.size() - done, 1 << 30));
    stream_->next_out = reinterpret_cast<Bytef*>(bytes.data() + done);
    stream_->avail_out = room;
    const int status = inflate(stream_.get(), Z_NO_FLUSH);
    done += room - stream_->avail_out;
    if (status == Z_STREAM_END) {
      // Another gzip member may follow. Anything else is padding, which gunzip ignores too.
      if (stream_->avail_in == 0) refill(0);
      has_ended_ = !is_gzip || stream_->avail_in == 0 || *stream_->next_in != 0x1f;
      inflateReset(stream_.get());
    } else if (status == Z_BUF_ERROR && is_gzip) {
      file_.refuse_as_cut_off("its gzip data stops before its end");
    } else if (status != Z_OK) {
      file_.refuse_as_corrupt(std::string("its ") + (is_gzip ? "gzip" : "zip") + " data cannot be unpacked (" +
                              (stream_->msg != nullptr ? stream_->msg : zError(status)) + ")");
    }
  }
  return done;
}

}  // namespace wick::io
