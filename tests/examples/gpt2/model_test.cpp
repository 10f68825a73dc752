// GPT-2 with seeded weights: the cache and the graphs against the plain model, and the GPU against the CPU.

#include "examples/gpt2/model.h"

#include <cmath>

#include "examples/gpt2/sampling.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using gpt2::Model;

/// The published model's width and odd vocabulary on hardware, so that the same kernels run.
gpt2::Config config_for(Device device) {
  if (device.is_cpu() || gpu_is_fake())
    return {.vocabulary = 37, .positions = 16, .width = 16, .layers = 2, .heads = 2};
  return {.positions = 200, .layers = 2};
}

/// Its weights are larger than fresh ones, so that attention and the order of the tokens matter.
Model seeded(const gpt2::Config& config, const nn::Placement& placement) {
  manual_seed(5);
  const Model drawn(nn::root(), config);
  const NoGrad no_grad;
  for (const Tensor& parameter : drawn.parameters()) parameter.add_(randn_like(parameter) / std::sqrt(config.width));
  Model model(nn::root(placement), config);
  model.load_state_dict(drawn.state_dict());
  return model;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  const NoGrad no_grad;
  const Tensor exact = expected.to(cpu, float32);
  return (vector_norm(actual.to(cpu, float32) - exact) / vector_norm(exact)).item<double>();
}

std::vector<int64_t> continuation(gpt2::Generator& generator, const std::vector<int64_t>& prompt, int64_t count) {
  std::vector<int64_t> tokens;
  generator.run(prompt, count, [&](int64_t token) {
    tokens.push_back(token);
    return true;
  });
  return tokens;
}

WICK_SUITE_ON_EACH_DEVICE(Gpt2);
using Gpt2OnGpu = OnGpu;

TEST_P(Gpt2, TheCacheGivesTheLogitsOfAWholePass) {
  const gpt2::Config config = config_for(device());
  const NoGrad no_grad;
  const Tensor tokens = randint(config.vocabulary, {2, 7}, device());
  const Tensor whole = seeded(config, {.device = device()})(tokens);
  for (const DType dtype : {float32, bfloat16}) {
    const Model model = seeded(config, {.dtype = dtype, .device = device()});
    const gpt2::Cache cache = model.make_cache(2, config.positions);
    for (int64_t start = 0, end = 4; end <= 7; start = end++) {
      const Tensor logits = model.next(tokens.slice(1, start, end), arange(start, end, device()), cache);
      EXPECT_LT(relative_error(logits, whole.select(1, end - 1)), dtype == float32 ? 1e-5 : 0.04) << end;
    }
  }
}

TEST_P(Gpt2, GreedyGenerationTakesEachLikeliestToken) {
  const gpt2::Config config = config_for(device());
  const Model model = seeded(config, {.device = device()});
  gpt2::Generator generator(model, 12);
  // The second, shorter prompt finds the first one's entries in the cache.
  for (std::vector<int64_t> text : {std::vector<int64_t>{3, 1, 4, 1, 5}, {9}}) {
    for (const int64_t token : continuation(generator, text, 7)) {
      EXPECT_EQ(token, argmax(model(tensor(text, device()).unsqueeze(0))[0][-1]).item<int64_t>());
      text.push_back(token);
    }
    EXPECT_GE(text.size(), 8U);
  }
}

TEST_P(Gpt2, SamplingKeepsToItsBounds) {
  const int64_t draws = gpu_is_fake() && device().is_cuda() ? 200 : 4000;
  const Tensor logits = log(tensor({0.1F, 0.5F, 0.15F, 0.25F}, device())).expand({draws, 4});
  const auto shares = [&](const example::Sampling& sampling) {
    manual_seed(1);
    return mean(one_hot(example::sample(logits, sampling).flatten(), 4).to(float32), 0);
  };
  const Tolerance noise{.relative = 12 / std::sqrt(draws)};
  EXPECT_TRUE(holds(shares({}), {0, 1, 0, 0}));
  EXPECT_TRUE(holds(shares({.temperature = 1}), {0.1, 0.5, 0.15, 0.25}, noise));
  EXPECT_TRUE(holds(shares({.temperature = 0.5, .top_k = 2}), {0, 0.8, 0, 0.2}, noise));
  EXPECT_TRUE(holds(shares({.temperature = 1, .top_p = 0.8}), {0, 0.5 / 0.9, 0.15 / 0.9, 0.25 / 0.9}, noise));
  EXPECT_TRUE(holds(shares({.temperature = 1, .top_k = 99, .top_p = 0.01}), {0, 1, 0, 0}));
}

TEST_F(Gpt2OnGpu, GradientsAreThoseOfTheCpu) {
  const gpt2::Config config = config_for(cuda);
  const Model reference = seeded(config, {});
  const Tensor text = randint(config.vocabulary, {3, config.positions + 1});
  const Tensor expected = reference.loss(text.slice(1, 0, -1), text.slice(1, 1));
  expected.backward();
  for (const std::optional<DType> dtype : {std::optional<DType>(), {bfloat16}, {float16}}) {
    const Model model = seeded(config, {.device = cuda});
    const Autocast precision(dtype);
    const Tensor loss = model.loss(text.to(cuda).slice(1, 0, -1), text.to(cuda).slice(1, 1));
    constexpr double scale = 1024;  // Keeps float16's small gradients.
    (loss * scale).backward();
    const double tolerance = !dtype ? 1e-4 : dtype == float16 ? 0.01 : 0.06;
    EXPECT_LT(relative_error(loss, expected), tolerance / 10);
    const std::vector<nn::NamedTensor> wanted = reference.named_parameters();
    const std::vector<Tensor> got = model.parameters();
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_LT(relative_error(got[i].grad() / scale, wanted[i].tensor.grad()), tolerance) << wanted[i].name;
    }
  }
}

TEST_F(Gpt2OnGpu, CapturedTrainingHasTheLossesOfTheCpu) {
  const gpt2::Config config = config_for(cuda);
  const int steps = gpu_is_fake() ? 4 : 10;
  const auto losses_on = [&](Device device) {
    const Model model = seeded(config, {.device = device});
    optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
    const auto step = capture([&](const Tensor& text) {
      optimizer.zero_grad();
      Tensor loss = model.loss(text.slice(1, 0, -1), text.slice(1, 1));
      loss.backward();
      optim::clip_grad_norm_(model.parameters(), 1);
      optimizer.step();
      return loss;
    });
    const Tensor text = randint(config.vocabulary, {2, 17}, device);
    std::vector<Tensor> losses(steps);
    for (Tensor& loss : losses) loss = step(text);
    return stack(losses);
  };
  const Tensor expected = losses_on(cpu);
  EXPECT_LT(expected[-1].item<double>(), expected[0].item<double>() - 0.01);
  EXPECT_TRUE(matches(losses_on(cuda), expected, {.absolute = 1e-3}));
}

}  // namespace
}  // namespace wick::test
