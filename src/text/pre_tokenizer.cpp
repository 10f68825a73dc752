#include "src/text/pre_tokenizer.h"

#include <algorithm>
#include <bitset>

namespace wick::text::detail {
namespace {

/// What becomes of the delimiters at which a text is cut.
enum class Delimiters { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Delimiters delimiters_of(const Part& behavior) {
  return static_cast<Delimiters>(
      behavior.choice({"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"}));
}

/// Whether two neighbouring stretches, each of which is a delimiter or not, belong to one word.
bool stay_together(Delimiters delimiters, bool left, bool right) {
  switch (delimiters) {
    case Delimiters::merged_with_previous:
      return !left && right;
    case Delimiters::merged_with_next:
      return left && !right;
    case Delimiters::contiguous:
      return left == right;
    default:
      return false;
  }
}

using FindMatches = std::function<void(std::string_view, TakeMatch)>;

FindMatches matches_of(Pattern pattern) {
  return [pattern = std::move(pattern)](std::string_view text, TakeMatch take) { pattern.for_each_match(text, take); };
}

/// Matches each character for which `is_wanted` holds.
FindMatches characters_that(bool (*is_wanted)(char32_t)) {
  std::bitset<128> ascii;
  for (char32_t code = 0; code < ascii.size(); ++code) ascii[code] = is_wanted(code);
  return [=](std::string_view text, TakeMatch take) {
    for (size_t start = 0, end = 0; start < text.size(); start = end) {
      const char32_t code = next_character(text, end);
      if (code < ascii.size() ? ascii[code] : is_wanted(code)) take(start, end);
    }
  };
}

bool is_punctuation(char32_t code) { return is_in(tables::punctuation, code); }
bool is_number(char32_t code) { return is_in(tables::numbers, code); }

/// The delimiters are the matches, or with `is_inverted` the stretches between them.
PreTokenizer::Step cutting_at(FindMatches find, Delimiters delimiters, bool is_inverted = false) {
  return [=, find = std::move(find)](Piece piece, TakePiece take) {
    size_t word_start = 0, position = 0;
    bool was_delimiter = false;
    const auto finish_word = [&] {
      if (!was_delimiter || delimiters != Delimiters::removed) take(piece.part(word_start, position));
      word_start = position;
    };
    const auto add_stretch = [&](size_t end, bool is_delimiter) {
      if (!stay_together(delimiters, was_delimiter, is_delimiter)) finish_word();
      position = end;
      was_delimiter = is_delimiter;
    };
    find(piece.text, [&](size_t start, size_t end) {
      if (start > position) add_stretch(start, is_inverted);
      add_stretch(end, !is_inverted);
    });
    if (position < piece.text.size()) add_stretch(piece.text.size(), is_inverted);
    finish_word();
  };
}

PreTokenizer::Step cutting_every(const Part& length) {
  const int32_t characters = length.count_or(5);
  if (characters == 0) length.refuse("must not be 0");
  return [characters](Piece piece, TakePiece take) {
    for (size_t start = 0, end = 0; start < piece.text.size(); start = end) {
      for (int32_t count = 0; count < characters && end < piece.text.size(); ++count) next_character(piece.text, end);
      take(piece.part(start, end));
    }
  };
}

}  // namespace

PrependScheme prepend_scheme_of(const Part& metaspace) {
  if (!metaspace["add_prefix_space"].flag_or(true)) return PrependScheme::never;
  const Part scheme = metaspace["prepend_scheme"];
  return scheme ? static_cast<PrependScheme>(scheme.choice({"always", "first", "never"})) : PrependScheme::always;
}

PreTokenizer::PreTokenizer(const Part& part) {
  const std::vector<Part> parts = part.steps("pretokenizers");
  // Each would double the length of the text.
  if (std::ranges::count(parts, "ByteLevel", &Part::type) > 1) part.refuse("has ByteLevel more than once");
  for (const Part& step : parts) add_step(step);
}

void PreTokenizer::add_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "ByteLevel") {
    add_byte_level_steps(part);
  } else if (type == "Metaspace") {
    add_metaspace_steps(part);
  } else if (type == "Split") {
    steps_.push_back(cutting_at(matches_of(part["pattern"].pattern()), delimiters_of(part["behavior"]),
                                part["invert"].flag_or(false)));
  } else if (type == "BertPreTokenizer") {
    steps_.push_back(cutting_at(characters_that(is_white_space), Delimiters::removed));
    steps_.push_back(cutting_at(characters_that(is_punctuation), Delimiters::isolated));
  } else if (type == "WhitespaceSplit") {
    steps_.push_back(cutting_at(characters_that(is_white_space), Delimiters::removed));
  } else if (type == "Whitespace") {
    const std::string word(word_characters);
    steps_.push_back(
        cutting_at(matches_of(Pattern::regex("[" + word + "]+|[^\\s" + word + "]+")), Delimiters::removed, true));
  } else if (type == "Punctuation") {
    const Part behavior = part["behavior"];
    steps_.push_back(
        cutting_at(characters_that(is_punctuation), behavior ? delimiters_of(behavior) : Delimiters::isolated));
  } else if (type == "Digits") {
    const bool is_individual = part["individual_digits"].flag_or(false);
    steps_.push_back(
        cutting_at(characters_that(is_number), is_individual ? Delimiters::isolated : Delimiters::contiguous));
  } else if (type == "CharDelimiterSplit") {
    steps_.push_back(cutting_at(matches_of(Pattern::literal(part["delimiter"].character())), Delimiters::removed));
  } else if (type == "FixedLength") {
    steps_.push_back(cutting_every(part["length"]));
  } else {
    part.refuse_type();
  }
}

void PreTokenizer::add_byte_level_steps(const Part& part) {
  if (part["add_prefix_space"].flag_or(true)) {
    steps_.emplace_back([](Piece piece, TakePiece take) {
      if (piece.text.starts_with(' ')) return take(piece);
      take({" " + std::string(piece.text), piece.is_first});
    });
  }
  if (part["use_regex"].flag_or(true)) {
    // These are GPT-2's words. The last space of a run goes to the next word.
    constexpr std::string_view words = R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    steps_.push_back(cutting_at(matches_of(Pattern::regex(words)), Delimiters::isolated));
  }
  steps_.emplace_back([](Piece piece, TakePiece take) { take({spell_bytes(piece.text), piece.is_first}); });
}

void PreTokenizer::add_metaspace_steps(const Part& part) {
  const std::string& mark = part["replacement"].character();
  steps_.emplace_back(
      [mark, space = Pattern::literal(" "), scheme = prepend_scheme_of(part)](Piece piece, TakePiece take) {
        std::string marked = space.replace(piece.text, mark);
        const bool is_wanted = scheme == PrependScheme::always || (scheme == PrependScheme::first && piece.is_first);
        if (is_wanted && !marked.starts_with(mark)) marked.insert(0, mark);
        take({marked, piece.is_first});
      });
  if (part["split"].flag_or(true)) {
    steps_.push_back(cutting_at(matches_of(Pattern::literal(mark)), Delimiters::merged_with_next));
  }
}

void PreTokenizer::split_from(size_t step, Piece piece, TakePiece take) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return take(piece);
  steps_[step](piece, [&](Piece part) { split_from(step + 1, part, take); });
}

}  // namespace wick::text::detail
