// The layers that take one tensor and give one.

#include <wick/nn.h>
#include <wick/recompute.h>

#include "src/nn/adapters.h"
#include "src/nn/checks.h"
#include "src/nn/initial.h"

namespace wick {

int64_t detail::checked_size(const char* layer, const char* name, int64_t size) {
  if (size >= 1) return size;
  throw Error(ErrorKind::shape, std::string(layer) + ": " + name + " is " + std::to_string(size) +
                                    ", but must be at least 1." +
                                    (size == 0 ? " A size that is left out of a module's braces is 0." : ""));
}

void detail::describe_layer(const nn::Module& module, const char* layer, const Shape& sizes) {
  std::string text = to_string(sizes);
  text.front() = '(';
  text.back() = ')';
  module.describe(layer + text);
}

namespace nn {
namespace {

using namespace detail;

void check_groups(const char* layer, const char* name, int64_t channels, int64_t groups) {
  checked_size(layer, name, channels);
  checked_size(layer, "the number of groups", groups);
  if (channels % groups == 0) return;
  throw Error(ErrorKind::shape, std::string(layer) + ": " + name + " is " + std::to_string(channels) +
                                    ", but must be a multiple of the " + std::to_string(groups) + " groups.");
}

template <class Layer>
void build_convolution(Layer& layer, const char* name, int64_t in, int64_t out, const Shape& kernel, bool has_bias) {
  const int64_t groups = layer.options.groups;
  check_groups(name, "in_channels", in, groups);
  check_groups(name, "out_channels", out, groups);
  constexpr bool is_transposed = std::is_same_v<Layer, ConvTranspose1d> || std::is_same_v<Layer, ConvTranspose2d>;
  Shape shape = is_transposed ? Shape{in, out / groups} : Shape{out, in / groups};
  Shape sizes{in, out};
  auto fan = static_cast<double>(shape[1]);
  for (const int64_t size : kernel) {
    fan *= static_cast<double>(checked_size(name, "kernel_size", size));
    shape.push_back(size);
    sizes.push_back(size);
  }
  layer.weight = uniform_param(layer, "weight", shape, fan);
  layer.bias = uniform_param(layer, "bias", out, fan, has_bias);
  describe_layer(layer, name, sizes);
}

Shape sides_of(Size2d size) { return {size.height, size.width}; }
Shape sides_of(Size3d size) { return {size.depth, size.height, size.width}; }

/// For a layer that has sizes but no parameters. `role` names the sizes in an error.
void build_sized(const Module& layer, const char* name, const char* role, const Shape& sizes) {
  for (const int64_t size : sizes) checked_size(name, role, size);
  describe_layer(layer, name, sizes);
}

void describe_with_numbers(const Module& layer, const char* name, const std::vector<double>& numbers) {
  std::string listed;
  for (const double number : numbers) listed += (listed.empty() ? "" : ", ") + number_text(number);
  layer.describe(name + ("(" + listed + ")"));
}

void build_norm(const Module& layer, const char* name, const Shape& sizes, double eps) {
  if (sizes.empty())
    throw Error(ErrorKind::shape, std::string(name) + ": the shape is [], but needs at least one size.");
  for (const int64_t size : sizes) checked_size(name, "a size", size);
  check_option(eps >= 0, name, "eps", eps, "at least 0");
  describe_layer(layer, name, sizes);
}

/// Calls `normalize`, which runs the op with the arguments that it is given, and does the rest of the layer's work.
template <class Normalize>
Tensor with_arguments_of(const BatchNorm& layer, const Normalize& normalize) {
  const bool tracks = layer.running_mean.defined(), training = !tracks || layer.is_training();
  BatchNormArguments norm{layer.running_mean, layer.running_var,          layer.weight, layer.bias,
                          training,           layer.momentum.value_or(1), layer.eps};
  if (!tracks || !training || is_recomputing()) return normalize(norm);
  if (!layer.momentum) {  // The batch's share depends on a count that is on the device, so it is blended in afterwards.
    norm.running_mean = zeros_like(layer.running_mean);
    norm.running_var = full_like(layer.running_var, -1);  // A batch that overflows leaves it negative.
  }
  Tensor result = normalize(norm);
  if (layer.momentum) {
    layer.num_batches_tracked.add_(1);
  } else {
    const Tensor counts = all(norm.running_var >= 0).to(int64);
    layer.num_batches_tracked.add_(counts);
    const Tensor share = (counts.to(float64) / maximum(layer.num_batches_tracked, 1)).to(layer.running_mean.dtype());
    layer.running_mean.lerp_(norm.running_mean, share);
    layer.running_var.lerp_(norm.running_var, share);
  }
  return result;
}

}  // namespace

Linear::Linear(const Module& module, Integer in_features, Integer out_features, const Options& options)
    : Typed(module) {
  checked_size("Linear", "in_features", in_features);
  checked_size("Linear", "out_features", out_features);
  const auto fan = static_cast<double>(in_features);
  weight = uniform_param(*this, "weight", {out_features, in_features}, fan);
  bias = uniform_param(*this, "bias", out_features, fan, options.bias);
  describe_layer(*this, "Linear", {in_features, out_features});
}

Linear::Linear(const Module& module, const Tensor& weight, const Tensor& bias) : Typed(module) {
  if (!weight.defined() || weight.dim() != 2 || (bias.defined() && bias.shape() != Shape{weight.size(0)})) {
    throw Error(ErrorKind::shape, "Linear: the weight is " + summary_of(weight) + " and the bias is " +
                                      summary_of(bias) + ", but they must be [out, in] and [out].");
  }
  this->weight = param("weight", weight);
  this->bias = optional_leaf(*this, "bias", bias, /*is_parameter=*/true);
  describe_layer(*this, "Linear", {weight.size(1), weight.size(0)});
}

Tensor Linear::operator()(const Tensor& input, Activation activation) const {
  if (!has_adapter(*this)) return linear(input, weight, bias, activation);
  Tensor sum = adapted(*this, input, linear(input, weight, bias));
  if (activation == Activation::none) return sum;
  if (activation == Activation::relu) return relu(sum);
  return gelu(sum, activation == Activation::gelu ? Approximate::none : Approximate::tanh);
}

Embedding::Embedding(const Module& module, Integer num_embeddings, Integer embedding_dim, const Options& options)
    : Typed(module), padding_idx(options.padding_idx) {
  const Shape shape{checked_size("Embedding", "num_embeddings", num_embeddings),
                    checked_size("Embedding", "embedding_dim", embedding_dim)};
  const Tensor values = initial_values(*this, shape, [&](const wick::Options& where) { return randn(shape, where); });
  if (padding_idx) {
    check_option(*padding_idx >= -num_embeddings && *padding_idx < num_embeddings, "Embedding", "padding_idx",
                 static_cast<double>(*padding_idx), ("one of the " + std::to_string(num_embeddings) + " rows").c_str());
    if (*padding_idx < 0) *padding_idx += num_embeddings;
    values[*padding_idx].zero_();
  }
  weight = param("weight", values);
  describe_layer(*this, "Embedding", shape);
}

Tensor Embedding::operator()(const Tensor& indices) const { return embedding(indices, weight, padding_idx); }

Dropout::Dropout(const Module& module, Real p) : Typed(module), p(p) {
  check_fraction("Dropout", "p", p);
  describe_with_numbers(*this, "Dropout", {this->p});
}

Tensor Dropout::operator()(const Tensor& input) const { return dropout(input, p, is_training()); }

Dropout2d::Dropout2d(const Module& module, Real p) : Typed(module), p(p) {
  check_fraction("Dropout2d", "p", p);
  describe_with_numbers(*this, "Dropout2d", {this->p});
}

Tensor Dropout2d::operator()(const Tensor& input) const { return dropout2d(input, p, is_training()); }

Flatten::Flatten(const Module& module, Integer start_dim, Integer end_dim)
    : Typed(module), start_dim(start_dim), end_dim(end_dim) {
  describe_layer(*this, "Flatten", {start_dim, end_dim});
}

Pad::Pad(const Module& module, const Integers& amounts, const Options& options)
    : Typed(module), amounts(amounts), options(options) {
  check_option(!amounts.empty() && amounts.size() % 2 == 0, "Pad", "the number of amounts",
               static_cast<double>(amounts.size()), "even and at least 2, with a pair for each padded dimension");
  describe_with_numbers(*this, "Pad", {amounts.begin(), amounts.end()});
}

LeakyReLU::LeakyReLU(const Module& module, Real negative_slope) : Typed(module), negative_slope(negative_slope) {
  describe_with_numbers(*this, "LeakyReLU", {this->negative_slope});
}

PReLU::PReLU(const Module& module, Integer num_parameters, const Options& options) : Typed(module) {
  build_sized(*this, "PReLU", "num_parameters", num_parameters);
  weight = constant_param(*this, "weight", num_parameters, options.init, /*wanted=*/true);
}

ELU::ELU(const Module& module, Real alpha) : Typed(module), alpha(alpha) {
  describe_with_numbers(*this, "ELU", {this->alpha});
}

Hardtanh::Hardtanh(const Module& module, Real min_val, Real max_val)
    : Typed(module), min_val(min_val), max_val(max_val) {
  check_option(min_val <= max_val, "Hardtanh", "max_val", max_val, "at least min_val");
  describe_with_numbers(*this, "Hardtanh", {this->min_val, this->max_val});
}

GLU::GLU(const Module& module, Integer dim) : Typed(module), dim(dim) { describe_layer(*this, "GLU", dim); }

Conv1d::Conv1d(const Module& module, Integer in_channels, Integer out_channels, Integer kernel_size,
               const Options& options)
    : Typed(module), options{options.stride, options.padding, options.dilation, options.groups} {
  build_convolution(*this, "Conv1d", in_channels, out_channels, kernel_size, options.bias);
}

Conv2d::Conv2d(const Module& module, Integer in_channels, Integer out_channels, Size2d kernel_size,
               const Options& options)
    : Typed(module), options{options.stride, options.padding, options.dilation, options.groups} {
  build_convolution(*this, "Conv2d", in_channels, out_channels, sides_of(kernel_size), options.bias);
}

Tensor Conv2d::operator()(const Tensor& input, Activation activation, const Tensor& residual) const {
  return conv2d(input, weight, bias, options, {.residual = residual, .activation = activation});
}

Tensor Conv2d::operator()(const Tensor& input, const BatchNorm& norm, Activation activation,
                          const Tensor& residual) const {
  return with_arguments_of(norm, [&](const BatchNormArguments& arguments) {
    return conv2d(input, weight, bias, options, {arguments, residual, activation});
  });
}

Conv3d::Conv3d(const Module& module, Integer in_channels, Integer out_channels, Size3d kernel_size,
               const Options& options)
    : Typed(module), options{options.stride, options.padding, options.dilation, options.groups} {
  build_convolution(*this, "Conv3d", in_channels, out_channels, sides_of(kernel_size), options.bias);
}

ConvTranspose1d::ConvTranspose1d(const Module& module, Integer in_channels, Integer out_channels, Integer kernel_size,
                                 const Options& options)
    : Typed(module),
      options{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {
  build_convolution(*this, "ConvTranspose1d", in_channels, out_channels, kernel_size, options.bias);
}

ConvTranspose2d::ConvTranspose2d(const Module& module, Integer in_channels, Integer out_channels, Size2d kernel_size,
                                 const Options& options)
    : Typed(module),
      options{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {
  build_convolution(*this, "ConvTranspose2d", in_channels, out_channels, sides_of(kernel_size), options.bias);
}

MaxPool1d::MaxPool1d(const Module& module, Integer kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "MaxPool1d", "kernel_size", kernel_size);
}

MaxPool2d::MaxPool2d(const Module& module, Size2d kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "MaxPool2d", "kernel_size", sides_of(kernel_size));
}

ValuesAndIndices MaxPool2d::with_indices(const Tensor& input) const {
  return max_pool2d_with_indices(input, kernel_size, options);
}

MaxPool3d::MaxPool3d(const Module& module, Size3d kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "MaxPool3d", "kernel_size", sides_of(kernel_size));
}

MaxUnpool2d::MaxUnpool2d(const Module& module, Size2d kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "MaxUnpool2d", "kernel_size", sides_of(kernel_size));
}

Tensor MaxUnpool2d::operator()(const Tensor& input, const Tensor& indices, std::optional<Size2d> output_size) const {
  return max_unpool2d(input, indices, kernel_size,
                      {.stride = options.stride,
                       .padding = options.padding,
                       .output_size = output_size ? output_size : options.output_size});
}

AvgPool1d::AvgPool1d(const Module& module, Integer kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "AvgPool1d", "kernel_size", kernel_size);
}

AvgPool2d::AvgPool2d(const Module& module, Size2d kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "AvgPool2d", "kernel_size", sides_of(kernel_size));
}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(const Module& module, Size2d output_size)
    : Typed(module), output_size(output_size) {
  build_sized(*this, "AdaptiveAvgPool2d", "output_size", sides_of(output_size));
}

AdaptiveMaxPool2d::AdaptiveMaxPool2d(const Module& module, Size2d output_size)
    : Typed(module), output_size(output_size) {
  build_sized(*this, "AdaptiveMaxPool2d", "output_size", sides_of(output_size));
}

Upsample::Upsample(const Module& module, const ScaleFactors& scale_factor, const Options& options)
    : Typed(module), scale_factor(scale_factor), options(options) {
  const std::vector<double>& factors = scale_factor.values;
  check_option(!factors.empty() && factors.size() <= 3, "Upsample", "the number of scale factors",
               static_cast<double>(factors.size()), "1, 2 or 3");
  for (const double factor : factors) check_option(factor > 0, "Upsample", "scale_factor", factor, "above 0");
  describe_with_numbers(*this, "Upsample", factors);
}

Tensor Upsample::operator()(const Tensor& input) const {
  return interpolate(input, {.scale_factor = scale_factor,
                             .mode = options.mode,
                             .align_corners = options.align_corners,
                             .antialias = options.antialias});
}

PixelShuffle::PixelShuffle(const Module& module, Integer upscale_factor)
    : Typed(module), upscale_factor(upscale_factor) {
  build_sized(*this, "PixelShuffle", "upscale_factor", upscale_factor);
}

PixelUnshuffle::PixelUnshuffle(const Module& module, Integer downscale_factor)
    : Typed(module), downscale_factor(downscale_factor) {
  build_sized(*this, "PixelUnshuffle", "downscale_factor", downscale_factor);
}

Unfold::Unfold(const Module& module, Size2d kernel_size, const Options& options)
    : Typed(module), kernel_size(kernel_size), options(options) {
  build_sized(*this, "Unfold", "kernel_size", sides_of(kernel_size));
}

Fold::Fold(const Module& module, Size2d output_size, Size2d kernel_size, const Options& options)
    : Typed(module), output_size(output_size), kernel_size(kernel_size), options(options) {
  build_sized(*this, "Fold", "a side of output_size or kernel_size",
              {output_size.height, output_size.width, kernel_size.height, kernel_size.width});
}

BatchNorm::BatchNorm(const Module& module, Integer num_features, const Options& options)
    : Typed(module), eps(options.eps), momentum(options.momentum) {
  build_norm(*this, "BatchNorm", num_features, eps);
  if (momentum) check_fraction("BatchNorm", "momentum", *momentum);
  weight = constant_param(*this, "weight", num_features, 1, options.affine);
  bias = constant_param(*this, "bias", num_features, 0, options.affine);
  const auto statistic = [&](const char* name, const Shape& shape, int value, const wick::Options& where) {
    const Tensor values = options.track_running_stats ? full(shape, value, where) : Tensor();
    return optional_leaf(*this, name, values, /*is_parameter=*/false);
  };
  running_mean = statistic("running_mean", num_features, 0, drawn_for(*this));
  running_var = statistic("running_var", num_features, 1, drawn_for(*this));
  num_batches_tracked = statistic("num_batches_tracked", {}, 0, {.dtype = int64, .device = placement().device});
}

Tensor BatchNorm::operator()(const Tensor& input) const {
  if (running_mean.defined() && !is_training()) {
    return batch_norm(input, running_mean, running_var, weight, bias, /*training=*/false, momentum.value_or(1), eps);
  }
  return with_arguments_of(*this, [&](const BatchNormArguments& norm) {
    return batch_norm(input, norm.running_mean, norm.running_var, weight, bias, norm.training, norm.momentum, eps);
  });
}

LayerNorm::LayerNorm(const Module& module, const Shape& normalized_shape, const Options& options)
    : Typed(module), normalized_shape(normalized_shape), eps(options.eps) {
  build_norm(*this, "LayerNorm", normalized_shape, eps);
  weight = constant_param(*this, "weight", normalized_shape, 1, options.elementwise_affine);
  bias = constant_param(*this, "bias", normalized_shape, 0, options.elementwise_affine && options.bias);
}

GroupNorm::GroupNorm(const Module& module, Integer num_groups, Integer num_channels, const Options& options)
    : Typed(module), num_groups(num_groups), eps(options.eps) {
  check_groups("GroupNorm", "num_channels", num_channels, num_groups);
  build_norm(*this, "GroupNorm", {num_groups, num_channels}, eps);
  weight = constant_param(*this, "weight", num_channels, 1, options.affine);
  bias = constant_param(*this, "bias", num_channels, 0, options.affine);
}

InstanceNorm::InstanceNorm(const Module& module, Integer num_features, const Options& options)
    : Typed(module), num_features(num_features), eps(options.eps) {
  build_norm(*this, "InstanceNorm", num_features, eps);
  weight = constant_param(*this, "weight", num_features, 1, options.affine);
  bias = constant_param(*this, "bias", num_features, 0, options.affine);
}

Tensor InstanceNorm::operator()(const Tensor& input) const {
  // With no weight, the op could not tell that an image has no batch, and would normalise each of its rows.
  if (input.dim() < 3 || input.size(1) != num_features)
    refuse_shape("InstanceNorm", "the input", input, "[batch, " + std::to_string(num_features) + ", ...]");
  return instance_norm(input, weight, bias, eps);
}

RMSNorm::RMSNorm(const Module& module, const Shape& normalized_shape, const Options& options)
    : Typed(module), normalized_shape(normalized_shape), eps(options.eps) {
  build_norm(*this, "RMSNorm", normalized_shape, eps.value_or(0));
  weight = constant_param(*this, "weight", normalized_shape, 1, options.elementwise_affine);
}

}  // namespace nn
}  // namespace wick
