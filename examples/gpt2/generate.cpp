#include <unistd.h>

#include <cstdio>

#include <wick/watch.h>

#include "examples/common_flags.h"
#include "examples/generation.h"
#include "examples/gpt2/commands.h"
#include "examples/gpt2/folder.h"
#include "examples/gpt2/sampling.h"
#include "examples/stopwatch.h"

using namespace wick;

namespace gpt2 {
namespace {

void generate(const example::Flags& flags) {
  const example::Sampling sampling = example::choose_sampling(flags);
  const int64_t wanted = flags.integer("tokens", 50, 1, INT32_MAX);
  const DType dtype = example::choose_dtype(flags, float32);
  const std::string text = example::read_prompt(flags);
  const Device device = example::choose_device(flags);
  const Source source(flags);

  const int64_t last_token = *source.tokenizer.token_to_id(end_of_text);
  std::vector<int64_t> prompt = source.tokenizer.encode(text);
  if (prompt.empty()) prompt = {last_token};
  const auto length = static_cast<int64_t>(prompt.size());
  const int64_t count = example::room_for_tokens(wanted, length, source.config.positions);

  const Model model(nn::root({.dtype = dtype, .device = device, .unloaded = true}), source.config);
  load_weights(model, source.folder);
  model.eval();

  // On a terminal the text shows the progress itself.
  ProgressBar bar("generating", count, {.enabled = isatty(STDOUT_FILENO) != 1});
  const example::Stopwatch clock;
  int64_t made = 0;
  example::print_text(text);
  wick::text::DecodeStream stream(source.tokenizer);
  Generator(model, length + count, sampling).run(prompt, count, [&](int64_t token) {
    ++made;
    bar.advance();
    if (token == last_token) return false;
    // A model may have more outputs than there are tokens.
    if (source.tokenizer.id_to_token(token)) example::print_text(stream.step(token));
    return true;
  });
  example::print_text(stream.finish() + "\n");
  bar.clear();
  std::fprintf(stderr, "%s tokens in %.2f s on %s\n", std::to_string(made).c_str(), clock.seconds(),
               to_string(device).c_str());
}

}  // namespace

example::Program generate_command() {
  return {"generate", "Continues a prompt, with the likeliest tokens unless a sampling flag is given.",
          example::with_sampling_flags(
              {model_flag,
               example::device_flag,
               example::prompt_flag,
               {"tokens", "N", "The most new tokens. Default: 50."},
               {"dtype", "TYPE", "Of the weights: float32, bfloat16 or float16. Default: float32."}}),
          generate, "[PROMPT]"};
}

}  // namespace gpt2
