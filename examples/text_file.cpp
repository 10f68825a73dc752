#include "examples/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>

namespace example {
namespace {

constexpr size_t most_bytes = size_t{1} << 30;

[[noreturn]] void refuse(const std::string& path, const std::string& cause) {
  throw std::runtime_error("cannot read \"" + path + "\": " + cause + ".");
}

std::string read_bytes(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) refuse(path, std::strerror(errno));
  std::error_code has_no_size;  // As for a pipe.
  const uintmax_t size = std::filesystem::file_size(path, has_no_size);
  std::string bytes;
  char piece[1 << 16];
  while (const size_t count = std::fread(piece, 1, sizeof piece, file.get())) {
    if ((has_no_size ? bytes.size() : size) > most_bytes) refuse(path, "it is larger than 1 GiB; split it");
    bytes.append(piece, count);
  }
  if (std::ferror(file.get()) != 0) refuse(path, std::strerror(errno));
  return bytes;
}

struct Converted {
  std::string text;  ///< Up to the first byte that is not of the encoding.
  bool is_whole = false;
};

Converted to_utf8(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return {};
  std::string text;
  char* in = bytes.data();
  size_t left = bytes.size();
  bool is_valid = true;
  while (left > 0 && is_valid) {
    char piece[1 << 16];
    char* out = piece;
    size_t room = sizeof piece;
    is_valid = iconv(converter, &in, &left, &out, &room) != static_cast<size_t>(-1) || errno == E2BIG;
    text.append(piece, out);
  }
  iconv_close(converter);
  return {std::move(text), is_valid};
}

}  // namespace

std::string read_text(const std::string& path, Encodings encodings) {
  const std::string bytes = read_bytes(path);
  const bool is_wide = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  Converted decoded = to_utf8(bytes, is_wide ? "UTF-16" : "UTF-8");
  const bool is_guessed = !decoded.is_whole && !is_wide;
  if (is_guessed && std::ranges::any_of(decoded.text, [](unsigned char byte) { return byte >= 0x80; })) {
    // Read as Windows-1252, every accented letter before that place would be garbled.
    refuse(path, "it is UTF-8 only up to its line " + std::to_string(std::ranges::count(decoded.text, '\n') + 1) +
                     ", where it is cut off or changes its encoding; mend that line");
  }
  if (is_guessed && encodings == Encodings::unicode) refuse(path, "it is not UTF-8; save it as that");
  if (is_guessed) decoded = to_utf8(bytes, "WINDOWS-1252");
  if (!decoded.is_whole || decoded.text.find('\0') != std::string::npos)
    refuse(path, "it is not text; save it as UTF-8");
  if (is_guessed) std::fprintf(stderr, "\"%s\" is not UTF-8, so it is read as Windows-1252.\n", path.c_str());

  std::string text;
  text.reserve(decoded.text.size());
  for (size_t i = decoded.text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < decoded.text.size(); ++i) {
    const char byte = decoded.text[i];
    if (byte != '\r' || decoded.text[i + 1] != '\n') text += byte == '\r' ? '\n' : byte;
  }
  return text;
}

}  // namespace example
