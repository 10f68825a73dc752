#pragma once

#include <wick/text.h>

#include "examples/command_line.h"
#include "examples/gpt2/model.h"

namespace gpt2 {

example::Program generate_command();
example::Program train_command();

inline constexpr example::Flag model_flag{"model", "NAME|DIR",
                                          "A model's folder, or its name on the hub. Default: openai-community/gpt2."};

/// What `model_flag` names, but for the weights.
struct Source {
  explicit Source(const example::Flags& flags);

  std::string folder;
  Config config;
  wick::text::Tokenizer tokenizer;
};

}  // namespace gpt2
