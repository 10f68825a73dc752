#pragma once

// Characters, their classes and their normal forms, as the `tokenizers` package knows them. Unless a function says
// otherwise, its text must be valid UTF-8.

#include <span>
#include <string>
#include <string_view>

#include "src/text/unicode_tables.h"

namespace wick::text::detail {

/// The character that starts at `position`, which then moves past it.
inline char32_t next_character(std::string_view text, size_t& position) {
  const auto lead = static_cast<unsigned char>(text[position++]);
  if (lead < 0x80) return lead;
  int rest = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
  char32_t code = lead & (0x3f >> rest);
  for (; rest > 0; --rest) code = code << 6 | (text[position++] & 0x3f);
  return code;
}

inline bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

/// The character that ends at `position`, which then moves to its start.
inline char32_t previous_character(std::string_view text, size_t& position) {
  do --position;
  while (continues_character(text[position]));
  size_t start = position;
  return next_character(text, start);
}

void append_character(std::string& text, char32_t code);
size_t count_characters(std::string_view text);

/// The length of the longest start of `bytes` that is valid UTF-8.
size_t valid_length(std::string_view bytes);
inline bool is_valid_text(std::string_view bytes) { return valid_length(bytes) == bytes.size(); }

bool is_in(std::span<const tables::Range> ranges, char32_t code);
bool is_white_space(char32_t code);

/// The first position from `position` on that holds no white space.
size_t skip_white_space(std::string_view text, size_t position);
/// The length of `text` without the white space at its end.
size_t length_without_white_space(std::string_view text);

void append_lowercase(std::string& text, char32_t code);

/// The end of the grapheme cluster, which is what a reader sees as one character, that starts at `position`.
size_t end_of_grapheme(std::string_view text, size_t position);

/// NFD is the form with neither flag, and NFKC that with both.
struct NormalForm {
  bool is_compatible = false;
  bool is_composed = false;
};
std::string to_normal_form(std::string_view text, NormalForm form);

/// Byte-level vocabularies spell each byte as one visible character, such as "Ġ" for a space.
std::string spell_bytes(std::string_view bytes);
/// Undoes `spell_bytes`. A token that it cannot have made stands for itself.
std::string bytes_of_spelling(std::string_view token);

}  // namespace wick::text::detail
