// Convolutions. A transposed one is the input gradient of a plain one, so three passes serve both and their gradients.

#include <wick/ops/arrange.h>
#include <wick/ops/conv.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/core/parallel_branch.h"
#include "src/ops/activation.h"
#include "src/ops/autocast.h"
#include "src/ops/image.h"
#include "src/ops/norm.h"
#include "src/tensor/deferred.h"
#include "src/tensor/packed_weights.h"
#include "src/tensor/weight_cache.h"

namespace wick {
namespace {

using namespace detail;
using ConvPass = Convolution::Pass;

/// A plain convolution, less its arrays.
struct Geometry {
  Shape input, weight, output;
  ConvAxis rows, columns;
  int64_t groups;
  bool channels_last;
  bool is_inference;

  /// `first` and `second` are the other two of input, weight and output, in that order.
  Tensor compute(ConvPass pass, const Tensor& first, const Tensor& second, const Tensor& bias = {}) const;
  /// The packing of the weight that suits a forward pass of `image`.
  Packing packing(const Tensor& image) const;
  /// `compute` with no bias, as an op that has a gradient.
  Tensor differentiable(ConvPass pass, const Tensor& first, const Tensor& second) const;
};

/// One pass of a convolution. Its operands are the `first`, `second` and `bias` of `Geometry::compute`, and the packed
/// weight of a forward pass.
class ConvolutionPass final : public fusion::Product, public Recycled<ConvolutionPass> {
 public:
  ConvolutionPass(const Geometry& geometry, ConvPass pass) : geometry_(geometry), pass_(pass) {}

  int channel_dim() const override { return 1; }

  bool takes(const fusion::EpilogueOutline& epilogue) const override {
    return !epilogue.shifts && (!epilogue.activation || kind_of(epilogue.activation) != ConvActivation::Kind::none);
  }

  void run(const View& out, std::span<const View> operands, const fusion::Epilogue& epilogue) const override {
    const auto image = [this](const View& view) {
      if (!view) return View{};
      return View{view.data, view.storage, view.dtype, view.shape, image_strides(view.shape, geometry_.channels_last)};
    };
    const View &a = operands[0], &b = operands[1];
    backend(out.device())
        .convolve({.pass = pass_,
                   .input = image(pass_ == ConvPass::input_gradient ? out : a),
                   .weight = image(pass_ == ConvPass::forward          ? b
                                   : pass_ == ConvPass::input_gradient ? a
                                                                       : out),
                   .output = image(pass_ == ConvPass::forward ? out : b),
                   .bias = operands[2],
                   .rows = geometry_.rows,
                   .columns = geometry_.columns,
                   .groups = geometry_.groups,
                   .channels_last = geometry_.channels_last,
                   .is_inference = geometry_.is_inference,
                   .epilogue = {.centre = epilogue.centre,
                                .scale = epilogue.scale,
                                .shift = epilogue.shift,
                                .residual = image(epilogue.residual),
                                .activation = {kind_of(epilogue.activation), epilogue.low.as<double>(),
                                               epilogue.high.as<double>()}},
                   .packed_weight = operands[3]});
  }

 private:
  static ConvActivation::Kind kind_of(std::optional<MapOp> op) {
    if (op == kernels::map_op<kernels::Relu>) return ConvActivation::Kind::relu;
    return op == kernels::map_op<kernels::Clamp> ? ConvActivation::Kind::clamp : ConvActivation::Kind::none;
  }

  Geometry geometry_;
  ConvPass pass_;
};

Packing Geometry::packing(const Tensor& image) const {
  const auto sized = [&](const Shape& shape) { return View{.dtype = image.dtype(), .shape = shape}; };
  return backend(image.device())
      .packing_for(Convolution{
          ConvPass::forward, sized(input), sized(weight), sized(output), {}, rows, columns, groups, channels_last});
}

Tensor Geometry::compute(ConvPass pass, const Tensor& first, const Tensor& second, const Tensor& bias) const {
  const Shape& shape = pass == ConvPass::forward ? output : pass == ConvPass::input_gradient ? input : weight;
  // Only a forward pass can take on the ops that follow it, so only that one waits for them. With a packed
  // weight it takes them on for nothing, so it waits even if it is small.
  const Packing form = pass == ConvPass::forward ? packing(first) : Packing::none;
  Tensor result = pass == ConvPass::forward
                      ? allocate_later(shape, first.dtype(), first.device(), form != Packing::none)
                      : allocate(shape, first.dtype(), first.device());
  if (result.numel() == 0) return result;
  impl(result).strides = image_strides(shape, channels_last);
  if (first.numel() == 0 || second.numel() == 0) {
    bias.defined() ? write_elements(result, bias.detach().reshape({-1, 1, 1})) : fill_elements(result, 0);
    return result;
  }
  const Tensor other = laid_out(second, channels_last);
  compute_product(std::make_unique<ConvolutionPass>(*this, pass), result,
                  {laid_out(first, channels_last), other, packed_if_defined(bias), kept_packed(other, form)});
  return result;
}

// Each pass is linear in both of its operands. So the gradient of one operand is the pass that computes that array,
// from the other operand and the gradient of the result.
Tensor Geometry::differentiable(ConvPass pass, const Tensor& first, const Tensor& second) const {
  Tensor result = compute(pass, first, second);
  if (!tracks(first, second)) return result;
  attach_differentiable(result, {&first, &second},
                        [geometry = *this, pass, a = saved_if(tracks(second), first),
                         b = saved_if(tracks(first), second)](const Tensor& g, InputGradients in) {
                          using enum Convolution::Pass;
                          if (in[0].wanted) {
                            in[0].value = pass == input_gradient ? geometry.differentiable(weight_gradient, g, *b)
                                          : pass == forward      ? geometry.differentiable(input_gradient, *b, g)
                                                                 : geometry.differentiable(input_gradient, g, *b);
                          }
                          if (in[1].wanted) {
                            in[1].value = pass == input_gradient ? geometry.differentiable(forward, g, *a)
                                          : pass == forward      ? geometry.differentiable(weight_gradient, *a, g)
                                                                 : geometry.differentiable(forward, *a, g);
                          }
                        });
  return result;
}

/// One axis of the user's call.
struct AxisSettings {
  int64_t stride = 1, padding = 0, dilation = 1, output_padding = 0;
};

struct Request {
  const Tensor &input, &weight, &bias;
  int spatial_rank;
  bool transposed;
  int64_t groups;
  AxisSettings rows, columns;
  bool bias_cancels = false;  ///< Each channel's mean is taken off next, so the bias has a gradient of zero.

  int64_t out_channels() const { return transposed ? weight.size(1) * groups : weight.size(0); }
  bool has_batch() const { return input.dim() == spatial_rank + 2; }
};

void check_settings(const AxisSettings& axis, bool transposed) {
  check_setting("stride", axis.stride, 1);
  if (axis.padding != same_padding || transposed) check_setting("padding", axis.padding, 0);
  WICK_CHECK(axis.padding != same_padding || axis.stride == 1, value, "same_padding needs a stride of 1, not ",
             axis.stride, "; give the padding as a number");
  check_setting("dilation", axis.dilation, 1);
  check_setting("output_padding", axis.output_padding, 0);
  WICK_CHECK(axis.output_padding < std::max(axis.stride, axis.dilation), value, "output_padding ", axis.output_padding,
             " must be below the stride ", axis.stride, " or the dilation ", axis.dilation);
}

void check_request(const Request& request) {
  const TensorImpl &input = impl(request.input), &weight = impl(request.weight);
  const int rank = request.spatial_rank + 2;
  const int64_t groups = request.groups;
  const char* sides = request.spatial_rank == 1 ? "length]" : "height, width]";
  const char* channels = request.transposed ? "[in, out / groups, " : "[out, in / groups, ";
  check_settings(request.rows, request.transposed);
  check_settings(request.columns, request.transposed);
  check_setting("groups", groups, 1);
  WICK_CHECK(input.shape.size() == rank || input.shape.size() == rank - 1, shape, "input ", input.shape,
             " must be [batch, in, ", sides, ", or lack the batch");
  WICK_CHECK(weight.shape.size() == rank && weight.shape[0] > 0 && weight.shape[0] % groups == 0 &&
                 weight.shape[2] > 0 && weight.shape.back() > 0 && weight.shape[1] <= INT64_MAX / groups,
             shape, "weight ", weight.shape, " must be ", channels, sides, ", with at least one tap and a first size ",
             "that is a positive multiple of groups, which is ", groups);
  const int64_t given = input.shape[request.has_batch() ? 1 : 0];
  const int64_t wanted = request.transposed ? weight.shape[0] : weight.shape[1] * groups;
  WICK_CHECK(given == wanted, shape, "input ", input.shape, " has ", given, " channels, but weight ", weight.shape,
             " with ", groups, " group(s) takes ", wanted, "; the weight is ", channels, sides);
  check_same_device(input, weight);
  check_same_dtype(input, weight);
  check_floating_point(input);
  if (!request.bias.defined()) return;
  WICK_CHECK(request.bias.shape() == Shape(request.out_channels()), shape, "bias ", request.bias.shape(),
             " does not fit weight ", weight.shape, "; it must be [", request.out_channels(), "]");
  check_same_device(input, impl(request.bias));
  check_same_dtype(input, impl(request.bias));
}

void check_residual(const Tensor& residual, const Shape& result, const Tensor& input) {
  if (!residual.defined()) return;
  WICK_CHECK(residual.shape() == result, shape, "residual ", residual.shape(), " must have the shape of the result, ",
             result, "; to broadcast it, expand it or add it afterwards");
  check_same_device(impl(input), impl(residual));
}

Tensor lay_out(std::span<const Tensor> from, const RecipeSettings& settings) {
  return laid_out(from[0], /*channels_last=*/settings.variant != 0);
}

/// As `laid_out`, but a copy is kept until the weight changes.
Tensor kept_laid_out(const Tensor& weight, bool channels_last) {
  const TensorImpl& self = impl(weight);
  const bool is_laid_out = same_strides(self.shape, self.strides, image_strides(self.shape, channels_last));
  return is_laid_out ? weight : cached_from_weights(lay_out, {weight}, {.variant = channels_last});
}

ConvAxis plan_axis(const Request& request, const AxisSettings& axis, int64_t size, int64_t kernel) {
  const __int128_t wide_size = size, span = (kernel - __int128_t{1}) * axis.dilation + 1;
  const __int128_t room = wide_size + 2 * axis.padding - span;
  const __int128_t other = request.transposed
                               ? (wide_size - 1) * axis.stride - 2 * axis.padding + span + axis.output_padding
                               : (room < 0 ? 0 : room / axis.stride + 1);
  WICK_CHECK(size > 0 && other > 0, shape, "input ", request.input.shape(), " is too small for weight ",
             request.weight.shape(), " with padding ", axis.padding, " and dilation ", axis.dilation, "; use ",
             request.transposed ? "less" : "more", " padding or a larger input");
  WICK_CHECK(other + span < INT64_MAX / 2, shape, "the result for input ", request.input.shape(), " is too large");
  const auto result = static_cast<int64_t>(other);
  const auto [in, out] = request.transposed ? std::pair(result, size) : std::pair(size, result);
  return {in, out, kernel, axis.stride, axis.padding, axis.dilation};
}

Tensor convolve_images(const Request& request, const Tensor& input, const Tensor& weight) {
  const bool transposed = request.transposed;
  const Shape &image = impl(input).shape, &filter = impl(weight).shape;
  const ConvAxis rows = plan_axis(request, request.rows, image[2], filter[2]);
  const ConvAxis columns = plan_axis(request, request.columns, image[3], filter[3]);
  const Geometry geometry{
      .input = {image[0], filter[1] * request.groups, rows.in, columns.in},
      .weight = filter,
      .output = {image[0], filter[0], rows.out, columns.out},
      .rows = rows,
      .columns = columns,
      .groups = request.groups,
      .channels_last = request.spatial_rank == 2 && (is_channels_last(input) || is_channels_last(weight)),
      .is_inference = !transposed && !tracks(input, weight, request.bias)};
  const Tensor filters = tracks(weight) ? weight : kept_laid_out(weight, geometry.channels_last);
  Tensor result = transposed ? geometry.compute(ConvPass::input_gradient, filters, input, request.bias)
                             : geometry.compute(ConvPass::forward, input, filters, request.bias);
  if (!tracks(input, weight, request.bias)) return result;
  attach_differentiable(
      result, {&input, &weight, &request.bias},
      [geometry, transposed, bias_cancels = request.bias_cancels, x = saved_if(tracks(weight), input),
       w = saved_if(tracks(input), weight)](const Tensor& gradient, InputGradients in) {
        const Tensor g = is_grad_enabled() ? gradient : laid_out(gradient, geometry.channels_last);
        if (in[2].wanted) {
          const ParallelBranch aside(bias_cancels || is_grad_enabled() ? 0 : g.numel());
          in[2].value = bias_cancels ? filled({g.size(1)}, 0, g.dtype(), g.device()) : sum(g, {0, 2, 3});
        }
        if (in[1].wanted) {
          std::optional<ParallelBranch> aside;
          if (in[0].wanted && !is_grad_enabled()) aside.emplace(g.numel() + (*x).numel());
          in[1].value = geometry.differentiable(ConvPass::weight_gradient, transposed ? g : *x, transposed ? *x : g);
        }
        if (in[0].wanted) {
          in[0].value = transposed ? geometry.differentiable(ConvPass::forward, g, *w)
                                   : geometry.differentiable(ConvPass::input_gradient, *w, g);
        }
      });
  return result;
}

/// Turns `same_padding` into a number. Returns how many more zeros the end needs.
int64_t settle_padding(AxisSettings& axis, int64_t kernel) {
  if (axis.padding != same_padding) return 0;
  check_setting("the kernel's size", kernel, 1);
  const int64_t total = (kernel - 1) * axis.dilation;
  check_setting("padding", axis.padding = total / 2, 0);
  return total % 2;
}

Tensor convolve(Request request) {
  check_request(request);
  const Shape& filter = impl(request.weight).shape;
  const int64_t right = settle_padding(request.columns, filter.back()), below = settle_padding(request.rows, filter[2]);
  if (impl(request.input).shape.size() == 4 && right + below == 0)
    return convolve_images(request, request.input, request.weight);
  Tensor batch = request.has_batch() ? request.input : request.input.unsqueeze(0);
  if (right + below != 0) batch = pad(batch, {0, right, 0, below});
  const Tensor result = request.spatial_rank == 2
                            ? convolve_images(request, batch, request.weight)
                            : convolve_images(request, batch.unsqueeze(2), request.weight.unsqueeze(2)).squeeze(2);
  return request.has_batch() ? result : result.squeeze(0);
}

/// The epilogue as ops of their own, which fusion then joins to the convolution.
Tensor finish(Tensor y, const std::optional<BatchNormArguments>& norm, const Tensor& residual, Activation activation) {
  check_residual(residual, y.shape(), y);
  if (norm) {
    const bool has_batch = y.dim() == 4;
    const auto& [mean, variance, weight, bias, training, momentum, eps] = *norm;
    y = activated_batch_norm(has_batch ? y : y.unsqueeze(0), {mean, variance, weight, bias, training, momentum, eps},
                             residual.defined() ? Activation::none : activation);
    if (!has_batch) y = y.squeeze(0);
    if (!residual.defined()) return y;
  }
  if (residual.defined()) y = y + residual;
  return activated(std::move(y), activation);
}

Request request_2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  const auto& [stride, padding, dilation, groups] = options;
  const AxisSettings rows{stride.height, padding.height, dilation.height};
  const AxisSettings columns{stride.width, padding.width, dilation.width};
  return {input, weight, bias, 2, /*transposed=*/false, groups, rows, columns};
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  const Call call("conv1d");
  if (autocasts(call))
    return conv1d(to_autocast_dtype(input), to_autocast_dtype(weight), to_autocast_dtype(bias), options);
  return convolve({input,
                   weight,
                   bias,
                   1,
                   /*transposed=*/false,
                   options.groups,
                   {},
                   {options.stride, options.padding, options.dilation}});
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options,
              const Conv2dEpilogue& epilogue) {
  const Call call("conv2d");
  const auto convolve_and_finish = [&](const Tensor& x, const Tensor& w, const Tensor& b) {
    Request request = request_2d(x, w, b, options);
    request.bias_cancels = epilogue.norm && epilogue.norm->training;
    return finish(convolve(request), epilogue.norm, epilogue.residual, epilogue.activation);
  };
  if (!autocasts(call)) return convolve_and_finish(input, weight, bias);
  return convolve_and_finish(to_autocast_dtype(input), to_autocast_dtype(weight), to_autocast_dtype(bias));
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dOptions& options) {
  const Call call("conv_transpose1d");
  if (autocasts(call))
    return conv_transpose1d(to_autocast_dtype(input), to_autocast_dtype(weight), to_autocast_dtype(bias), options);
  const auto& [stride, padding, output_padding, groups, dilation] = options;
  return convolve(
      {input, weight, bias, 1, /*transposed=*/true, groups, {}, {stride, padding, dilation, output_padding}});
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  const Call call("conv_transpose2d");
  if (autocasts(call))
    return conv_transpose2d(to_autocast_dtype(input), to_autocast_dtype(weight), to_autocast_dtype(bias), options);
  const auto& [stride, padding, output_padding, groups, dilation] = options;
  const AxisSettings rows{stride.height, padding.height, dilation.height, output_padding.height};
  const AxisSettings columns{stride.width, padding.width, dilation.width, output_padding.width};
  return convolve({input, weight, bias, 2, /*transposed=*/true, groups, rows, columns});
}

}  // namespace wick
