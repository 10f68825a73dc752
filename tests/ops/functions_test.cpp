// The rarer elementwise ops, where the op table does not reach: extreme values, bits, operators and refusals.

#include <cfloat>
#include <cmath>
#include <sstream>
#include <thread>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(Functions);

TEST_P(Functions, KeepTheirDigitsAtTheEndsOfTheirRanges) {
  const Tolerance close{.relative = 1e-6};
  EXPECT_TRUE(holds(sinh(values({89, -1e-30})), {std::sinh(89.0), -1e-30}, close));
  EXPECT_TRUE(holds(acosh(values({1 + 0x1p-23, 0x1p100})), {std::acosh(1 + 0x1p-23), 101 * M_LN2}, close));
  EXPECT_TRUE(holds(hypot(values({3e30, 3e-30}), values({4e30, 4e-30})), {5e30, 5e-30}, close));
  EXPECT_TRUE(holds(logsigmoid(values({50, -1e30})), {-std::exp(-50.0), -1e30}, close));
  EXPECT_TRUE(holds(logit(values({0, 1}), 1e-9), {std::log(1e-9), -std::log(1e-9)}, close));
  EXPECT_TRUE(holds(erfc(erfinv(values({1 - 0x1p-53}, float64))), {0x1p-53}, {.relative = 1e-12}));
  EXPECT_HOLDS(log10(values({1, 1000, 1e9}, float64)), 0, 3, 9);
  EXPECT_HOLDS(exp2(values({-3, 10, 127})), 0.125, 1024, 0x1p127);
}

TEST_P(Functions, AsinhKeepsItsDigitsAtEverySize) {
  const Tensor sizes = cat({linspace(0, 3, 30001), exp2(linspace(-120, 127.9, 30001))}), x = cat({sizes, -sizes});
  EXPECT_TRUE(matches(asinh(x.to(device())), asinh(x.to(float64)).to(float32), {.relative = 4e-7}));
  EXPECT_HOLDS(asinh(values({inf, -inf, nan})), inf, -inf, nan);
  EXPECT_HOLDS(1 / asinh(values({0.0, -0.0})), inf, -inf);
}

TEST_P(Functions, HaveGradientsWhereTheirPartsHaveNone) {
  const auto slopes = [](const std::vector<double>& at, Tensor (*function)(const Tensor&)) {
    const Tensor x = leaf(at);
    sum(function(x)).backward();
    return x.grad();
  };
  EXPECT_HOLDS(slopes({1e30, -inf}, [](const Tensor& x) { return elu(x); }), 1, 0);
  EXPECT_HOLDS(slopes({1e30, -1e30}, mish), 1, 0);
  EXPECT_HOLDS(slopes({0, 3, 6}, relu6), 0, 1, 0);
  EXPECT_HOLDS(slopes({0, -2}, lgamma), -inf, nan);
  EXPECT_HOLDS(slopes({nan, inf, 2}, [](const Tensor& x) { return nan_to_num(x); }), 0, 0, 1);
  EXPECT_HOLDS(slopes({nan, nan}, [](const Tensor& x) { return nanmean(x); }), 0, 0);
  EXPECT_HOLDS(slopes({-inf}, [](const Tensor& x) { return logaddexp(x, x); }), 1);
  EXPECT_HOLDS(slopes({0, 0}, [](const Tensor& x) { return normalize(x, 2, 0, 0.5); }), 2, 2);
}

TEST_P(Functions, NanToNumUsesTheLimitsOfTheDtype) {
  EXPECT_HOLDS(nan_to_num(values({nan, inf, -inf}, float16)), 0, 65504, -65504);
  EXPECT_HOLDS(nan_to_num(values({nan, inf}, bfloat16), 2), 2, 0x1.fep127);
  EXPECT_HOLDS(nan_to_num(values({nan, inf, -inf}, float64), 0.1, {}, -0.1), 0.1, DBL_MAX, -0.1);
}

TEST_P(Functions, ShiftsMoveEveryBitOutPastTheWidth) {
  for (const DType dtype : {int8, int16, int32, int64}) {
    const double width = 8.0 * element_size(dtype);
    const Tensor x = values({-5, -5, -5, -5, 5}, dtype), counts = values({1, width - 1, width, -1, 100}, dtype);
    EXPECT_HOLDS(x << counts, -10, -std::exp2(width - 1), 0, 0, 0);
    EXPECT_HOLDS(x >> counts, -3, -1, -1, -1, 0);
    EXPECT_HOLDS(x.slice(0, 1) >> 257, -1, -1, -1, 0);
    EXPECT_HOLDS(~x, 4, 4, 4, 4, -6);
  }
  EXPECT_HOLDS(values({200}, uint8) >> 1, 100);
  EXPECT_HOLDS(values({200}, uint8) << 256, 0);
  EXPECT_HOLDS(~values({200}, uint8), 55);
}

TEST_P(Functions, OperatorsWorkOnMasksAndIntegers) {
  const Tensor a = values({-1, -1, 1, 1}), mask = values({0, 1, 0, 1}, boolean), n = integers({5, -7});
  EXPECT_TRUE(matches((a > 0) & ~mask, values({0, 0, 1, 0}, boolean)));
  EXPECT_TRUE(matches((a > 0) | mask, values({0, 1, 1, 1}, boolean)));
  EXPECT_TRUE(matches(true ^ mask ^ (a > 0), values({1, 0, 0, 1}, boolean)));
  EXPECT_TRUE(matches(mask & 3, integers({0, 1, 0, 1})));
  EXPECT_HOLDS(n % 3, 2, 2);
  EXPECT_HOLDS(fmod(n, 3), 2, -1);
  EXPECT_HOLDS(1 << abs(n), 32, 128);
  std::ostringstream text;
  text << (n << 1) << 1;
  EXPECT_EQ(text.str(), to_string(n * 2) + "1");
}

TEST_P(Functions, AssigningOperatorsWriteInPlace) {
  Tensor n = integers({1, 2, 3, 4}), mask = n > 2;
  const Tensor alias = n;
  (n <<= 2) |= 1;
  n[0] ^= 6;
  n[mask] &= 12;
  n >>= integers({0, 1, 0, 0});
  n %= 7;
  EXPECT_HOLDS(alias, 3, 4, 5, 0);
  mask ^= n > 3;
  EXPECT_HOLDS(mask, 0, 1, 0, 1);
  EXPECT_REFUSED(mask |= n, dtype, "bitwise_or_", "int64", "boolean");
  EXPECT_REFUSED(n[mask] %= 2.5, dtype, "remainder_", "float32");
  EXPECT_REFUSED(n.clone() &= 1, value, "bitwise_and_");
}

TEST_P(Functions, RefuseWhatHasNoMeaning) {
  const Tensor x = counting({2, 3}), n = integers({1, 2}), mask = n > 1;
  EXPECT_REFUSED(x & x, dtype, "bitwise_and", "float32");
  EXPECT_REFUSED(~x, dtype, "bitwise_not", "float32");
  EXPECT_REFUSED(n << 0.5, dtype, "bitwise_left_shift", "float32");
  EXPECT_REFUSED(mask >> mask, dtype, "bitwise_right_shift", "boolean");
  EXPECT_REFUSED(fmod(n, n - 1).to_vector<int64_t>(), value, "fmod", "zero");
  EXPECT_REFUSED(xlogy(1, 2), value, "xlogy", "number");
  EXPECT_REFUSED(hardtanh(x, 2, 1), value, "hardtanh", "min_val");
  EXPECT_REFUSED(hardtanh(n.to(uint8)), value, "hardtanh", "uint8");
  EXPECT_REFUSED(glu(x), shape, "glu", "[2, 3]", "even");
  EXPECT_REFUSED(prelu(x, counting({2})), shape, "prelu", "[2]", "3 channels");
  EXPECT_REFUSED(smooth_l1_loss(x, x, Reduction::mean, -1), value, "smooth_l1_loss", "beta");
  EXPECT_REFUSED(kl_div(counting({3, 1}), counting({3})), shape, "kl_div", "[3, 1]");
}

TEST_P(Functions, BinaryCrossEntropyTakesOnlyProbabilities) {
  const Tensor good = values({0, 1});
  EXPECT_HOLDS(binary_cross_entropy(good, values({1, 1}), {.reduction = Reduction::none}), 100, 0);
  EXPECT_HOLDS(binary_cross_entropy(good, good, {.weight = values({nan})}), nan);
  EXPECT_HOLDS(binary_cross_entropy(values({}), values({})), nan);
  for (const double odd : {-1e-9, 1.001, nan, inf}) {
    const Tensor bad = values({0.5, odd});
    EXPECT_REFUSED(binary_cross_entropy(bad, good).item<float>(), value, "binary_cross_entropy", "[0, 1]");
    EXPECT_REFUSED(binary_cross_entropy(good, bad, {.weight = good}).item<float>(), value, "[0, 1]");
  }
  EXPECT_REFUSED(binary_cross_entropy(good, good, {.pos_weight = good}), value, "pos_weight");
}

class DenormalsOnTheCpu : public testing::Test {
 protected:
  void TearDown() override {
    set_flush_denormal(false);
    set_num_threads(threads_);
  }

  /// How many of the elements are not 0, by their bits.
  static int64_t survivors(const Tensor& floats) {
    return count_nonzero(from_blob(floats.data<void>(), floats.shape(), int32)).item<int64_t>();
  }

  static constexpr int64_t count = 1 << 20;
  const Tensor small = full({count}, FLT_MIN);

 private:
  int threads_ = get_num_threads();
};

TEST_F(DenormalsOnTheCpu, AreFlushedInEveryThreadButNotInTheProgram) {
  set_num_threads(5);
  ASSERT_TRUE(set_flush_denormal(true));
  EXPECT_TRUE(is_flush_denormal_enabled());
  EXPECT_EQ(survivors(small / 4), 0);
  std::thread([&] { EXPECT_EQ(survivors(small[0] / 4), 0); }).join();
  const volatile float own = FLT_MIN;
  EXPECT_GT(own / 4, 0);
  set_flush_denormal(false);
  EXPECT_EQ(survivors(small / 4), count);
}

TEST_F(DenormalsOnTheCpu, FollowTheSwitchAsOfEachOpsCall) {
  Tensor kept;
  std::thread([&] { kept = small / 4; }).join();
  set_flush_denormal(true);
  const Tensor flushed = small / 4;
  EXPECT_EQ(survivors(kept), count);
  set_flush_denormal(false);
  EXPECT_EQ(survivors(flushed), 0);
}

}  // namespace
}  // namespace wick::test
