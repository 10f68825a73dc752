// The choice of a model, and the two simple ones.

#include "src/text/model.h"

#include <algorithm>
#include <cstdio>

#include "src/text/errors.h"

namespace wick::text::detail {
namespace {

/// A model that needs no memory to work in, and so is its own encoder.
class SimpleModel : public Model {
 public:
  virtual void encode(std::string_view word, std::vector<int64_t>& ids) const = 0;

  std::unique_ptr<WordEncoder> make_encoder(const std::vector<bool>*) const final {
    return std::make_unique<Encoder>(*this);
  }

 protected:
  SimpleModel(const Part& part, const Vocabulary& vocabulary)
      : unknown_token_(part["unk_token"].text()), unknown_(vocabulary.find(unknown_token_)) {}

  Id unknown_id(std::string_view word) const {
    if (unknown_ == no_id) refuse_unknown(word, unknown_token_);
    return unknown_;
  }

 private:
  struct Encoder final : WordEncoder {
    explicit Encoder(const SimpleModel& owner) : model(owner) {}
    void encode(std::string_view word, std::vector<int64_t>& ids) override { model.encode(word, ids); }
    const SimpleModel& model;
  };

  std::string unknown_token_;
  Id unknown_;
};

/// Each word is one token.
class WordLevel final : public SimpleModel {
 public:
  WordLevel(const Part& part, const Vocabulary& vocabulary) : SimpleModel(part, vocabulary), vocabulary_(vocabulary) {}

  void encode(std::string_view word, std::vector<int64_t>& ids) const override {
    const Id id = vocabulary_.find(word);
    ids.push_back(id == no_id ? unknown_id(word) : id);
  }

 private:
  const Vocabulary& vocabulary_;
};

/// Takes the longest token again and again. If that leaves a rest, the whole word is unknown.
class WordPiece final : public SimpleModel {
 public:
  WordPiece(const Part& part, const Vocabulary& vocabulary)
      : SimpleModel(part, vocabulary), longest_word_(part["max_input_chars_per_word"].count_or(100)) {
    const std::string prefix = part["continuing_subword_prefix"].text_or("##");
    for (Id id = 0; id < vocabulary.end(); ++id) {
      if (!vocabulary.has(id)) continue;
      beginnings_.add(vocabulary[id], id);
      if (vocabulary[id].starts_with(prefix)) continuations_.add(vocabulary[id].substr(prefix.size()), id);
    }
  }

  void encode(std::string_view word, std::vector<int64_t>& ids) const override {
    if (word.size() > longest_word_ && count_characters(word) > longest_word_) return ids.push_back(unknown_id(word));
    const size_t before = ids.size();
    for (size_t position = 0; position < word.size();) {
      const auto [end, id] = (position == 0 ? beginnings_ : continuations_).longest_token(word, position);
      if (id == no_id) {
        ids.resize(before);
        return ids.push_back(unknown_id(word));
      }
      ids.push_back(id);
      position = end;
    }
  }

 private:
  size_t longest_word_;  ///< In characters.
  Trie beginnings_, continuations_;
};

/// Older files do not name their model's type.
std::string type_of_model(const Description& description) {
  const Part model = Part(description.parts)["model"];
  if (model["type"]) return model.type();
  if (model["merges"]) return "BPE";
  if (model["max_input_chars_per_word"]) return "WordPiece";
  return description.scores.empty() ? "WordLevel" : "Unigram";
}

}  // namespace

void refuse_unknown(std::string_view text, std::string_view unknown_token) {
  refuse_text("the vocabulary has no token for " + quoted_text(text) + ", and lacks the one for unknown text" +
              (unknown_token.empty() ? "" : ", which is " + quoted_text(unknown_token)));
}

std::unique_ptr<Model> make_model(const Description& description, const Vocabulary& vocabulary) {
  const Part model = Part(description.parts)["model"];
  if (!model) refuse_file("it has no \"model\", so it is not a tokenizer.json");
  const std::string type = type_of_model(description);
  if (type != "BPE" && type != "Unigram" && type != "WordPiece" && type != "WordLevel") model.refuse_type();
  if (vocabulary.count() == 0) model["vocab"].refuse("is missing or empty");
  if (type == "BPE") return make_bpe(description, vocabulary);
  if (type == "Unigram") return make_unigram(description, vocabulary);
  if (type == "WordPiece") return std::make_unique<WordPiece>(model, vocabulary);
  return std::make_unique<WordLevel>(model, vocabulary);
}

ByteTokens::ByteTokens(const Part& model, const Vocabulary& vocabulary) {
  ids_.fill(no_id);
  if (!model["byte_fallback"].flag_or(false)) return;
  for (unsigned byte = 0; byte < ids_.size(); ++byte) {
    char token[16];
    std::snprintf(token, sizeof token, "<0x%02X>", byte);
    ids_[byte] = vocabulary.find(token);
  }
}

bool ByteTokens::append(std::string_view bytes, std::vector<int64_t>& ids) const {
  if (std::ranges::any_of(bytes, [&](unsigned char byte) { return ids_[byte] == no_id; })) return false;
  for (const unsigned char byte : bytes) ids.push_back(ids_[byte]);
  return true;
}

}  // namespace wick::text::detail
