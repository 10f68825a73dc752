// conv2d with an epilogue, against its steps one by one: exactly on the same device, and closely on the CPU in float64.

#include <cmath>

#include "examples/classify/resnet.h"
#include "src/cuda/vendor/dnn.h"
#include "src/fusion/pending.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor channels_last(const Tensor& image) { return image.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}); }

/// Eighths from -1 to 1, which every float dtype holds.
Tensor eighths(const Shape& shape) { return randint(-8, 9, shape).to(float64) / 8; }

testing::AssertionResult is_near(const Tensor& actual, const Tensor& expected, double precision) {
  const double scale = std::sqrt(mean(square(expected.to(float64))).item<double>());
  return matches(actual.to(float64), expected.to(float64), {precision, precision * scale});
}

/// bfloat16 has three bits fewer. Both allow for the rounding after each step.
double precision_of(DType dtype) { return dtype == float32 ? 2e-5 : dtype == float16 ? 3e-3 : 8 * 3e-3; }

struct Layer {
  Tensor input, weight, bias, residual, gain, shift, mean, variance;
  Conv2dOptions options;

  Layer(const Shape& image, const Shape& filters, const Conv2dOptions& options)
      : input(eighths(image)),
        weight(eighths(filters)),
        bias(eighths(filters[0])),
        residual(eighths(conv2d(input, weight, {}, options).shape())),
        gain(eighths(filters[0])),
        shift(eighths(filters[0])),
        mean(eighths(filters[0])),
        variance(eighths(filters[0]) + 2),
        options(options) {}

  Tensors learned() const { return {input, weight, bias, residual, gain, shift}; }

  Layer copy(Device device, DType dtype, bool last) const {
    Layer moved = *this;
    for (const auto member : {&Layer::input, &Layer::weight, &Layer::bias, &Layer::residual, &Layer::gain,
                              &Layer::shift, &Layer::mean, &Layer::variance}) {
      moved.*member = (this->*member).detach().to(dtype).to(device).clone();
    }
    if (last) moved.input = channels_last(moved.input);
    return moved;
  }

  Tensor fused(bool training = false) const {
    return conv2d(input, weight, bias, options,
                  {BatchNormArguments{mean, variance, gain, shift, training}, residual, Activation::relu});
  }
  Tensor step_by_step(bool training = false) const {
    return relu(batch_norm(conv2d(input, weight, bias, options), mean, variance, gain, shift, training) + residual);
  }
};

void expect_fused(Device device, const Layer& layer, std::initializer_list<DType> dtypes, bool last = true) {
  for (const DType dtype : dtypes) {
    EXPECT_TRUE(is_near(layer.copy(device, dtype, last).fused(), layer.step_by_step(), precision_of(dtype)))
        << to_string(layer.input.shape()) << to_string(layer.weight.shape()) << to_string(dtype);
  }
}

/// Unlike `matches`, this tells -0 from 0.
bool have_same_bits(const Tensor& actual, const Tensor& expected) {
  const Tensor a = actual.to(cpu).to(float64).contiguous(), b = expected.to(cpu).to(float64).contiguous();
  const auto is_same = [](double x, double y) {
    return (std::isnan(x) && std::isnan(y)) || (x == y && std::signbit(x) == std::signbit(y));
  };
  return actual.dtype() == expected.dtype() && a.shape() == b.shape() &&
         std::equal(a.data<double>(), a.data<double>() + a.numel(), b.data<double>(), is_same);
}

/// Holds several epilogues to the separate ops, on numbers that round at every step.
void expect_bits_of_steps(Device device, Layer layer, DType dtype, bool last) {
  SCOPED_TRACE(to_string(layer.input.shape()) + to_string(layer.weight.shape()) + to_string(dtype));
  for (const auto member : {&Layer::input, &Layer::bias, &Layer::residual, &Layer::gain, &Layer::shift, &Layer::mean}) {
    layer.*member = randn((layer.*member).shape(), float64);
  }
  layer.input[0][0][0][0] = NAN;
  layer.input[-1][-1][-1][-1] = INFINITY;
  layer.gain[1] = 0;  // This channel's results are 0 and -0.
  layer.shift[1] = -0.0;
  layer.residual.select(1, 1).fill_(-0.0);
  const Layer x = layer.copy(device, dtype, last);
  EXPECT_TRUE(have_same_bits(x.fused(), x.step_by_step()));

  const auto plain = [&] { return conv2d(x.input, x.weight, {}, x.options); };
  const auto normed = [&] { return batch_norm(plain(), x.mean, x.variance, x.gain, x.shift); };
  const Shape shape = x.residual.shape();
  const Tensor misaligned = randn({x.residual.numel() + 1}).to(dtype).to(device).slice(0, 1);
  const Tensor rest =
      last ? misaligned.view({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2}) : misaligned.view(shape);
  const std::function<Tensor()> chains[] = {normed, [&] { return clamp(normed(), 0, 6); },
                                            [&] { return clamp(normed() + x.residual, -0.3, 1.7); },
                                            [&] { return clamp(normed(), -1, 0); }, [&] { return plain() + rest; }};
  for (const auto& chain : chains) {
    const int64_t fewest = detail::fusion::fewest_on_cpu.exchange(1);
    const Tensor joined = chain();
    detail::fusion::fewest_on_cpu = fewest;
    set_fusion(false);
    const Tensor separate = chain();
    set_fusion(true);
    EXPECT_TRUE(have_same_bits(joined, separate));
  }
}

WICK_SUITE_ON_EACH_DEVICE(FusedConvolution);

TEST_P(FusedConvolution, HasTheBitsOfItsStepsInEveryKernel) {
  const Layer layers[] = {{{2, 8, 7, 6}, {40, 8, 3, 3}, {.padding = 1}},
                          {{1, 3, 9, 8}, {8, 3, 3, 3}, {.stride = 2, .padding = 1}},
                          {{1, 136, 3, 3}, {16, 136, 3, 3}, {.padding = 1}},  // Blocks split the depth.
                          {{1, 16, 5, 7}, {16, 16, 3, 3}, {.padding = 1}},
                          {{1, 24, 5, 3}, {72, 24, 1, 1}, {}},
                          {{2, 16, 6, 7}, {16, 1, 3, 3}, {.padding = 1, .groups = 16}},
                          {{1, 8, 7, 7}, {8, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 8}},
                          {{2, 4, 4, 4}, {6, 2, 2, 2}, {.groups = 2}},
                          {{1, 16, 4, 6}, {8, 8, 3, 3}, {.padding = 1, .groups = 2}}};
  for (const Layer& layer : layers) {
    for (const DType dtype : {float32, float16, bfloat16}) expect_bits_of_steps(device(), layer, dtype, /*last=*/true);
    expect_bits_of_steps(device(), layer, float32, /*last=*/false);
  }
  for (const DType dtype : {float16, float64}) expect_bits_of_steps(device(), layers[7], dtype, /*last=*/false);
}

TEST_P(FusedConvolution, AgreesWithItsStepsInEveryGeometry) {
  const Layer layers[] = {{{2, 8, 7, 6}, {40, 8, 3, 3}, {.padding = 1}},
                          {{1, 3, 13, 12}, {8, 3, 7, 7}, {.stride = 2, .padding = 3}},
                          {{1, 24, 6, 9}, {8, 24, 2, 3}, {.stride = {2, 1}, .padding = {0, 3}, .dilation = {1, 2}}},
                          {{1, 136, 3, 3}, {16, 136, 3, 3}, {.padding = 1}},
                          {{2, 16, 5, 7}, {40, 16, 3, 3}, {.padding = {0, 2}}},
                          {{2, 4, 4, 4}, {6, 2, 1, 1}, {.groups = 2}}};
  for (const Layer& layer : layers) {
    expect_fused(device(), layer, {float32, float16, bfloat16});
    expect_fused(device(), layer, {float32}, /*last=*/false);
  }
}

TEST_P(FusedConvolution, TakesEachPartAlone) {
  const Layer exact({1, 8, 4, 5}, {8, 8, 3, 3}, {.padding = 1}), x = exact.copy(device(), float16, true);
  const Tensor plain = conv2d(exact.input, exact.weight, {}, exact.options);
  const auto with = [&](const Conv2dEpilogue& epilogue) { return conv2d(x.input, x.weight, {}, x.options, epilogue); };
  EXPECT_TRUE(is_near(with({.residual = x.residual}), plain + exact.residual, 3e-3));
  EXPECT_TRUE(is_near(with({.activation = Activation::relu}), relu(plain), 3e-3));
  EXPECT_TRUE(is_near(with({.activation = Activation::gelu_tanh}), gelu(plain, Approximate::tanh), 3e-3));
  EXPECT_TRUE(is_near(with({.norm = {{x.mean, x.variance}}}), batch_norm(plain, exact.mean, exact.variance), 3e-3));
  EXPECT_TRUE(is_near(conv2d(x.input[0], x.weight, x.bias, x.options,
                             {{{x.mean, x.variance, x.gain, x.shift}}, x.residual[0], Activation::relu}),
                      exact.step_by_step()[0], 3e-3));
  EXPECT_EQ(with({.residual = x.residual.to(float32)}).dtype(), float32);
  x.input[0][0][0][0] = NAN;
  EXPECT_TRUE(std::isnan(with({.activation = Activation::relu})[0][0][0][0].item<float>()));
}

TEST_P(FusedConvolution, HasTheGradientsAndStatisticsOfItsSteps) {
  const Layer layer({3, 4, 5, 4}, {6, 4, 3, 3}, {.padding = 1});
  const Tensor seed = eighths(layer.residual.shape());
  for (const bool training : {true, false}) {
    for (const bool frozen : {false, true}) {
      const Layer exact = layer.copy(cpu, float64, false), actual = layer.copy(device(), float32, frozen);
      const auto gradients = [&](const Layer& x, Tensor (Layer::*pass)(bool) const) {
        const Tensors wanted = frozen ? Tensors{x.input, x.residual} : x.learned();
        for (const Tensor& each : wanted) each.requires_grad_();
        const Tensor result = (x.*pass)(training);
        return grad({result}, wanted, {{seed.to(result.dtype()).to(result.device())}});
      };
      const Tensors expected = gradients(exact, &Layer::step_by_step), found = gradients(actual, &Layer::fused);
      for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(matches(found[i].to(float64), expected[i], {1e-4, 1e-4}));
      EXPECT_TRUE(is_near(actual.variance, exact.variance, 1e-5));
    }
  }
}

TEST_P(FusedConvolution, TrainsThroughANormAndReluWithNoResidual) {
  for (const Shape& image : {Shape{3, 4, 5, 3}, Shape{2, 4, 16, 18}}) {
    const Layer layer(image, {8, 4, 3, 3}, {.padding = 1});
    for (const Tensor& term : {layer.gain, layer.shift}) term[0] = 0;  // One channel lies wholly on ReLU's corner.
    const Tensor seed = eighths(layer.residual.shape());
    const auto both_passes = [&](const Layer& x, bool fused) {
      const Tensors wanted{x.input, x.weight, x.gain, x.shift, x.bias};
      for (const Tensor& each : wanted) each.requires_grad_();
      const BatchNormArguments norm{x.mean, x.variance, x.gain, x.shift, /*training=*/true};
      const Tensor result = fused ? conv2d(x.input, x.weight, x.bias, x.options, {norm, {}, Activation::relu})
                                  : relu(batch_norm(conv2d(x.input, x.weight, x.bias, x.options), x.mean, x.variance,
                                                    x.gain, x.shift, true));
      Tensors all = grad({result}, wanted, {{seed.to(result.dtype()).to(result.device())}});
      all.insert(all.begin(), {result.detach(), x.variance});
      return all;
    };
    for (const DType dtype : {float64, float32, float16, bfloat16}) {
      for (const bool last : {false, true}) {
        SCOPED_TRACE(to_string(image) + to_string(dtype) + (last ? " channels last" : ""));
        const Tensors expected = both_passes(layer.copy(device(), dtype, last), false);
        const Tensors found = both_passes(layer.copy(device(), dtype, last), true);
        for (size_t i = 0; i + 1 < found.size(); ++i) EXPECT_TRUE(is_near(found[i], expected[i], 1e-6)) << i;
        EXPECT_TRUE(matches(found.back(), zeros_like(found.back())));
        if (dtype == float64) {
          EXPECT_TRUE(matches(found.back(), expected.back(), {0, 1e-10}));
        }
      }
    }
  }
}

TEST_P(FusedConvolution, KeptNumbersFollowEachSource) {
  const Layer layer = Layer({1, 8, 3, 3}, {8, 8, 3, 3}, {.padding = 1}).copy(device(), float32, true);
  const auto replay = capture([&] { return layer.fused(); });
  for (int i = 0; i < 3; ++i) replay();
  for (const Tensor& source : {layer.weight, layer.bias, layer.gain, layer.shift, layer.mean, layer.variance}) {
    source.add_(0.5);
    EXPECT_TRUE(is_near(replay(), layer.step_by_step(), 2e-5));
    source.mul_(2);
    EXPECT_TRUE(is_near(layer.fused(), layer.step_by_step(), 2e-5));
  }
  layer.fused(/*training=*/true);
  EXPECT_TRUE(is_near(replay(), layer.step_by_step(), 2e-5));
}

TEST_P(FusedConvolution, FollowsAutocast) {
  const Layer exact({2, 8, 4, 4}, {8, 8, 3, 3}, {.padding = 1});
  for (const bool training : {false, true}) {
    Layer layer = exact.copy(device(), float32, true);
    layer.residual = layer.residual.to(float16);
    const Autocast guard(float16);
    const Tensor result = layer.fused(training);
    EXPECT_EQ(result.dtype(), float16);
    EXPECT_TRUE(is_near(result, exact.step_by_step(training), 3e-3));
  }
}

TEST_P(FusedConvolution, BadInputIsNamedAndMovesNoStatistics) {
  for (const bool training : {false, true}) {
    const Layer good = Layer({2, 2, 3, 3}, {4, 2, 1, 1}, {}).copy(device(), float32, false);
    const Tensor before = good.mean.clone();
    Layer bad = good;
    bad.residual = good.input;
    EXPECT_TRUE(
        throws(ErrorKind::shape, {"conv2d", "residual [2, 2, 3, 3]", "[2, 4, 3, 3]"}, [&] { bad.fused(training); }));
    bad = good;
    bad.gain = ones({3}, device());
    EXPECT_TRUE(throws(ErrorKind::shape, {"conv2d", "[3]", "[4]"}, [&] { bad.fused(training); }));
    bad = good;
    bad.weight = good.weight.to(float64);
    EXPECT_TRUE(throws(ErrorKind::dtype, {"conv2d", "float64"}, [&] { bad.fused(training); }));
    EXPECT_TRUE(matches(good.mean, before));
  }
}

class FusedOnGpu : public OnGpu {};

TEST_F(FusedOnGpu, LargerTilesAgree) {
  const int64_t batch = gpu_is_fake() ? 2 : 72;
  expect_fused(cuda, {{batch, 8, 17, 16}, {136, 8, 3, 3}, {.padding = 1}}, {float16, bfloat16});
  expect_fused(cuda, {{batch, 200, 31, 18}, {56, 200, 1, 1}, {}}, {float16});
  expect_fused(cuda, {{batch, 144, 31, 18}, {24, 144, 1, 1}, {}}, {float16});
  expect_fused(cuda, {{batch, 16, 17, 16}, {104, 16, 1, 1}, {}}, {bfloat16});
}

TEST_F(FusedOnGpu, LargerTilesHaveTheBitsOfTheirSteps) {
  const int64_t batch = gpu_is_fake() ? 2 : 72;
  expect_bits_of_steps(cuda, {{batch, 40, 17, 16}, {136, 40, 1, 1}, {}}, float16, /*last=*/true);
  expect_bits_of_steps(cuda, {{batch, 40, 31, 18}, {40, 40, 1, 1}, {}}, bfloat16, /*last=*/true);
  expect_bits_of_steps(cuda, {{batch, 16, 31, 18}, {24, 16, 1, 1}, {}}, float16, /*last=*/true);
}

TEST_F(FusedOnGpu, CudnnAndAPassOfItsOwnAgree) {
  detail::own_convolutions_come_first = false;
  expect_fused(cuda, {{2, 16, 9, 9}, {24, 16, 3, 3}, {.padding = 1}}, {float32, float16});
  expect_bits_of_steps(cuda, {{2, 16, 9, 9}, {24, 16, 3, 3}, {.padding = 1}}, float16, /*last=*/true);
  detail::own_convolutions_come_first = true;
}

class ResNets : public OnRealGpu {};

TEST_F(ResNets, AgreeWithTheCpuOnSeededWeights) {
  for (const example::ResNetConfig& config : {example::ResNetConfig{{2, 2, 2, 2}, false}, {{3, 4, 6, 3}, true}}) {
    manual_seed(1);
    const NoGrad no_grad;
    const example::ResNet reference{nn::root(), config};
    // These keep the signal alive through the blocks, and make every statistic count.
    for (const auto& [name, value] : reference.state_dict()) {
      if (value.dim() == 4) value.mul_(2);
      if (value.dim() == 1) value.add_(rand(value.shape()) * 0.2 - 0.1);
    }
    reference.eval();
    const Tensor images = channels_last(randn({2, 3, 224, 224})), expected = reference(images);
    for (const DType dtype : {float32, float16}) {
      const example::ResNet net{nn::root({.dtype = dtype, .device = cuda}), config};
      net.load_state_dict(reference.state_dict());
      net.eval();
      const auto step = capture([&](const Tensor& x) { return net(x); });
      for (const int64_t copies : {1, 32}) {
        const Tensor batch = channels_last(cat(Tensors(copies, images.to(cuda).to(dtype)))), first = step(batch);
        EXPECT_TRUE(is_near(first, cat(Tensors(copies, expected)), dtype == float32 ? 1e-4 : 1e-2));
        for (int i = 0; i < 2; ++i) EXPECT_TRUE(matches(step(batch), first));
      }
    }
  }
}

}  // namespace
}  // namespace wick::test
