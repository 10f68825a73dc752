// Losses and softmax where something is impossible, and the shapes that losses refuse.

#include <cmath>
#include <numbers>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr double ln2 = std::numbers::ln2;
constexpr Tolerance close{1e-5, 1e-6};

WICK_SUITE_ON_EACH_DEVICE(LossTerms);

TEST_P(LossTerms, RefuseShapesThatWouldBothBeRepeated) {
  const Tensor flat = counting({3}), column = flat.unsqueeze(1);
  EXPECT_REFUSED(mse_loss(column, flat), shape, "mse_loss", "[3, 1]", "[3]", "squeeze");
  EXPECT_REFUSED(l1_loss(flat, column, Reduction::none), shape, "l1_loss", "[3, 1]", "[3]");
  EXPECT_REFUSED(huber_loss(column, column.t()), shape, "huber_loss", "[3, 1]", "[1, 3]");
  EXPECT_REFUSED(binary_cross_entropy_with_logits(column, flat), shape, "[3, 1]", "[3]");
  EXPECT_HOLDS(mse_loss(column.t(), flat), 0);
  EXPECT_HOLDS(l1_loss(flat, ones({1, 1}, device()), Reduction::sum), 2);
}

TEST_P(LossTerms, AnImpossibleClassWithNoShareAddsNothing) {
  const Tensor logits = leaf({0, 0, -inf, -inf, -inf, -inf}), target = leaf({0.25, 0.75, 0, 0, 0, 0});
  const Tensor loss = cross_entropy(logits.view({2, 3}), target.view({2, 3}), {.reduction = Reduction::sum});
  EXPECT_TRUE(holds(loss, {ln2}, close));
  loss.backward();
  EXPECT_TRUE(holds(logits.grad(), {0.25, -0.25, 0, 0, 0, 0}, close));
  EXPECT_TRUE(holds(target.grad(), {ln2, ln2, 0, 0, 0, 0}, close));
}

TEST_P(LossTerms, WhatHasWeightStillCounts) {
  EXPECT_HOLDS(cross_entropy(values({0, -inf}), values({0.5, 0.5})), inf);
  EXPECT_HOLDS(cross_entropy(values({0, nan}), values({1, 0})), nan);
  for (const double spread : {0.5, 1.0}) {
    EXPECT_HOLDS(cross_entropy(values({0, -inf}), integers({1}), {.label_smoothing = spread}), inf);
  }
  EXPECT_HOLDS(binary_cross_entropy_with_logits(values({inf, -inf, nan}), values({0, 0.5, 0}), {{}, Reduction::none}),
               inf, inf, nan);
  const Tensor target = leaf({1, 0});
  EXPECT_TRUE(holds(grad({cross_entropy(values({0, 0}), target)}, {target})[0], {ln2, ln2}, close));
}

TEST_P(LossTerms, AClassOfNoWeightAndAnIgnoredRowAddNothing) {
  const Tensor weight = values({1, 1, 0}), labels = integers({0, 2, -100});
  for (const double spread : {0.0, 0.3}) {
    const Tensor logits = leaf({0, 0, -inf, 0, 0, -inf, -inf, -inf, -inf}), rows = logits.view({3, 3});
    const CrossEntropyOptions options{.weight = weight, .reduction = Reduction::none, .label_smoothing = spread};
    const std::vector<double> expected{(1 - spread / 3) * ln2, 2 * spread / 3 * ln2, 0};
    const double slope = (1 - spread) / 2;
    for (const Tensor& losses :
         {cross_entropy(rows, labels, options), nll_loss(log_softmax(rows, 1), labels, options)}) {
      EXPECT_TRUE(holds(losses, expected, close)) << spread;
      EXPECT_TRUE(holds(grad({sum(losses)}, {logits})[0], {-slope, slope, 0, 0, 0, 0, 0, 0, 0}, close)) << spread;
    }
  }
  EXPECT_TRUE(holds(cross_entropy(values({0, 0, -inf}), values({0.25, 0.25, 0.5}), {weight}), {ln2 / 2}, close));
}

TEST_P(LossTerms, ARowThatIsLeftOutAfterwardsGetsNoGradient) {
  const Tensor logits = leaf({0, 0, -inf, -inf});
  cross_entropy(logits.view({2, 2}), integers({0, 0}), {.reduction = Reduction::none})[0].backward();
  EXPECT_TRUE(holds(logits.grad(), {-0.5, 0.5, 0, 0}, close));
}

TEST_P(LossTerms, ARowOfHugeEqualLogitsHasEvenProbabilities) {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor logits =
        values({-1e9, -1e9, -1e9, -1e9, 1e6, 1e6, 1e6, 1e6}, dtype).view({2, 4}).detach().requires_grad_();
    cross_entropy(logits.to(float32), integers({0, 3}), {.reduction = Reduction::sum}).backward();
    EXPECT_TRUE(holds(logits.grad(), {-0.75, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, -0.75}, {.relative = 1e-5}));
  }
}

TEST_P(LossTerms, ACertainAndRightBinaryLogitCostsNothing) {
  const Tensor logits = leaf({inf, -inf, inf, -inf, 0}), target = leaf({1, 0, 0, 1, 1});
  const Tensor losses = binary_cross_entropy_with_logits(
      logits, target,
      {.weight = values({1, 1, 0, 1, 1}), .reduction = Reduction::none, .pos_weight = values({1, 1, 1, 0, 1})});
  EXPECT_TRUE(holds(losses, {0, 0, 0, 0, ln2}, close));
  sum(losses).backward();
  EXPECT_TRUE(holds(logits.grad(), {0, 0, 0, 0, -0.5}, close));
  EXPECT_TRUE(holds(target.grad(), {0, 0, 0, 0, 0}, close));
}

WICK_SUITE_ON_EACH_DEVICE(SoftmaxGradient);

TEST_P(SoftmaxGradient, LeavesOutImpossibleElementsAndUnusedLines) {
  // The lines lie along the first dimension. With many, they take the CPU's kernel for columns.
  for (const int64_t pairs : {1, 8}) {
    const auto lines = [&](const std::vector<double>& two) { return repeat(values(two).view({3, 2}), {1, pairs}); };
    const Tensor x = lines({0, -inf, 0, -inf, -inf, -inf}).requires_grad_();
    EXPECT_TRUE(matches(grad({softmax(x, 0)}, {x}, {{lines({1, 0, 0, 0, inf, 0})}})[0],
                        lines({0.25, 0, -0.25, 0, 0, 0}), close));
    const Tensor expected = lines({0.5, 0, -0.5, 0, 0, 0});
    EXPECT_TRUE(matches(grad({log_softmax(x, 0)}, {x}, {{lines({1, 0, 0, 0, 0, 0})}})[0], expected, close));
    const Tensor possible = x.slice(1, 0, {}, 2);
    EXPECT_TRUE(matches(grad({sum(log(softmax(possible, 0))[0])}, {x})[0], expected, close));
  }
}

TEST_P(SoftmaxGradient, LogsumexpGivesAnImpossibleLineNone) {
  const Tensor x = leaf({0, 0, -inf, -inf});
  logsumexp(logsumexp(x.view({2, 2}), 1)).backward();
  EXPECT_TRUE(holds(x.grad(), {0.5, 0.5, 0, 0}, close));
}

TEST_P(SoftmaxGradient, LeavesOutImpossibleElementsOfALongLine) {
  const Tensor x = full({(1 << 18) + 1}, -inf, device());
  x.slice(0, 0, 2).zero_();
  const Tensor found = grad({log(softmax(x.requires_grad_(), 0))[0]}, {x})[0];
  EXPECT_TRUE(holds(found.slice(0, 0, 3), {0.5, -0.5, 0}, close));
}

}  // namespace
}  // namespace wick::test
