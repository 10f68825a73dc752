// Byte-pair encoding. A word starts as a token for each character. Then, again and again, the two neighbours whose
// merge has the lowest rank become one token.

#include <algorithm>
#include <bitset>
#include <functional>
#include <utility>

#include "src/text/errors.h"
#include "src/text/model.h"

namespace wick::text::detail {
namespace {

class Bpe final : public Model {
 public:
  Bpe(const Description& description, const Part& part, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        byte_tokens_(part, vocabulary),
        prefix_(part["continuing_subword_prefix"].text_or("")),
        suffix_(part["end_of_word_suffix"].text_or("")),
        unknown_token_(part["unk_token"].text_or("")),
        fuses_unknown_(part["fuse_unk"].flag_or(false)),
        ignores_merges_(part["ignore_merges"].flag_or(false)) {
    if (part["dropout"] && part["dropout"].number() != 0) {
      part["dropout"].refuse("makes the ids random, which wick does not support; set it to null");
    }
    part["merges"].items();  // Throws unless the file had the list.
    add_listed_merges(description.merges);
    if (!description.is_merged_by_score.empty()) add_merges_by_score(description);
    for (char32_t code = 0; code < small_characters_.size(); ++code) {
      std::string character;
      append_character(character, code);
      small_characters_[code] = vocabulary.find(character);
    }
  }

  std::unique_ptr<WordEncoder> make_encoder(const std::vector<bool>*) const override {
    return std::make_unique<Encoder>(*this);
  }

 private:
  class Encoder final : public WordEncoder {
   public:
    explicit Encoder(const Bpe& model) : model_(model) {}

    void encode(std::string_view word, std::vector<int64_t>& ids) override {
      if (const Id whole = model_.ignores_merges_ ? model_.vocabulary_.find(word) : no_id; whole != no_id) {
        return ids.push_back(whole);
      }
      characters_.clear();
      model_.append_characters(word, characters_);
      // Llama 2 takes all of its text for one word. Cutting that where no merge can reach keeps the heap small.
      constexpr size_t long_word = 32;
      size_t start = 0;
      if (characters_.size() > long_word) {
        for (size_t end = 1; end < characters_.size(); ++end) {
          if (model_.may_join(characters_[end - 1], characters_[end])) continue;
          merge(std::span(characters_).subspan(start, end - start), ids);
          start = end;
        }
      }
      merge(std::span(characters_).subspan(start), ids);
    }

   private:
    struct Symbol {
      Id id;  ///< `no_id` once it has joined the symbol before it.
      int32_t before, after;
    };

    // The symbols form a linked list and the possible merges a heap, so a word of any length takes n log n steps.
    void merge(std::span<const int64_t> characters, std::vector<int64_t>& ids) {
      if (characters.size() > INT32_MAX) refuse_text("the text has a word of over 2^31 characters; split it");
      const auto count = static_cast<int32_t>(characters.size());
      symbols_.clear();
      for (int32_t i = 0; i < count; ++i) symbols_.push_back({static_cast<Id>(characters[i]), i - 1, i + 1});

      const auto merge_at = [&](int32_t i) -> const PairMap::Entry* {
        if (i < 0 || symbols_[i].id == no_id || symbols_[i].after == count) return nullptr;
        const PairMap::Entry& found = model_.merges_.find(symbols_[i].id, symbols_[symbols_[i].after].id);
        return found.id == no_id ? nullptr : &found;
      };
      const auto offer = [&](int32_t i) {
        const PairMap::Entry* found = merge_at(i);
        if (found == nullptr) return;
        candidates_.push_back(int64_t{found->number} << 32 | i);
        std::push_heap(candidates_.begin(), candidates_.end(), std::greater());
      };
      for (int32_t i = 0; i + 1 < count; ++i) offer(i);

      while (!candidates_.empty()) {
        std::pop_heap(candidates_.begin(), candidates_.end(), std::greater());
        const int64_t rank = candidates_.back() >> 32;
        const auto i = static_cast<int32_t>(candidates_.back());
        candidates_.pop_back();
        const PairMap::Entry* found = merge_at(i);
        if (found == nullptr || found->number != rank) continue;  // An earlier merge took one of the two.
        Symbol& right = symbols_[symbols_[i].after];
        symbols_[i] = {found->id, symbols_[i].before, right.after};
        right.id = no_id;
        if (right.after < count) symbols_[right.after].before = i;
        offer(symbols_[i].before);
        offer(i);
      }
      for (int32_t i = 0; i < count; i = symbols_[i].after) ids.push_back(symbols_[i].id);
    }

    const Bpe& model_;
    std::vector<int64_t> characters_;
    std::vector<Symbol> symbols_;
    std::vector<int64_t> candidates_;  ///< A merge's rank in the high half, and its left symbol in the low one.
  };

  void add_merge(Id left, Id right, int32_t rank, Id merged) {
    PairMap::Entry& entry = merges_.at(left, right);
    entry.number = rank;
    entry.id = merged;
    seams_[seam_between(left, right)] = true;
  }

  void add_listed_merges(const std::vector<std::string>& halves) {
    merges_.reserve(halves.size() / 2);
    std::string merged;
    for (size_t i = 0; i < halves.size(); i += 2) {
      const std::string &left = halves[i], &right = halves[i + 1];
      if (left.empty() || right.empty() || !right.starts_with(prefix_)) {
        refuse_file("its merge of " + quoted_text(left) + " and " + quoted_text(right) + " cannot occur in a word");
      }
      merged.assign(left).append(right, prefix_.size());
      add_merge(vocabulary_.require(left, "half of a merge"), vocabulary_.require(right, "half of a merge"),
                static_cast<int32_t>(i / 2), vocabulary_.require(merged, "the result of a merge"));
    }
  }

  /// Any two tokens that spell a third can be merged, and the higher its score, the earlier.
  void add_merges_by_score(const Description& description) {
    constexpr size_t longest_token = 4096;
    std::vector<double> falling = description.scores;
    std::ranges::sort(falling, std::greater());
    for (Id id = 0; id < vocabulary_.end(); ++id) {
      if (!description.is_merged_by_score[id]) continue;
      const std::string_view token = vocabulary_[id];
      if (token.size() > longest_token) refuse_file("its token " + quoted_text(token, 20) + " has over 4096 bytes");
      const auto rank = std::ranges::lower_bound(falling, description.scores[id], std::greater()) - falling.begin();
      for (size_t cut = 1; cut < token.size(); ++cut) {
        const Id left = continues_character(token[cut]) ? no_id : vocabulary_.find(token.substr(0, cut));
        const Id right = left == no_id ? no_id : vocabulary_.find(token.substr(cut));
        if (right != no_id) add_merge(left, right, static_cast<int32_t>(rank), id);
      }
    }
  }

  /// A hash of the two characters that meet between two tokens.
  size_t seam_between(int64_t left, int64_t right) const {
    const std::string_view before = vocabulary_[static_cast<Id>(left)], after = vocabulary_[static_cast<Id>(right)];
    size_t end = before.size(), start = 0;
    return (size_t{previous_character(before, end)} * 1021 + next_character(after, start)) % seams_.size();
  }

  /// False only if no merge ever joins a token that ends with `left` to one that starts with `right`.
  bool may_join(int64_t left, int64_t right) const { return seams_[seam_between(left, right)]; }

  /// Appends a token for each character. As in the `tokenizers` package, one that the vocabulary lacks is left out if
  /// the model has neither tokens for its bytes nor one for unknown text.
  void append_characters(std::string_view word, std::vector<int64_t>& ids) const {
    bool owes_unknown = false;
    const auto pay_unknown = [&] {
      if (std::exchange(owes_unknown, false)) ids.push_back(vocabulary_.find(unknown_token_));
    };
    const bool has_affixes = !prefix_.empty() || !suffix_.empty();
    std::string with_affixes;
    for (size_t start = 0, end = 0; start < word.size(); start = end) {
      const char32_t code = next_character(word, end);
      std::string_view token = word.substr(start, end - start);
      if (has_affixes) {
        token = with_affixes = (start > 0 ? prefix_ : "") + std::string(token) + (end == word.size() ? suffix_ : "");
      }
      const Id id = !has_affixes && code < small_characters_.size() ? small_characters_[code] : vocabulary_.find(token);
      if (id != no_id) {
        pay_unknown();
        ids.push_back(id);
      } else if (!byte_tokens_.append(token, ids) && !unknown_token_.empty()) {
        if (vocabulary_.find(unknown_token_) == no_id) refuse_unknown(token, unknown_token_);
        if (!fuses_unknown_) pay_unknown();
        owes_unknown = true;
      }
    }
    pay_unknown();
  }

  const Vocabulary& vocabulary_;
  ByteTokens byte_tokens_;
  std::string prefix_, suffix_, unknown_token_;
  bool fuses_unknown_, ignores_merges_;
  PairMap merges_;                          ///< From two ids to the rank and the result of their merge.
  std::bitset<size_t{1} << 20> seams_;      ///< Which values of `seam_between` the merges have.
  std::array<Id, 512> small_characters_{};  ///< The ids of the first characters, which include all spelled bytes.
};

}  // namespace

std::unique_ptr<Model> make_bpe(const Description& description, const Vocabulary& vocabulary) {
  return std::make_unique<Bpe>(description, Part(description.parts)["model"], vocabulary);
}

}  // namespace wick::text::detail
