#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "src/text/pre_tokenizer.h"

namespace wick::text::detail {

/// Tokens such as "<|im_end|>", which are found in the text before it is cut into words.
class AddedTokens {
 public:
  struct Token {
    std::string content;
    std::string
        text;  ///< What is looked for, and what it decodes to: the content, normalized if the token asks for it.
    bool is_single_word, strips_left, strips_right, is_special;
  };

  /// The tokens that are looked for before the text is normalized, and those looked for afterwards.
  enum class Stage { raw, normalized };

  AddedTokens(const Part& list, const Vocabulary& vocabulary, const Normalizer& normalizer);

  /// Appends the id of each added token in `piece`, and calls `take` with the text between them, all in order.
  void split(Piece piece, Stage stage, bool finds_special, std::vector<int64_t>& ids, TakePiece take) const;

  /// `no_id` if there is no such token.
  Id find(std::string_view content) const { return ids_.find(content); }
  /// Null unless the id is an added token's.
  const Token* token(int64_t id) const;
  /// For each id, of the vocabulary too.
  const std::vector<bool>& is_special() const { return is_special_; }

 private:
  struct Finder {
    Trie tokens;
    std::array<bool, 256> is_first_byte{};
  };

  bool touches_word(std::string_view text, size_t start, size_t end) const;

  Vocabulary ids_;
  std::unordered_map<int64_t, Token> tokens_;
  std::vector<bool> is_special_;
  std::array<Finder, 2> finders_;  ///< For each stage.
  std::optional<Pattern> word_character_;
};

}  // namespace wick::text::detail
