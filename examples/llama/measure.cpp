// The commands that measure a model's quality and speed. Both measure as llama.cpp does, so that the figures compare.

#include <algorithm>
#include <cmath>
#include <cstdio>

#include <wick/watch.h>

#include "examples/generation.h"
#include "examples/llama/commands.h"
#include "examples/llama/generator.h"

using namespace wick;

namespace llama {
namespace {

/// Each whole window is a text of its own. Only its second half is scored, so that every token has some context.
void perplexity(const example::Flags& flags) {
  const Setup setup(flags);
  const Tensor tokens = tensor(setup.read_tokens(flags));
  const int64_t context = std::min(setup.context(flags, 512), tokens.numel());
  if (context < 4) throw std::runtime_error("the text has " + std::to_string(context) + " tokens; give at least 4.");
  const Tensor windows = tokens.narrow(0, 0, tokens.numel() / context * context).view({-1, 1, context});
  const std::optional<int64_t> begin = setup.tokenizer.bos_id();
  if (begin && !setup.tokenizer.encode("").empty() && tokens[0].item<int64_t>() == *begin)
    windows.select(2, 0).fill_(*begin);

  const Model model = setup.load_model(0, context);
  const NoGrad no_grad;
  ProgressBar bar("scoring", windows.size(0));
  double total = 0;
  for (int64_t i = 0; i < windows.size(0); ++i, bar.advance()) {
    const Tensor window = windows[i].to(setup.settings.device);
    total += model.loss(window.slice(1, 0, -1), window.slice(1, context / 2 + 1)).item<double>();
  }
  bar.clear();
  std::printf("perplexity %.4f, over %s tokens\n", std::exp(total / static_cast<double>(windows.size(0))),
              std::to_string(windows.size(0) * (context - context / 2 - 1)).c_str());
}

/// Prints the median speed of several runs, after one more that warms up.
void print_speed(const char* name, int64_t tokens, int64_t runs, const std::function<double()>& seconds_of_run) {
  seconds_of_run();
  std::vector<double> seconds(runs);
  std::ranges::generate(seconds, seconds_of_run);
  std::ranges::sort(seconds);
  std::printf("%s: %s tokens at %.2f tokens/s\n", name, std::to_string(tokens).c_str(),
              static_cast<double>(tokens) / seconds[seconds.size() / 2]);
}

void bench(const example::Flags& flags) {
  const int64_t length = flags.integer("prompt-tokens", 512, 0, INT32_MAX);
  const int64_t count = flags.integer("tokens", 128, 0, INT32_MAX), runs = flags.integer("runs", 5, 1, 1000);
  const Setup setup(flags);
  const Config& config = setup.source.config;
  const int64_t capacity = std::max(length, count + 1);
  example::room_for_tokens(1, capacity, config.positions);
  const Model model = setup.load_model(capacity + 1, std::min(capacity, prompt_rows));
  Generator generator(model, capacity + 1);

  int64_t prompts = 0;
  const auto run = [&](int64_t prompt_length, int64_t new_tokens) {
    std::vector<int64_t> prompt = randint(config.vocabulary, {prompt_length}).to_vector<int64_t>();
    prompt[0] = ++prompts % config.vocabulary;  // So that none of it is in the cache.
    return generator.run(prompt, new_tokens, [](int64_t) { return true; });
  };
  if (length > 0) print_speed("prompt", length, runs, [&] { return run(length, 1).reading_seconds; });
  if (count > 0) print_speed("generation", count, runs, [&] { return run(1, count + 1).making_seconds; });
}

}  // namespace

example::Program perplexity_command() {
  return {"perplexity", "Prints how well the model predicts a text file. Lower is better.",
          with_model_flags({{"data", "FILE", "The text, which may also follow the flags."},
                            {"context", "N", "Tokens in a window, of which the second half is scored. Default: 512."}}),
          perplexity, "[FILE]"};
}

example::Program bench_command() {
  return {"bench", "Prints how fast the model reads a prompt, and how fast it generates.",
          with_model_flags({{"prompt-tokens", "N", "Default: 512."},
                            {"tokens", "N", "New tokens, after a prompt of one. Default: 128."},
                            {"runs", "N", "How many times each is measured, for the median. Default: 5."}}),
          bench};
}

}  // namespace llama
