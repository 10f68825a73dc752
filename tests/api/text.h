#pragma once

// text.h.

#include <wick/text.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_tokenizers() {
  using Id = std::optional<int64_t>;
  const wick::text::Tokenizer tokenizer(text);
  are<wick::text::Tokenizer>(wick::text::Tokenizer::from_json(text));

  const wick::text::EncodeOptions options{
      .add_special_tokens = false, .split_special_tokens = true, .truncation = true, .padding = true, .max_length = n};
  constexpr wick::text::EncodeOptions defaults;
  static_assert(defaults.add_special_tokens && !defaults.split_special_tokens && !defaults.truncation &&
                !defaults.padding && !defaults.max_length);
  const std::vector<int64_t> ids = tokenizer.encode("text");
  are<std::vector<int64_t>>(tokenizer.encode(text, options));
  const wick::text::Encoding batch = tokenizer.encode_batch({"one", "two"});
  are<Tensor>(batch.input_ids, batch.token_type_ids, batch.attention_mask);
  are<wick::text::Encoding>(tokenizer.encode_batch({text}, options), tokenizer.encode_pairs({text}, {text}),
                            tokenizer.encode_pairs({text}, {text}, options));

  static_assert(!wick::text::DecodeOptions().skip_special_tokens);
  are<std::string>(tokenizer.decode(ids), tokenizer.decode({1, 2}, {.skip_special_tokens = true}));
  are<int64_t>(tokenizer.vocab_size());
  are<Id>(tokenizer.token_to_id(text), tokenizer.bos_id(), tokenizer.eos_id(), tokenizer.pad_id());
  are<std::optional<std::string>>(tokenizer.id_to_token(n));
  are<bool>(tokenizer.is_special(n));

  static_assert(MoveOnly<wick::text::DecodeStream>);
  wick::text::DecodeStream first(tokenizer);
  first = wick::text::DecodeStream(tokenizer, {.skip_special_tokens = true});
  wick::text::DecodeStream stream = std::move(first);
  are<std::string>(stream.step(n), stream.finish());
}

}  // namespace api
