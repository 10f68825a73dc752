// The activations that are made of other ops. Most record a gradient of their own, so that they save only their input.

#include <functional>

#include <wick/fusion.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/reduce.h>

#include "kernels/element.h"
#include "src/autograd/node.h"
#include "src/ops/autocast.h"
#include "src/ops/composed.h"
#include "src/ops/map.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// The gradient of an activation's input `x`, given that of its result. Both are float32 or float64.
using ActivationGradient = std::function<Tensor(const Tensor& g, const Tensor& x)>;

/// Rounds `values`, which have no history, to the dtype of the activation of `input`, and records the gradient.
Tensor activation_result(const Tensor& input, const Tensor& values, ActivationGradient gradient) {
  Tensor result = values.to(floating(input.dtype()));
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input},
                        [x = Saved(input), gradient = std::move(gradient)](const Tensor& g, InputGradients in) {
                          in[0].value = gradient(wide(g), wide(*x));
                        });
  return result;
}

Tensor scaled_elu(const Tensor& input, double alpha, double scale) {
  const Tensor values = wide(input.detach());
  return activation_result(input,
                           where(values > 0, scale == 1 ? values : values * scale, expm1(values) * (alpha * scale)),
                           [alpha, scale](const Tensor& g, const Tensor& x) {
                             const Tensor is_positive = x > 0;
                             return g * where(is_positive, scale, exp(where(is_positive, 0, x)) * (alpha * scale));
                           });
}

/// `tanh(softplus(x))`, from one exponential. From 20 on it is 1, even in float64.
Tensor mish_gate(const Tensor& x) {
  const Tensor power = exp(minimum(x, 20)), numerator = power * (power + 2);
  return numerator / (numerator + 2);
}

Tensor hard_gate(const Tensor& x) { return clamp(x + 3, 0, 6) / 6; }

}  // namespace

Tensor hardtanh(const Tensor& input, Real min_val, Real max_val) {
  const Call call("hardtanh");
  const DType dtype = input.dtype();
  WICK_CHECK(!(min_val > max_val), value, "min_val is ", min_val, ", which is above max_val ", max_val, "; swap them");
  WICK_CHECK(dtype != boolean, dtype, "boolean operands are not supported; convert them with to(dtype)");
  WICK_CHECK(dtype != uint8 || min_val >= 0, value, "min_val is ", min_val,
             ", which uint8 cannot hold; give 0 or more");
  if (!is_floating_point(dtype)) {
    return clamp(input, kernels::convert<int64_t, double>(min_val), kernels::convert<int64_t, double>(max_val));
  }
  return activation_result(
      input, clamp(input.detach(), min_val, max_val),
      [min_val, max_val](const Tensor& g, const Tensor& x) { return where((x <= min_val) | (x >= max_val), 0, g); });
}

Tensor relu6(const Tensor& input) {
  const Call call("relu6");
  return hardtanh(input, 0, 6);
}

Tensor elu(const Tensor& input, Real alpha) {
  const Call call("elu");
  return scaled_elu(input, alpha, 1);
}

Tensor selu(const Tensor& input) {
  const Call call("selu");
  return scaled_elu(input, 1.6732632423543772848, 1.0507009873554804934);
}

Tensor mish(const Tensor& input) {
  const Call call("mish");
  const Tensor values = wide(input.detach());
  return activation_result(input, values * mish_gate(values), [](const Tensor& g, const Tensor& x) {
    const Tensor gate = mish_gate(x);
    return g * (gate + x * sigmoid(x) * (1 - gate * gate));
  });
}

Tensor hardsigmoid(const Tensor& input) {
  const Call call("hardsigmoid");
  return activation_result(input, hard_gate(wide(input.detach())),
                           [](const Tensor& g, const Tensor& x) { return where(abs(x) < 3, g / 6, 0); });
}

Tensor hardswish(const Tensor& input) {
  const Call call("hardswish");
  const Tensor values = wide(input.detach());
  return activation_result(input, values * hard_gate(values), [](const Tensor& g, const Tensor& x) {
    return where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g));
  });
}

Tensor logsigmoid(const Tensor& input) {
  const Call call("logsigmoid");
  const Tensor values = wide(input.detach());
  return activation_result(input, minimum(values, 0) - log1p(exp(-abs(values))),
                           [](const Tensor& g, const Tensor& x) { return g * sigmoid(-x); });
}

Tensor glu(const Tensor& input, Integer dim) {
  const Call call("glu");
  const Shape shape = input.shape();
  WICK_CHECK(!shape.empty(), shape, "the input has shape [], but needs a dimension to halve");
  const int along = wrap_dim(dim, shape);
  const int64_t half = shape[along] / 2;
  WICK_CHECK(shape[along] == 2 * half, shape, "dim ", dim, " of shape ", shape, " has the odd size ", shape[along],
             ", but it must be even to be halved");
  return (wide(input.narrow(along, 0, half)) * sigmoid(wide(input.narrow(along, half, half))))
      .to(floating(input.dtype()));
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  const Call call("prelu");
  if (autocasts(call)) return prelu(to_autocast_dtype(input), to_autocast_dtype(weight));
  check_floating_point(impl(input));
  check_same_dtype(impl(input), impl(weight));
  const int64_t channels = input.dim() > 1 ? input.size(1) : 1;
  WICK_CHECK(weight.dim() <= 1 && (weight.numel() == 1 || weight.numel() == channels), shape, "the weight has shape ",
             weight.shape(), ", but an input of shape ", input.shape(), " needs one slope, or one for each of its ",
             channels, " channels");
  Shape along_channels;
  for (int dim = 0; dim < input.dim(); ++dim) along_channels.push_back(dim == 1 ? weight.numel() : 1);
  const Tensor slopes = weight.dim() == 0 ? weight : weight.reshape(along_channels);
  Tensor result = map(kernel_of<kernels::LeakyRelu>, input, slopes);
  if (!tracks(input, slopes)) return result;
  attach_differentiable(
      result, {&input, &slopes},
      [saved = Saved(input), w = saved_if(tracks(input), slopes)](const Tensor& gradient, InputGradients in) {
        // With each plane as a row that is summed here, one kernel makes both gradients. The engine adds up the rest.
        const auto as_rows = [](const Tensor& images) { return images.dim() > 3 ? images.flatten(2) : images; };
        const Tensor x = as_rows(*saved), g = as_rows(gradient), is_positive = x > 0;
        if (in[0].wanted) in[0].value = where(is_positive, g, g * as_rows(*w)).reshape(gradient.shape());
        if (!in[1].wanted) return;
        const Tensor terms = wide(g) * where(is_positive, 0, x);
        Shape planes = gradient.shape();
        for (int dim = 2; dim < planes.size(); ++dim) planes[dim] = 1;
        in[1].value = g.dim() == 3 ? sum(terms, 2).reshape(planes) : terms;
        evaluate({in[0].value, in[1].value});
      });
  return result;
}

}  // namespace wick
