#pragma once

// A model's folder, as the Hugging Face hub and `transformers` lay it out.

#include <string>

#include <wick/text.h>

#include "examples/gpt2/model.h"

namespace gpt2 {

inline constexpr const char* end_of_text = "<|endoftext|>";

/// Throws for a model that is not GPT-2's kind.
Config read_config(const std::string& folder);

/// From the folder's vocab.json and merges.txt, or else its tokenizer.json.
wick::text::Tokenizer read_tokenizer(const std::string& folder);

void load_weights(const Model& model, const std::string& folder);

/// Makes `folder` if need be, and copies the configuration and the tokenizer of `source` there.
void prepare_folder(const std::string& folder, const std::string& source);
void save_weights(const Model& model, const std::string& folder);

}  // namespace gpt2
