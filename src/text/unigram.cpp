// The Unigram model. Each token has a score, and a word is cut into the tokens whose scores have the highest sum.

#include <algorithm>

#include "src/text/errors.h"
#include "src/text/model.h"

namespace wick::text::detail {
namespace {

class Unigram final : public Model {
 public:
  Unigram(const Description& description, const Part& part, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        byte_tokens_(part, vocabulary),
        scores_(description.scores),
        unknown_(part["unk_id"].count_or(no_id)) {
    if (std::ssize(scores_) != vocabulary.end()) part["vocab"].refuse("must list each token with its score");
    if (unknown_ >= vocabulary.end())
      part["unk_id"].refuse("is " + std::to_string(unknown_) + ", which is no token's id");
    constexpr double unknown_penalty = 10;
    unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
    for (Id id = 0; id < vocabulary.end(); ++id) tokens_.add(vocabulary[id], id);
  }

  std::unique_ptr<WordEncoder> make_encoder(const std::vector<bool>* is_barred) const override {
    return std::make_unique<Encoder>(*this, is_barred);
  }

 private:
  class Encoder final : public WordEncoder {
   public:
    Encoder(const Unigram& model, const std::vector<bool>* is_barred) : model_(model), is_barred_(is_barred) {}

    void encode(std::string_view word, std::vector<int64_t>& ids) override {
      find_best_paths(word);
      ends_.clear();
      for (size_t end = word.size(); end > 0; end -= paths_[end].length) ends_.push_back(end);

      size_t start = 0;
      for (auto end = ends_.rbegin(); end != ends_.rend(); start = *end++) {
        if (paths_[*end].id != model_.unknown_) {
          ids.push_back(paths_[*end].id);
          continue;
        }
        while (end + 1 != ends_.rend() && paths_[end[1]].id == model_.unknown_) ++end;
        model_.append_unknown(word.substr(start, *end - start), ids);
      }
    }

   private:
    /// The best way to cut the word up to some byte: its score, and its last token.
    struct Path {
      double score = 0;
      uint32_t length = 0;
      Id id = no_id;
    };

    void find_best_paths(std::string_view word) {
      paths_.assign(word.size() + 1, {});
      for (size_t start = 0, next = 0; start < word.size(); start = next) {
        const auto offer = [&](size_t end, Id id, double score) {
          score += paths_[start].score;
          if (paths_[end].length == 0 || score > paths_[end].score)
            paths_[end] = {score, static_cast<uint32_t>(end - start), id};
        };
        next_character(word, next);
        bool is_known = false;
        model_.tokens_.for_each_token(word, start, [&](size_t end, Id id) {
          if (is_barred_ != nullptr && (*is_barred_)[id]) return;
          offer(end, id, model_.scores_[id]);
          is_known |= end == next;
        });
        if (!is_known) offer(next, model_.unknown_, model_.unknown_score_);
      }
    }

    const Unigram& model_;
    const std::vector<bool>* is_barred_;
    std::vector<Path> paths_;
    std::vector<size_t> ends_;  ///< Of the chosen tokens, from the last to the first.
  };

  /// A run of unknown characters becomes its bytes, or else one token.
  void append_unknown(std::string_view run, std::vector<int64_t>& ids) const {
    if (unknown_ == no_id) refuse_unknown(run, "");
    if (run == vocabulary_[unknown_] || !byte_tokens_.append(run, ids)) ids.push_back(unknown_);
  }

  const Vocabulary& vocabulary_;
  ByteTokens byte_tokens_;
  std::vector<double> scores_;
  Id unknown_;
  double unknown_score_ = 0;
  Trie tokens_;
};

}  // namespace

std::unique_ptr<Model> make_unigram(const Description& description, const Vocabulary& vocabulary) {
  return std::make_unique<Unigram>(description, Part(description.parts)["model"], vocabulary);
}

}  // namespace wick::text::detail
