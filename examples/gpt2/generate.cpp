#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <wick/watch.h>

#include "examples/common_flags.h"
#include "examples/gpt2/commands.h"
#include "examples/gpt2/folder.h"
#include "examples/gpt2/sampling.h"
#include "examples/stopwatch.h"

using namespace wick;

namespace gpt2 {
namespace {

std::string read_prompt(const example::Flags& flags) {
  if (flags.has("prompt") && !flags.words().empty()) throw example::UsageError("give the prompt once.");
  std::string prompt = flags.text("prompt", "");
  for (const std::string& word : flags.words()) prompt += (prompt.empty() ? "" : " ") + word;
  return prompt;
}

/// Prints at once. A terminal gets no control characters but line ends and tabs, since the vocabulary has them all.
void print(std::string_view text, bool is_terminal) {
  for (const char byte : text) {
    const bool is_control = static_cast<unsigned char>(byte) < ' ' && byte != '\n' && byte != '\t';
    std::putchar(is_terminal && is_control ? '?' : byte);
  }
  std::fflush(stdout);
}

void generate(const example::Flags& flags) {
  const bool narrows = flags.has("top-k") || flags.has("top-p");
  const Sampling sampling{.temperature = flags.number("temperature", narrows ? 1 : 0, 0, 100),
                          .top_k = flags.integer("top-k", 0, 0, INT32_MAX),
                          .top_p = flags.number("top-p", 1, 1e-6, 1)};
  const int64_t wanted = flags.integer("tokens", 50, 1, INT32_MAX);
  const int64_t seed = flags.integer("seed", 0, 0, INT64_MAX);
  const DType dtype = choose_dtype(flags, float32);
  const std::string text = read_prompt(flags);
  const Device device = example::choose_device(flags);
  const Source source(flags);

  const int64_t last_token = *source.tokenizer.token_to_id(end_of_text);
  std::vector<int64_t> prompt = source.tokenizer.encode(text);
  if (prompt.empty()) prompt = {last_token};
  const auto length = static_cast<int64_t>(prompt.size());
  const int64_t count = std::min(wanted, source.config.positions - length);
  const std::string limit = "the model has " + std::to_string(source.config.positions) + " positions";
  if (count < 1) {
    throw std::runtime_error("the prompt has " + std::to_string(length) + " tokens and " + limit +
                             " for it and the new text, so shorten it.");
  }
  if (count < wanted) {
    std::fprintf(stderr, "There is room for %s new tokens, since %s.\n", std::to_string(count).c_str(), limit.c_str());
  }

  const Model model(nn::root({.dtype = dtype, .device = device, .unloaded = true}), source.config);
  load_weights(model, source.folder);
  model.eval();
  manual_seed(static_cast<uint64_t>(seed));

  // On a terminal the text shows the progress itself.
  const bool is_terminal = isatty(STDOUT_FILENO) == 1;
  ProgressBar bar("generating", count, {.enabled = !is_terminal});
  const example::Stopwatch clock;
  int64_t made = 0;
  print(text, is_terminal);
  wick::text::DecodeStream stream(source.tokenizer);
  Generator(model, length + count, sampling).run(prompt, count, [&](int64_t token) {
    ++made;
    bar.advance();
    if (token == last_token) return false;
    // A model may have more outputs than there are tokens.
    if (source.tokenizer.id_to_token(token)) print(stream.step(token), is_terminal);
    return true;
  });
  print(stream.finish() + "\n", is_terminal);
  bar.clear();
  std::fprintf(stderr, "%s tokens in %.2f s on %s\n", std::to_string(made).c_str(), clock.seconds(),
               to_string(device).c_str());
}

}  // namespace

example::Program generate_command() {
  return {"generate",
          "Continues a prompt, with the likeliest tokens unless a sampling flag is given.",
          {model_flag,
           example::device_flag,
           {"prompt", "TEXT", "The prompt, which may also follow the flags. Default: none."},
           {"tokens", "N", "The most new tokens. Default: 50."},
           {"temperature", "T", "Above 0, tokens are drawn at random. Default: 0, or 1 with --top-k or --top-p."},
           {"top-k", "K", "Draw from the K likeliest tokens."},
           {"top-p", "P", "Draw from the fewest tokens that hold this share of the probability."},
           {"seed", "N", "Fixes the draws. Default: 0."},
           {"dtype", "TYPE", "Of the weights: float32, bfloat16 or float16. Default: float32."}},
          generate,
          "[PROMPT]"};
}

}  // namespace gpt2
