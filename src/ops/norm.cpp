// Normalisations, over channels.

#include "src/ops/norm.h"

#include <wick/ops.h>
#include <wick/recompute.h>

#include "src/autograd/node.h"
#include "src/backend/problems/norm.h"
#include "src/core/layout.h"
#include "src/ops/activation.h"
#include "src/ops/autocast.h"
#include "src/ops/map.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

using NormPass = Normalization::Pass;

/// How a [batch, channels, ...] tensor is given to the kernels: in its own layout if that is channels-last, and else
/// contiguous.
struct ChannelLayout {
  /// Sets stay within one entry of the batch unless they `span_batch`.
  ChannelLayout(const TensorImpl& input, int64_t channels_per_set, bool span_batch)
      : group_size(channels_per_set), strides(input.shape) {
    const int64_t batch = input.shape[0], channels = input.shape[1], places = input.numel / (batch * channels);
    int64_t stride = channels;
    for (int dim = strides.size() - 1; dim > 1; --dim) strides[dim] = std::exchange(stride, stride * input.shape[dim]);
    strides[1] = 1;
    strides[0] = stride;
    const bool last = same_strides(input.shape, input.strides, strides);
    if (!last) strides = contiguous_strides(input.shape);
    shape = {span_batch ? 1 : batch, (span_batch ? batch : 1) * (last ? places : 1), channels, last ? 1 : places};
  }

  Tensor allocate_like(const Tensor& tensor) const {
    return allocate_strided(tensor.shape(), strides, tensor.dtype(), tensor.device());
  }

  int64_t group_size;
  Shape strides;
  Shape shape;  ///< [batch, outer, channels, inner], as `Normalization` has it.
};

struct Statistics {
  Tensor mean, variance;
};

Statistics channel_statistics(const Tensor& x, const ChannelLayout& layout) {
  const Shape& shape = layout.shape;
  // Adjacent channels are quickest to reduce one by one; those of a set are then pooled.
  const bool pools = layout.group_size > 1 && shape[3] == 1 && shape[1] > 1;
  const int64_t together = pools ? 1 : layout.group_size;
  const Shape kept{shape[0], 1, shape[2] / together, 1, 1};
  Statistics own{allocate(kept, float64, x.device()), allocate(kept, float64, x.device())};
  backend(x.device())
      .moments({.in = reshaped(reading(x), {shape[0], shape[1], kept[2], together, shape[3]}),
                .spread = view_of(own.variance),
                .mean = view_of(own.mean),
                .divisor = static_cast<double>(shape[1] * together * shape[3])});
  if (!pools) return own;
  const Tensor means = own.mean.view({-1, layout.group_size});
  return {mean(means, 1), mean(own.variance.view(means.shape()), 1) + var(means, 1, /*correction=*/0)};
}

/// `trains` says that the statistics came from the input.
void channel_gradients(const Tensor& g, InputGradients in, const Tensor& x, const Tensor& weight, const Tensor& saved,
                       const Tensor& relu_affines, const ChannelLayout& layout, bool trains) {
  const Tensor gradient = with_strides(g, layout.strides);
  Normalization problem{.pass = NormPass::channel_sums,
                        .in = reshaped(reading(x), layout.shape),
                        .gradient = reshaped(reading(gradient), layout.shape),
                        .weight = read_if_defined(weight),
                        .saved = view_of(saved),
                        .group_size = layout.group_size,
                        .relu_affines = read_if_defined(relu_affines)};
  Tensor sums[2];  // For the weight, then the bias.
  const int64_t batch = layout.shape[0], channels = layout.shape[2];
  if (trains || in[1].wanted || in[2].wanted) {
    // The engine adds up the batch.
    const Shape shape = batch > 1 ? Shape{batch, channels} : Shape{channels};
    for (const int i : {0, 1}) in[i + 1].value = sums[i] = allocate(shape, saved.dtype(), g.device());
    problem.product_sum = view_of(sums[0]);
    problem.gradient_sum = view_of(sums[1]);
    backend(g.device()).normalize(problem);
  }
  if (!in[0].wanted) return;

  for (Tensor& each : sums) {
    if (!trains) each = Tensor();
    if (layout.group_size == 1) continue;
    each = sum((weight.defined() ? each * weight : each).reshape({-1, layout.group_size}), 1);
  }
  in[0].value = layout.allocate_like(g);
  problem.pass = NormPass::channels_backward;
  problem.out = reshaped(view_of(in[0].value), layout.shape);
  problem.product_sum = read_if_defined(sums[0]);
  problem.gradient_sum = read_if_defined(sums[1]);
  backend(g.device()).normalize(problem);
}

/// As `channel_gradients`, for `create_graph`.
void recorded_channel_gradients(const Tensor& gradient, InputGradients in, const Tensor& input, const Tensor& weight,
                                const Tensor& saved, const Tensor& relu_affines, const ChannelLayout& layout,
                                bool trains, double eps) {
  const Shape by_channel{input.size(0), input.size(1), -1};
  // The members of a channel's `Standard` or `Affine`.
  const auto member = [](const Tensor& table, int index) { return table.narrow(1, index, 1); };
  Tensor g = gradient.reshape(by_channel);
  if (relu_affines.defined()) {
    const Tensor deviations = input.detach().reshape(by_channel) - member(relu_affines, 0);
    g = where(deviations * member(relu_affines, 1) + member(relu_affines, 2) > 0, g, 0);
  }
  if (in[2].wanted) in[2].value = sum(g.to(saved.dtype()), {0, 2});
  differentiate_formula(g, in, {input, weight}, [&](auto values) {
    const Tensor sets = values[0].reshape({input.size(0), input.size(1) / layout.group_size, -1});
    const Tensor standard = trains ? standardized(sets, layout.shape[0] == 1 ? Dims{0, 2} : Dims{2}, eps)
                                   : (sets - member(saved, 0) - member(saved, 1)) * member(saved, 2);
    return weight.defined() ? standard.reshape(by_channel) * values[1].unsqueeze(1) : standard.reshape(by_channel);
  });
}

/// `problem` has its `eps`, and any running statistics. Without `given` statistics, it takes the input's own.
Tensor normalize_channels(Normalization problem, const Tensor& input, const Tensor& weight, const Tensor& bias,
                          const ChannelLayout& layout, const Statistics& given = {},
                          Activation activation = Activation::none) {
  const Tensor x = with_strides(input, layout.strides), w = packed_if_defined(weight), b = packed_if_defined(bias);
  const bool trains = !given.mean.defined();
  const Statistics statistics = trains ? channel_statistics(x, layout) : given;
  const Tensor saved = tracks(input, weight, bias) ? allocate_statistics(input, statistics.mean.numel()) : Tensor();
  const bool fuses = trains && activation == Activation::relu && input.device().is_cuda();
  const Tensor relu_affines = fuses ? allocate_statistics(input, layout.shape[0] * layout.shape[2]) : Tensor();
  Tensor result = layout.allocate_like(input);
  problem.in = reshaped(reading(x), layout.shape);
  problem.out = reshaped(view_of(result), layout.shape);
  problem.weight = read_if_defined(w);
  problem.bias = read_if_defined(b);
  problem.saved = write_if_defined(saved);
  problem.group_size = layout.group_size;
  problem.mean = reading(statistics.mean);
  problem.variance = reading(statistics.variance);
  problem.relu_affines = write_if_defined(relu_affines);
  backend(input.device()).normalize(problem);
  if (saved.defined()) {
    attach_differentiable(result, {&input, &weight, &bias},
                          [x = Saved(x), w = Saved(w), saved, relu_affines, layout, trains, eps = problem.eps](
                              const Tensor& g, InputGradients in) {
                            if (is_grad_enabled())
                              return recorded_channel_gradients(g, in, *x, *w, saved, relu_affines, layout, trains,
                                                                eps);
                            channel_gradients(g, in, *x, *w, saved, relu_affines, layout, trains);
                          });
  }
  return activated(std::move(result), fuses ? Activation::none : activation);
}

/// The shape of a parameter that has an element for each channel.
Shape checked_channels(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  WICK_CHECK(input.dim() >= 2, shape, "the input has shape ", input.shape(), ", but must be [batch, channels, ...]");
  check_floating_point(impl(input));
  const Shape channels{input.size(1)};
  check_norm_parameter("weight", weight, input, "the channels", channels);
  check_norm_parameter("bias", bias, input, "the channels", channels);
  return channels;
}

/// The centre, the scale and the shift of the formula `ScaleAbout` as three rows, from the running variance, the
/// running mean, the weight and the bias. The settings hold the dtype of the terms and eps.
Tensor stack_norm_terms(std::span<const Tensor> from, const RecipeSettings& settings) {
  const Tensor &variance = from[0], &centre = from[1], &weight = from[2], &bias = from[3];
  const Tensor scale = rsqrt(variance.to(settings.dtype) + settings.number);
  Tensor rows = allocate({3, variance.numel()}, settings.dtype, variance.device());
  write_elements(rows.select(0, 0), centre);
  write_elements(rows.select(0, 1), weight.defined() ? scale * weight : scale);
  bias.defined() ? write_elements(rows.select(0, 2), bias) : fill_elements(rows.select(0, 2), 0);
  return rows;
}

Tensor normalize_by_terms(const Tensor& input, const BatchNormOperands& norm, const ChannelLayout& layout) {
  const TensorImpl& self = impl(input);
  const DType wide = wide_dtype(self.dtype);
  const Tensor rows =
      cached_from_weights(stack_norm_terms, {norm.running_var, norm.running_mean, norm.weight, norm.bias},
                          {.dtype = wide, .number = norm.eps});
  Tensor result = allocate_later(self.shape, self.dtype, self.device(), self.storage->is_pending());
  impl(result).strides = layout.strides;
  if (defer_by_channel(kernels::map_op<kernels::ScaleAbout>, impl(result), self, impl(rows))) return result;
  Shape shape{self.shape[1]};
  while (shape.size() < self.shape.size() - 1) shape.push_back(1);
  const auto row = [&](int64_t index) {
    return make_tensor(impl(rows).storage, wide, shape, contiguous_strides(shape),
                       impl(rows).offset + index * shape[0]);
  };
  map_into(result, kernel_of<kernels::ScaleAbout>, wide, {input, row(0), row(1), row(2)});
  return result;
}

}  // namespace

void detail::check_norm_parameter(const char* name, const Tensor& parameter, const Tensor& input, const char* role,
                                  const Shape& shape) {
  if (!parameter.defined()) return;
  const TensorImpl &self = impl(parameter), &whole = impl(input);
  WICK_CHECK(self.shape == shape, shape, name, " ", self.shape, " differs from ", role, " ", shape,
             ", for an input of shape ", whole.shape);
  check_same_device(whole, self);
  if (self.dtype != whole.dtype && self.dtype != wide_dtype(whole.dtype)) check_same_dtype(whole, self);
}

Tensor detail::allocate_statistics(const Tensor& input, int64_t sets) {
  return allocate({sets, 4}, wide_dtype(input.dtype()), input.device());
}

Tensor detail::standardized(const Tensor& input, const Dims& dims, double eps, bool centred) {
  Tensor x = input.to(wide_dtype(input.dtype()));
  if (centred) {
    // The first mean is rounded, and the second takes off what it missed. A constant shift changes no derivative.
    x = x - mean(x.detach(), dims, true);
    x = x - mean(x, dims, true);
  }
  return x * rsqrt(mean(square(x), dims, true) + eps);
}

Tensor detail::normalize_nothing(const Tensor& input, const Tensor& weight, const Tensor& bias,
                                 const Shape& parameter_shape) {
  Tensor result = allocate(input.shape(), input.dtype(), input.device());
  if (!tracks(input, weight, bias)) return result;
  attach_differentiable(result, {&input, &weight, &bias}, [parameter_shape](const Tensor& g, InputGradients in) {
    in[0].value = g;
    for (const int i : {1, 2}) in[i].value = filled(parameter_shape, 0, g.dtype(), g.device());
  });
  return result;
}

Tensor group_norm(const Tensor& input, Integer num_groups, const Tensor& weight, const Tensor& bias, Real eps) {
  const Call call("group_norm");
  if (autocasts(call)) return group_norm(to_float32(input), num_groups, to_float32(weight), to_float32(bias), eps);
  const Shape channels = checked_channels(input, weight, bias);
  WICK_CHECK(num_groups > 0 && channels[0] % num_groups == 0, shape, "num_groups is ", num_groups,
             ", but must be positive and divide the ", channels[0], " channels of shape ", input.shape());
  if (input.numel() == 0) return normalize_nothing(input, weight, bias, channels);
  return normalize_channels({.pass = NormPass::channels, .eps = eps}, input, weight, bias,
                            ChannelLayout(impl(input), channels[0] / num_groups, /*span_batch=*/false));
}

Tensor instance_norm(const Tensor& input, const Tensor& weight, const Tensor& bias, Real eps) {
  const Call call("instance_norm");
  if (autocasts(call)) return instance_norm(to_float32(input), to_float32(weight), to_float32(bias), eps);
  const Shape shape = input.shape();
  WICK_CHECK(shape.size() > 2 && product(sub_shape(shape, 2, shape.size())) != 1, shape, "input ", shape,
             " must be [batch, channels, ...], with more than one value in each channel");
  return group_norm(input, std::max<int64_t>(shape[1], 1), weight, bias, eps);
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, Flag training, Real momentum, Real eps) {
  const Call call("batch_norm");
  if (input.dim() == 1 && input.numel() == 0) return input.clone();  // As in PyTorch.
  return activated_batch_norm(input, {running_mean, running_var, weight, bias, training, momentum, eps},
                              Activation::none);
}

Tensor detail::activated_batch_norm(const Tensor& input, const BatchNormOperands& norm, Activation activation) {
  const auto& [running_mean, running_var, weight, bias, training, momentum, eps] = norm;
  const Shape channels = checked_channels(input, weight, bias);
  check_norm_parameter("running_mean", running_mean, input, "the channels", channels);
  check_norm_parameter("running_var", running_var, input, "the channels", channels);
  const bool runs = running_mean.defined();
  WICK_CHECK(runs == running_var.defined() && (runs || training), value,
             "give both running_mean and running_var or, when training, neither");
  // libtorch's own `batch_norm` takes the weight and bias first.
  WICK_CHECK(!tracks(running_mean, running_var), value,
             "the running statistics require a gradient; the order is input, running_mean, running_var, weight, bias");
  if (input.numel() == 0) return normalize_nothing(input, weight, bias, channels);
  WICK_CHECK(!training || input.numel() > channels[0], shape, "shape ", input.shape(),
             " has one value per channel, too few to train on; use a larger batch, or evaluation mode");

  const ChannelLayout layout(impl(input), 1, /*span_batch=*/true);
  if (!training && !tracks(input, weight, bias)) return activated(normalize_by_terms(input, norm, layout), activation);
  const Statistics running{packed_if_defined(running_mean), packed_if_defined(running_var)};
  Normalization problem{.pass = NormPass::channels, .eps = eps, .momentum = momentum};
  if (!training) return normalize_channels(problem, input, weight, bias, layout, running, activation);
  if (!runs || is_recomputing()) return normalize_channels(problem, input, weight, bias, layout, {}, activation);

  check_writable(running_mean);
  check_writable(running_var);
  problem.running_mean = writing(running.mean);
  problem.running_var = writing(running.variance);
  Tensor result = normalize_channels(problem, input, weight, bias, layout, {}, activation);
  for (const auto& [target, updated] : {std::pair{&running_mean, &running.mean}, {&running_var, &running.variance}}) {
    if (!target->is_same(*updated)) write_elements(*target, *updated);
    note_written(*target);
  }
  return result;
}

}  // namespace wick
