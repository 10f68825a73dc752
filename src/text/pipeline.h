#pragma once

// A text passes through these stages, which are those of tokenizer.json:
//
//  1. The added tokens are taken out. Some are looked for now, and the others after step 2.
//  2. The normalizer rewrites characters.
//  3. The pre-tokenizer cuts the text into words.
//  4. The model cuts each word into tokens.
//  5. The post-processor puts special tokens around them.
//
// A stage hands each piece to the next as soon as it has it, so no list of words is ever stored.

#include <memory>
#include <optional>

#include "src/text/added_tokens.h"
#include "src/text/decoder.h"
#include "src/text/model.h"
#include "src/text/post_processor.h"

namespace wick::text::detail {

struct Pipeline {
  explicit Pipeline(Description description);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Steps 1 to 4. Throws if the text is not UTF-8.
  std::vector<int64_t> encode(std::string_view text, bool splits_special_tokens) const;

  std::optional<int64_t> id_of(std::string_view token) const;
  int64_t id_end() const { return std::ssize(added_tokens.is_special()); }

  Vocabulary vocabulary;
  std::unique_ptr<Model> model;
  Normalizer normalizer;
  AddedTokens added_tokens;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  std::optional<int64_t> bos_id, eos_id, pad_id;
};

}  // namespace wick::text::detail
