// A training step of GPT-2 124M from seeded weights, under bfloat16 autocast, as in peers/gpt2.py.

#include "bench/wick_cases.h"
#include "examples/gpt2/model.h"

namespace bench {
namespace {

using namespace wick;

/// The first step's time and the memory are true only for a process's first case.
Figures train(const Wick& runtime, const Settings& settings, int64_t vocabulary) {
  manual_seed(0);
  gpt2::Config config{.vocabulary = vocabulary};
  if (settings.quick) config = {.vocabulary = vocabulary / 256, .positions = 16, .width = 64, .layers = 1, .heads = 1};
  const gpt2::Model model(nn::root(runtime.device), config);
  optim::AdamW optimizer(model.parameters(), {.lr = 3e-4});
  const Tensor batch = randint(config.vocabulary, {2, 16, config.positions}, runtime.device);
  const auto step = [&] {
    optimizer.zero_grad();
    const Autocast autocast(bfloat16);
    const Tensor loss = model.loss(batch[0], batch[1]);
    loss.backward();
    optimizer.step();
    evaluate({loss});
  };
  const auto wait = [&] { runtime.synchronize(); };
  const auto seconds_each = [&](int count) {
    const auto in_a_row = [&] {
      for (int i = 0; i < count; ++i) step();
      wait();
    };
    return seconds_of(in_a_row) / count;
  };

  wait();
  const double first = seconds_each(1);
  // The GPU takes a few steps to reach its power limit, and is slower from then on.
  runtime.warm_up(step);
  std::vector<double> samples(settings.repeats(7));
  for (double& sample : samples) sample = seconds_each(settings.repeats(3));
  return {{"seconds", percentile(samples, 0.5)},
          {"first_seconds", first},
          {"memory", gpu::memory_stats(runtime.device).device.peak_live}};
}

}  // namespace

void add_gpt2_training_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings) {
  if (settings.cpu) return;
  for (const int64_t vocabulary : {50304, 50257}) {
    cases.push_back({"gpt2_train/" + std::to_string(vocabulary), [=] { return train(runtime, settings, vocabulary); }});
  }
}

}  // namespace bench
