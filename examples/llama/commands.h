#pragma once

#include <wick/text.h>

#include "examples/command_line.h"
#include "examples/llama/source.h"

namespace llama {

example::Program generate_command();
example::Program chat_command();
example::Program finetune_command();
example::Program perplexity_command();
example::Program bench_command();

/// `flags`, after those that `Setup` reads.
std::vector<example::Flag> with_model_flags(const std::vector<example::Flag>& flags);

/// What the flags say about the model. It is quick to make, so a command checks its input before it calls `load_model`.
struct Setup {
  explicit Setup(const example::Flags& flags);

  /// With the adapters that the flags name. The sizes are those of `LoadSettings`.
  Model load_model(int64_t cached_tokens, int64_t tokens_at_once) const;
  /// The value of `--context`, which must not be more than the model has.
  int64_t context(const example::Flags& flags, int64_t fallback) const;
  /// The tokens of the one text file among the arguments.
  std::vector<int64_t> read_tokens(const example::Flags& flags) const;

  LoadSettings settings;
  std::string adapters;
  Source source;
  wick::text::Tokenizer tokenizer;
};

}  // namespace llama
