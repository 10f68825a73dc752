// Products and channels-last convolutions with packed weights, and the copies of those weights that are kept.

#include "tests/cpu/arrays.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

WICK_ON_EACH_INSTRUCTION_SET(PackedWeights);

/// Their sums are exact in any order.
Tensor whole_numbers(const Shape& shape) { return randint(-3, 4, shape).to(float32); }

/// Expects the same bits from a weight's first use, from its kept copy, and on any number of threads.
Tensor repeated(const std::function<Tensor()>& compute) {
  const int usual = get_num_threads();
  set_num_threads(1);
  Tensor first = compute();
  evaluate({first});
  for (const int threads : {2, 5}) {
    set_num_threads(threads);
    EXPECT_TRUE(matches(compute(), first)) << "on " << threads << " threads";
  }
  set_num_threads(usual);
  return first;
}

struct Filtering {
  Shape image, weight;
  Conv2dOptions options;
};

const Filtering filterings[] = {
    {{2, 5, 3, 5}, {21, 5, 1, 1}, {}},                           // Rows and columns end within a patch.
    {{1, 330, 1, 2}, {70, 330, 1, 1}, {}},                       // Two steps of the depth.
    {{2, 3, 9, 11}, {8, 3, 7, 7}, {.stride = 2, .padding = 3}},  // A block of rows spans two images.
    {{1, 41, 4, 5}, {9, 41, 3, 3}, {.padding = 1}},              // A step ends within a tap.
    {{1, 4, 6, 7}, {3, 4, 2, 3}, {.stride = {1, 2}, .padding = {0, 4}, .dilation = 2}},
    {{1, 6, 5, 4}, {16, 6, 1, 1}, {.stride = 2}},
    {{1, 2, 3, 3}, {4, 2, 1, 1}, {.stride = 2, .padding = 1}},     // As large as its input, but not pointwise.
    {{2, 19, 4, 9}, {19, 1, 3, 3}, {.padding = 1, .groups = 19}},  // Depthwise.
    {{1, 72, 7, 6}, {72, 1, 5, 2}, {.stride = 2, .padding = {2, 5}, .dilation = {1, 2}, .groups = 72}},
    {{2, 32, 9, 9}, {32, 32, 3, 3}, {.padding = 1}},  // Winograd's method, with tiles that jut out.
    {{1, 32, 6, 58}, {80, 32, 3, 3}, {}},             // The same, in several blocks of each kind.
};

Tensor in_float64(const Tensor& image, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  return conv2d(image.contiguous().to(float64), weight.to(float64), bias.to(float64), options).to(float32);
}

TEST_P(PackedWeights, ConvolveExactly) {
  for (const auto& [image, filters, options] : filterings) {
    SCOPED_TRACE(to_string(image) + " by " + to_string(filters));
    const Tensor x = to_channels_last(whole_numbers(image)), weight = whole_numbers(filters);
    const Tensor bias = whole_numbers(filters[0]);
    const Conv2dOptions& settings = options;
    EXPECT_TRUE(
        matches(repeated([&] { return conv2d(x, weight, bias, settings); }), in_float64(x, weight, bias, options)));
  }
}

TEST_P(PackedWeights, GiveAnEpilogueTheBitsOfItsOps) {
  for (const Filtering& each : filterings) {
    SCOPED_TRACE(to_string(each.image) + " by " + to_string(each.weight));
    const Tensor x = to_channels_last(randn(each.image)), weight = randn(each.weight);
    const Tensor numbers = rand({4, each.weight[0]}) + 0.5, plain = conv2d(x, weight, {}, each.options);
    const Tensor residual = to_channels_last(randn(plain.shape()));
    residual[0][0].fill_(NAN);
    const auto finished = [&](const Tensor& y) {
      return clamp(batch_norm(y, numbers[0], numbers[1], numbers[2], numbers[3]) + residual, -1, 2);
    };
    evaluate({plain, numbers, residual});
    const Tensor fused = finished(conv2d(x, weight, {}, each.options));
    EXPECT_TRUE(matches(fused, finished(plain)));
  }
}

TEST_P(PackedWeights, KeepAnInfinityOutOfWinogradsTransforms) {
  const Tensor x = to_channels_last(whole_numbers({2, 32, 9, 9})), weight = whole_numbers({32, 32, 3, 3}).abs() + 1;
  const Tensor bias = zeros(32);
  x[1][5][4][4].fill_(INFINITY);
  const Tensor result = conv2d(x, weight, bias, {.padding = 1});
  EXPECT_EQ(sum(isinf(result)).item<int64_t>(), 9 * 32);
  EXPECT_TRUE(matches(result, in_float64(x, weight, bias, {.padding = 1})));
}

TEST_P(PackedWeights, GiveALinearLayerTheBitsOfItsFirstCall) {
  const Tensor short_rows = randn({13, 330}), long_rows = randn({20, 1024}).narrow(1, 0, 64);
  const Tensor weight = randn({70, 330}), turned = randn({64, 260}).t(), bias = randn(70);
  EXPECT_TRUE(matches(repeated([&] { return linear(short_rows, weight, bias); }), matmul(short_rows, weight.t()) + bias,
                      {0, 1e-4}));
  EXPECT_TRUE(matches(repeated([&] { return linear(long_rows, turned); }), matmul(long_rows, turned.t())));
}

TEST(KeptPackedWeights, FollowEveryWrite) {
  const Tensor x = whole_numbers({13, 128}), image = to_channels_last(whole_numbers({1, 128, 2, 2}));
  Tensor weight = whole_numbers({128, 128, 1, 1});
  const auto check = [&] {
    const Tensor matrix = weight.view({128, 128});
    for (int use = 0; use < 3; ++use) {
      EXPECT_TRUE(matches(linear(x, matrix), matmul(x, matrix.t())));
      EXPECT_TRUE(matches(conv2d(image, weight), in_float64(image, weight, zeros(128), {})));
    }
  };
  check();
  weight.mul_(2);
  check();
  weight[5].fill_(7);
  check();
  float* elements = weight.data<float>();
  check();
  elements[3] = 9;
  check();
}

TEST(KeptPackedWeights, TakeMemoryOnlyForAWeightThatStaysTheSame) {
  const Tensor x = ones({13, 256});
  const auto in_use = [] { return detail::host::memory_use().in_use; };
  const size_t before = in_use();
  constexpr size_t bytes = 128 * 256 * sizeof(float);
  {
    const Tensor weight = ones({128, 256});
    for (int step = 0; step < 3; ++step) {
      weight.add_(1);
      evaluate({linear(x, weight)});
    }
    EXPECT_EQ((in_use() - before) / bytes, 1U);
    for (int call = 0; call < 3; ++call) evaluate({linear(x, weight)});
    EXPECT_EQ((in_use() - before) / bytes, 2U);
  }
  EXPECT_EQ(in_use(), before);
}

}  // namespace
}  // namespace wick::test
