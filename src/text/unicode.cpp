#include "src/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "src/io/text.h"

namespace wick::text::detail {
namespace {

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

/// The range that holds `code`, or null.
template <class Range>
const Range* range_of(std::span<const Range> ranges, char32_t code) {
  if (code < ranges.front().first) return nullptr;
  const auto found = std::ranges::lower_bound(ranges, code, {}, &Range::last);
  return found != ranges.end() && found->first <= code ? &*found : nullptr;
}

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// Puts decomposed characters in their canonical order. utf8proc's own sort takes quadratic time.
void order_marks(std::vector<int32_t>& codes) {
  const auto is_starter = [](int32_t code) { return combining_class(code) == 0; };
  for (auto start = codes.begin(); start != codes.end();) {
    start = std::find_if_not(start, codes.end(), is_starter);
    const auto end = std::find_if(start, codes.end(), is_starter);
    if (!std::ranges::is_sorted(start, end, {}, combining_class)) {
      std::multimap<int, int32_t> by_class;  // Marks of one class keep their order in it.
      for (auto mark = start; mark != end; ++mark) by_class.emplace(combining_class(*mark), *mark);
      for (const auto& entry : by_class) *start++ = entry.second;
    }
    start = end;
  }
}

/// A byte stands for itself if it is visible in Latin-1. The others take the characters from U+0100 on.
constexpr std::array<char32_t, 256> byte_spellings = [] {
  std::array<char32_t, 256> spellings{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    spellings[byte] = is_visible ? byte : spare++;
  }
  return spellings;
}();

/// The inverse, with -1 for a character that spells no byte. The soft hyphen has the last spelling.
constexpr auto spelled_bytes = [] {
  std::array<int, byte_spellings[0xad] + 1> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[byte_spellings[byte]] = byte;
  return bytes;
}();

}  // namespace

void append_character(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  utf8proc_uint8_t bytes[4];
  text.append(reinterpret_cast<char*>(bytes), utf8proc_encode_char(static_cast<int32_t>(code), bytes));
}

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

size_t valid_length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const size_t step = is_ascii(bytes[length]) ? 1 : io::first_letter(bytes.substr(length)).bytes;
    if (step == 0) break;
    length += step;
  }
  return length;
}

bool is_in(std::span<const tables::Range> ranges, char32_t code) { return range_of(ranges, code) != nullptr; }

bool is_white_space(char32_t code) {
  if (code < 0x1680) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85 || code == 0xa0;
  return code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 || code == 0x202f ||
         code == 0x205f || code == 0x3000;
}

size_t skip_white_space(std::string_view text, size_t position) {
  for (size_t next = position; next < text.size() && is_white_space(next_character(text, next));) position = next;
  return position;
}

size_t length_without_white_space(std::string_view text) {
  size_t length = text.size();
  for (size_t start = length; start > 0 && is_white_space(previous_character(text, start));) length = start;
  return length;
}

void append_lowercase(std::string& text, char32_t code) {
  if (code < 0x80) {
    text.push_back(static_cast<char>(code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code));
  } else if (code == U'\u0130') {
    text += "i\u0307";  // The dotted I is the only capital that becomes two characters.
  } else if (const auto* newer = range_of<tables::CaseRange>(tables::newer_capitals, code)) {
    append_character(text, code - newer->first + newer->lower);
  } else {
    append_character(text, utf8proc_tolower(static_cast<int32_t>(code)));
  }
}

size_t end_of_grapheme(std::string_view text, size_t position) {
  const bool is_plain = is_ascii(text[position]) && text[position] != '\r';
  if (is_plain && (position + 1 == text.size() || is_ascii(text[position + 1]))) return position + 1;

  const auto take = [&](size_t& at) {
    const char32_t code = next_character(text, at);
    return static_cast<int32_t>(is_in(tables::newer_marks, code) ? U'\u0300' : code);
  };
  int32_t state = 0;
  int32_t last = take(position);
  for (size_t end = position; end < text.size(); position = end) {
    const int32_t next = take(end);
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
  }
  return position;
}

// Nothing reorders or composes across the start of an ASCII character, so the text is converted in short runs.
std::string to_normal_form(std::string_view text, NormalForm form) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the options are bits.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (form.is_compatible ? UTF8PROC_COMPAT : 0) |
                                                      (form.is_composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> run;
  const auto finish_run = [&] {
    if (run.empty()) return;
    order_marks(run);
    if (form.is_composed) run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), options));
    for (const int32_t code : run) append_character(result, code);
    run.clear();
  };
  for (size_t position = 0; position < text.size();) {
    const char32_t code = next_character(text, position);
    const bool is_alone =
        code < 0x80 ? position == text.size() || is_ascii(text[position]) : is_in(tables::never_normalized, code);
    if (is_alone) {
      finish_run();
      append_character(result, code);
      continue;
    }
    int32_t parts[18];  // U+FDFA has the most.
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts, std::ssize(parts), options, nullptr);
    run.insert(run.end(), parts, parts + count);
  }
  finish_run();
  return result;
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) append_character(spelling, byte_spellings[byte]);
  return spelling;
}

std::string bytes_of_spelling(std::string_view token) {
  std::string bytes;
  for (size_t position = 0; position < token.size();) {
    const char32_t code = next_character(token, position);
    if (code >= spelled_bytes.size() || spelled_bytes[code] < 0) return std::string(token);
    bytes.push_back(static_cast<char>(spelled_bytes[code]));
  }
  return bytes;
}

}  // namespace wick::text::detail
