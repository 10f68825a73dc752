#include "examples/seq2seq/text.h"

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "examples/text_file.h"

namespace seq2seq {
namespace {

constexpr int64_t reserved_ids = Vocabulary::boundary + 1;

Lines split_at(char separator, const std::string& text) {
  Lines parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// The code points of UTF-8 text.
Lines characters_of(const std::string& text) {
  Lines characters;
  for (const char byte : text) {
    if ((byte & 0xc0) != 0x80 || characters.empty()) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

/// UTF-8 sorts as its code points do.
bool is_blank(std::string_view c) {
  return c <= " " || (c >= "\x7f" && c <= "\u00a0") || (c >= "\u2000" && c <= "\u200a") ||
         (c >= "\u2028" && c <= "\u202f") || c == "\u3000";
}

}  // namespace

std::string tidied(const std::string& line) {
  std::string text;
  bool follows_blank = false;
  for (const std::string& character : characters_of(line)) {
    if (character == "\ufeff" || character == "\u200b") continue;  // They have no width.
    if (follows_blank && !is_blank(character) && !text.empty()) text += ' ';
    follows_blank = is_blank(character);
    if (!follows_blank) text += character;
  }
  return text;
}

Lines read_lines(const std::string& path) {
  Lines lines = split_at('\n', example::read_text(path));
  for (std::string& line : lines) line = tidied(line);
  return lines;
}

Corpus read_corpus(const std::string& source_path, const std::string& target_path) {
  Lines sources = read_lines(source_path), targets = read_lines(target_path);
  for (Lines* lines : {&sources, &targets}) {
    while (!lines->empty() && lines->back().empty()) lines->pop_back();
  }
  const std::string both = "\"" + source_path + "\" and \"" + target_path + "\"";
  if (sources.size() != targets.size()) {
    throw std::runtime_error(both + " have " + std::to_string(sources.size()) + " and " +
                             std::to_string(targets.size()) +
                             " lines, but each line needs its translation on the same line of the other file.");
  }
  Corpus corpus;
  size_t halves = 0, first_half = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i].empty() != targets[i].empty() && halves++ == 0) first_half = i + 1;
    if (sources[i].empty() || targets[i].empty()) continue;
    corpus.sources.push_back(std::move(sources[i]));
    corpus.targets.push_back(std::move(targets[i]));
  }
  if (corpus.sources.empty()) throw std::runtime_error(both + " hold no pair of lines with text.");
  if (halves > 0)
    std::fprintf(stderr, "Pairs left out for an empty side: %zu, from line %zu on.\n", halves, first_half);
  return corpus;
}

Vocabulary::Vocabulary(const Lines& lines, const std::string& unit, int64_t most) {
  const auto spaced = std::ranges::count_if(lines, [](const std::string& line) { return line.find(' ') != line.npos; });
  by_word_ = unit == "words" || (unit == "auto" && 2 * spaced > std::ssize(lines));
  std::map<std::string, int64_t> counts;
  for (const std::string& line : lines) {
    for (const std::string& symbol : split(line)) ++counts[symbol];
  }
  std::vector<std::pair<std::string, int64_t>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, [](const auto& a, const auto& b) { return a.second > b.second; });
  for (int64_t i = 0; i < std::min(most, std::ssize(ranked)); ++i) add(ranked[i].first);
}

Vocabulary::Vocabulary(const std::string& saved) {
  const Lines lines = split_at('\n', saved);
  by_word_ = saved.starts_with("words");
  for (size_t i = 1; i < lines.size(); ++i) add(lines[i] == " " ? lines[i] : tidied(lines[i]));
}

void Vocabulary::add(const std::string& symbol) {
  ids_.emplace(symbol, size());
  symbols_.push_back(symbol);
}

std::string Vocabulary::saved() const {
  std::string text = by_word_ ? "words" : "characters";
  for (int64_t id = reserved_ids; id < size(); ++id) text += "\n" + symbols_[id];
  return text;
}

std::string Vocabulary::description() const {
  return std::to_string(size() - reserved_ids) + (by_word_ ? " words" : " characters");
}

Lines Vocabulary::split(const std::string& line) const { return by_word_ ? split_at(' ', line) : characters_of(line); }

Ids Vocabulary::encode(const std::string& line) const {
  Ids ids;
  for (const std::string& symbol : split(line)) {
    const auto found = ids_.find(symbol);
    ids.push_back(found != ids_.end() ? found->second : unknown);
  }
  return ids;
}

std::string Vocabulary::decode(const Ids& ids) const {
  std::string line;
  for (const int64_t id : ids) line += (by_word_ && !line.empty() ? " " : "") + symbols_[id];
  return line;
}

}  // namespace seq2seq
