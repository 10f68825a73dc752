#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "src/core/function_ref.h"

namespace wick::text::detail {

using wick::detail::FunctionRef;

/// Is given the start and the end of each match, from left to right.
using TakeMatch = FunctionRef<void(size_t start, size_t end)>;

/// What a tokenizer looks for in valid UTF-8: a fixed text or a regular expression.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  /// In the syntax of Oniguruma, which the files are written for. Throws for what PCRE2 would read differently.
  static Pattern regex(std::string_view source);

  void for_each_match(std::string_view text, TakeMatch take) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  /// Whether the pattern matches anywhere.
  bool is_found_in(std::string_view text) const;

 private:
  struct Compiled;

  std::string literal_;
  std::shared_ptr<const Compiled> compiled_;  ///< Null for a fixed text.
};

/// The characters of words, as members of a class, for the parts that take no pattern from the file. They include the
/// two joiners.
inline constexpr std::string_view word_characters = R"(\w\x{200c}\x{200d})";

}  // namespace wick::text::detail
