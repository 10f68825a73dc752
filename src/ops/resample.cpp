// Resizing by a filter: across and then down, as Pillow does, whose bytes are rounded between the two.

#include "src/ops/resample.h"

#include "src/autograd/node.h"
#include "src/backend/problems/resampling.h"
#include "src/core/layout.h"
#include "src/ops/image.h"

namespace wick::detail {
namespace {

using kernels::Filter;
using kernels::ResampleAxis;

/// Along `dim`, 2 or 3, with no history.
Tensor run(const Tensor& image, int dim, const ResampleAxis& axis, bool channels_last) {
  Shape shape = image.shape();
  const int64_t length = std::exchange(shape[dim], axis.rows());
  Tensor result = allocate_image(shape, image.dtype(), image.device(), channels_last);
  if (result.numel() == 0) return result;
  const Tensor dense = laid_out(image, channels_last);
  const int64_t inner = image_strides(shape, channels_last)[dim], outer = result.numel() / (shape[dim] * inner);
  backend(image.device())
      .resample({reshaped(writing(result), Shape(outer, shape[dim], inner)),
                 reshaped(reading(dense), Shape(outer, length, inner)), axis});
  return result;
}

/// As `run`, with a gradient, which is the same filter transposed.
Tensor filtered(const Tensor& image, int dim, ResampleAxis axis, bool channels_last) {
  Tensor result = run(image, dim, axis, channels_last);
  if (!tracks(image)) return result;
  axis.transposed = !axis.transposed;
  attach_differentiable(result, {&image}, [dim, axis, channels_last](const Tensor& gradient, InputGradients gradients) {
    gradients[0].value = filtered(gradient, dim, axis, channels_last);
  });
  return result;
}

Filter filter_for(const InterpolateOptions& options) {
  if (takes_nearest(options.mode)) return Filter::nearest;
  if (!options.antialias) return Filter::cubic;
  return options.mode == Interpolation::bicubic ? Filter::smooth_cubic : Filter::smooth_linear;
}

Tensor resample_along(const Tensor& image, int dim, const ResizedSide& side, const InterpolateOptions& options,
                      bool channels_last) {
  if (side.is_unchanged()) return image;
  ResampleAxis axis{.filter = filter_for(options),
                    .in = side.in,
                    .out = side.out,
                    .scale = side.scale,
                    .shift = options.align_corners || options.mode == Interpolation::nearest ? 0 : 0.5};
  return filtered(image, dim, axis, channels_last);
}

}  // namespace

Tensor resample(const Tensor& input, const ResizedSide& rows, const ResizedSide& columns,
                const InterpolateOptions& options) {
  if (input.dim() == 3) return resample(input.unsqueeze(0), rows, columns, options).squeeze(0);
  if (rows.is_unchanged() && columns.is_unchanged()) return input.clone();
  const bool channels_last = is_channels_last(input), is_half = input.dtype() == float16 || input.dtype() == bfloat16;
  const Tensor across = resample_along(is_half ? input.to(float32) : input, 3, columns, options, channels_last);
  return resample_along(across, 2, rows, options, channels_last).to(input.dtype());
}

}  // namespace wick::detail
