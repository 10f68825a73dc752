// int8 and int16, which most kernels compute as int32. The op table has their ordinary values; here are the extremes.

#include <wick/fusion.h>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(ShortIntegers);

TEST_P(ShortIntegers, ComeFromAndGoToTheirOwnTypes) {
  std::vector<int8_t> bytes{-128, -1, 127};
  std::vector<int16_t> words{-32768, -1, 32767};
  EXPECT_EQ(tensor(bytes, device()).to_vector<int8_t>(), bytes);
  EXPECT_EQ(from_blob(words.data(), {3}).to(device()).to_vector<int16_t>(), words);
  EXPECT_EQ(from_blob(bytes.data(), {3}).dtype(), int8);
  EXPECT_EQ(from_blob(words.data(), {3}, bfloat16).dtype(), bfloat16);
  EXPECT_EQ(tensor(bytes, device())[0].item<int>(), -128);
  EXPECT_EQ(to_string(tensor(bytes)), "tensor([-128,   -1,  127], shape=[3], dtype=int8, device=cpu)");
  EXPECT_HOLDS(arange(-2, 2, {int8, device()}), -2, -1, 0, 1);
  EXPECT_EQ(amin(randint(-128, 128, {20000}, {int8, device()})).item<int>(), -128);
  EXPECT_REFUSED(randint(129, {1}, {int8, device()}), value, "randint", "int8");
  EXPECT_REFUSED(full({1}, 128, {int8, device()}), value, "full", "128", "int8");
  EXPECT_REFUSED(full({1}, -32769, {int16, device()}), value, "full", "-32769", "int16");
}

TEST_P(ShortIntegers, WrapAsTwosComplement) {
  const Tensor x = values({-128, -1, 100, 127}, int8);
  EXPECT_HOLDS(x + x, 0, -2, -56, -2);
  EXPECT_HOLDS(abs(x), -128, 1, 100, 127);
  EXPECT_HOLDS(floor_divide(x, -1), -128, 1, -100, -127);
  EXPECT_HOLDS(maximum(x, 200), -56, -1, 100, 127);
  EXPECT_HOLDS(x < 200, 1, 1, 1, 1);
  EXPECT_HOLDS(x + values({255, 255, 255, 255}, uint8), 127, 254, 355, 382);
  EXPECT_HOLDS(x.to(int16) * 512, 0, -512, -14336, -512);
  EXPECT_HOLDS(values({-129.5, -0.5, 200, 40000}).to(int8), 127, 0, -56, 64);
  EXPECT_HOLDS(values({-129.5, -0.5, 200, 40000}).to(int16), -129, 0, 200, -25536);
  EXPECT_HOLDS(matmul(x, x.unsqueeze(1).expand({4, 2})), 18, 18);
  EXPECT_HOLDS(linear(x.view({2, 2}), x.view({2, 2}), x.slice(0, 2)), 101, 0, -27, -112);
}

TEST_P(ShortIntegers, AddUpAtRepeatedIndices) {
  for (const DType dtype : {int8, int16}) {
    for (const int64_t rows : {2, 4000}) {
      const Tensor terms = full({300}, -125, {dtype, device()});
      const Tensor sums = index_add(ones({rows}, {dtype, device()}), 0, ones({300}, {int64, device()}), terms);
      EXPECT_HOLDS(sums.slice(0, 0, 2), 1, dtype == int8 ? -123.0 : 28037.0);
    }
  }
}

TEST_P(ShortIntegers, KeepTheirSignsInFusedFormulas) {
  for (const DType dtype : {int8, int16}) {
    for (const int64_t length : {1 << 17, (1 << 16) + 1}) {
      const Tensor wide = (arange(length, device()) * 77).to(dtype).to(int32), x = wide.to(dtype);
      for (const DType real : {float32, bfloat16}) {
        const Tensor expected = wide.to(real) * 0.5 + 1;
        EXPECT_TRUE(equal(x.to(real) * 0.5 + 1, expected)) << dtype << " as " << real;
      }
    }
  }
}

// A GPU has a kernel of its own for this many contiguous bytes.
TEST_P(ShortIntegers, AndOtherBytesInLongRunsGiveWhatInt32Gives) {
  const Tensor count = arange(1 << 18, {int32, cpu});
  for (const DType dtype : {int8, uint8, boolean}) {
    const Tensor a = (count & (dtype == boolean ? 1 : 255)).to(dtype), b = (count >> 8).to(dtype);
    const Tensor x = a.to(device()), y = b.to(device()), wide_a = a.to(int32), wide_b = b.to(int32);
    for (const auto op : {add, mul, minimum, lt, bitwise_xor}) {
      const Tensor actual = op(x, y).to(cpu);
      EXPECT_TRUE(equal(actual, op(wide_a, wide_b).to(actual.dtype()))) << dtype;
    }
    EXPECT_TRUE(equal((~x).to(cpu), ~a)) << dtype;
    EXPECT_TRUE(equal((-3 < x).to(cpu), -3 < wide_a)) << dtype;
  }
}

TEST_P(ShortIntegers, AreNotMistakenFor16BitFloats) {
  const Tensor logits = values({-3, 1, 2}, int16).view({1, 3});
  EXPECT_TRUE(matches(cross_entropy(logits.to(float32), integers({0})),
                      cross_entropy(logits.to(int32).to(float32), integers({0}))));
}

}  // namespace
}  // namespace wick::test
