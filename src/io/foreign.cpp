#include "src/io/foreign.h"

#include <algorithm>

namespace wick::io {
namespace {

using namespace std::string_view_literals;

constexpr size_t sniffed_bytes = 1024;  // The most that a Git LFS pointer can take.
constexpr const char* unpack = "unpack it first";

struct Kind {
  std::string_view magic;
  const char* what;
  const char* remedy = "convert it, or name another file";
  size_t offset = 0;
};

constexpr Kind kinds[] = {
    {"\x93NUMPY", "a NumPy npy file"},
    {"PK\x03\x04", "a zip archive", unpack},
    {"GGUF", "a GGUF file"},
    {"\x89HDF", "an HDF5 file"},
    {"\177ELF", "a program or library"},
    {"%PDF", "a PDF document"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
    {"GIF8", "a GIF image"},
    {"BM", "a BMP image"},
    {"II*\0"sv, "a TIFF image"},
    {"MM\0*"sv, "a TIFF image"},
    {.magic = "WEBP", .what = "a WebP image", .offset = 8},
    {.magic = "ftyp", .what = "a HEIC or AVIF image, or a video", .offset = 4},
    {"\x1f\x8b", "compressed with gzip", "unpack it with gunzip first"},
    {"BZh", "compressed with bzip2", unpack},
    {"\xfd\x37zXZ", "compressed with xz", unpack},
    {"\x28\xb5\x2f\xfd", "compressed with zstd", unpack},
    {"ustar", "a tar archive", unpack, 257},
};

void refuse_if_text(const InputFile& file, std::string_view text, const std::string& wanted) {
  const auto is_control = [](unsigned char byte) {
    return byte < ' ' && blanks.find(static_cast<char>(byte)) == blanks.npos;
  };
  text = without_lead(text);
  // One or two bytes of any format may happen to be letters.
  if (text.size() <= 2 || std::any_of(text.begin(), text.end(), is_control)) return;
  if (text.starts_with("version https://git-lfs")) {
    std::string real_file = "the real file";
    if (const size_t line = text.find("\nsize "); line != text.npos) {
      const std::string_view size = text.substr(line + "\nsize "sv.size());
      real_file.append(" of ").append(size.substr(0, size.find_first_not_of("0123456789"))).append(" bytes");
    }
    file.refuse("is a Git LFS pointer, not " + real_file + "; run `git lfs pull` in its repository");
  }
  if (text.starts_with('<')) {
    file.refuse("is an HTML or XML page, as a failed download leaves, not " + wanted + "; download the file itself");
  }
  if (static_cast<unsigned char>(text[0]) >= 0x80) return;
  file.refuse("is text that starts with " + quoted_text(text.substr(0, text.find_first_of("\r\n")), 60) + ", not " +
              wanted);
}

}  // namespace

std::string_view without_lead(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(blanks), text.size()));
}

void refuse_foreign(const InputFile& file, const std::string& wanted) {
  if (file.size() == 0) file.refuse_as_cut_off("it is empty");
  const std::string start = file.read_text(0, std::min<uint64_t>(file.size(), sniffed_bytes));
  for (const Kind& kind : kinds) {
    if (kind.offset >= start.size() || start.compare(kind.offset, kind.magic.size(), kind.magic) != 0) continue;
    if (kind.magic == "BM" && start.find('\0') == start.npos) continue;  // Text can start so too.
    file.refuse(std::string("is ") + kind.what + ", not " + wanted + "; " + kind.remedy);
  }
  refuse_if_text(file, start, wanted);
  if (start.size() <= 8) file.refuse_as_cut_off("it holds only " + std::to_string(start.size()) + " bytes");
  // The PROTO opcode and a version; not the start of a safetensors header's length, which a zero follows.
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0) {
    file.refuse("is a Python pickle, not " + wanted + "; if it holds tensors, write them with torch.save");
  }
  std::string hex;
  for (const unsigned char byte : start.substr(0, 12)) {
    hex += {' ', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  file.refuse("is not " + wanted + ": it starts with the bytes" + hex);
}

}  // namespace wick::io
