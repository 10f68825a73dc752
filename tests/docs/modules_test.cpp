// Runs the code in docs/modules.md, and that for transformers and the further optimizers.

#include "tests/support/expect.h"

using namespace wick;

namespace {

using test::holds;

struct Net : nn::Module {
  nn::Conv2d conv{child("conv"), 1, 8, 3};
  nn::BatchNorm norm{child("norm"), 8};
  nn::Linear head{child("head"), 8, 2};
};

TEST(ChangingOnTheCpu, Clones) {
  const Net net{nn::root()};
#include "modules/an_independent_copy.inc"
  EXPECT_TRUE(test::matches(average.head.weight, net.head.weight));
  EXPECT_TRUE(net.head.weight.requires_grad());
}

TEST(ChangingOnTheCpu, Visits) {
  const Net net{nn::root()};
#include "modules/visiting_layers.inc"
  EXPECT_LT(stddev(net.conv.weight).item<float>(), 0.05);
  EXPECT_FALSE(net.norm.is_training() || net.conv.weight.requires_grad());
  EXPECT_TRUE(net.head.weight.requires_grad());
}

TEST(ChangingOnTheCpu, Replaces) {
  const Device device = cpu;
  nn::Sequential chain{nn::root()};
  chain.add<nn::Linear>(2, 256).add(relu).add<nn::Dropout>().add<nn::Linear>(256, 10);
#include "modules/replacing_a_layer.inc"
  EXPECT_EQ(chain(ones({2})).shape(), chain.state_dict().at("3.bias").shape());
  EXPECT_EQ(chain(ones({2})).numel(), 5);
  EXPECT_FALSE(chain.parameters()[0].requires_grad());
}

TEST(ChangingOnTheCpu, KeepsABufferWideAndUnsaved) {
#include "modules/buffers_with_options.inc"
  const Rotary rotary{nn::root(bfloat16)};
  EXPECT_TRUE(holds(rotary.angles[4095], {4095}));
  EXPECT_TRUE(rotary.state_dict().empty());
}

TEST(TransformerOnTheCpu, IgnoresPadding) {
  const Device device = cpu;
  const Tensor source = randn({1, 3, 64}), target = randn({1, 2, 64}), is_padding = arange(3).unsqueeze(0) == 2;
#include "layers/transformers.inc"
  EXPECT_EQ(y.shape(), target.shape());
  net.eval();
  EXPECT_TRUE(test::matches(net(source, target, {.src = padded, .memory = padded}), net(source.slice(1, 0, 2), target),
                            {0, 1e-4}));
}

TEST(FurtherOptimizersOnTheCpu, FitALine) {
  const nn::Linear net{nn::root(), 1, 1};
  const Tensor x = linspace(-1, 1, 9).unsqueeze(1), target = 3 * x + 2;
#include "guide/l_bfgs.inc"
  EXPECT_TRUE(holds(cat({net.weight[0], net.bias}), {3, 2}, {1e-3}));
}

TEST(FurtherOptimizersOnTheCpu, FollowAMetric) {
  const nn::Linear net{nn::root(), 1, 1};
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  const auto validation_loss = [](const nn::Module&) { return 1.0; };
#include "guide/following_a_metric.inc"
  for (int epoch = 0; epoch < 4; ++epoch) plateau.step(1);
  EXPECT_EQ(optimizer.lr(), 0.5);
}

}  // namespace
