// The corners of the elementwise ops, their in-place forms, and the memory order of their results.

#include <cmath>
#include <functional>

#include "src/cpu/allocator.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(ElementwiseOps);

TEST_P(ElementwiseOps, IntegerDivisionRoundsDownAndRaisesNoSignal) {
  const Tensor a = integers({7, -7, 7, -7, INT64_MIN}), b = integers({2, 2, -2, -2, -1});
  EXPECT_TRUE(matches(floor_divide(a, b), integers({3, -4, -4, 3, INT64_MIN})));
  EXPECT_HOLDS(remainder(a, b), 1, 1, -1, -1, 0);
  const Tensor least = full({4}, INT32_MIN, {int32, device()});
  EXPECT_TRUE(matches(floor_divide(least, -1), least));
  EXPECT_HOLDS(remainder(least, -1), 0, 0, 0, 0);
  EXPECT_HOLDS(floor_divide(values({255, 254}, uint8), 255), 1, 0);
}

TEST_P(ElementwiseOps, IntegerDivisionByZeroIsAnError) {
  const Tensor a = integers({1, 2}), b = integers({1, 0});
  EXPECT_REFUSED(floor_divide(a, 0), value, "floor_divide", "int64", "zero");
  EXPECT_REFUSED(a.to(uint8).remainder_(256), value, "remainder_", "uint8", "zero");
  EXPECT_REFUSED(floor_divide(a, b).to_vector<int64_t>(), value, "floor_divide", "zero");
  if (device().is_cpu()) {
    EXPECT_REFUSED(a.floor_divide_(b), value, "floor_divide_", "zero");
    EXPECT_HOLDS(a, 1, 2);
  }
  EXPECT_HOLDS(floor_divide(a, 0.0), inf, inf);
}

TEST_P(ElementwiseOps, RoundingAndLogarithmsAreExactWhereTheyCanBe) {
  for (const DType dtype : {float32, float64}) {
    EXPECT_HOLDS(round(values({0.5, 1.5, 2.5, -2.5, 8388609}, dtype)), 0, 2, 2, -2, 8388609);
    EXPECT_HOLDS(1 / ceil(values({-0.5, 0}, dtype)), -inf, inf);
    EXPECT_HOLDS(floor_divide(values({1}, dtype), values({0.1}, dtype)), 9);
    EXPECT_HOLDS(log2(values({1, 8, 0x1p-140, 0x1p127}, dtype)), 0, 3, -140, 127);
    EXPECT_HOLDS(log1p(values({0x1p-80}, dtype)), 0x1p-80);
    EXPECT_HOLDS(expm1(values({0x1p-80}, dtype)), 0x1p-80);
    EXPECT_HOLDS(lerp(values({0x1p70, 3}, dtype), values({3, 0x1p70}, dtype), values({1, 0}, dtype)), 3, 3);
  }
}

TEST_P(ElementwiseOps, MixedDtypesGiveWhatConvertingFirstGives) {
  for (const DType left : all_dtypes) {
    for (const DType right : all_dtypes) {
      const DType both = promote_types(left, right);
      for (const int64_t length : {7, 8}) {
        const Tensor a = (counting({3, length}) * 130.75 - 200).to(left), b = (counting({3, 1}) * 1024.5).to(right);
        ASSERT_TRUE(matches(a + b, a.to(both) + b.to(both))) << left << " and " << right;
        ASSERT_TRUE(matches(b < a, b.to(both) < a.to(both))) << left << " and " << right;
      }
    }
  }
  EXPECT_HOLDS(integers({2049}) == values({2048}, float16), 1);
}

TEST_P(ElementwiseOps, CopiesAndChoicesKeepEveryBit) {
  uint16_t bits[] = {0x7f81, 0xffc1, 0x0001, 0x8000, 0x7fff};
  const Tensor x = from_blob(bits, {5}, bfloat16).to(device());
  const Tensor copy = where(ones({5}, {boolean, device()}), x.clone(), 0).to(cpu);
  EXPECT_TRUE(std::equal(bits, bits + 5, static_cast<const uint16_t*>(copy.data<const void>())));
}

TEST_P(ElementwiseOps, ResultsKeepTheMemoryOrderOfTheirInputs) {
  const Tensor images = counting({2, 3, 5, 4}).permute({0, 3, 1, 2}), bias = counting({4, 1, 1});
  for (const Tensor& result : {relu(images), bias + images, images * images, images > 0, images.to(float16),
                               where(images > 0, images, 0), clamp(images, 0, 1), images + images.contiguous()}) {
    EXPECT_EQ(result.strides(), images.strides());
  }
  EXPECT_TRUE(matches(bias + images, bias + images.contiguous()));
  EXPECT_EQ((-images.slice(1, 0, 2)).strides(), Shape(30, 1, 10, 2));
  EXPECT_TRUE((images.contiguous() + images).is_contiguous());
  EXPECT_TRUE((-bias.expand({2, 4, 3, 5})).is_contiguous());
}

TEST_P(ElementwiseOps, APermutedResultTakesTrackedWritesAndItsGradientAnOptimizerStep) {
  const Tensor weight = counting({2, 3}).requires_grad_();
  const Tensor doubled = weight.t() * 2;
  doubled[1] *= 5;
  doubled.backward(counting({3, 2}));
  EXPECT_HOLDS(weight.grad(), 0, 20, 8, 2, 30, 10);
  optim::SGD({weight}, {.lr = 1}).step();
  EXPECT_HOLDS(weight, 0, -19, -6, 1, -26, -5);
}

TEST_P(ElementwiseOps, ClosenessKnowsInfinitiesAndNan) {
  const Tensor a = values({inf, inf, nan, 1, 1}), b = values({inf, -inf, nan, inf, 1.000001});
  EXPECT_HOLDS(isclose(a, b), 1, 0, 0, 0, 1);
  EXPECT_HOLDS(isclose(a, b, 0, 0, /*equal_nan=*/true), 1, 0, 1, 0, 0);
  EXPECT_HOLDS(isclose(values({1, 3}, uint8), values({2, 1}, uint8), 0, 1), 1, 0);
  EXPECT_FALSE(equal(a, a));
  EXPECT_FALSE(equal(counting({2}), counting({1, 2})));
  EXPECT_TRUE(equal(counting({0}), counting({0})));
  EXPECT_REFUSED(allclose(a, b, -1), value, "allclose", "-1");
  EXPECT_REFUSED(isclose(a, b.to(float64)), dtype, "isclose", "float32", "float64");
}

TEST_P(ElementwiseOps, ClosenessWithNoToleranceTellsLargeIntegersApart) {
  EXPECT_HOLDS(isclose(integers({(1 << 24) + 1, 1 << 24}), integers({1 << 24, 1 << 24}), 0, 0), 0, 1);
}

TEST_P(ElementwiseOps, ATensorOfOneNumberKeepsItsRangeBeside16Bits) {
  const Tensor x = values({0x1p-10, 0, 0.75}, float16), scale = full({}, 65536.0, device());
  EXPECT_EQ((x * scale).dtype(), float16);
  EXPECT_HOLDS(x * scale, 64, 0, 49152);
  EXPECT_HOLDS(x.mul_(scale).div_(full({}, 1 << 17, {.dtype = int64, .device = device()})), 0x1p-11, 0, 0.375);
}

TEST_P(ElementwiseOps, NumbersBeside16BitsAreRoundedOnlyWherePyTorchDoes) {
  EXPECT_HOLDS(values({0.7}, bfloat16) % 0.7, 0);
  EXPECT_HOLDS(fmod(values({0.1}, float16), 0.1), 0);
  const Tensor steps = values({10}, bfloat16).requires_grad_();
  EXPECT_TRUE(holds(grad({sum(pow(0.999, steps))}, {steps})[0], {-0.00099}, {.relative = 0.01}));
}

TEST_P(ElementwiseOps, LikeFactoriesTakeWhatTheOptionsLeaveOpen) {
  const Tensor model = counting({2, 3}, float16);
  EXPECT_TRUE(matches(ones_like(model), ones({2, 3}, {float16, device()})));
  EXPECT_TRUE(matches(full_like(model, 7, {.dtype = int32}), full({2, 3}, 7, {int32, device()})));
  EXPECT_EQ(zeros_like(model, {.device = cpu}).device(), cpu);
  EXPECT_TRUE(empty_like(model, {.requires_grad = true}).requires_grad());
  manual_seed(1);
  const Tensor uniform = rand_like(model), normal = randn_like(model);
  manual_seed(1);
  EXPECT_TRUE(matches(uniform, rand({2, 3}, {float16, device()})));
  EXPECT_TRUE(matches(normal, randn({2, 3}, {float16, device()})));
  EXPECT_REFUSED(rand_like(integers({1})), dtype, "rand_like", "int64");
}

/// An in-place op on `x`, and what it must equal. Both may read `y`.
struct Form {
  const char* name;
  std::function<void(const Tensor& x, const Tensor& y)> in_place;
  std::function<Tensor(const Tensor& x, const Tensor& y)> plain;
};

std::vector<Form> forms() {
  using T = const Tensor&;
  std::vector<Form> all{{"square", [](T x, T) { x.square_(); }, [](T x, T) { return x * x; }},
                        {"power -0.5", [](T x, T) { x.pow_(-0.5); }, [](T x, T) { return pow(x, full_like(x, -0.5)); }},
                        {"cube", [](T x, T) { x.pow_(3); }, [](T x, T) { return x * x * x; }},
                        {"clamp", [](T x, T y) { x.clamp_(y, 2); }, [](T x, T y) { return clamp(x, y, 2); }},
                        {"clamp above", [](T x, T y) { x.clamp_({}, y); }, [](T x, T y) { return clamp(x, {}, y); }},
                        {"clamp below", [](T x, T) { x.clamp_(1); }, [](T x, T) { return clamp(x, 1); }},
                        {"lerp", [](T x, T y) { x.lerp_(y, 0.25); }, [](T x, T y) { return lerp(x, y, 0.25); }},
                        {"lerp by itself", [](T x, T y) { x.lerp_(y, x); }, [](T x, T y) { return lerp(x, y, x); }},
                        {"addcmul", [](T x, T y) { x.addcmul_(x, y, 2); }, [](T x, T y) { return x + 2 * x * y; }},
                        {"addcdiv", [](T x, T y) { x.addcdiv_(y, x, 2); }, [](T x, T y) { return x + 2 * y / x; }}};
  const auto unary = [&](const char* name, T (Tensor::*in_place)() const, Tensor (*plain)(T)) {
    all.push_back({name, [=](T x, T) { (x.*in_place)(); }, [=](T x, T) { return plain(x); }});
  };
  using O = const Operand&;
  const auto binary = [&](const char* name, T (Tensor::*in_place)(O) const, Tensor (*plain)(O, O)) {
    all.push_back({name, [=](T x, T y) { (x.*in_place)(y); }, [=](T x, T y) { return plain(x, y); }});
  };
  unary("neg", &Tensor::neg_, neg);
  unary("abs", &Tensor::abs_, abs);
  unary("sign", &Tensor::sign_, sign);
  unary("floor", &Tensor::floor_, floor);
  unary("ceil", &Tensor::ceil_, ceil);
  unary("round", &Tensor::round_, round);
  unary("trunc", &Tensor::trunc_, trunc);
  unary("exp", &Tensor::exp_, exp);
  unary("expm1", &Tensor::expm1_, expm1);
  unary("log", &Tensor::log_, log);
  unary("log1p", &Tensor::log1p_, log1p);
  unary("log2", &Tensor::log2_, log2);
  unary("sqrt", &Tensor::sqrt_, sqrt);
  unary("rsqrt", &Tensor::rsqrt_, rsqrt);
  unary("reciprocal", &Tensor::reciprocal_, reciprocal);
  unary("sin", &Tensor::sin_, sin);
  unary("cos", &Tensor::cos_, cos);
  unary("erf", &Tensor::erf_, erf);
  unary("tanh", &Tensor::tanh_, tanh);
  unary("sigmoid", &Tensor::sigmoid_, sigmoid);
  unary("relu", &Tensor::relu_, relu);
  binary("add", &Tensor::add_, add);
  binary("sub", &Tensor::sub_, sub);
  binary("mul", &Tensor::mul_, mul);
  binary("div", &Tensor::div_, div);
  binary("floor_divide", &Tensor::floor_divide_, floor_divide);
  binary("remainder", &Tensor::remainder_, remainder);
  binary("pow", &Tensor::pow_, pow);
  return all;
}

WICK_SUITE_ON_EACH_DEVICE(InPlaceForms);

TEST_P(InPlaceForms, GiveThePlainValueAndGradientUnderAnyOverlap) {
  const Tolerance close{1e-12, 1e-12};
  for (const Form& form : forms()) {
    for (const int64_t shift : {0, 1, 8}) {
      for (const bool tracked : {false, true}) {
        SCOPED_TRACE(testing::Message() << form.name << ", shifted by " << shift << (tracked ? ", tracked" : ""));
        const Tensor start = values(Dice(1).several(16, 0.5, 3), float64).requires_grad_(tracked);
        const Tensor twin = start.detach().requires_grad_(tracked), written = start.clone();
        form.in_place(written.narrow(0, 8, 8), written.narrow(0, 8 - shift, 8));
        const Tensor expected =
            cat({twin.narrow(0, 0, 8), form.plain(twin.narrow(0, 8, 8), twin.narrow(0, 8 - shift, 8))});
        ASSERT_TRUE(matches(written, expected, close));
        if (!tracked) continue;
        written.backward(start.detach());
        expected.backward(start.detach());
        ASSERT_TRUE(matches(start.grad(), twin.grad(), close));
      }
    }
  }
}

TEST_P(InPlaceForms, RefuseLeavesAndRepeatedElementsAndSpoilWhatWasSaved) {
  const Tensor y = values({1, 2});
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    EXPECT_REFUSED(form.in_place(leaf({1, 2}), y), autograd, "leaf");
    EXPECT_REFUSED(form.in_place(values({1}).expand({2}), y), value, "overlap");
    const Tensor saved = y.clone(), product = sum(leaf({1, 2}) * saved);
    form.in_place(saved, y);
    EXPECT_REFUSED(product.backward(), autograd, "mul", "modified");
  }
}

/// The allocator keeps what is freed, so a temporary of a size that no other test uses would show as idle memory.
TEST(InPlaceMemory, NoneIsNeededWhenUntracked) {
  const Tensor x = ones({345'678}), y = ones_like(x), half = ones_like(x, {.dtype = float16});
  const size_t idle = detail::host::memory_use().idle;
  for (const Form& form : forms()) form.in_place(x.fill_(1), y);
  half.add_(x).normal_().bernoulli_();
  x.mul_(half).uniform_(-1, 2).normal_(1, 2);
  EXPECT_EQ(detail::host::memory_use().idle, idle);
}

TEST_P(InPlaceForms, KeepTheTargetsDtypeOrRefuse) {
  EXPECT_HOLDS(values({2048}, float16).add_(values({1.0004})), 2050);
  EXPECT_HOLDS(values({1, 2, 3, 4}, uint8).addcmul_(integers({100}), values({3}, int32)), 45, 46, 47, 48);
  EXPECT_HOLDS(integers({-3, 3}).floor_().abs_().clamp_(1, 2), 2, 2);
  EXPECT_REFUSED(integers({1}).exp_(), dtype, "exp_", "float32", "int64");
  EXPECT_REFUSED(integers({1}).clamp_(0.5), dtype, "clamp_", "float32", "int64");
  EXPECT_REFUSED(integers({1}).pow_(-1), value, "pow_", "negative");
  EXPECT_REFUSED(values({1}).lerp_(values({1, 2}), 0.5), shape, "lerp_", "[2]", "[1]");
  EXPECT_REFUSED(values({1}).clamp_({}, {}), value, "clamp_", "bounds");
}

TEST_P(InPlaceForms, RandomFillsKeepToTheirDistributionInAnyLayout) {
  for (const DType dtype : float_dtypes) {
    const Tensor x = empty({128, 64}, {dtype, device()}).t();
    const auto mean_of = [](const Tensor& sample) { return mean(sample.to(float64)).item<double>(); };
    manual_seed(2);
    x.uniform_(-3, 5);
    EXPECT_TRUE(all(logical_and(x >= -3, x < 5)).item<bool>());
    EXPECT_NEAR(mean_of(x), 1, 0.1);
    EXPECT_NEAR(mean_of(square(x.normal_(2, 3) - 2)), 9, 0.6);
    EXPECT_NEAR(mean_of(x.bernoulli_(0.2)), 0.2, 0.02);
    EXPECT_NEAR(mean_of(bernoulli(x.fill_(0.75))), 0.75, 0.02);
    EXPECT_HOLDS(x[0].narrow(0, 0, 2).uniform_(2, 2), 2, 2);
  }
  manual_seed(3);
  const Tensor on_host = empty({50, 3}).uniform_(0.1, 0.7);
  manual_seed(3);
  EXPECT_TRUE(matches(empty({3, 50}, device()).t().uniform_(0.1, 0.7).to(cpu), on_host));
  EXPECT_HOLDS(zeros({2}, {boolean, device()}).bernoulli_(1), 1, 1);
  EXPECT_REFUSED(values({1}).uniform_(2, 1), value, "uniform_", "2", "1");
  EXPECT_REFUSED(values({1}, float16).uniform_(0, 1e6), value, "uniform_", "float16");
  EXPECT_REFUSED(values({1}).normal_(0, -1), value, "normal_", "-1");
  EXPECT_REFUSED(values({1}).bernoulli_(2), value, "bernoulli_", "2");
  EXPECT_REFUSED(bernoulli(tensor({1.5})), value, "bernoulli", "[0, 1]");
}

}  // namespace
}  // namespace wick::test
