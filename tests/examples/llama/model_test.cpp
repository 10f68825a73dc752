// The llama example's model on each device. commands_test.py compares its results with an independent reference.

#include <wick/adapters.h>

#include "examples/llama/generator.h"
#include "examples/llama/source.h"
#include "examples/llama/trainer.h"
#include "tests/cuda/fixtures.h"
#include "tests/io/files.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

llama::Config tiny_config() {
  return {.vocabulary = 40,
          .positions = 64,
          .layers = 2,
          .width = 32,
          .hidden = 64,
          .heads = 2,
          .key_heads = 1,
          .head_width = 16,
          .has_qkv_bias = true};
}

/// A seeded model, and its weights as a file.
struct TinyLlama {
  explicit TinyLlama(const llama::Config& config = tiny_config()) : model{(manual_seed(1), nn::root()), config} {
    save_tensors(folder.path(), model.state_dict());
  }
  llama::Source source() const { return {folder.path(), TensorFile(folder.path()), model.config}; }

  Folder folder;
  llama::Model model;
};

std::vector<int64_t> continuation(llama::Generator& generator, const std::vector<int64_t>& prompt, int64_t count) {
  std::vector<int64_t> made;
  generator.run(prompt, count, [&](int64_t token) { return made.push_back(token), true; });
  return made;
}

WICK_SUITE_ON_EACH_DEVICE(Llama);

TEST_P(Llama, TheCacheGivesTheLogitsOfTheWholeText) {
  const NoGrad no_grad;
  const TinyLlama tiny;
  const Tensor tokens = randint(40, {1, 7}), expected = tiny.model.lm_head(tiny.model.model(tokens));
  const llama::Model model = llama::load(tiny.source(), {.device = device()});
  const llama::Cache cache = model.make_cache(9);
  for (const Tensor& layer : cache) layer.fill_(nan);
  for (const auto& [start, end] : {std::pair(0, 3), {3, 4}, {4, 7}}) {
    const Tensor logits = model.next(tokens.slice(1, start, end).to(device()), start, cache);
    EXPECT_TRUE(matches(logits, expected.select(1, end - 1), {1e-4, 1e-4})) << start;
  }
}

TEST_P(Llama, AGeneratorReadsOnlyWhatIsNewInAPrompt) {
  const TinyLlama tiny;
  const llama::Model model = llama::load(tiny.source(), {.device = device(), .quantization = Quantization::q8_0});
  llama::Generator generator(model, 16);
  std::vector<int64_t> text = {3, 1, 4};
  const std::vector<int64_t> made = continuation(generator, text, 5);
  text.insert(text.end(), made.begin(), made.begin() + 2);
  EXPECT_EQ(generator.run(text, 2, [](int64_t) { return false; }).read, 1);
  EXPECT_EQ(continuation(generator, text, 3), std::vector(made.begin() + 2, made.end()));
  llama::Generator fresh(model, 16);
  EXPECT_EQ(continuation(generator, {3, 9, 9, 2}, 3), continuation(fresh, {3, 9, 9, 2}, 3));
}

TEST_P(Llama, RecomputedAndSplitLossesHaveThePlainGradient) {
  const TinyLlama tiny;
  const llama::Model model = llama::load(tiny.source(), {.device = device()});
  const Tensor tokens = randint(40, {llama::logit_rows / 4 + 1, 4}), targets = randint(40, tokens.shape());
  model.loss(tokens.to(device()), targets.to(device())).backward();
  const Tensor logits = tiny.model.lm_head(tiny.model.model(tokens));
  cross_entropy(logits.flatten(0, 1), targets.flatten()).backward();
  EXPECT_TRUE(
      matches(model.model.embed_tokens.weight.grad(), tiny.model.model.embed_tokens.weight.grad(), {1e-3, 1e-6}));
}

TEST(LlamaOnSmallGpu, OffloadsByItselfAndGivesTheSameResults) {
  const TinyLlama tiny;
  llama::Source source = tiny.source();
  source.has_interleaved_heads = true;
  for (const auto format : {std::optional<Quantization>(), std::optional(Quantization::q4_0)}) {
    std::vector<int64_t> made[2];
    std::vector<double> losses[2];
    for (const bool is_small : {false, true}) {
      const ScopedFake fake({.device_memory = size_t{is_small ? 200U : 2000U} << 20});
      const llama::Model model = llama::load(source, {.device = cuda, .quantization = format});
      EXPECT_EQ(is_offloaded(model.model.norm.weight), is_small);
      llama::Generator generator(model, 8);
      made[is_small] = continuation(generator, {3, 1, 4}, 4);
      manual_seed(0);
      nn::add_adapters(model, {.targets = {"q_proj"}});
      llama::Trainer trainer(model, 0.01, 2);
      for (int step = 0; step < 2; ++step)
        losses[is_small].push_back(trainer.step(arange(5, cuda).view({1, 5})).item<double>());
    }
    EXPECT_EQ(made[0], made[1]);
    EXPECT_EQ(losses[0], losses[1]);
    EXPECT_LT(losses[0][1], losses[0][0]);
  }
}

TEST(LlamaOnSmallGpu, TokensAreReplayedThoughTheCacheGrows) {
  const ScopedFake fake({.poisons = false, .runs_kernels = false});
  llama::Config config = tiny_config();
  config.head_width = 64;
  const llama::Model model{nn::root({.dtype = bfloat16, .device = cuda}), config};
  llama::Generator generator(model, 300);
  continuation(generator, {1}, 299);
  const FakeDriver::Counts counts = fake->counts();
  EXPECT_GT(counts.replays, 290);
  EXPECT_LT(counts.captures, 10);
}

// No kernel runs, but every tensor is allocated as it would be.
TEST(LlamaOnSmallGpu, ABillionWeightsInFourBitsAreFineTunedInOneAndAHalfGibibytes) {
  const ScopedFake fake({.poisons = false, .runs_kernels = false});
  const llama::Config config{.vocabulary = 128'256,
                             .positions = 512,
                             .layers = 16,
                             .width = 2048,
                             .hidden = 8192,
                             .heads = 32,
                             .key_heads = 8,
                             .head_width = 64,
                             .ties_words = true};
  const llama::Model model{nn::root({.dtype = bfloat16, .device = cuda, .unloaded = true}), config};
  Tensors state;
  for (const auto& [name, weight] : model.named_parameters()) {
    const Shape blocks_of_q4_0{weight.size(0), weight.size(-1) / 32, 18};
    state[name] = empty(weight.dim() == 2 ? blocks_of_q4_0 : weight.shape(), {.dtype = uint8, .device = cuda});
  }
  model.load_state_dict(std::exchange(state, {}));
  gpu::empty_cache();
  gpu::set_memory_limit(1536 << 20);
  gpu::reset_peak_memory_stats();
  nn::add_adapters(model.model);
  llama::Trainer trainer(model, 1e-4, 2);
  for (int step = 0; step < 2; ++step) trainer.step(zeros({1, 513}, {.dtype = int64, .device = cuda})).item<float>();
  const gpu::CacheStats stats = gpu::memory_stats().device;
  RecordProperty("peak_mebibytes", static_cast<int>(stats.peak_live >> 20));
  RecordProperty("reserved_mebibytes", static_cast<int>(stats.reserved() >> 20));
  EXPECT_GT(stats.peak_live, 700 << 20);
  EXPECT_LT(stats.peak_live, 1200 << 20);  // The rest is for the allocator's gaps and cuBLASLt's workspace.
}

}  // namespace
}  // namespace wick::test
