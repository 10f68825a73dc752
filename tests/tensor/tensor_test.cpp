// The tensor itself: making, viewing, indexing, writing in place, converting and printing.

#include <array>
#include <sstream>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

testing::AssertionResult is(const Tensor& actual, const Shape& shape, const std::vector<double>& elements) {
  if (actual.shape() != shape)
    return testing::AssertionFailure() << "has shape " << actual.shape() << ", not " << shape;
  return holds(actual, elements);
}

WICK_SUITE_ON_EACH_DEVICE(Creation);

TEST_P(Creation, FillsEveryDtype) {
  for (const DType dtype : all_dtypes) {
    const Options options{.dtype = dtype, .device = device()};
    const Tensor one = ones({1, 3}, options);
    EXPECT_EQ(one.dtype(), dtype);
    EXPECT_EQ(one.device(), device());
    EXPECT_TRUE(is(one, {1, 3}, {1, 1, 1}));
    EXPECT_TRUE(is(zeros({}, options), {}, {0}));
    EXPECT_TRUE(is(empty({2, 0}, options), {2, 0}, {}));
    EXPECT_TRUE(matches(zeros_like(one), zeros({1, 3}, dtype)));
    EXPECT_TRUE(matches(ones_like(one.t()), ones({3, 1}, dtype)));
    EXPECT_TRUE(matches(full_like(one, true), one));
    EXPECT_EQ(empty_like(one).device(), device());
  }
}

TEST_P(Creation, TakesTheDtypeFromTheValues) {
  EXPECT_EQ(zeros({2}, device()).dtype(), float32);
  EXPECT_EQ(full({2}, true, device()).dtype(), boolean);
  EXPECT_EQ(full({2}, 7, device()).dtype(), int64);
  EXPECT_EQ(full({2}, 7.5, device()).dtype(), float32);
  EXPECT_EQ(tensor({1.f, 2.f}, device()).dtype(), float32);
  EXPECT_EQ(tensor({1.0, 2.0}, device()).dtype(), float64);
  EXPECT_EQ(tensor({1, 2}, device()).dtype(), int32);
  EXPECT_EQ(tensor(std::vector<uint8_t>{1}, device()).dtype(), uint8);
  EXPECT_TRUE(matches(tensor(std::vector<bool>{true, false}, device()), tensor({true, false})));
  EXPECT_TRUE(matches(tensor({1, 2}, {.dtype = float16, .device = device()}), values({1, 2}, float16)));
  EXPECT_TRUE(is(tensor(3.5, device()), {}, {3.5}));
  EXPECT_TRUE(is(tensor(std::vector<float>{}, device()), {0}, {}));
}

TEST_P(Creation, CopiesTheValues) {
  std::array<float, 3> source{1, 2, 3};
  const Tensor x = tensor(std::span(source), device());
  source[0] = 9;
  EXPECT_HOLDS(x, 1, 2, 3);
}

TEST_P(Creation, ArangeStopsShortOfTheEnd) {
  EXPECT_TRUE(matches(arange(3, device()), integers({0, 1, 2})));
  EXPECT_TRUE(matches(arange(-1, 2, device()), integers({-1, 0, 1})));
  EXPECT_TRUE(matches(arange(1, 8, 3, device()), integers({1, 4, 7})));
  EXPECT_TRUE(matches(arange(5, 0, -2, device()), integers({5, 3, 1})));
  EXPECT_TRUE(matches(arange(2, 2, device()), integers({})));
  EXPECT_TRUE(matches(arange(0, 1, 0.25, device()), values({0, 0.25, 0.5, 0.75})));
  EXPECT_TRUE(matches(arange(2.5, device()), values({0, 1, 2})));
  EXPECT_EQ(arange(0, 1, 0.1, device()).numel(), 10);
  const int64_t large = (int64_t{1} << 60) + 1;
  EXPECT_TRUE(matches(arange(large, large + 2, device()), integers({large, large + 1})));
}

WICK_SUITE_ON_EACH_DEVICE(Views);

TEST_P(Views, ReportTheirLayout) {
  const Tensor x = counting({2, 3, 4});
  EXPECT_EQ(x.strides(), Shape(12, 4, 1));
  EXPECT_EQ(x.dim(), 3);
  EXPECT_EQ(x.numel(), 24);
  EXPECT_EQ(x.size(-1), 4);
  EXPECT_EQ(x.stride(-2), 4);
  EXPECT_EQ(x.permute({2, 0, 1}).strides(), Shape(1, 12, 4));
  EXPECT_EQ(x.slice(2, 1, {}, 2).strides(), Shape(12, 4, 2));
  EXPECT_FALSE(x.transpose(0, 1).is_contiguous());
  EXPECT_TRUE(x.slice(0, 1, 2).transpose(0, 1).is_contiguous()) << "a dimension of size 1 has no say";
  EXPECT_TRUE(x.slice(1, 0, 0).is_contiguous());
}

TEST_P(Views, PickTheRightElements) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(is(x.t(), {3, 2}, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(is(x.transpose(-1, -1), {2, 3}, {0, 1, 2, 3, 4, 5}));
  EXPECT_TRUE(is(x.select(1, -1), {2}, {2, 5}));
  EXPECT_TRUE(is(x.narrow(1, 1, 2), {2, 2}, {1, 2, 4, 5}));
  EXPECT_TRUE(is(x.narrow(1, -1, 1), {2, 1}, {2, 5}));
  EXPECT_TRUE(is(x.t().flatten(), {6}, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(is(x.select(1, 0).unsqueeze(1).expand({2, -1, 2}), {2, 2, 2}, {0, 0, 3, 3, 0, 0, 3, 3}));
  EXPECT_TRUE(is(counting({2, 1, 2}).permute({2, 1, 0}), {2, 1, 2}, {0, 2, 1, 3}));
}

TEST_P(Views, ChangeShapesAsPyTorchDoes) {
  const Tensor x = counting({1, 2, 1, 3}), scalar = counting({});
  EXPECT_EQ(x.squeeze().shape(), Shape(2, 3));
  EXPECT_EQ(x.squeeze(-2).shape(), Shape(1, 2, 3));
  EXPECT_EQ(x.squeeze(1).shape(), x.shape());
  EXPECT_EQ(x.unsqueeze(-1).shape(), Shape(1, 2, 1, 3, 1));
  EXPECT_EQ(x.flatten(1, 2).shape(), Shape(1, 2, 3));
  EXPECT_EQ(x.view({-1, 2}).shape(), Shape(3, 2));
  EXPECT_EQ(x.expand({0, 2, 4, 3}).shape(), Shape(0, 2, 4, 3));
  EXPECT_EQ(scalar.flatten().shape(), Shape(1));
  EXPECT_EQ(scalar.t().shape(), Shape());
  EXPECT_EQ(scalar.squeeze(0).shape(), Shape());
  EXPECT_EQ(counting({0, 4}).reshape({2, -1, 2}).shape(), Shape(2, 0, 2));
  EXPECT_EQ(counting({0, 2, 3}).flatten(1).shape(), Shape(0, 6));
}

TEST_P(Views, SlicesClampTheirBounds) {
  const Tensor x = counting({5});
  EXPECT_HOLDS(x.slice(0, -2), 3, 4);
  EXPECT_HOLDS(x.slice(0, -99, 99, 2), 0, 2, 4);
  EXPECT_HOLDS(x.slice(0, 1, -1, 2), 1, 3);
  EXPECT_HOLDS(x.slice(0, INT64_MIN, INT64_MAX, INT64_MAX), 0);
  EXPECT_TRUE(is(x.slice(0, 4, 2), {0}, {}));
  EXPECT_TRUE(is(x.slice(0, 7, 9), {0}, {}));
}

TEST_P(Views, AliasTheirBaseAndOutliveIt) {
  Tensor x = counting({2, 3});
  const Tensor column = x.t()[1];
  column.fill_(9);
  EXPECT_HOLDS(x, 0, 9, 2, 3, 9, 5);
  x.add_(1);
  x = Tensor();
  EXPECT_HOLDS(column, 10, 10);
}

TEST_P(Views, ReshapeCopiesOnlyWhenItMust) {
  const Tensor x = counting({2, 4});
  x.t().reshape({8}).zero_();
  EXPECT_HOLDS(x, 0, 1, 2, 3, 4, 5, 6, 7);
  x.t().reshape({2, 2, 2})[{0, 1}] = -1;
  x.slice(1, 0, {}, 2).reshape({4})[3] = -2;
  EXPECT_HOLDS(x, 0, -1, 2, 3, 4, -1, -2, 7);
}

TEST_P(Views, CloneAlwaysCopiesAndContiguousOnlyWhenItMust) {
  const Tensor x = counting({2, 2});
  EXPECT_TRUE(x.contiguous().is_same(x));
  EXPECT_TRUE(x.to(device()).is_same(x));
  EXPECT_TRUE(x.to(float32).is_same(x));
  EXPECT_FALSE(x.view({2, 2}).is_same(x));
  const Tensor copy = x.clone(), packed = x.t().contiguous(), spread = x[0].expand({2, 2}).clone();
  x.zero_();
  spread[0] = 7;
  EXPECT_HOLDS(copy, 0, 1, 2, 3);
  EXPECT_HOLDS(packed, 0, 2, 1, 3);
  EXPECT_HOLDS(spread, 7, 7, 0, 1);
  EXPECT_TRUE(packed.is_contiguous());
}

WICK_SUITE_ON_EACH_DEVICE(Indexing);

TEST_P(Indexing, ReadsPositionsRangesNewAxesAndEllipses) {
  const Tensor x = counting({2, 3, 4});
  EXPECT_TRUE(is(x[-1][0], {4}, {12, 13, 14, 15}));
  EXPECT_TRUE(is(x[{1, 2, 3}], {}, {23}));
  EXPECT_TRUE(is(x[{range(), 1, range(1, {}, 2)}], {2, 2}, {5, 7, 17, 19}));
  EXPECT_TRUE(is(x[{ellipsis, -1}], {2, 3}, {3, 7, 11, 15, 19, 23}));
  EXPECT_TRUE(is(x[{0, ellipsis, new_axis, 0}], {3, 1}, {0, 4, 8}));
  EXPECT_TRUE(is(x[{1, 1, ellipsis, 1}], {}, {17}));
  EXPECT_EQ(x[new_axis].shape(), Shape(1, 2, 3, 4));
  EXPECT_EQ(x[range(1, 9)].shape(), Shape(1, 3, 4));
  EXPECT_EQ(x[size_t{1}].shape(), Shape(3, 4));
}

TEST_P(Indexing, AssignsThroughSlicesWithBroadcastingAndConversion) {
  const Tensor x = zeros({3, 3}, device());
  x[0] = 1;
  x[{range(1, {}), range({}, {}, 2)}] = integers({2, 3});
  x[{1, 1}] = tensor(4.0);
  x[2][1] += 5;
  x.t()[0] *= 10;
  EXPECT_HOLDS(x, 10, 1, 1, 20, 4, 3, 20, 5, 3);
  x[1] = values({7, 8, 9}).unsqueeze(0);
  EXPECT_HOLDS(x[1], 7, 8, 9);
}

TEST_P(Indexing, AssigningToANameRebindsIt) {
  const Tensor x = counting({2, 2});
  Tensor row = x[0];
  row = x[1];
  EXPECT_HOLDS(x, 0, 1, 2, 3);
  EXPECT_HOLDS(row, 2, 3);
  x[0] = x[1];
  EXPECT_HOLDS(x, 2, 3, 2, 3);
}

TEST_P(Indexing, MasksReadACopy) {
  const Tensor x = counting({3, 2});
  EXPECT_TRUE(is(x[x > 2], {3}, {3, 4, 5}));
  EXPECT_TRUE(is(x.t()[x.t() > 2], {3}, {4, 3, 5}));
  EXPECT_TRUE(is(x[x > 9], {0}, {}));
  EXPECT_TRUE(is(x[values({1, 0, 1}, boolean)], {2, 2}, {0, 1, 4, 5}));
  Tensor chosen = x[x > 2];
  chosen += 10;
  EXPECT_HOLDS(x, 0, 1, 2, 3, 4, 5);
}

TEST_P(Indexing, AssignsThroughMasks) {
  const Tensor x = counting({3, 2});
  x[x > 3] = -1;
  x[x > 99] = 5;
  EXPECT_HOLDS(x, 0, 1, 2, 3, -1, -1);
  x[x < 0] = values({8, 9});
  x[x < 2] += 20;
  EXPECT_HOLDS(x, 20, 21, 2, 3, 8, 9);
  x[values({1, 0, 1}, boolean)] = values({6, 7});
  x.t()[0][values({0, 1, 0}, boolean)] *= 2;
  EXPECT_HOLDS(x, 6, 7, 4, 3, 6, 7);
  x[values({1, 0, 0}, boolean)] = 0;
  x[x == 7] = x[x == 4];
  EXPECT_HOLDS(x, 0, 0, 4, 3, 6, 4);
}

TEST_P(Indexing, IndexTensorsReadRows) {
  const Tensor x = counting({3, 2});
  EXPECT_TRUE(is(x[integers({2, 0, 2})], {3, 2}, {4, 5, 0, 1, 4, 5}));
  EXPECT_TRUE(is(x[integers({-1, -3})], {2, 2}, {4, 5, 0, 1}));
  EXPECT_TRUE(is(x[values({1, 0}, int32).view({2, 1})], {2, 1, 2}, {2, 3, 0, 1}));
  EXPECT_TRUE(is(x[integers({1})[0]], {2}, {2, 3}));
  EXPECT_TRUE(is(x[integers({})], {0, 2}, {}));
}

TEST_P(Indexing, AssignsThroughIndexTensors) {
  const Tensor x = counting({3, 2});
  x[integers({2, 0})] = values({10, 11, 12, 13}).view({2, 2});
  x[integers({-2})] = 7;
  EXPECT_HOLDS(x, 12, 13, 7, 7, 10, 11);
  x[integers({0, 0, 1})] -= 1;
  EXPECT_TRUE(holds(x, {11, 12, 6, 6, 10, 11})) << "a repeated index counts once, as in PyTorch";
  x[integers({1})] /= 2;
  x[integers({0, 2})] = x[integers({2, 0})];
  EXPECT_HOLDS(x, 10, 11, 3, 3, 11, 12);
  x[integers({1, 2, 0})] = x;
  EXPECT_HOLDS(x, 11, 12, 10, 11, 3, 3);
}

TEST_P(Indexing, AnAssignmentThatNothingCouldSeeThrows) {
  const Tensor x = counting({2, 2});
  EXPECT_THROW((x + 1) = x, Error);
  EXPECT_THROW(x.t().reshape({4}) = 0, Error);
  EXPECT_THROW(x.t().reshape({4})[0] = 9, Error);
  EXPECT_THROW(x[x > 0][0] = 9, Error);
  EXPECT_THROW(x[integers({0})][integers({0})] = 9, Error);
  EXPECT_THROW(x[x > 0][0] += 9, Error);
  EXPECT_THROW((x + 1)[x > 0] = 9, Error);
  EXPECT_HOLDS(x, 0, 1, 2, 3);
  x[0][1] = 9;
  x.detach()[1][0] += 5;
  x[1][integers({1})] *= 2;
  EXPECT_HOLDS(x, 0, 9, 7, 6);
}

WICK_SUITE_ON_EACH_DEVICE(InPlace);

TEST_P(InPlace, KeepsTheStorageAndTheDtype) {
  for (const DType dtype : float_dtypes) {
    Tensor x = counting({2, 2}, dtype);
    const Tensor alias = x.view({4});
    x += values({1, 2}, float64);
    x *= 4;
    x -= integers({2});
    x /= 2;
    EXPECT_TRUE(matches(alias, values({1, 5, 5, 9}, dtype)));
    EXPECT_TRUE(x.add_(1).sub_(2).mul_(x).div_(4).masked_fill_(x > 9, -1).is_same(x));
    EXPECT_HOLDS(alias, 0, 4, 4, -1);
  }
}

TEST_P(InPlace, LeavesTheRestOfTheStorageAlone) {
  for (const DType dtype : all_dtypes) {
    const Tensor x = zeros({3, 4}, {.dtype = dtype, .device = device()});
    x[{range(0, 2), range(1, {}, 2)}].fill_(1);
    x[{2, range(1, 3)}].copy_(ones({2}));
    EXPECT_HOLDS(x, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 1, 0);
  }
}

TEST_P(InPlace, ReadsAnOverlappingSourceBeforeWriting) {
  const Tensor shifted = counting({1000});
  shifted.slice(0, 1).copy_(shifted.slice(0, 0, -1));
  EXPECT_TRUE(matches(shifted.slice(0, 1), counting({999})));

  Tensor x = counting({2, 2});
  x += x.t();
  EXPECT_HOLDS(x, 0, 3, 3, 6);
  x -= x[1];
  EXPECT_HOLDS(x, -3, -3, 0, 0);
  x /= x[{0, 0}];
  x += x;
  EXPECT_HOLDS(x, 2, 2, 0, 0);
  x.copy_(x.t());
  x.copy_(x);
  EXPECT_HOLDS(x, 2, 0, 2, 0);

  const Tensor flags = values({1, 1, 0, 1}, boolean);
  flags.slice(0, 1).masked_fill_(flags.slice(0, 0, -1), false);
  EXPECT_HOLDS(flags, 1, 0, 0, 1);
}

TEST_P(InPlace, RefusesATargetThatOverlapsItself) {
  const Tensor x = counting({2}), repeated = x.expand({3, 2});
  EXPECT_THROW(repeated.add_(1), Error);
  EXPECT_THROW(repeated.copy_(counting({3, 2})), Error);
  EXPECT_HOLDS(x, 0, 1);
  x.expand({1, 2}).add_(1);
  EXPECT_HOLDS(x, 1, 2);
}

WICK_SUITE_ON_EACH_DEVICE(Conversion);

TEST_P(Conversion, JoinsEveryPairOfDtypes) {
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      const double top = from == boolean || to == boolean ? 1 : 100;
      const Tensor x = values({0, 1, 100, 0}, from).view({2, 2});
      EXPECT_TRUE(matches(x.to(to), values({0, 1, top, 0}, to).view({2, 2}))) << from << " to " << to;
      EXPECT_TRUE(holds(x.t().to(cpu, to), {0, top, 1, 0})) << from << " to " << to;
    }
  }
}

TEST_P(Conversion, TruncatesToIntegersAndTestsForZero) {
  EXPECT_HOLDS(values({-2.9, -0.5, 0.5, 2.9}).to(int32), -2, 0, 0, 2);
  EXPECT_HOLDS(integers({-1, 256, 257}).to(uint8), 255, 0, 1);
  EXPECT_HOLDS(values({0, -0.0, 0.25, 256, nan, -inf}).to(boolean), 0, 0, 1, 1, 1, 1);
  EXPECT_HOLDS(integers({256, int64_t{1} << 32}).to(boolean), 1, 1);
}

TEST_P(Conversion, RoundsSixteenBitFloatsToNearestEven) {
  EXPECT_HOLDS(values({2049, 2051, 65519, 65520, 0x1p-24, 0x1p-25, 0x1.8p-24, -inf, nan}).to(float16), 2048, 2052,
               65504, inf, 0x1p-24, 0, 0x1p-23, -inf, nan);
  EXPECT_HOLDS(values({257, 259, 0x1.ffp127, -inf, nan}).to(bfloat16), 256, 260, inf, -inf, nan);
}

TEST_P(Conversion, ReadsItemsAndVectorsInAnyType) {
  const int64_t large = (int64_t{1} << 62) + 1;
  EXPECT_EQ(integers({large}).item<int64_t>(), large);
  EXPECT_EQ((integers({large}) + 2).to_vector<int64_t>(), std::vector{large + 2});
  EXPECT_EQ(values({2.5}, float16).view({1, 1}).item<float>(), 2.5f);
  EXPECT_EQ(values({2.5}).item<int>(), 2);
  EXPECT_TRUE(values({0.5}).item<bool>());
  EXPECT_EQ(counting({2, 2}).t().to_vector<int>(), (std::vector{0, 2, 1, 3}));
  EXPECT_EQ(counting({2}).expand({2, 2}).to_vector<bool>(), (std::vector{false, true, false, true}));
}

WICK_SUITE_ON_EACH_DEVICE(Promotion);

TEST_P(Promotion, FollowsPyTorchsTable) {
  constexpr DType b = boolean, u8 = uint8, i8 = int8, i16 = int16, i32 = int32, i64 = int64, f16 = float16,
                  bf = bfloat16, f32 = float32, f64 = float64;
  // clang-format off
  constexpr DType table[10][10] = {{b,   u8,  i8,  i16, i32, i64, f16, bf,  f32, f64},
                                   {u8,  u8,  i16, i16, i32, i64, f16, bf,  f32, f64},
                                   {i8,  i16, i8,  i16, i32, i64, f16, bf,  f32, f64},
                                   {i16, i16, i16, i16, i32, i64, f16, bf,  f32, f64},
                                   {i32, i32, i32, i32, i32, i64, f16, bf,  f32, f64},
                                   {i64, i64, i64, i64, i64, i64, f16, bf,  f32, f64},
                                   {f16, f16, f16, f16, f16, f16, f16, f32, f32, f64},
                                   {bf,  bf,  bf,  bf,  bf,  bf,  f32, bf,  f32, f64},
                                   {f32, f32, f32, f32, f32, f32, f32, f32, f32, f64},
                                   {f64, f64, f64, f64, f64, f64, f64, f64, f64, f64}};
  // clang-format on
  for (int i = 0; i < 10; ++i) {
    for (int j = 0; j < 10; ++j) {
      const Tensor x = values({1, 1}, all_dtypes[i]), y = values({0, 1}, all_dtypes[j]);
      SCOPED_TRACE(to_string(x.dtype()) + " with " + to_string(y.dtype()));
      EXPECT_EQ(promote_types(x.dtype(), y.dtype()), table[i][j]);
      EXPECT_TRUE(matches(x * y, values({0, 1}, table[i][j])));
      EXPECT_TRUE(matches(cat({x, y}), values({1, 1, 0, 1}, table[i][j])));
      EXPECT_EQ(where(x == y, x, y).dtype(), table[i][j]);
    }
  }
}

TEST_P(Promotion, NumbersCountOnlyByCategory) {
  for (const DType dtype : all_dtypes) {
    const Tensor x = values({1}, dtype);
    EXPECT_EQ((x * true).dtype(), dtype);
    EXPECT_EQ((2 * x).dtype(), dtype == boolean ? int64 : dtype);
    EXPECT_EQ((x + 0.5).dtype(), is_floating_point(dtype) ? dtype : float32);
  }
  const Tensor flags = values({1, 0}, boolean);
  EXPECT_TRUE(matches(where(flags, 1, 2), integers({1, 2})));
  EXPECT_TRUE(matches(where(flags, 0.5, 2), values({0.5, 2})));
  EXPECT_TRUE(matches(clamp(integers({0, 3}), 0.5, 2.5), values({0.5, 2.5})));
  EXPECT_HOLDS(integers({2, 3}) < 2.5, 1, 0);
}

TEST_P(Promotion, TensorsWithNoDimensionsYieldWithinTheirCategory) {
  const auto scalar = [](DType dtype) { return values({2}, dtype)[0]; };
  EXPECT_TRUE(matches(values({3}, float16) * scalar(float64), values({6}, float16)));
  EXPECT_TRUE(matches(scalar(int64) * values({3}, uint8), values({6}, uint8)));
  EXPECT_TRUE(matches(values({3}, int32) * scalar(float64), values({6}, float64)));
  EXPECT_TRUE(matches(values({1}, boolean) * scalar(int32), values({2}, int32)));
  EXPECT_EQ((scalar(float32) + scalar(float64)).dtype(), float64);
  EXPECT_EQ((scalar(float16) + 1.5).dtype(), float16);
}

TEST_P(Promotion, ACpuTensorWithNoDimensionsStandsForANumber) {
  const Tensor product = tensor(2.0) * values({1, 2});
  EXPECT_EQ(product.device(), device());
  product.add_(tensor(1));
  EXPECT_TRUE(matches(product, values({3, 5})));
}

TEST_P(Promotion, ANumberIsNotRoundedToASixteenBitOperand) {
  EXPECT_HOLDS(values({0x1p-10}, float16) * 0x1p20, 1024);
  EXPECT_HOLDS(values({1024}, float16) / 0x1p20, 0x1p-10);
}

WICK_SUITE_ON_EACH_DEVICE(Printing);

/// What `to_string` gives between "tensor(" and the shape.
std::string printed(const Tensor& x) {
  const std::string text = to_string(x);
  return text.substr(7, text.find(", shape=") - 7);
}

TEST_P(Printing, ShowsElementsShapeDtypeAndDevice) {
  const std::string place = ", device=" + to_string(device());
  std::ostringstream stream;
  stream << counting({2, 2}, int64).t();
  EXPECT_EQ(stream.str(), "tensor([[0, 2],\n        [1, 3]], shape=[2, 2], dtype=int64" + place + ")");
  EXPECT_EQ(to_string(counting({0, 3})), "tensor([], shape=[0, 3], dtype=float32" + place + ")");
  EXPECT_EQ(to_string(leaf({1.5})[0]), "tensor(1.5000, shape=[], dtype=float32" + place + ", requires_grad=true)");
  EXPECT_EQ(to_string(Tensor()), "tensor(undefined)");
}

TEST_P(Printing, UsesOneNotationAndOneWidth) {
  EXPECT_EQ(printed(values({1, -20}, bfloat16)), "[  1., -20.]");
  EXPECT_EQ(printed(values({0.5, nan, -inf})), "[0.5000,    nan,   -inf]");
  EXPECT_EQ(printed(values({1e-9, 1e300}, float64)), "[ 1.0000e-09, 1.0000e+300]");
  EXPECT_EQ(printed(values({1, 0}, boolean)), "[ true, false]");
  EXPECT_EQ(printed(values({65}, uint8)), "[65]");
  EXPECT_EQ(printed(integers({INT64_MAX})), "[9223372036854775807]");
  EXPECT_EQ(printed(counting({2, 1, 2}, int32)), "[[[0, 1]],\n\n        [[2, 3]]]");
}

TEST_P(Printing, LeavesOutTheMiddleOfLargeTensors) {
  EXPECT_EQ(printed(counting({2000}, int64)), "[   0,    1,    2, ..., 1997, 1998, 1999]");
  EXPECT_EQ(printed(counting({1}, int64).expand({int64_t{1} << 40})), "[0, 0, 0, ..., 0, 0, 0]");
  std::istringstream lines(printed(counting({1000})));
  for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 80U);
}

WICK_SUITE_ON_EACH_DEVICE(Spelling);

TEST_P(Spelling, OperatorsBroadcastAndTakeNumbersOnEitherSide) {
  const Tensor x = values({1, 2, 4});
  EXPECT_HOLDS(1 + x - x / 2 * x, 1.5, 1, -3);
  EXPECT_HOLDS(8 / -x - (1 - x), -8, -3, 1);
  EXPECT_HOLDS(stack({x == 2, x != 2, (x < 2), x <= 2, (x > 2), x >= 2}), 0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 1,
               0, 1, 1);
  EXPECT_HOLDS(2 < x, 0, 0, 1);
}

TEST_P(Spelling, TheOneLinerWorksAsWritten) {
  const int side = is_emulated() ? 100 : 1000;
  manual_seed(1);
  const float total = reduce_sum(random_normal({side, side}, device())).item<float>();
  manual_seed(1);
  double expected = 0;
  for (const double value : randn({side, side}).to_vector<double>()) expected += value;
  EXPECT_NEAR(total, expected, 0.05);
}

TEST_P(Spelling, ATourOfTheApi) {
  Tensor a = tensor({1.f, 2.f, 3.f, 4.f}).reshape({2, 2}).to(device());
  const Tensor b = zeros({2, 2}), c = ones({4}, float16), d = full({2}, 7, {.dtype = int64, .device = device()});
  EXPECT_HOLDS(b.copy_(a), 1, 2, 3, 4);
  EXPECT_HOLDS(d, 7, 7);
  EXPECT_TRUE(is(a[{range(), range(0, 1)}], {2, 1}, {1, 3}));
  EXPECT_EQ(a.expand({3, 2, 2}).numel(), 12);

  Tensor y = relu(matmul(a, a) + 1) * 2;
  y += a;
  EXPECT_HOLDS(y, 17, 24, 35, 50);
  EXPECT_HOLDS(sum(a), 10);
  EXPECT_HOLDS(sum(a, 0), 4, 6);
  EXPECT_TRUE(is(sum(a, {0, 1}, /*keepdim=*/true), {1, 1}, {10}));
  EXPECT_HOLDS(var(a, 0, /*correction=*/0), 1, 1);
  EXPECT_TRUE(holds(stddev(a), {1.2909944}, {1e-6}));
  EXPECT_TRUE(holds(layer_norm(a, {2}), {-0.99998, 0.99998, -0.99998, 0.99998}, {1e-6}));
  a[a > 2] = 0;
  EXPECT_EQ(a.to_vector<float>(), (std::vector{1.f, 2.f, 0.f, 0.f}));

  Tensor w = ones({2, 2}, device()).requires_grad_();
  sum(w * w).backward();
  {
    NoGrad guard;
    w -= 0.1 * w.grad();
  }
  EXPECT_TRUE(holds(w.detach(), {0.8, 0.8, 0.8, 0.8}, {1e-6}));
  EXPECT_THROW(matmul(a, c), Error);
}

TEST(Devices, AreValues) {
  static_assert(cuda(1) != cuda && cuda(0) == cuda && cpu(3) == cpu);
  EXPECT_EQ(Device::parse("cuda:1"), cuda(1));
  EXPECT_EQ(Device::parse("cuda"), cuda);
  EXPECT_EQ(Device::parse("cpu"), cpu);
  EXPECT_EQ(to_string(cuda), "cuda:0");
  EXPECT_EQ(best_device(), gpu::is_available() ? cuda : cpu);
  const std::vector<DeviceInfo> devices = list_devices();
  EXPECT_EQ(devices.at(0).device, cpu);
  EXPECT_GT(devices.at(0).cores, 0);
  EXPECT_EQ(devices.size() > 1, gpu::is_available());
}

TEST(HostMemory, DataPointsAtTheFirstElementOfAView) {
  const Tensor x = arange(6, float32).view({2, 3});
  x[1].data<float>()[1] = 9;
  EXPECT_HOLDS(x, 0, 1, 2, 3, 9, 5);
  EXPECT_EQ(x.t().data<const void>(), x.data<float>());
}

TEST(HostMemory, ABlobIsSharedWithItsOwnerRowPaddingAndAll) {
  constexpr int height = 2, width = 1, pitch = 4;
  uint8_t pixels[height * pitch] = {1, 2, 3, 99, 4, 5, 6, 99};
  const Tensor frame = from_blob(pixels, {height, width, 3}, {pitch, 3, 1}, uint8);
  frame.add_(10);
  frame.wait();
  pixels[0] = 0;
  EXPECT_HOLDS(frame, 0, 12, 13, 14, 15, 16);
  EXPECT_EQ(pixels[3], 99);
  EXPECT_EQ(pixels[4], 14);
}

}  // namespace
}  // namespace wick::test
