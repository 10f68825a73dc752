// Corners of PyTorch's behaviour, and of the graph's bookkeeping, that are easy to get wrong.

#include <cmath>

#include <wick/detail/update.h>

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(Corners);

Tensor leaf(std::initializer_list<float> values, Device device) { return tensor(values, device).requires_grad_(); }

// These are PyTorch's answers. Its GELU and SiLU multiply an infinity by zero, and so give NaN.
TEST_P(Corners, ActivationsAtInfinity) {
  struct Case {
    Tensor (*op)(const Tensor&);
    std::vector<double> values, gradients;
  };
  const Case cases[] = {{[](const Tensor& x) { return gelu(x); }, {NAN, INFINITY}, {NAN, NAN}},
                        {[](const Tensor& x) { return gelu(x, Approximate::tanh); }, {NAN, INFINITY}, {NAN, NAN}},
                        {silu, {NAN, INFINITY}, {NAN, NAN}},
                        {[](const Tensor& x) { return softplus(x); }, {0, INFINITY}, {0, 1}}};
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    for (const Case& expected : cases) {
      const Tensor x = tensor({-INFINITY, INFINITY}, device()).to(dtype).requires_grad_(), y = expected.op(x);
      EXPECT_TRUE(holds(y, expected.values)) << dtype << ' ' << &expected - cases;
      EXPECT_TRUE(holds(grad({y}, {x}, {{ones_like(y)}})[0], expected.gradients)) << dtype << ' ' << &expected - cases;
    }
  }
}

TEST_P(Corners, CrossEntropyTakesAnImplicitGradientAsOne) {
  for (const Reduction reduction : {Reduction::mean, Reduction::sum}) {
    const Tensor logits = zeros({2, 2}, {.device = device(), .requires_grad = true});
    const Tensor loss = cross_entropy(logits, tensor({0, 1}, device()), {.reduction = reduction});
    const double step = reduction == Reduction::mean ? 0.25 : 0.5;
    loss.backward({}, /*retain_graph=*/true);
    EXPECT_TRUE(holds(logits.grad(), {-step, step, step, -step}, {.absolute = 1e-6}));
    loss.backward(tensor(3.f));
    EXPECT_TRUE(holds(logits.grad() / 4, {-step, step, step, -step}, {.absolute = 1e-6}));
  }
}

TEST_P(Corners, ClampOfACpuNumberTakesItsShapeAndDeviceFromTheBound) {
  EXPECT_TRUE(matches(clamp(tensor(1), 1.5, tensor({1.f, 4.f}, device())), tensor({1.f, 1.5f})));
}

TEST_P(Corners, ComparisonsRoundANumberToTheTensorsDtypeButNeverWrapIt) {
  EXPECT_TRUE(holds(full({1}, 0.1, {.dtype = float16, .device = device()}) == 0.1, {1}));
  const Tensor bytes = full({1}, 44, {.dtype = uint8, .device = device()});
  EXPECT_TRUE(holds(bytes == 300, {0}));
  EXPECT_TRUE(holds(bytes > -1, {1}));
}

TEST_P(Corners, AViewFollowsAWriteToItsTransposedBase) {
  const Tensor x = leaf({1, 2, 3}, device());
  const Tensor base = zeros({3, 2}, device()).t().detach();
  const Tensor repeated_column = base.select(1, 2).expand({4, 2});
  base[1] = x * x;
  sum(repeated_column).backward();
  EXPECT_TRUE(holds(x.grad(), {0, 0, 24}));
}

TEST_P(Corners, InPlaceProductsOfOnePartWithAnotherKeepTheOldValues) {
  const Tensor x = leaf({2, 3}, device());
  Tensor y = x.clone();
  y[0] *= y[1];
  y *= y;
  sum(y).backward();
  EXPECT_TRUE(holds(y, {36, 9}));
  EXPECT_TRUE(holds(x.grad(), {36, 30}));
}

TEST_P(Corners, AssigningAtIndicesOfATransposeSplitsTheGradient) {
  const Tensor x = ones({2, 2}, {.device = device(), .requires_grad = true}), value = leaf({5}, device());
  const Tensor y = x.clone();
  y.t()[tensor({-1})] = value;
  y.backward(tensor({1.f, 2.f, 3.f, 4.f}, device()).view({2, 2}));
  EXPECT_TRUE(holds(y, {1, 5, 1, 5}));
  EXPECT_TRUE(holds(x.grad(), {1, 0, 3, 0}));
  EXPECT_TRUE(holds(value.grad(), {6}));
}

TEST_P(Corners, LeavesThatGetOneGradientDoNotShareIt) {
  const Tensor a = leaf({1, 2}, device()), b = leaf({3, 4}, device());
  const Tensor given = ones({2}, device());
  (a + b).backward(given);
  a.grad().zero_();
  EXPECT_TRUE(holds(b.grad(), {1, 1}));
  EXPECT_TRUE(holds(given, {1, 1}));
}

TEST_P(Corners, AViewOfAParameterServesManyBackwardPasses) {
  const Tensor weight = leaf({1, 2}, device());
  const Tensor tied = weight.view({2, 1}).t();
  for (int pass = 0; pass < 2; ++pass) sum(tied * tied).backward();
  EXPECT_TRUE(holds(weight.grad(), {4, 8}));
}

TEST_P(Corners, ABackwardPassThatThrowsChangesNoLeaf) {
  const Tensor early = leaf({1}, device());
  Tensor spoiled = exp(early);
  const Tensor late = leaf({1}, device());
  const Tensor loss = sum(spoiled + late);
  spoiled.detach().zero_();
  EXPECT_TRUE(throws(ErrorKind::autograd, {"exp", "in place"}, [&] { loss.backward(); }));
  EXPECT_FALSE(late.grad().defined());
}

TEST_P(Corners, RecordingAnInputAsTheOutputLeavesTheInputALeaf) {
  const Tensor x = leaf({1, 2}, device());
  Tensor reversed = x;
  record(reversed, {x}, [](const Tensor& g) { return std::vector{-g}; });
  sum(reversed).backward();
  EXPECT_TRUE(x.is_leaf());
  EXPECT_TRUE(holds(x.grad(), {-1, -1}));
}

TEST_P(Corners, StddevOfEqualElementsHasAZeroGradient) {
  const Tensor x = leaf({3, 3, 3}, device());
  stddev(x).backward();
  EXPECT_TRUE(holds(x.grad(), {0, 0, 0}));
}

TEST_P(Corners, LinearWithNoInputFeaturesGivesTheBias) {
  const Tensor weight = zeros({2, 0}, {.device = device(), .requires_grad = true}), bias = leaf({1, 2}, device());
  const Tensor y = linear(zeros({3, 0}, device()), weight, bias);
  sum(y).backward();
  EXPECT_TRUE(holds(y, {1, 2, 1, 2, 1, 2}));
  EXPECT_TRUE(holds(bias.grad(), {3, 3}));
}

TEST_P(Corners, AnUpdateRefusesAParameterThatIsListedTwice) {
  const Tensor weight = ones({2}, device()), gradient = ones({2}, device());
  const detail::SGDEntry twice[] = {{weight, gradient}, {weight, gradient}};
  EXPECT_TRUE(throws(ErrorKind::value, {"sgd_update", "share memory"}, [&] { detail::sgd_update(twice, {.lr = 1}); }));
  EXPECT_TRUE(holds(weight, {1, 1}));
}

TEST_P(Corners, AGradientFollowsALeafThatMovedAfterTheForwardPass) {
  const Tensor weight = leaf({1, 2}, cpu);
  const Tensor loss = sum(weight * weight);
  move_to({&weight, 1}, device());
  loss.backward();
  EXPECT_EQ(weight.grad().device(), device());
  EXPECT_TRUE(holds(weight.grad(), {2, 4}));
}

TEST_P(Corners, ArangeCountsExactlyAtTheEndsOfInt64) {
  const int64_t quarter = int64_t{1} << 62;
  EXPECT_EQ(arange(INT64_MAX - 2, INT64_MAX, device()).to_vector<int64_t>(),
            (std::vector<int64_t>{INT64_MAX - 2, INT64_MAX - 1}));
  EXPECT_EQ(arange(quarter, -quarter - 1, -quarter, device()).to_vector<int64_t>(),
            (std::vector<int64_t>{quarter, 0, -quarter}));
}

TEST(GraphDepth, FreeingNodesThatOwnEachOtherThroughTheirFunctionsDoesNotRecurse) {
  Tensor x = leaf({1}, cpu);
  const Tensor first = x;
  for (int depth = 0; depth < 100'000; ++depth) {
    Tensor next = x.detach();
    record(next, {x}, [x](const Tensor& g) { return std::vector{g * x}; });
    x = next;
  }
  x.backward({}, /*retain_graph=*/true);
  x = Tensor();
  EXPECT_TRUE(holds(first.grad(), {1}));
}

}  // namespace
}  // namespace wick::test
