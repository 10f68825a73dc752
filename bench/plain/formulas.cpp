// Formulas of many small ops, and the single ops that are measured on the CPU. The twin is
// bench/peers/plain_formulas.py.

#include <numbers>

#include "bench/plain/workload.h"

namespace bench::plain {
namespace {

Tensor normal_cdf(const Tensor& x) { return 0.5 * (1 + erf(x / std::numbers::sqrt2)); }

Tensor sigmoid_focal_loss(const Tensor& inputs, const Tensor& targets) {
  constexpr double alpha = 0.25, gamma = 2;
  const Tensor p = sigmoid(inputs);
  const Tensor ce_loss = binary_cross_entropy_with_logits(inputs, targets, {.reduction = Reduction::none});
  const Tensor p_t = p * targets + (1 - p) * (1 - targets);
  Tensor loss = ce_loss * pow(1 - p_t, gamma);
  const Tensor alpha_t = alpha * targets + (1 - alpha) * (1 - targets);
  loss = alpha_t * loss;
  return sum(loss);
}

Tensor many_floats(Device device, bool tiny) { return randn({tiny ? 1000 : 1 << 25}, device); }

}  // namespace

Workload black_scholes(Device device, bool tiny) {
  const int64_t count = tiny ? 1000 : 1 << 24;
  const Tensor price = empty({count}, device).uniform_(5, 30);
  const Tensor strike = empty({count}, device).uniform_(1, 100);
  const Tensor years = empty({count}, device).uniform_(0.25, 10);
  const auto step = [=] {
    constexpr double rate = 0.02, volatility = 0.3;
    const Tensor spread = volatility * sqrt(years);
    const Tensor d1 = (log(price / strike) + (rate + 0.5 * volatility * volatility) * years) / spread;
    const Tensor d2 = d1 - spread;
    const Tensor discounted = strike * exp(-rate * years);
    const Tensor call = price * normal_cdf(d1) - discounted * normal_cdf(d2);
    const Tensor put = discounted * normal_cdf(-d2) - price * normal_cdf(-d1);
    return Results{call, put};
  };
  return {{{"price", price}, {"strike", strike}, {"years", years}}, step};
}

Workload stencil(Device device, bool tiny) {
  const int64_t side = tiny ? 32 : 4096;
  const Tensor grid = rand({side, side}, device);
  const auto step = [=] {
    const Range before = range({}, -2), inside = range(1, -1), after = range(2, {});
    const Tensor center = grid[{inside, inside}];
    const Tensor north = grid[{before, inside}], south = grid[{after, inside}];
    const Tensor west = grid[{inside, before}], east = grid[{inside, after}];
    grid[{inside, inside}] = 0.2 * (center + north + south + west + east);
    return Results{grid};
  };
  return {{{"grid", grid}}, step};
}

Workload focal_loss(Device device, bool tiny) {
  const Shape shape{16, tiny ? 10 : 120000, 80};
  const Tensor inputs = randn(shape, device).requires_grad_();
  const Tensor targets = (rand(shape, device) < 0.01).to(float32);
  const auto step = [=] {
    const Tensor loss = sigmoid_focal_loss(inputs, targets);
    return Results{loss.detach(), grad({loss}, {inputs})[0]};
  };
  return {{{"inputs", inputs}, {"targets", targets}}, step};
}

Workload one_op(Device device, bool tiny) {
  const Tensor x = many_floats(device, tiny), y = many_floats(device, tiny);
  return {{{"x", x}, {"y", y}}, [=] { return Results{x + y}; }};
}

Workload twelve_ops(Device device, bool tiny) {
  const Tensor x = many_floats(device, tiny), y = many_floats(device, tiny);
  const auto step = [=] { return Results{relu((x * 2 + y) * (x - 0.5) + abs(y) * 3) - maximum(x, y) * 0.25 + 1}; };
  return {{{"x", x}, {"y", y}}, step};
}

/// The depthwise convolution of MobileNetV2's third block, which is its largest.
Workload depthwise(Device device, bool tiny, bool channels_last) {
  const int64_t channels = 144, side = tiny ? 8 : 56;
  const Tensor planes = randn({1, channels, side, side}, device), weight = randn({channels, 1, 3, 3}, device);
  const Tensor image = channels_last ? to_channels_last(planes) : planes;
  const auto step = [=] { return Results{conv2d(image, weight, {}, {.padding = 1, .groups = channels})}; };
  return {{{"image", image}, {"weight", weight}}, step};
}

Workload one_row(Device device, bool tiny, DType dtype) {
  const int64_t width = tiny ? 64 : 8192;
  const Tensor row = randn({1, width}, device).to(dtype), weight = randn({width, width}, device).to(dtype);
  return {{{"row", row}, {"weight", weight}}, [=] { return Results{linear(row, weight)}; }};
}

}  // namespace bench::plain
