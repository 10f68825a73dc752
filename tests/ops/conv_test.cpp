// Convolution and pooling beyond the op table: layouts, sizes that cross blocks, both routes on a GPU, and bad input.

#include <cmath>
#include <thread>

#include <wick/doctor.h>

#include "src/cuda/cuda_backend.h"
#include "src/cuda/platform/library.h"
#include "src/cuda/vendor/dnn.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

using Tensors = std::vector<Tensor>;
using Op = std::function<Tensor(const Tensors&)>;

/// Gives a switch a value for the length of a scope.
template <class T>
class Setting {
 public:
  Setting(std::atomic<T>& variable, std::type_identity_t<T> value)
      : variable_(variable), old_(variable.exchange(value)) {}
  ~Setting() { variable_ = old_; }

 private:
  std::atomic<T>& variable_;
  T old_;
};

Tensor channels_last(const Tensor& image) { return image.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}); }

/// Eighths from -1 to 1, which every float dtype holds, and whose sums are exact in float32.
Tensor coarse(const Shape& shape) { return randint(-8, 9, shape).to(float64) / 8; }

/// The result, then the gradient of each input.
Tensors both_passes(const Op& op, Tensors inputs) {
  for (Tensor& input : inputs) input = input.detach().requires_grad_();
  const Tensor result = op(inputs);
  manual_seed(1);
  Tensors all = grad({result}, inputs, {{coarse(result.shape()).to(result.dtype()).to(result.device())}});
  all.insert(all.begin(), result.detach());
  return all;
}

/// Holds `op` on this device, in both layouts, to `expected` on the CPU in float64.
void expect_alike(const Op& op, const Op& expected_op, const Tensors& inputs, std::initializer_list<DType> dtypes) {
  const Tensors expected = both_passes(expected_op, inputs);
  for (const DType dtype : dtypes) {
    for (const bool last : {false, true}) {
      SCOPED_TRACE(to_string(inputs[0].shape()) + to_string(dtype) + (last ? " channels last" : ""));
      Tensors moved;
      for (const Tensor& input : inputs) moved.push_back(input.to(dtype).to(here()));
      if (last) moved[0] = channels_last(moved[0]);
      const Tensors actual = both_passes(op, moved);
      for (const int i : {0, 1}) EXPECT_TRUE((last ? actual[i].permute({0, 2, 3, 1}) : actual[i]).is_contiguous());
      const double precision = dtype == float64 ? 1e-12 : dtype == float32 ? 2e-5 : dtype == float16 ? 2e-3 : 1e-2;
      for (size_t i = 0; i < actual.size(); ++i) {
        const double scale = std::sqrt(mean(expected[i] * expected[i]).item<double>());
        EXPECT_TRUE(matches(actual[i].to(float64), expected[i], {precision, precision * scale})) << "array " << i;
      }
    }
  }
}

/// A convolution made of slices and products, with square settings.
Tensor conv2d_by_taps(const Tensors& x, int64_t stride, int64_t padding, int64_t groups) {
  const Tensor padded = pad(x[0], {padding, padding, padding, padding});
  const Shape w = x[1].shape();
  Tensor total = x[2].view({-1, 1, 1});
  for (int64_t row = 0; row < w[2]; ++row) {
    for (int64_t column = 0; column < w[3]; ++column) {
      const Tensor pixels = padded.slice(2, row, padded.size(2) - w[2] + row + 1, stride)
                                .slice(3, column, padded.size(3) - w[3] + column + 1, stride);
      const Tensor weights = x[1].select(3, column).select(2, row).reshape({groups, w[0] / groups, w[1]});
      total = total + matmul(weights, pixels.reshape({pixels.size(0), groups, w[1], -1}))
                          .reshape({-1, w[0], pixels.size(2), pixels.size(3)});
    }
  }
  return total;
}

void expect_convolution(const Shape& input, const Shape& weight, int64_t stride, int64_t padding,
                        std::initializer_list<DType> dtypes = {float32}) {
  const int64_t groups = input[1] / weight[1];
  expect_alike(
      [=](const Tensors& x) {
        return conv2d(x[0], x[1], x[2], {stride, padding, 1, groups});
      },
      [=](const Tensors& x) { return conv2d_by_taps(x, stride, padding, groups); },
      {coarse(input), coarse(weight), coarse(weight[0])}, dtypes);
}

WICK_SUITE_ON_EACH_DEVICE(Convolutions);

TEST_P(Convolutions, LargeOnesAgreeWithProductsOnEitherRoute) {
  if (is_emulated()) return expect_convolution({2, 4, 6, 5}, {6, 2, 3, 3}, 1, 1, {float32, bfloat16});
  for (const bool by_cudnn : {true, false}) {
    if (!by_cudnn && device().is_cpu()) break;
    const Setting route(detail::dnn_is_allowed, by_cudnn), order(detail::own_convolutions_come_first, false);
    expect_convolution({3, 40, 19, 17}, {24, 40, 3, 3}, 1, 1, {float32, float64, float16, bfloat16});
    expect_convolution({1, 3, 47, 41}, {8, 3, 7, 7}, 2, 3);
    expect_convolution({2, 330, 9, 31}, {70, 330, 1, 1}, 1, 0);
    expect_convolution({2, 12, 18, 18}, {12, 1, 3, 3}, 1, 0);
    expect_convolution({1, 2, 21, 22}, {2, 2, 19, 19}, 1, 9);
    expect_convolution({9, 6, 3, 3}, {10, 3, 3, 3}, 1, 0);
  }
}

TEST_P(Convolutions, SmallOnesAgreeInEveryTile) {
  expect_convolution({3, 5, 9, 8}, {7, 5, 3, 3}, 1, 1);
  expect_convolution({2, 34, 5, 4}, {70, 34, 2, 3}, 1, 2);
  expect_convolution({5, 2, 11, 9}, {33, 2, 3, 3}, 2, 0);
}

TEST_P(Convolutions, ThreeByThreeAgreesAtEveryEdge) {
  for (const int64_t padding : {0, 1, 3}) expect_convolution({2, 17, 5, 6}, {16, 17, 3, 3}, 1, padding);
  expect_convolution({1, 16, 1, 1}, {16, 16, 3, 3}, 1, 1);
  expect_convolution({1, 67, 3, 4}, {65, 67, 3, 3}, 1, 1);   // Blocks split the channels.
  expect_convolution({3, 16, 10, 9}, {33, 16, 3, 3}, 1, 1);  // And here the pixels, for the weight's gradient.
  if (!is_emulated()) expect_convolution({128, 32, 14, 14}, {64, 32, 3, 3}, 1, 1);
}

TEST_P(Convolutions, DepthwiseOnesAgree) {
  const std::initializer_list<DType> dtypes = {float32, float16, bfloat16};
  expect_convolution({2, 24, 7, 9}, {24, 1, 3, 3}, 1, 1, dtypes);
  expect_convolution({2, 88, 6, 7}, {88, 1, 3, 3}, 2, 1, dtypes);  // The last slice of the channels is shorter.
  expect_convolution({1, 8, 9, 10}, {8, 1, 7, 7}, 1, 3, dtypes);
  expect_convolution({1, 8, 9, 12}, {8, 1, 5, 5}, 2, 2, {float16});
  expect_convolution({1, 8, 8, 11}, {8, 1, 2, 4}, 3, 5, {float16});
  expect_convolution({3, 8, 22, 21}, {8, 1, 3, 1}, 1, 0, {float32, bfloat16});  // Blocks split a weight's sums.
  expect_convolution({1, 32, 3, 4}, {32, 1, 19, 19}, 1, 9);  // The taps of a whole slice do not fit in shared memory.
}

TEST_P(Convolutions, GroupedOnesAgree) {
  const std::initializer_list<DType> dtypes = {float32, float16, bfloat16};
  expect_convolution({2, 5, 6, 7}, {5, 1, 3, 3}, 1, 1, dtypes);
  expect_convolution({2, 8, 6, 7}, {24, 1, 3, 5}, 2, 1, dtypes);
  expect_convolution({2, 12, 5, 9}, {6, 4, 3, 3}, 1, 2, dtypes);
  expect_convolution({1, 6, 7, 6}, {10, 3, 2, 3}, 2, 0, dtypes);
  expect_convolution({3, 32, 7, 9}, {32, 4, 3, 3}, 1, 1, dtypes);
  expect_convolution({2, 24, 6, 7}, {12, 8, 3, 5}, 2, 1, dtypes);
  expect_convolution({1, 8, 3, 9}, {24, 4, 1, 6}, 1, 0, {float16});
}

TEST_P(Convolutions, DilatedAndTransposedGroupsAgree) {
  const Op ops[] = {
      [](const Tensors& x) { return conv2d(x[0], x[1], x[2], {.padding = 2, .dilation = 2, .groups = 8}); },
      [](const Tensors& x) {
        return conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .dilation = {2, 1}, .groups = 8});
      },
      [](const Tensors& x) { return conv_transpose2d(x[0], x[1], x[2], {.padding = 1, .groups = 8}); },
      [](const Tensors& x) {
        return conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .output_padding = 1, .groups = 8});
      }};
  for (const Op& op : ops)
    expect_alike(op, op, {coarse({2, 8, 6, 7}), coarse({8, 1, 3, 3}), coarse({8})}, {float32, float16});
}

TEST_P(Convolutions, SequencesAgree) {
  for (const int64_t groups : {1, 2, 16}) {
    const Op op = [=](const Tensors& x) {
      return conv1d(x[0], x[1], x[2], {.stride = groups == 16 ? 1 : 2, .padding = 4, .groups = groups});
    };
    const Tensors inputs{coarse({2, 16, 37}), coarse({16, 16 / groups, 9}), coarse({16})};
    const Tensors expected = both_passes(op, inputs);
    for (const DType dtype : {float32, bfloat16}) {
      Tensors moved;
      for (const Tensor& input : inputs) moved.push_back(input.to(dtype).to(device()));
      const Tensors actual = both_passes(op, moved);
      const double precision = dtype == float32 ? 0 : 2e-2;  // The sums of eighths are exact in float32.
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(matches(actual[i].to(float64), expected[i], {precision, precision})) << groups << ", " << i;
      }
    }
  }
}

TEST_P(Convolutions, AnInfinityReachesOnlyWhatReadsItInADepthwiseOne) {
  const Op op = [](const Tensors& x) { return conv2d(x[0], x[1], {}, {.groups = 8}); };
  const Tensor image = ones({1, 8, 4, 7}), weight = ones({8, 1, 3, 3});
  image[0][2][0][6] = INFINITY;
  const Tensors expected = both_passes(op, {image.to(float64), weight.to(float64)});
  for (const Tensor& x : {image, channels_last(image)}) {
    const Tensors actual = both_passes(op, {x.to(device()), weight.to(device())});
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(matches(actual[i].to(float64), expected[i])) << i;
  }
}

TEST_P(Convolutions, NanReachesOnlyThePixelsThatReadIt) {
  const Tensor weight = coarse({16, 16, 3, 3}).to(float32).to(device());
  for (const int64_t place : {2, 3}) {
    const Tensor x = coarse({1, 16, 6, 6}).to(float32).to(device()), expected = zeros(x.shape(), boolean);
    x[0][5][place][place] = NAN;
    expected.slice(2, place - 1, place + 2).slice(3, place - 1, place + 2).fill_(true);
    EXPECT_TRUE(matches(isnan(conv2d(x, weight, {}, {.padding = 1})), expected));
  }
}

TEST_P(Convolutions, Float32IsNotRoundedToTf32) {
  const int64_t channels = is_emulated() ? 8 : 256;
  const Tensor x = full({is_emulated() ? 1 : 16, channels, 8, 8}, 1024.5, device());
  const Tensor identity = eye(channels, device()).view({channels, channels, 1, 1});
  for (const Tensor& image : {x, channels_last(x)}) {
    EXPECT_TRUE(all(conv2d(image, identity) == 1024.5).item<bool>());
    EXPECT_TRUE(all(conv_transpose2d(image, identity) == 1024.5).item<bool>());
  }
}

TEST_P(Convolutions, GradientsRepeatBitForBit) {
  const int64_t size = is_emulated() ? 3 : 24;
  const Tensors inputs{randn({size, size, size, size}, device()), randn({size, size, 3, 3}, device())};
  const Op op = [](const Tensors& x) { return max_pool2d(conv2d(x[0], x[1], {}, {.padding = 1}), 3, {.stride = 1}); };
  const int threads = get_num_threads();
  use_deterministic_algorithms(true);
  const Tensors first = both_passes(op, inputs);
  for (const int count : {1, 3, 200}) {
    set_num_threads(count);
    const Tensors again = both_passes(op, inputs);
    for (size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(matches(again[i], first[i]));
  }
  use_deterministic_algorithms(false);
  set_num_threads(threads);
}

TEST_P(Convolutions, ThreadsConvolveAtOnce) {
  const Tensor weight = ones({4, 4, 2, 2}, device());
  std::vector<std::thread> threads;
  for (int index = 1; index <= 4; ++index) {
    threads.emplace_back([&weight, index] {
      for (int step = 0; step < 5; ++step) {
        const Tensor image = full({2, 4, 4, 4 + step % 2}, 1.0 * index, weight.device());
        EXPECT_TRUE(all(conv2d(image, weight) == 16 * index).item<bool>());
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(Convolutions, NoChannelsLeaveTheBias) {
  EXPECT_HOLDS(conv2d(zeros({1, 0, 2, 3}, device()), zeros({2, 0, 2, 2}, device()), values({5, 7})), 5, 5, 7, 7);
}

TEST_P(Convolutions, BadInputIsNamed) {
  const Tensor x = ones({1, 4, 5, 5}, device()), w = ones({6, 4, 3, 3}, device());
  EXPECT_REFUSED(conv2d(x[0][0], w), shape, "conv2d", "[5, 5]");
  EXPECT_REFUSED(conv2d(x, w, {}, {.groups = 2}), shape, "4 channels", "takes 8");
  EXPECT_REFUSED(conv2d(x, w, {}, {.groups = 4}), shape, "multiple of groups");
  EXPECT_REFUSED(conv2d(x, w, {}, {.groups = 0}), value, "groups", "not 0");
  EXPECT_REFUSED(conv2d(x, w, values({1, 2})), shape, "bias [2]", "[6]");
  EXPECT_REFUSED(conv2d(x, w, {}, {.stride = 0}), value, "stride");
  EXPECT_REFUSED(conv2d(x, w, {}, {.padding = INT64_MAX}), value, "padding");
  EXPECT_REFUSED(conv2d(x, w, {}, {.dilation = 3}), shape, "too small", "more padding");
  EXPECT_REFUSED(conv2d(x, w.to(float64)), dtype, "float64");
  EXPECT_REFUSED(conv_transpose2d(x, w.transpose(0, 1), {}, {.output_padding = 1}), value, "output_padding 1");
  EXPECT_REFUSED(conv_transpose2d(x, w.transpose(0, 1), {}, {.padding = 4}), shape, "less padding");
  EXPECT_REFUSED(max_pool2d(x, 6), shape, "max_pool2d", "window of 6");
  EXPECT_REFUSED(max_pool2d(x, 0), value, "kernel_size");
  EXPECT_REFUSED(avg_pool2d(x, 2, {.padding = 2}), value, "avg_pool2d", "half of kernel_size");
  EXPECT_REFUSED(adaptive_avg_pool2d(x, -1), shape, "not -1");
  EXPECT_REFUSED(interpolate(x, 0), shape, "interpolate", "not 0");
  EXPECT_REFUSED(interpolate(x, 2, {.align_corners = true}), value, "bilinear");
}

class OwnConvolution : public OnEachDevice {};
INSTANTIATE_TEST_SUITE_P(, OwnConvolution, testing::Values(cuda), [](const auto&) { return "cuda"; });

TEST_P(OwnConvolution, ChunksMayEndAnywhereInARowOrAnImage) {
  const Setting route(detail::dnn_is_allowed, false);
  const Setting limit(detail::index_limit, 260);
  expect_convolution({2, 4, 5, 6}, {2, 2, 3, 3}, 1, 2, {float32, float16});
  expect_convolution({1, 3, 1, 90}, {2, 3, 1, 4}, 2, 0, {float32, bfloat16});
}

WICK_SUITE_ON_EACH_DEVICE(Pools);

TEST_P(Pools, NanWins) {
  for (const DType dtype : float_dtypes) {
    const Tensor x = values({1, nan, 3, 2}, dtype).view({1, 1, 2, 2}).detach().requires_grad_();
    const Tensor pooled = max_pool2d(x, 2);
    EXPECT_HOLDS(pooled, nan);
    EXPECT_HOLDS(grad({pooled}, {x})[0], 0, 1, 0, 0);
    EXPECT_TRUE(holds(max_pool2d(channels_last(x.expand({1, 8, 2, 2})), 2), std::vector(8, nan)));
    const Tensor wide = zeros({1, 40, 40}, {dtype, device()});
    wide[0][17][23].fill_(nan);
    EXPECT_HOLDS(max_pool2d(wide, 40), nan);
  }
}

TEST_P(Pools, TheFirstOfEqualValuesTakesTheGradient) {
  for (const int64_t side : {2, 24}) {
    for (const double value : {3.0, -inf}) {
      const Tensor x = full({1, side, side}, value, device()).requires_grad_();
      EXPECT_TRUE(matches(grad({max_pool2d(x, side)}, {x})[0], (counting(x.shape()) == 0).to(float32)));
    }
  }
}

TEST_P(Pools, AWindowThatMissesTheInputGivesMinusInfinityAndNoGradient) {
  const Tensor x = ones({1, 3, 1}, device()).requires_grad_();
  const Tensor pooled = max_pool2d(x, 2, {.stride = 1, .padding = {0, 1}, .dilation = {1, 2}});
  EXPECT_HOLDS(pooled, -inf, -inf);
  EXPECT_HOLDS(grad({sum(pooled)}, {x})[0], 0, 0, 0);
}

TEST_P(Pools, PaddingMayBeHalfOfTheDilatedKernel) {
  const MaxPool2dOptions options{.stride = 1, .padding = 2, .dilation = 2};
  const Tensor x = counting({1, 2, 3}).requires_grad_(), pooled = max_pool2d(x, 3, options);
  EXPECT_HOLDS(pooled, 2, 1, 2, 5, 4, 5);
  EXPECT_HOLDS(grad({sum(pooled)}, {x})[0], 0, 1, 2, 0, 1, 2);
  EXPECT_REFUSED(max_pool2d(x, 3, {.stride = 1, .padding = 3, .dilation = 2}), value, "padding 3", "spans 5");

  // The taps of each window lie on both sides of this image, in the padding.
  const Tensor narrow = counting({1, 1, 2}).requires_grad_();
  const Tensor missed = max_pool2d(narrow, {1, 2}, {.stride = 1, .padding = {0, 2}, .dilation = {1, 4}});
  EXPECT_HOLDS(missed, -inf, -inf);
  EXPECT_HOLDS(grad({sum(missed)}, {narrow})[0], 0, 0);
}

TEST_P(Pools, EveryLayoutAndSizeOfWindowAgrees) {
  const Op ops[] = {
      [](const Tensors& x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); },
      [](const Tensors& x) {
        return max_pool2d(x[0], {7, 10}, {.stride = 1});
      },
      [](const Tensors& x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); },
      [](const Tensors& x) {
        return adaptive_avg_pool2d(x[0], {1, 2});
      },
      [](const Tensors& x) {
        return interpolate(x[0], {5, 13});
      },
      [](const Tensors& x) {
        return interpolate(adaptive_avg_pool2d(x[0], {1, 2}), {7, 15}, {Interpolation::bilinear});
      }};
  for (const Op& op : ops) {
    expect_alike(op, op, {coarse({2, is_emulated() ? 8 : 24, 8, 11})}, {float32, bfloat16});
    expect_alike(op, op, {coarse({1, 5, 8, 11})}, {float64});
  }
}

TEST_P(Pools, WindowsThatCoverEachPixelOnceAgree) {
  const Op op = [](const Tensors& x) { return max_pool2d(x[0], {2, 3}); };
  expect_alike(op, op, {coarse({2, 3, 8, 9})}, {float64, float32, float16});
}

class HugeImages : public OnRealGpu {};

TEST_F(HugeImages, PoolingPassesTwoToThe31) {
  const Tensor x = zeros({1, 1, 65536, 32770}, {float16, cuda});
  x[0][0][65535][32769].fill_(8);
  const Tensor pooled = max_pool2d(x.requires_grad_(), 2);
  EXPECT_EQ(pooled[0][0][32767][16384].item<double>(), 8);
  EXPECT_EQ(avg_pool2d(x.detach(), 2)[0][0][32767][16384].item<double>(), 2);
  const Tensor gradient = grad({pooled}, {x}, {{pooled.detach()}})[0];
  EXPECT_EQ(gradient[0][0][65535][32769].item<double>(), 8);
  EXPECT_EQ(sum(gradient).item<double>(), 8);
}

TEST_F(HugeImages, ConvolutionPassesTwoToThe31OnEitherRoute) {
  const Tensor x = zeros({513, 256, 256, 8}, {float16, cuda}).permute({0, 3, 1, 2});
  x[512][7][255][255].fill_(3);
  for (const bool by_cudnn : {true, false}) {
    const Setting route(detail::dnn_is_allowed, by_cudnn);
    const Tensor y = conv2d(x, ones({64, 8, 1, 1}, {float16, cuda}));
    EXPECT_EQ(y[512][63][255][255].item<double>(), 3);
    EXPECT_EQ(sum(y).item<double>(), 3 * 64);
  }
}

class FirstLayer : public OnRealGpu {};

TEST_F(FirstLayer, Float16IsRoundedOnce) {
  const Tensor images = rand({8, 224, 224, 3}, cuda).to(float16).permute({0, 3, 1, 2});
  const Tensor weight = rand({64, 3, 7, 7}, cuda).to(float16);
  const Conv2dOptions options{.stride = 2, .padding = 3};
  const Tensor exact = conv2d(images.to(float32), weight.to(float32), {}, options);
  EXPECT_LT(amax(abs(conv2d(images, weight, {}, options) - exact) / exact).item<float>(), 1.05 * 0x1p-11);
}

class Tf32 : public OnRealGpu {};

TEST_F(Tf32, TheSwitchHoldsFromTheNextOp) {
  for (const auto vendor : {detail::Vendor::cublas_lt, detail::Vendor::cudnn}) {
    if (!detail::vendor_library(vendor).usable()) GTEST_SKIP() << detail::vendor_library(vendor).problem;
  }
  const Tensor square = full({2048, 2048}, 1024.25, cuda), identity = eye(2048, cuda);
  const Tensor image = square.view({16, 32, 32, 256}).permute({0, 3, 1, 2});
  const Tensor filters = eye(256, cuda).view({256, 256, 1, 1});
  const Setting order(detail::own_convolutions_come_first, false);
  const bool has_tf32 = gpu::list_cards().at(0).capability >= 80;
  for (const bool allowed : {false, true, false}) {
    set_allow_tf32(allowed);
    const double expected = allowed && has_tf32 ? 1024 : 1024.25;
    EXPECT_TRUE(all(matmul(square, identity) == expected).item<bool>()) << allowed;
    EXPECT_TRUE(all(conv2d(image, filters) == expected).item<bool>()) << allowed;
  }
}

}  // namespace
}  // namespace wick::test
