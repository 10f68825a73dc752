// A write through a pointer between the forward and the backward pass does not change the gradient.

#include <algorithm>
#include <set>
#include <thread>

#include <wick/dlpack.h>

#include "tests/support/tensors.h"
#include "tests/tensor/embedding/host_program.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(PointerWrites);

/// Stands for a kernel of the user's: it fills the memory, and no version shows that.
void scribble(float* pointer, int64_t count, float value = 100) {
  if (here().is_cpu()) return void(std::fill_n(pointer, count, value));
  const Tensor values = full({count}, value, here());
  AsHostProgram::copy_on(gpu::current_stream().native(), pointer, values.data<const void>(), values);
}

TEST_P(PointerWrites, APointerThatIsTakenAfterTheForwardPass) {
  const Tensor x = leaf({1, 2, 3}), y = x * 2, loss = sum(square(y) + y * x);
  scribble(y.data<float>(), 3);
  scribble(x[1].data<float>(), 2);
  loss.backward();
  EXPECT_HOLDS(x.grad(), 12, 24, 36);
  EXPECT_HOLDS(x, 1, 100, 100);
}

TEST_P(PointerWrites, APointerThatWasKeptFromBeforeIt) {
  const Tensor w = leaf({1, 1}), own = zeros({2}, here()), lender = zeros({2}, here());
  float *to_own = own.data<float>(), *to_lent = lender.data<float>();
  const Tensor lent = from_blob(to_lent, {2}, {.device = here(), .read_only = true});
  Tensor loss = zeros({}, here());
  for (const float value : {1.F, 2.F, 4.F}) {
    scribble(to_own, 2, value);
    scribble(to_lent, 2, 10 * value);
    loss = loss + sum(w * own) + sum(w * lent);
  }
  loss.backward();
  EXPECT_HOLDS(w.grad(), 77, 77);
}

TEST_P(PointerWrites, AParameterThatChangesBetweenTwoForwardPasses) {
  const Tensor x = leaf({1}), w = leaf({1});
  float* kept = w.data<float>();
  const Tensor first = x * w;
  scribble(w.data<float>(), 1, 10);
  const Tensor second = x * w;
  w.wait();
  scribble(kept, 1, 100);
  const Tensor third = x * w;
  while (!w.ready()) gpu::synchronize();
  scribble(kept, 1, 1000);
  (first + second + third).backward();
  EXPECT_HOLDS(x.grad(), 111);
}

TEST_P(PointerWrites, AnotherLibraryThatWritesAnExport) {
  const Tensor x = leaf({1}), w = leaf({3}), before = x * w;
  const Tensor consumer = from_dlpack(to_dlpack(w.detach()));
  float* pointer = consumer.data<float>();
  scribble(pointer, 1, 20);
  const Tensor after = x * w;
  scribble(pointer, 1);
  (before + after).backward();
  EXPECT_HOLDS(x.grad(), 23);
}

TEST_P(PointerWrites, InputsOfRecomputeAndOfCrossEntropy) {
  const Tensor x = leaf({0, 0}), input = x * 1, logits = x.view({1, 2}) * 1;
  const Tensor loss =
      sum(recompute([](const Tensor& t) { return exp(t * 2); }, input)) + cross_entropy(logits, integers({0}));
  scribble(input.data<float>(), 2);
  scribble(logits.data<float>(), 1);
  loss.backward();
  EXPECT_TRUE(holds(x.grad(), {1.5, 2.5}, {1e-6}));
}

TEST_P(PointerWrites, EveryLayoutIsKept) {
  for (const bool escapes_first : {false, true}) {
    const Tensor whole = counting({4, 6, 10});
    if (escapes_first) whole.data<float>();
    const std::vector<Tensor> views{whole,
                                    whole.permute({2, 0, 1}),
                                    whole.select(1, 2),
                                    whole.select(2, 3),
                                    whole.slice(2, 1, 4).transpose(0, 2),
                                    whole.slice(1, 0, 6, 2).slice(2, 0, 9),
                                    whole[1][2].expand({3, 10}),
                                    whole.select(2, 0).unsqueeze(1).expand({4, 2, 6}),
                                    whole[3][5][9],
                                    whole.slice(0, 0, 0)};
    std::vector<std::pair<Saved, Tensor>> all;
    all.reserve(views.size());
    for (const Tensor& view : views) all.emplace_back(Saved(view), view.clone());
    scribble(whole.data<float>(), whole.numel());
    for (const auto& [saved, expected] : all) EXPECT_TRUE(matches(*saved, expected)) << expected.shape();
    EXPECT_EQ((*all[1].first).strides(), views[1].strides());
    EXPECT_EQ((*all[2].first).strides(), Shape(12, 1));
    EXPECT_EQ((*all[3].first).strides(), Shape(6, 1));
    EXPECT_EQ((*all[6].first).strides(), Shape(0, 1));
  }
}

TEST(PointerWritesOnTheCpu, OverlappingWindowsAreKept) {
  float signal[] = {1, 2, 3, 4};
  const Saved windows(from_blob(signal, {3, 2}, {1, 1}, float32));
  signal[1] = 0;
  EXPECT_HOLDS(*windows, 1, 2, 2, 3, 3, 4);
}

TEST_P(PointerWrites, AWriteThroughWickStillThrows) {
  const Tensor x = zeros({2}, here());
  const Saved before(x);
  x.data<float>();
  const Saved after(x);
  x.add_(1);
  EXPECT_REFUSED(*before, autograd, "modified in place");
  EXPECT_REFUSED(*after, autograd, "modified in place");
}

TEST_P(PointerWrites, NothingIsCopiedForReadersOrForInference) {
  const Tensor x = zeros({2}, here());
  const Saved saved(x);
  const auto* address = x.data<const float>();
  EXPECT_EQ((*saved).data<const float>(), address);
  x.data<float>();
  const NoGrad no_grad;
  EXPECT_EQ((*Saved(x)).data<const float>(), address);
}

TEST_P(PointerWrites, ALoopKeepsOneCopyOfAWeight) {
  for (const bool escapes_first : {false, true}) {
    const Tensor w = counting({4, 6}).requires_grad_();
    if (escapes_first) w.data<float>();
    std::vector<Saved> steps;
    for (int step = 0; step < 100; ++step) steps.insert(steps.end(), {Saved(w.t()), Saved(w.slice(1, 0, 3))});
    scribble(w.data<float>(), w.numel());
    std::set<const float*> copies;
    for (const Saved& saved : steps) copies.insert((*saved).data<const float>());
    EXPECT_EQ(copies.size(), 2U);
    EXPECT_TRUE(matches(*steps[198], counting({4, 6}).t()));
  }
}

TEST(PointerWritesOnTheCpu, ALoadersBatchIsNotCopied) {
  DataLoader loader({arange(8, float32), arange(8)}, {.batch_size = 8, .shuffle = true});
  for (auto [x, target] : loader) EXPECT_EQ((*Saved(x)).data<const float>(), x.data<const float>());
}

TEST(PointerWritesOnTheCpu, ThreadsMayTakePointersToAWeightThatTheyShare) {
  const Tensor w = full({64}, 2.0);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 500; ++round) {
        const Tensor x = ones({64}).requires_grad_(), loss = sum(x * w);
        if (round > 100) w.data<float>();
        ASSERT_EQ(sum(grad({loss}, {x})[0]).item<float>(), 128);
      }
    });
  }
}

TEST_P(PointerWrites, AStateDictKnowsThatItsOldValuesMayBeGone) {
  const nn::Linear layer{nn::root(here()), 1, 1};
  const auto best = layer.state_dict();
  scribble(layer.weight.data<float>(), 1);
  EXPECT_REFUSED(layer.load_state_dict(best), value, "weight", "clone_state");

  const auto edited = layer.state_dict();
  scribble(edited.at("weight").data<float>(), 1, 7);
  layer.load_state_dict(edited);
  EXPECT_HOLDS(layer.weight, 7);
}

}  // namespace
}  // namespace wick::test
