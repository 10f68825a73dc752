// A convolution of volumes. The slices that one slice of the result reads are stacked as further channels, which makes
// it one convolution of images.

#include <wick/ops/arrange.h>
#include <wick/ops/conv.h>

#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/image.h"

namespace wick {

using namespace detail;

namespace {

void check_volume_operands(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t groups) {
  const Shape volume = input.shape(), filter = weight.shape();
  check_setting("groups", groups, 1);
  WICK_CHECK(volume.size() == 4 || volume.size() == 5, shape, "input ", volume,
             " must be [batch, in, depth, height, width], or lack the batch");
  WICK_CHECK(filter.size() == 5 && filter[0] > 0 && filter[0] % groups == 0 && product(sub_shape(filter, 2, 5)) > 0,
             shape, "weight ", filter, " must be [out, in / groups, depth, height, width], with at least one tap and ",
             "a first size that is a positive multiple of groups, which is ", groups);
  const int64_t channels = input.size(-4);
  WICK_CHECK(channels % groups == 0 && channels / groups == filter[1], shape, "input ", volume, " has ", channels,
             " channels, but weight ", filter, " takes ", filter[1], " for each of ", groups,
             " group(s); the weight is [out, in / groups, depth, height, width]");
  WICK_CHECK(!bias.defined() || bias.shape() == Shape(filter[0]), shape, "bias ", bias.shape(), " does not fit weight ",
             filter, "; it must be [", filter[0], "]");
  check_same_device(impl(input), impl(weight));
  check_same_dtype(impl(input), impl(weight));
  check_floating_point(impl(input));
}

/// Checks the settings of one side, and returns the zeros that both its ends get together.
int64_t zeros_around(const Tensor& input, const Tensor& weight, int dim, int64_t stride, int64_t padding,
                     int64_t dilation) {
  check_setting("stride", stride, 1);
  check_setting("dilation", dilation, 1);
  check_setting("the kernel's size", weight.size(dim), 1);
  if (padding != same_padding) check_setting("padding", padding, 0);
  WICK_CHECK(padding != same_padding || stride == 1, value, "same_padding needs a stride of 1, not ", stride,
             "; give the padding as a number");
  const int64_t reach = (weight.size(dim) - 1) * dilation, total = padding == same_padding ? reach : 2 * padding;
  WICK_CHECK(input.size(dim) > 0 && input.size(dim) > reach - total, shape, "input ", input.shape(),
             " is too small for weight ", weight.shape(), " with padding ", total / 2, " and dilation ", dilation,
             "; use more padding or a larger input");
  return total;
}

}  // namespace

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv3dOptions& options) {
  const Call call("conv3d");
  if (autocasts(call))
    return conv3d(to_autocast_dtype(input), to_autocast_dtype(weight), to_autocast_dtype(bias), options);
  const auto& [stride, padding, dilation, groups] = options;
  check_volume_operands(input, weight, bias, groups);
  const int64_t zeros = zeros_around(input, weight, -3, stride.depth, padding.depth, dilation.depth);
  zeros_around(input, weight, -2, stride.height, padding.height, dilation.height);
  zeros_around(input, weight, -1, stride.width, padding.width, dilation.width);

  Tensor volumes = input.dim() == 5 ? input : input.unsqueeze(0);
  if (zeros != 0) volumes = pad(volumes, {0, 0, 0, 0, zeros / 2, zeros - zeros / 2});
  const int64_t taps = weight.size(2), starts = volumes.size(2) - (taps - 1) * dilation.depth;
  std::vector<Tensor> by_tap;
  by_tap.reserve(taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t first = tap * dilation.depth;
    by_tap.push_back(volumes.slice(2, first, first + starts, stride.depth).transpose(1, 2));
  }
  const Tensor stacked = stack(by_tap, 3);  // [batch, the result's depth, in, taps, height, width]

  const Tensor slices = conv2d(stacked.flatten(2, 3).flatten(0, 1), weight.flatten(1, 2), bias,
                               {.stride = {stride.height, stride.width},
                                .padding = {padding.height, padding.width},
                                .dilation = {dilation.height, dilation.width},
                                .groups = groups});
  const Shape shape = concatenated({stacked.size(0), stacked.size(1)}, sub_shape(slices.shape(), 1, 4));
  const Tensor result = slices.reshape(shape).transpose(1, 2).contiguous();
  return input.dim() == 5 ? result : result.squeeze(0);
}

}  // namespace wick
