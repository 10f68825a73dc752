#pragma once

// Lines of text, and their symbols as numbers.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace seq2seq {

using Lines = std::vector<std::string>;
using Ids = std::vector<int64_t>;

/// The most symbols that a line may have.
inline constexpr int64_t longest_line = 500;

/// With no space at either end, and one plain space for each run of blanks and control characters.
std::string tidied(const std::string& line);

/// A file's tidied lines.
Lines read_lines(const std::string& path);

/// Each line of `targets` is the translation of that line of `sources`.
struct Corpus {
  Lines sources, targets;
};

/// Leaves out pairs with an empty side. Throws if the files' lengths differ, or if no pair is left.
Corpus read_corpus(const std::string& source_path, const std::string& target_path);

class Vocabulary {
 public:
  static constexpr int64_t padding = 0, unknown = 1;
  static constexpr int64_t boundary = 2;  ///< Starts and ends a target.

  /// The `most` commonest symbols of `lines`. `unit` is "words", "characters", or "auto" for words if most lines have
  /// a space.
  Vocabulary(const Lines& lines, const std::string& unit, int64_t most);
  /// From what `saved` gave.
  explicit Vocabulary(const std::string& saved);

  std::string saved() const;
  int64_t size() const { return std::ssize(symbols_); }
  /// Such as "39 words".
  std::string description() const;

  Lines split(const std::string& line) const;
  Ids encode(const std::string& line) const;
  std::string decode(const Ids& ids) const;

 private:
  void add(const std::string& symbol);

  bool by_word_ = true;
  Lines symbols_ = {"", "<unknown>", ""};
  std::map<std::string, int64_t> ids_;
};

}  // namespace seq2seq
