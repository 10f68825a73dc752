// Derivatives of gradients: the engine's part, and the paths that the op table's small float64 inputs do not take.

#include <memory>

#include "src/autograd/gradient_sink.h"
#include "tests/support/derivatives.h"
#include "tests/support/paging.h"
#include "tests/support/without_fusion.h"

namespace wick::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor slope_of(const Tensor& y, const Tensor& x) { return grad({sum(y)}, {x}, {.create_graph = true})[0]; }

Tensors random_leaves(const std::vector<Shape>& shapes, DType dtype = float64, Device device = here()) {
  Tensors leaves;
  for (const Shape& shape : shapes) {
    const Tensor model = empty(shape, {.dtype = dtype, .device = device});
    leaves.push_back(direction_like(model, 7 + static_cast<int>(leaves.size())).detach().requires_grad_());
  }
  return leaves;
}

/// Holds the second derivative in a narrow dtype to the CPU's in float64, which takes other kernels.
void expect_as_in_float64(const Differentiated& function, const std::vector<Shape>& shapes, DType dtype) {
  const auto expected = directional_derivative(function, random_leaves(shapes, float64, cpu), 2).item<double>();
  const auto actual = directional_derivative(function, random_leaves(shapes, dtype), 2).item<double>();
  EXPECT_NEAR(actual, expected, (dtype == float32 ? 1e-3 : 5e-2) * (1 + std::abs(expected)));
}

WICK_SUITE_ON_EACH_DEVICE(HigherOrder);

TEST_P(HigherOrder, APenaltyOnAGradientCounts) {
  const Tensor w = leaf({2}), x = leaf({3}), s = w * x * x;
  (s + square(slope_of(s, x))).backward();
  EXPECT_HOLDS(w.grad(), 153);
  EXPECT_FALSE(w.grad().requires_grad());
}

TEST_P(HigherOrder, APlainGradientIsAConstantAndErrorsNameTheOption) {
  const Tensor w = leaf({2}), x = leaf({3}), s = w * x * x;
  const Tensor g = grad({s}, {x})[0];
  EXPECT_FALSE(g.requires_grad());
  EXPECT_REFUSED(g.backward(), autograd, "create_graph");
  EXPECT_REFUSED((s + g * g).backward(), autograd, "create_graph");
}

TEST_P(HigherOrder, GoesOnToAnyOrderEvenUnderNoGrad) {
  const Tensor x = leaf({2});
  Tensor y = pow(x, 5);
  const NoGrad no_grad;
  for (const double expected : {80, 160, 240, 240, 120, 0}) {
    y = grad({y}, {x}, {.create_graph = true})[0];
    EXPECT_HOLDS(y, expected);
    EXPECT_FALSE(is_grad_enabled());
  }
}

TEST_P(HigherOrder, AConstantGradientHasZerosForItsOwn) {
  const Tensor x = leaf({-1, 2});
  EXPECT_HOLDS(slope_of(slope_of(3 * x, x), x), 0, 0);
  EXPECT_HOLDS(slope_of(slope_of(relu(x) * leaf({2}), x), x), 0, 0);
}

TEST_P(HigherOrder, BackwardGivesEachGradAGraph) {
  const Tensor x = leaf({3});
  for (int pass = 0; pass < 2; ++pass) pow(x, 3).backward({}, /*retain_graph=*/false, /*create_graph=*/true);
  const Tensor slope = x.grad();
  EXPECT_HOLDS(slope, 54);
  slope.backward();
  EXPECT_HOLDS(x.grad(), 54 + 36);
  EXPECT_HOLDS(slope, 54);
  EXPECT_FALSE(x.grad().requires_grad());
}

TEST_P(HigherOrder, LeavesNoReferenceCycle) {
  const auto token = std::make_shared<int>();
  const auto watched = [&](const Tensor& x) {
    Tensor y = exp(x.detach());
    record_differentiable(y, {x}, [token, y = Saved(y)](const Tensor& g) { return std::vector{g * *y}; });
    return y;
  };
  {
    const Tensor x = leaf({1});
    slope_of(slope_of(tanh(watched(x)), x), x).backward({}, /*retain_graph=*/true, /*create_graph=*/true);
    EXPECT_EQ(token.use_count(), 2);
  }
  EXPECT_EQ(token.use_count(), 1);
  {
    const Tensor y = watched(leaf({1}));  // The leaf is gone before it is given a gradient.
    y.backward({}, /*retain_graph=*/true, /*create_graph=*/true);
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST_P(HigherOrder, AnOpThatHasNotOptedInThrowsAndIsNeverAConstant) {
  const Tensor x = leaf({3}), w = leaf({2}), other = leaf({1});
  Tensor y = square(x.detach());
  record(
      y, {x}, [x = Saved(x)](const Tensor& g) { return std::vector{2 * *x * g}; }, "squared");
  const Tensor slope = slope_of(w * y, x), loss = slope * other + w * x;
  EXPECT_HOLDS(slope, 12);
  for (const Tensor& goal : {x, w}) {
    EXPECT_REFUSED(grad({loss}, {goal}, {.retain_graph = true}), autograd, "squared", "no second derivative");
  }
  EXPECT_HOLDS(grad({loss}, {other}, {.retain_graph = true})[0], 12);
  EXPECT_REFUSED(loss.backward(), autograd, "record_differentiable");
  EXPECT_FALSE(x.grad().defined());
}

TEST_P(HigherOrder, AUsersOpGetsItsInputsAndOutputBack) {
  const auto quotient = [](const Tensors& x) {
    Tensor y = x[0] / x[1];  // `record_differentiable` replaces this history.
    record_differentiable(y, x, [b = Saved(x[1]), y = Saved(y)](const Tensor& g) {
      return std::vector{g / *b, -g * *y / *b};
    });
    return y;
  };
  expect_derivatives([&](const Tensors& x) { return quotient({x[0], x[1] + 3}); }, random_leaves({{2, 3}, {3}}), 3);

  const Tensor x = leaf({3}), twice = 2 * x;
  Tensor y = square(x.detach());
  record_differentiable(y, {x}, [twice = Saved(twice)](const Tensor& g) { return std::vector{g * *twice}; });
  EXPECT_REFUSED(slope_of(y, x).backward(), autograd, "neither an input nor the output");
}

TEST_P(HigherOrder, ASavedTensorThatWasOverwrittenStillThrows) {
  const Tensor x = leaf({3}), factor = values({2});
  const Tensor slope = slope_of(square(x) * factor * x, x);
  factor.zero_();
  EXPECT_REFUSED(slope.backward(), autograd, "modified in place");
}

TEST_P(HigherOrder, FollowsViewsWritesAndCopies) {
  const Tensor index = integers({2, 0, 2});
  const std::vector<Differentiated> programs{
      [](const Tensors& x) { return x[0].t()[1].slice(0, 0, 3) * x[0][2].slice(0, 0, 3) * x[0][5][1]; },
      [](const Tensors& x) { return x[0].slice(1, 0, 2) * x[0].slice(1, 2) * x[0].slice(1, 0, 4, 2); },
      [](const Tensors& x) {
        return x[1].expand({6, 4}) * x[0].t().reshape({6, 4});
      },
      [](const Tensors& x) { return (x[0].to(cpu) * x[1].to(cpu)).to(here()) * x[1]; },
      [&](const Tensors& x) { return x[0].t()[index] * x[0].t()[0] * sum(x[0][index] * x[1]); },
      [&](const Tensors& x) { return embedding(index, x[0]) * embedding(index, x[0]) * x[0][1]; },
      [](const Tensors& x) {
        const Tensor out = x[0].clone(), before = out.slice(0, 0, 3);
        for (int64_t row = 1; row < 4; ++row) out[row] = tanh(out[row - 1].clone() * x[1]);
        out.t()[2] += x[1][0];
        return before * out.slice(0, 3) * out[0].expand({3, 4});
      },
      [&](const Tensors& x) {
        const Tensor out = x[0].clone();
        out[integers({4, 1})] = x[1] * x[1];
        out.index_add_(0, index, square(x[0].slice(0, 3)));
        return out.mul_(x[1]).sin_().masked_fill_(x[0] > 0.51, 1).exp_();
      },
      [](const Tensors& x) {
        const LocalRng same_draws({.seed = 1});
        return dropout(x[0] * x[1], 0.5);
      },
  };
  for (const Differentiated& program : programs) {
    SCOPED_TRACE(&program - programs.data());
    expect_derivatives(program, random_leaves({{6, 4}, {4}}), is_emulated() ? 2 : 3);
  }
}

TEST_P(HigherOrder, OneTensorMayBeSeveralInputsOfAFusedKernel) {
  const auto program = [](const Tensors& x) {
    const Tensor y = scaled_dot_product_attention(x[0], x[0], tanh(x[0]), {.is_causal = true});
    return layer_norm(y, {4}, y[0][0], y[0][1]);
  };
  expect_derivatives(program, random_leaves({{2, 3, 4}}), is_emulated() ? 2 : 3);
}

TEST_P(HigherOrder, HoldsAtZerosThatAreNoKinks) {
  const Tensor x = leaf({0, 0}), target = leaf({0.25, 1});
  const Tensor loss = binary_cross_entropy_with_logits(x, target, {.reduction = Reduction::sum});
  EXPECT_HOLDS(slope_of(slope_of(loss, x), x), 0.25, 0.25);
  EXPECT_HOLDS(slope_of(slope_of(loss, target), x), -1, -1);

  const Tensor factors = leaf({0, 0, 5});
  EXPECT_HOLDS(slope_of(slope_of(prod(factors), factors)[0], factors), 0, 5, 0);
  const Tensor seed = leaf({0, 0});
  const Tensor moved = grad({softmax(x, 0)}, {x}, {.grad_outputs = {seed}, .create_graph = true})[0];
  EXPECT_HOLDS(slope_of(moved[0], seed), 0.25, -0.25);
  // As in PyTorch, these are taken to be flat where they are 0.
  EXPECT_HOLDS(slope_of(slope_of(vector_norm(x), x), x), 0, 0);
  EXPECT_HOLDS(slope_of(slope_of(stddev(x), x), x), 0, 0);
}

TEST_P(HigherOrder, WhatALossIgnoresMayHoldAnything) {
  const Tensor logits = values({0, 0, nan, -inf}).view({2, 2}).requires_grad_();
  const Tensor slope = slope_of(cross_entropy(logits, integers({0, -100})), logits);
  EXPECT_HOLDS(slope, -0.5, 0.5, 0, 0);
  EXPECT_HOLDS(slope_of(slope.select(1, 0), logits), 0.25, -0.25, 0, 0);
}

TEST_P(HigherOrder, ADilatedWindowThatMissesTheInputHasNoDerivative) {
  const Tensor x = ones({1, 1, 1, 1}, here()).requires_grad_(), seed = ones_like(x).requires_grad_();
  const Tensor y = max_pool2d(x, 2, {.padding = 1, .dilation = 2});
  EXPECT_HOLDS(slope_of(grad({y}, {x}, {.grad_outputs = {seed}, .create_graph = true})[0], seed), 0);
}

TEST_P(HigherOrder, KernelsForNarrowDtypesHaveIt) {
  expect_as_in_float64([](const Tensors& x) { return layer_norm(x[0], {64}, x[1], x[2]); }, {{2, 64}, {64}, {64}},
                       float32);
  const auto stage = [](const Tensors& x) {
    return conv2d(to_channels_last(x[0]), x[1], x[2], {},
                  {BatchNormArguments{{}, {}, x[3], x[2], true}, {}, Activation::relu});
  };
  expect_as_in_float64(stage, {{2, 2, 4, 4}, {3, 2, 2, 2}, {3}, {3}}, float32);
  const auto attention = [](const Tensors& x) {
    return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .enable_gqa = true});
  };
  expect_as_in_float64(attention, {{1, 2, 3, 16}, {1, 1, 3, 16}, {1, 1, 3, 16}}, float16);
  const auto loss = [](const Tensors& x) {
    return cross_entropy(x[0].dtype() == float16 ? x[0].to(float32) : x[0], tensor({1, 4}).to(x[0].device()));
  };
  expect_as_in_float64(loss, {{2, 5}}, float16);
}

TEST_P(HigherOrder, LargeRowNormsHaveIt) {
  if (is_emulated() || here().is_cpu()) GTEST_SKIP() << "only a GPU treats them apart, and the emulator is too slow";
  for (const int64_t width : {512, 510}) {  // A GPU holds only the first in registers.
    const Shape shape{520, width};
    expect_as_in_float64([&](const Tensors& x) { return layer_norm(x[0], {width}, x[1], x[2]); },
                         {shape, {width}, {width}}, float32);
    expect_as_in_float64([&](const Tensors& x) { return rms_norm(x[0], {width}, x[1], 1e-5); }, {shape, {width}},
                         float32);
  }
}

TEST_P(HigherOrder, AttentionWithDropoutHasItUnlessItIsFused) {
  const auto attention = [](const Tensors& x) {
    const LocalRng same_draws({.seed = 1});
    return scaled_dot_product_attention(x[0], x[0], x[0], {.dropout_p = 0.5});
  };
  expect_derivatives(attention, random_leaves({{1, 1, 3, 16}}), 2);
  if (here().is_cpu()) return;
  EXPECT_REFUSED(directional_derivative(attention, random_leaves({{1, 1, 3, 16}}, float16), 2), autograd,
                 "scaled_dot_product_attention", "no second derivative");
}

TEST_P(HigherOrder, GradientsThatAreSentToOtherRanksRefuseAGraph) {
  struct Sink final : detail::GradientSink {
    Tensors parameters() const override { return {weight}; }
    std::unique_ptr<Intake> begin(Tensors, std::span<const int>, bool) override { return nullptr; }
    Tensor weight = leaf({3});
  };
  const auto sink = std::make_shared<Sink>();
  detail::GradientSink::add(sink);
  const Tensor y = pow(sink->weight, 3);
  EXPECT_REFUSED(y.backward({}, /*retain_graph=*/true, /*create_graph=*/true), autograd, "ranks", "grad()");
  slope_of(y, sink->weight).backward();
  EXPECT_HOLDS(sink->weight.grad(), 18);
}

/// The gradients for `weights` of a penalty on the slope of `network`.
Tensors penalty_gradients(const std::function<Tensor(const Tensor&)>& network, const Tensor& x,
                          const Tensors& weights) {
  return grad({sum(square(slope_of(network(x), x)))}, weights);
}

struct Network {
  Tensor operator()(const Tensor& input) const {
    return matmul(gelu(linear(sin(input), weights[0], weights[1])), weights[2]);
  }
  Tensors gradients() const { return penalty_gradients(*this, x, weights); }

  Tensor x = random_leaves({{2, 3, 8}}, float32)[0];
  Tensors weights = random_leaves({{6, 8}, {6}, {6, 2}}, float32);
};

void expect_same(const Tensors& actual, const Tensors& expected, Tolerance tolerance = {}) {
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(matches(actual[i], expected[i], tolerance)) << i;
}

TEST_P(HigherOrder, IsTheSameWithoutFusionAndWhenCapturedOrRecomputed) {
  const Network network;
  const Tensors expected = network.gradients();
  const auto step = capture([&] { return network.gradients(); });
  for (int call = 0; call < 4; ++call) expect_same(step(), expected);

  const auto recomputed = [&](const Tensor& x) {
    return recompute([&](const Tensor& outer) { return recompute(network, outer); }, x);
  };
  expect_same(penalty_gradients(recomputed, network.x, network.weights), expected);
  const Tensor slope = recompute([&](const Tensor& x) { return slope_of(network(x), x); }, network.x);
  expect_same(grad({sum(square(slope))}, network.weights), expected);

  const WithoutFusion unfused;
  expect_same(network.gradients(), expected);
}

TEST_P(HigherOrder, ReachesFloat32WeightsThroughAutocast) {
  const Network network;
  const Tensors expected = network.gradients();
  const Autocast autocast(float16);
  expect_same(network.gradients(), expected, {0.02, 0.1});
}

TEST_P(HigherOrder, IsTheSameForOffloadedWeights) {
  if (here().is_cpu()) return;
  Network network;
  const Tensors expected = network.gradients();
  for (Tensor& weight : network.weights) weight = weight.detach().to(cpu).requires_grad_();
  offload(network.weights, here());
  const Tensor y = network(network.x);
  page_all_out();
  const Tensor slope = slope_of(y, network.x);
  page_all_out();
  expect_same(grad({sum(square(slope))}, network.weights), expected);
}

}  // namespace
}  // namespace wick::test
