// Activation checkpointing, against the same model without it.

#include "tests/support/devices.h"
#include "tests/support/expect.h"
#include "tests/support/without_fusion.h"

namespace wick::test {
namespace {

struct Block : nn::Module {
  nn::Conv2d conv{child("conv"), 2, 2, 1};
  nn::BatchNorm norm{child("norm"), 2};
  nn::Linear mix{child("mix"), 2, 2};
  nn::Dropout drop{child("drop"), 0.3};
  nn::GRU gru{child("gru"), 2, 2};
  nn::MultiheadAttention attention{child("attention"), 2, 1};
  Tensor operator()(const Tensor& x) const {
    const Tensor y = drop(mix(conv(x, norm, Activation::relu), Activation::gelu));
    return x + attention(gru(y.flatten(0, 1)).output).reshape(x.shape());
  }
};

enum class Mode { plain, checkpointed, nested };

/// All that four steps of training leave behind: losses, parameters, statistics and the next random number.
Tensor train(Device device, Mode mode, std::optional<DType> dtype, bool captures) {
  manual_seed(3);
  const nn::Module net = nn::root(device);
  const std::vector<Block> blocks = nn::repeat<Block>(net, 2);
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  const auto each_apart = [&](Tensor x) {
    for (const Block& block : blocks) x = mode == Mode::plain ? block(x) : recompute(block, x);
    return x * rand_like(x);
  };
  const auto body = [&](const Tensor& x) {  // `x` needs no gradient, and no parameter is an input.
    optimizer.zero_grad();
    Tensor loss = [&] {
      const Autocast autocast(dtype);
      return mean(square(mode == Mode::nested ? recompute(each_apart, x) : each_apart(x)));
    }();
    loss.backward();
    optimizer.step();
    return loss;
  };
  const auto step = capture(body);
  std::vector<Tensor> all;
  for (int i = 0; i < 4; ++i) {
    const Tensor x = randn({1, 2, 3, 2}, device);
    all.push_back((captures ? step(x) : body(x)).detach().view({1}));
  }
  for (const auto& [name, tensor] : net.state_dict()) all.push_back(tensor.flatten().to(float32));
  all.push_back(rand({1}, device));
  return cat(all);
}

WICK_SUITE_ON_EACH_DEVICE(Checkpointing);

TEST_P(Checkpointing, ChangesNothingInTraining) {
  for (const std::optional<DType> dtype : {std::optional<DType>(), std::optional(bfloat16)}) {
    const Tensor expected = train(device(), Mode::plain, dtype, false);
    EXPECT_TRUE(matches(train(device(), Mode::checkpointed, dtype, false), expected, {0, 1e-6}));
    EXPECT_TRUE(matches(train(device(), Mode::nested, dtype, true), expected, {0, 1e-6}));
  }
}

TEST_P(Checkpointing, RunsAgainOnceForAnyResultsAndClosures) {
  const Tensor x = tensor({1.f, 2.f}, device()).requires_grad_(), w = tensor({3.f, 4.f}, device()).requires_grad_();
  const Tensor doubled = 2 * w;
  std::vector<bool> calls;
  const auto function = [&](const Tensor& a, const Tensor& absent) {
    calls.push_back(is_recomputing());
    const Tensor slope = grad({sum(square(a))}, {a})[0];  // It may read what it has saved.
    return std::pair{square(a + 1) * doubled, absent.defined() ? absent : slope};
  };
  const Tensor y = sum(recompute(function, x, Tensor()).first);
  EXPECT_TRUE(holds(grad({y}, {w}, {.retain_graph = true})[0], {8, 18}));
  y.backward();
  EXPECT_TRUE(holds(x.grad(), {24, 48}));
  EXPECT_EQ(calls, (std::vector{false, true}));
  const NoGrad no_grad;
  EXPECT_FALSE(recompute(square, x).requires_grad());
}

TEST_P(Checkpointing, RefusesWhatChangedBeforeTheBackwardPass) {
  const nn::Linear layer(nn::root(device()), 2, 2);
  const nn::Dropout drop(layer.child("drop"));
  const auto function = [&](const Tensor& a) { return sum(square(drop(layer(a)))); };
  const Tensor x = ones({2, 2}, device()).requires_grad_();
  for (const Tensor& changed : {x, layer.weight}) {
    const Tensor y = recompute(function, x);
    changed.detach().add_(1);
    EXPECT_TRUE(throws(ErrorKind::autograd, {"modified in place"}, [&] { y.backward(); }));
  }
  const Tensor y = recompute(function, x);
  layer.eval();
  EXPECT_TRUE(throws(ErrorKind::autograd, {"recompute", "something else"}, [&] { y.backward(); }));
  EXPECT_FALSE(is_recomputing());
  EXPECT_FALSE(x.grad().defined());
}

using CheckpointingOnGpu = OnGpu;

TEST_F(CheckpointingOnGpu, KeepsOnlyEachBlocksInput) {
  constexpr size_t bytes = 4096;
  const Tensor x = randn({bytes / 4}, cuda).requires_grad_();
  size_t peak = 0;
  const auto block = [&](Tensor y) {
    for (int i = 0; i < 8; ++i) y = sin(y);
    peak = std::max(peak, gpu::memory_stats().device.live);
    return y;
  };
  const auto peak_in_tensors = [&](bool checkpoints) {
    const size_t before = peak = gpu::memory_stats().device.live;
    Tensor y = x;
    for (int i = 0; i < 8; ++i) y = checkpoints ? recompute(block, y) : block(y);
    grad({sum(y)}, {x});
    return (peak - before) / bytes;
  };
  EXPECT_LE(peak_in_tensors(true), 8u + 8u + 2u);
  const WithoutFusion unfused;  // Fusion computes some values again by itself, rather than keeping them.
  EXPECT_GE(peak_in_tensors(false), 64u);
  EXPECT_LE(peak_in_tensors(true), 8u + 8u + 2u);
}

}  // namespace
}  // namespace wick::test
