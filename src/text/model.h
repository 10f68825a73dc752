#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "src/text/description.h"

namespace wick::text::detail {

/// Turns words into ids for one call of `encode`. It has the memory that a model works in, so that threads share none.
class WordEncoder {
 public:
  virtual ~WordEncoder() = default;
  /// Appends the ids of a word, which is not empty.
  virtual void encode(std::string_view word, std::vector<int64_t>& ids) = 0;
};

/// The third stage, which cuts each word into tokens. It refers to the vocabulary that it was made with.
class Model {
 public:
  virtual ~Model() = default;
  /// `is_barred` is null, or marks the special tokens, which the text must not give. Only Unigram has them among the
  /// pieces that it cuts words into.
  virtual std::unique_ptr<WordEncoder> make_encoder(const std::vector<bool>* is_barred) const = 0;
};

/// `vocabulary` has been moved out of the description.
std::unique_ptr<Model> make_model(const Description& description, const Vocabulary& vocabulary);
std::unique_ptr<Model> make_bpe(const Description& description, const Vocabulary& vocabulary);
std::unique_ptr<Model> make_unigram(const Description& description, const Vocabulary& vocabulary);

/// Throws because the vocabulary has neither a token for `text` nor the one that stands for all unknown text.
[[noreturn]] void refuse_unknown(std::string_view text, std::string_view unknown_token);

/// The tokens "<0x00>" to "<0xFF>", which spell what the vocabulary lacks, if the model has "byte_fallback".
class ByteTokens {
 public:
  ByteTokens(const Part& model, const Vocabulary& vocabulary);

  /// Appends a token for each byte, or returns false if one is missing.
  bool append(std::string_view bytes, std::vector<int64_t>& ids) const;

 private:
  std::array<Id, 256> ids_{};
};

}  // namespace wick::text::detail
