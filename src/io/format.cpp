#include "src/io/format.h"

#include <algorithm>

#include "src/io/content.h"
#include "src/io/idx.h"

namespace wick::io {
namespace {

using namespace std::string_view_literals;

constexpr size_t sniffed_bytes = 1024;  // The most that a Git LFS pointer can take.
constexpr size_t length_bytes = 8;      // What precedes a safetensors header.
constexpr std::string_view blanks = " \t\r\n";

struct Refusal {
  std::string_view magic;
  const char* what;
  const char* remedy = "wick reads safetensors and IDX, so convert it to safetensors";
};

constexpr Refusal refusals[] = {
    {"\x93NUMPY", "a NumPy npy file"},
    {"PK\x03\x04", "a zip archive, such as an npz file or a PyTorch checkpoint"},
    {"PK\x05\x06", "a zip archive, such as an npz file or a PyTorch checkpoint"},
    {"\x80\x02", "a Python pickle, such as an old PyTorch checkpoint"},
    {"\x80\x04\x95", "a Python pickle"},
    {"\x80\x05\x95", "a Python pickle"},
    {"GGUF", "a GGUF file"},
    {"\x89HDF", "an HDF5 file"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
    {"BZh", "compressed with bzip2", "unpack it first"},
    {"\xfd\x37zXZ", "compressed with xz", "unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it first"},
    {"{", "JSON text, such as the index of a sharded model", "load each .safetensors file that it names"},
    {"<", "an HTML or XML page, as a failed download leaves", "download the file itself"},
};

/// A header's length can spell any other format's magic number, but then comes with four zero bytes and a brace.
bool starts_like_safetensors(std::string_view start) {
  return start.size() > length_bytes && start.substr(4, 4) == "\0\0\0\0"sv &&
         (start[length_bytes] == '{' || blanks.find(start[length_bytes]) != blanks.npos);
}

void refuse_if_lfs_pointer(const InputFile& file, std::string_view text) {
  if (!text.starts_with("version https://git-lfs")) return;
  std::string real_file = "the real file";
  if (const size_t line = text.find("\nsize "); line != text.npos) {
    const std::string_view size = text.substr(line + "\nsize "sv.size());
    real_file.append(" of ").append(size.substr(0, size.find_first_not_of("0123456789"))).append(" bytes");
  }
  file.refuse("is a Git LFS pointer, not " + real_file + "; run `git lfs pull` in its repository");
}

void refuse_if_foreign(const InputFile& file, std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.find_first_not_of(blanks), start.size()));
  refuse_if_lfs_pointer(file, start);
  for (const Refusal& refusal : refusals) {
    // One letter is weak evidence: ask that the rest looks like text too.
    if (!start.starts_with(refusal.magic) || (refusal.magic.size() == 1 && start.find('\0') != start.npos)) continue;
    file.refuse(std::string("is ") + refusal.what + "; " + refusal.remedy);
  }
}

std::string hex_of(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += {' ', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

}  // namespace

Format identify(const InputFile& file) {
  if (file.size() == 0) file.refuse_as_cut_off("it is empty");
  std::string start = file.read_text(0, std::min<uint64_t>(file.size(), sniffed_bytes));
  if (starts_like_safetensors(start)) return Format::safetensors;

  const bool is_gzipped = start.starts_with("\x1f\x8b");
  if (is_gzipped) {
    start.resize(sniffed_bytes);
    start.resize(Content(file).read(std::as_writable_bytes(std::span(start))));
    if (starts_like_safetensors(start)) file.refuse("is a gzipped safetensors file; unpack it with gunzip first");
  }
  if (starts_like_idx(start)) return Format::idx;
  refuse_if_foreign(file, start);
  if (start.size() <= length_bytes) {
    file.refuse_as_cut_off("it holds only " + std::to_string(start.size()) + " bytes");
  }
  // A brace behind an impossible length: the safetensors reader says what is wrong with that.
  if (!is_gzipped && start.substr(length_bytes, 2) == "{\"") return Format::safetensors;
  file.refuse("is neither safetensors nor IDX: its content starts with the bytes" + hex_of(start.substr(0, 12)));
}

}  // namespace wick::io
