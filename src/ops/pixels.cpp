// Ops that move an image's pixels, or drop its channels.

#include <numeric>

#include <wick/create.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/vision.h>

#include "src/autograd/node.h"
#include "src/backend/problems/sampling.h"
#include "src/core/layout.h"
#include "src/ops/image.h"
#include "src/ops/pool.h"
#include "src/ops/random.h"

namespace wick {

using namespace detail;

namespace {

/// Checks what `pixel_shuffle` and its inverse both need. Returns the sizes before the channels.
Shape check_shuffle(const Tensor& input, const char* name, int64_t factor) {
  check_setting(name, factor, 1);
  WICK_CHECK(input.dim() >= 3, shape, "input ", input.shape(), " must be [..., channels, height, width]");
  WICK_CHECK(std::max({input.size(-3), input.size(-2), input.size(-1)}) <= INT64_MAX / factor / factor, shape, name,
             " ", factor, " is too large for input ", input.shape());
  return sub_shape(input.shape(), 0, input.dim() - 3);
}

/// The patches of images that have `channels` each. The two directions are each other's gradients.
struct PatchLayout {
  Shape batch;  ///< Empty for a single image.
  int64_t channels;
  kernels::PatchSide rows, columns;

  Shape shape_of_images() const { return concatenated(batch, {channels, rows.in, columns.in}); }
  Shape shape_of_columns() const {
    return concatenated(batch, {channels * rows.kernel * columns.kernel, int64_t{rows.out} * columns.out});
  }

  Tensor apply(const Tensor& input, bool folds) const {
    Tensor result = allocate(folds ? shape_of_images() : shape_of_columns(), input.dtype(), input.device());
    if (result.numel() != 0) {
      const Tensor dense = packed(input);
      const View out = view_of(result), in = reading(dense);
      backend(input.device())
          .sample({.task = {.kind = folds ? kernels::SamplerKind::fold : kernels::SamplerKind::unfold,
                            .counts = {1, product(batch) * channels, folds ? rows.in : rows.out,
                                       folds ? columns.in : columns.out},
                            .out = out.data,
                            .source = in.data,
                            .rows = rows,
                            .columns = columns},
                   .out = out,
                   .source = in});
    }
    if (!tracks(input)) return result;
    attach_differentiable(result, {&input}, [layout = *this, folds](const Tensor& g, InputGradients in) {
      in[0].value = layout.apply(g, !folds);
    });
    return result;
  }
};

PatchLayout patch_layout(const Shape& batch, int64_t channels, Size2d image, Size2d kernel,
                         const PatchOptions& options) {
  const auto axis = [&](int64_t Size2d::*side) -> kernels::PatchSide {
    const int64_t in = image.*side, taps = kernel.*side;
    const int64_t stride = options.stride.*side, padding = options.padding.*side, dilation = options.dilation.*side;
    check_setting("stride", stride, 1);
    check_setting("padding", padding, 0);
    check_setting("dilation", dilation, 1);
    const int64_t span = (taps - 1) * dilation + 1, room = in + 2 * padding - span;
    WICK_CHECK(room >= 0, shape, "an image of ", Shape(image.height, image.width), " with padding ", padding,
               " is smaller than a patch of ", span, "; use a smaller kernel_size or more padding");
    const int64_t step = std::min(stride, room + 1), gap = std::min(dilation, span), common = std::gcd(step, gap);
    WICK_CHECK(in + 2 * padding + step <= INT32_MAX, shape, "a side of ", in, " with padding ", padding, " and stride ",
               stride, " passes 32 bits; take the image in slices");
    const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
    return {narrow(in),  narrow(room / step + 1), narrow(taps),        narrow(step), narrow(padding),
            narrow(gap), narrow(step / common),   narrow(gap / common)};
  };
  return {batch, channels, axis(&Size2d::height), axis(&Size2d::width)};
}

/// Returns the pixels of a patch.
int64_t check_patch_size(Size2d kernel_size) {
  check_setting("kernel_size", kernel_size.height, 1);
  check_setting("kernel_size", kernel_size.width, 1);
  return kernel_size.height * kernel_size.width;
}

}  // namespace

Tensor dropout2d(const Tensor& input, Real p, Flag training) {
  const Call call("dropout2d");
  Shape channels = input.shape();
  check_probability("p", p);
  WICK_CHECK(channels.size() >= 2, shape, "input ", channels, " must be [batch, channels, ...]");
  if (!training || p == 0) return input;
  check_floating_point(impl(input));
  std::fill(channels.begin() + 2, channels.end(), 1);
  // A scale rounded to 16 bits would shift the mean.
  const Tensor scales = allocate(channels, wide_dtype(input.dtype()), input.device());
  draw_into(scales, next_dropout_draw(p));
  return (input * scales).to(input.dtype());
}

Tensor pixel_shuffle(const Tensor& input, Integer upscale_factor) {
  const Call call("pixel_shuffle");
  const int64_t factor = upscale_factor;
  const Shape batch = check_shuffle(input, "upscale_factor", factor);
  const int64_t channels = input.size(-3) / (factor * factor), height = input.size(-2), width = input.size(-1);
  WICK_CHECK(channels * factor * factor == input.size(-3), shape, "input ", input.shape(), " has ", input.size(-3),
             " channels, but they must be a multiple of ", factor * factor, ", the square of upscale_factor");
  const Tensor blocks = input.reshape({product(batch), channels, factor, factor, height, width});
  return blocks.permute({0, 1, 4, 2, 5, 3})
      .clone()
      .view(concatenated(batch, {channels, height * factor, width * factor}));
}

Tensor pixel_unshuffle(const Tensor& input, Integer downscale_factor) {
  const Call call("pixel_unshuffle");
  const int64_t factor = downscale_factor;
  const Shape batch = check_shuffle(input, "downscale_factor", factor);
  WICK_CHECK(input.size(-2) % factor == 0 && input.size(-1) % factor == 0, shape, "the height and width of input ",
             input.shape(), " must be multiples of downscale_factor, which is ", factor);
  const int64_t channels = input.size(-3), height = input.size(-2) / factor, width = input.size(-1) / factor;
  const Tensor blocks = input.reshape({product(batch), channels, height, factor, width, factor});
  return blocks.permute({0, 1, 3, 5, 2, 4})
      .clone()
      .view(concatenated(batch, {channels * factor * factor, height, width}));
}

Tensor im2col(const Tensor& input, Size2d kernel_size, const PatchOptions& options) {
  const Call call("im2col");
  const Shape sides = check_sides(input, 2);
  WICK_CHECK(input.size(-3) <= INT64_MAX / check_patch_size(kernel_size), shape, "the result for input ", input.shape(),
             " is too large; use a smaller kernel_size");
  return patch_layout(sub_shape(input.shape(), 0, input.dim() - 3), input.size(-3), {sides[0], sides[1]}, kernel_size,
                      options)
      .apply(input, /*folds=*/false);
}

Tensor col2im(const Tensor& input, Size2d output_size, Size2d kernel_size, const PatchOptions& options) {
  const Call call("col2im");
  const int64_t taps = check_patch_size(kernel_size);
  check_new_side(output_size.height, 1);
  check_new_side(output_size.width, 1);
  WICK_CHECK((input.dim() == 2 || input.dim() == 3) && input.size(-2) > 0 && input.size(-2) % taps == 0, shape,
             "input ", input.shape(), " must be [batch, channels * ", taps,
             ", patches] for that kernel_size, or lack the batch");
  check_floating_point(impl(input));
  const PatchLayout layout = patch_layout(sub_shape(input.shape(), 0, input.dim() - 2), input.size(-2) / taps,
                                          output_size, kernel_size, options);
  WICK_CHECK(input.shape() == layout.shape_of_columns(), shape, "input ", input.shape(), " has ", input.size(-1),
             " patches, but an image of ", Shape(output_size.height, output_size.width), " has ", layout.rows.out,
             " by ", layout.columns.out, "; give the sizes and options that im2col had");
  return layout.apply(input, /*folds=*/true);
}

}  // namespace wick
