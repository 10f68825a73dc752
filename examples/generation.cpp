#include "examples/generation.h"

#include <unistd.h>

#include <cstdio>

#include <wick/create.h>

namespace example {

std::vector<Flag> with_sampling_flags(std::vector<Flag> flags) {
  flags.insert(flags.end(),
               {{"temperature", "T", "Above 0, tokens are drawn at random. Default: 0, or 1 with --top-k or --top-p."},
                {"top-k", "K", "Draw from the K likeliest tokens."},
                {"top-p", "P", "Draw from the fewest tokens that hold this share of the probability."},
                {"seed", "N", "Fixes the draws. Default: 0."}});
  return flags;
}

Sampling choose_sampling(const Flags& flags) {
  wick::manual_seed(static_cast<uint64_t>(flags.integer("seed", 0, 0, INT64_MAX)));
  const bool narrows = flags.has("top-k") || flags.has("top-p");
  return {.temperature = flags.number("temperature", narrows ? 1 : 0, 0, 100),
          .top_k = flags.integer("top-k", 0, 0, INT32_MAX),
          .top_p = flags.number("top-p", 1, 1e-6, 1)};
}

wick::DType choose_dtype(const Flags& flags, wick::DType fallback) {
  if (!flags.has("dtype")) return fallback;
  const std::string name = flags.choice("dtype", {"float32", "bfloat16", "float16"});
  return name == "float32" ? wick::float32 : name == "bfloat16" ? wick::bfloat16 : wick::float16;
}

std::string read_prompt(const Flags& flags) {
  if (flags.has("prompt") && !flags.words().empty()) throw UsageError("give the prompt once.");
  std::string prompt = flags.text("prompt", "");
  for (const std::string& word : flags.words()) prompt += (prompt.empty() ? "" : " ") + word;
  return prompt;
}

int64_t room_for_tokens(int64_t wanted, int64_t prompt_length, int64_t positions) {
  const int64_t count = std::min(wanted, positions - prompt_length);
  const std::string limit = "the model has " + std::to_string(positions) + " positions";
  if (count < 1) {
    throw std::runtime_error("the prompt has " + std::to_string(prompt_length) + " tokens and " + limit +
                             " for it and the new text, so shorten it.");
  }
  if (count < wanted) {
    std::fprintf(stderr, "There is room for %s new tokens, since %s.\n", std::to_string(count).c_str(), limit.c_str());
  }
  return count;
}

void print_text(std::string_view text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) == 1;
  for (const char byte : text) {
    const bool is_control = static_cast<unsigned char>(byte) < ' ' && byte != '\n' && byte != '\t';
    std::putchar(is_terminal && is_control ? '?' : byte);
  }
  std::fflush(stdout);
}

}  // namespace example
