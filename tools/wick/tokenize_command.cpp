#include "tools/wick/tokenize_command.h"

#include <stdexcept>

#ifdef WICK_HAS_TEXT

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>

#include <wick/text.h>

#include "src/io/text.h"

namespace wick::cli {
namespace {

std::string read_standard_input() {
  constexpr size_t most_bytes = size_t{1} << 30;
  std::string input;
  char piece[1 << 16];
  while (const size_t count = std::fread(piece, 1, sizeof piece, stdin)) {
    if (input.size() + count > most_bytes) throw std::runtime_error("tokenize: the input is over 1 GiB; split it.");
    input.append(piece, count);
  }
  if (std::ferror(stdin) != 0) {
    throw std::runtime_error(std::string("tokenize: the input cannot be read: ") + std::strerror(errno) + ".");
  }
  return input;
}

std::vector<int64_t> parse_ids(std::string_view input) {
  constexpr std::string_view spaces = " \t\r\n";
  if (input.starts_with("\xef\xbb\xbf")) input.remove_prefix(3);
  std::vector<int64_t> ids;
  for (size_t start = 0; (start = input.find_first_not_of(spaces, start)) != std::string_view::npos;) {
    const std::string_view word = input.substr(start, input.find_first_of(spaces, start) - start);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) {
      throw std::runtime_error("tokenize: word " + std::to_string(ids.size()) + " of the input is " +
                               io::quoted_text(word, 40) + ", but --decode needs ids in UTF-8, with spaces between.");
    }
    start += word.size();
  }
  return ids;
}

std::string line_of_ids(const std::vector<int64_t>& ids) {
  std::string line;
  for (const int64_t id : ids) line.append(line.empty() ? "" : " ").append(std::to_string(id));
  return line + "\n";
}

}  // namespace

int run_tokenize(const TokenizeOptions& options) {
  const text::Tokenizer tokenizer(options.tokenizer);
  const std::string input = read_standard_input();
  const std::string output = options.decode
                                 ? tokenizer.decode(parse_ids(input), {.skip_special_tokens = options.no_special})
                                 : line_of_ids(tokenizer.encode(input, {.add_special_tokens = !options.no_special}));
  std::fwrite(output.data(), 1, output.size(), stdout);
  return 0;
}

}  // namespace wick::cli

#else

int wick::cli::run_tokenize(const TokenizeOptions&) {
  throw std::runtime_error(
      "tokenize: this wick was built without wick::text. Install PCRE2 and utf8proc (libpcre2-dev and "
      "libutf8proc-dev), and build it again with -DWICK_TEXT=ON.");
}

#endif
