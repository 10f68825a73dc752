// The only file that calls minizip. cmake/file_libraries.cmake joins the two, and hides minizip's names.

#include "src/io/zip.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <exception>
#include <system_error>

#include "src/io/stored.h"

namespace wick::io {
namespace {

constexpr uint64_t see_zip64 = 0xffffffff;  ///< In a 32-bit field whose value is in the zip64 extra field.

template <class T>
T field_at(std::string_view bytes, size_t offset) {
  T value = 0;
  if (offset + sizeof value <= bytes.size()) std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

/// The file as minizip reads it, which is a byte at a time. No exception may pass through its C code.
class Window {
 public:
  explicit Window(const InputFile& file) : file_(file) {}

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table = {};
    table.opaque = this;
    table.zopen64_file = [](void* self, const void*, int) { return self; };
    table.zclose_file = [](void*, void*) { return 0; };
    // Asked only after a short read, which would otherwise count as zeros.
    table.zerror_file = [](void*, void*) { return 1; };
    table.ztell64_file = [](void* self, void*) -> ZPOS64_T { return static_cast<Window*>(self)->position_; };
    table.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
      Window& window = *static_cast<Window*>(self);
      const uint64_t bases[] = {0, window.position_, window.file_.size()};
      window.position_ = bases[origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                               : origin == ZLIB_FILEFUNC_SEEK_CUR ? 1
                                                                  : 2] +
                         offset;
      return 0;
    };
    table.zread_file = [](void* self, void*, void* to, uLong count) -> uLong {
      Window& window = *static_cast<Window*>(self);
      try {
        const size_t got = window.bytes(window.position_, count).copy(static_cast<char*>(to), count);
        window.position_ += got;
        return got;
      } catch (...) {
        window.error_ = std::current_exception();
        return 0;
      }
    };
    return table;
  }

  /// Fewer at the end of the file. Good until the next call.
  std::string_view bytes(uint64_t offset, size_t count) {
    if (offset >= file_.size()) return {};
    if (offset < start_ || offset + count > start_ + buffer_.size()) {
      buffer_ = file_.read_text(offset, std::min<uint64_t>(std::max<size_t>(count, 16 << 10), file_.size() - offset));
      start_ = offset;
    }
    return std::string_view(buffer_).substr(offset - start_, count);
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  const InputFile& file_;
  uint64_t position_ = 0, start_ = 0;
  std::string buffer_;
  std::exception_ptr error_;
};

/// Finds a member's bytes. minizip 1.1, which Debian 12 has, ignores the zip64 extra field on 64-bit machines, and so
/// cannot open what NumPy puts past 2 GiB. Later versions have filled in the sizes already.
void locate(const InputFile& file, ZipMember& member, uint64_t header, std::string_view extra) {
  while (extra.size() >= 4 && field_at<uint16_t>(extra, 0) != 1) {
    extra.remove_prefix(std::min<size_t>(4 + field_at<uint16_t>(extra, 2), extra.size()));
  }
  const std::string_view zip64 = extra.size() >= 4 ? extra.substr(4, field_at<uint16_t>(extra, 2) / 8 * 8) : "";
  size_t next = 0;
  for (uint64_t* size : {&member.unpacked_bytes, &member.extent.size}) {
    if (*size == see_zip64) *size = field_at<uint64_t>(zip64, 8 * next++);
  }
  if (header == see_zip64 && zip64.size() >= 8) header = field_at<uint64_t>(zip64, zip64.size() - 8);

  constexpr size_t header_bytes = 30, name_length_at = 26, extra_length_at = 28;
  const std::string local = header < file.size() - header_bytes ? file.read_text(header, header_bytes) : "";
  member.extent.offset =
      header + header_bytes + field_at<uint16_t>(local, name_length_at) + field_at<uint16_t>(local, extra_length_at);
  if (!local.starts_with("PK\x03\x04") || member.extent.offset > file.size() ||
      member.extent.size > file.size() - member.extent.offset) {
    file.refuse_as_corrupt("its member " + quoted_text(member.name) + " is not where the zip directory says");
  }
}

void check_members(const InputFile& file, std::vector<ZipMember>& members) {
  const auto lies_before = [](const ZipMember& a, const ZipMember& b) { return a.extent.offset < b.extent.offset; };
  if (!std::is_sorted(members.begin(), members.end(), lies_before)) {
    std::sort(members.begin(), members.end(), lies_before);
  }
  uint64_t covered = 0, unpacked = 0;
  for (const ZipMember& member : members) {
    const Extent& extent = member.extent;
    if (extent.offset < covered || (extent.packing == Packing::none && extent.size != member.unpacked_bytes)) {
      file.refuse_as_corrupt("its member " + quoted_text(member.name) + " overlaps another, or has two sizes");
    }
    covered = extent.offset + extent.size;
    check_expansion(file, member.unpacked_bytes);  // Alone first, so that the sum cannot overflow.
    check_expansion(file, unpacked += member.unpacked_bytes);
  }
}

}  // namespace

std::vector<ZipMember> list_zip(const InputFile& file) {
  constexpr std::string_view end_magic = "PK\x05\x06";
  constexpr size_t end_bytes = 22, record_bytes = 46, header_offset_at = 42;
  Window window(file);
  // minizip cannot open an archive of nothing.
  if (file.size() == end_bytes && window.bytes(0, 4) == end_magic) return {};
  zlib_filefunc64_def functions = window.functions();
  const std::unique_ptr<void, int (*)(void*)> archive(unzOpen2_64("", &functions), unzClose);
  window.rethrow();
  if (!archive) file.refuse_as_cut_off("the zip directory, which ends the file, is missing or damaged");
  unz_global_info64 whole = {};
  unzGetGlobalInfo64(archive.get(), &whole);
  check_tensor_count(file, whole.number_entry);

  std::vector<ZipMember> members;
  std::string name(UINT16_MAX, '\0'), extra(UINT16_MAX, '\0');
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info = {};
    if (status == UNZ_OK) {
      status = unzGetCurrentFileInfo64(archive.get(), &info, name.data(), name.size(), extra.data(), extra.size(),
                                       nullptr, 0);
    }
    window.rethrow();
    if (status != UNZ_OK) file.refuse_as_corrupt("its zip directory is damaged");
    check_tensor_count(file, members.size() + 1);
    ZipMember& member = members.emplace_back();
    member.name = name.substr(0, info.size_filename);
    if ((info.flag & 1) != 0 || (info.compression_method != 0 && info.compression_method != Z_DEFLATED)) {
      file.refuse("holds " + quoted_text(member.name) +
                  " encrypted, or packed with another method than deflate; unpack it first");
    }
    member.unpacked_bytes = info.uncompressed_size;
    member.extent = {0, info.compressed_size, info.compression_method == 0 ? Packing::none : Packing::deflate,
                     static_cast<uint32_t>(info.crc)};
    const uint64_t record = unzGetOffset64(archive.get());
    locate(file, member, field_at<uint32_t>(window.bytes(record, record_bytes), header_offset_at),
           std::string_view(extra).substr(0, info.size_file_extra));
    // The count may be stuck at 65535, so what follows the record says whether it is the last.
    const uint64_t next = record + record_bytes + info.size_filename + info.size_file_extra + info.size_file_comment;
    const std::string_view ahead = window.bytes(next, 4);
    if (ahead == end_magic || ahead == "PK\x06\x06") {
      check_members(file, members);
      return members;
    }
  }
  file.refuse_as_corrupt("its zip directory does not end where it should");
}

ZipWriter::ZipWriter(OutputFile& file)
    : file_(file), archive_(nullptr, [](void* archive) { return zipClose(archive, nullptr); }) {
  zlib_filefunc64_def functions = {};
  fill_fopen64_filefunc(&functions);
  functions.opaque = file.stream();
  functions.zopen64_file = [](void* stream, const void*, int) { return stream; };
  functions.zclose_file = [](void*, void*) { return 0; };
  archive_.reset(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions));
  check(archive_ ? ZIP_OK : ZIP_INTERNALERROR);
}

void ZipWriter::start_member(const std::string& name, uint64_t bytes) {
  constexpr uLong name_is_utf8 = 1 << 11, made_on_unix = 3 << 8 | 45, readable_file = 0100644UL << 16;
  // The format's first day, so that the same tensors give the same bytes.
  zip_fileinfo info = {};
  info.tmz_date.tm_year = 1980;
  info.tmz_date.tm_mday = 1;
  info.external_fa = readable_file;
  check(zipOpenNewFileInZip4_64(
      archive_.get(), name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, /*method=*/0, /*level=*/0,
      /*raw=*/0, -MAX_WBITS, DEF_MEM_LEVEL, Z_DEFAULT_STRATEGY, nullptr, 0, made_on_unix, name_is_utf8,
      /*zip64=*/bytes >= see_zip64));
}

void ZipWriter::write(const void* bytes, size_t length) {
  check(zipWriteInFileInZip(archive_.get(), bytes, static_cast<unsigned>(length)));
}

void ZipWriter::finish() { check(zipClose(archive_.release(), nullptr)); }

void ZipWriter::check(int status) const {
  // minizip overlooks some failed writes, which the stream remembers.
  if (status == ZIP_ERRNO || std::ferror(file_.stream()) != 0) file_.fail(std::generic_category().message(errno));
  if (status != ZIP_OK) file_.fail("minizip failed with code " + std::to_string(status));
}

}  // namespace wick::io
