// Greedy generation by GPT-2 124M in bfloat16 from seeded weights, as in peers/gpt2.py.

#include "bench/wick_cases.h"
#include "examples/gpt2/sampling.h"

namespace bench {
namespace {

using namespace wick;

/// One unit of work reads the prompt and makes all the new tokens, each of which reaches the host.
Figures generate(const Wick& runtime, const Settings& settings, int64_t prompt_length) {
  manual_seed(0);
  const gpt2::Config config =
      settings.quick ? gpt2::Config{.vocabulary = 197, .width = 64, .layers = 1, .heads = 1} : gpt2::Config{};
  const gpt2::Model model(nn::root(runtime.device), config);
  model.to(bfloat16);
  gpt2::Generator generator(model, config.positions);
  const std::vector<int64_t> prompt = randint(config.vocabulary, {prompt_length}).to_vector<int64_t>();
  const auto run = [&] { generator.run(prompt, settings.quick ? 4 : 128, [](int64_t) { return true; }); };
  runtime.synchronize();
  const double first = seconds_of(run);
  runtime.warm_up(run);
  std::vector<double> samples(settings.repeats(7));
  for (double& sample : samples) sample = seconds_of(run);
  return {{"seconds", percentile(samples, 0.5)}, {"first_seconds", first}};
}

}  // namespace

void add_gpt2_generation_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings) {
  if (settings.cpu) return;
  for (const int64_t length : {16, 896}) {
    cases.push_back({"gpt2_generate/" + std::to_string(length), [=] { return generate(runtime, settings, length); }});
  }
}

}  // namespace bench
