#include "src/text/added_tokens.h"

namespace wick::text::detail {

// As in the `tokenizers` package, a token keeps the id that it has in the vocabulary, and the others are numbered after
// that in their order. The ids in the list are only a record of this.
AddedTokens::AddedTokens(const Part& list, const Vocabulary& vocabulary, const Normalizer& normalizer)
    : is_special_(vocabulary.end()) {
  if (!list) return;
  Id next_id = vocabulary.count();
  for (const Part& part : list.items()) {
    const std::string& content = part["content"].text();
    if (content.empty()) continue;
    Id id = find(content);
    if (id == no_id) {
      id = vocabulary.find(content) != no_id ? vocabulary.find(content) : next_id++;
      ids_.add(content, id);
    }
    const bool is_special = part["special"].flag_or(false);
    const bool is_normalized = part["normalized"].flag_or(!is_special);
    std::string storage;
    const Token& token = tokens_[id] = {
        .content = content,
        .text = std::string(is_normalized ? normalizer.normalize({content}, storage).text : std::string_view(content)),
        .is_single_word = part["single_word"].flag_or(false),
        .strips_left = part["lstrip"].flag_or(false),
        .strips_right = part["rstrip"].flag_or(false),
        .is_special = is_special};
    if (id >= std::ssize(is_special_)) is_special_.resize(id + 1);
    is_special_[id] = is_special;

    Finder& finder = finders_[is_normalized ? 1 : 0];
    finder.tokens.add(token.text, id);
    finder.is_first_byte[static_cast<unsigned char>(token.text[0])] = true;
    if (token.is_single_word && !word_character_)
      word_character_ = Pattern::regex("[" + std::string(word_characters) + "]");
  }
}

const AddedTokens::Token* AddedTokens::token(int64_t id) const { return ids_.has(id) ? &tokens_.at(id) : nullptr; }

bool AddedTokens::touches_word(std::string_view text, size_t start, size_t end) const {
  size_t before = start, after = end;
  if (before > 0) previous_character(text, before);
  if (after < text.size()) next_character(text, after);
  return word_character_->is_found_in(text.substr(before, start - before)) ||
         word_character_->is_found_in(text.substr(end, after - end));
}

void AddedTokens::split(Piece piece, Stage stage, bool finds_special, std::vector<int64_t>& ids, TakePiece take) const {
  const Finder& finder = finders_[static_cast<int>(stage)];
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t end_of_spaces = 0;  // Kept so that a run of them is passed over only once.
  for (size_t position = 0; position < text.size();) {
    const size_t start = position++;
    if (!finder.is_first_byte[static_cast<unsigned char>(text[start])]) continue;
    const auto [end, id] = finder.tokens.longest_token(text, start);
    if (id == no_id) continue;
    position = end;
    const Token& found = tokens_.at(id);
    if ((found.is_special && !finds_special) || (found.is_single_word && touches_word(text, start, end))) continue;

    if (done < start) {
      const std::string_view before = text.substr(done, start - done);
      take(piece.part(done, done + (found.strips_left ? length_without_white_space(before) : before.size())));
    }
    ids.push_back(id);
    if (found.strips_right) end_of_spaces = skip_white_space(text, std::max(end, end_of_spaces));
    done = found.strips_right ? end_of_spaces : end;
  }
  if (done < text.size()) take(piece.part(done, text.size()));
}

}  // namespace wick::text::detail
