// Ops that read images at the points of a grid or within boxes, and the suppression of boxes.

#include "src/backend/problems/sampling.h"

#include <wick/create.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/core/loop.h"
#include "src/ops/autocast.h"
#include "src/ops/checked_positions.h"
#include "src/ops/pool.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

using kernels::SamplerKind;

void check_sampled_images(const Tensor& input) {
  WICK_CHECK(input.dim() == 4, shape, "input ", input.shape(), " must be [batch, channels, height, width]");
  const Shape sides = check_sides(input, 2, /*needs_channels=*/false);
  WICK_CHECK(product(sides) <= 1 << 30, shape, "a channel of input ", input.shape(),
             " has more than 2^30 pixels; take it in slices");
}

/// The three passes of `grid_sample` or the two of `roi_align`, for images and samples of these shapes.
struct ImageSampler {
  Shape images, samples;
  kernels::GridSettings grid = {};
  kernels::BoxSettings boxes = {};

  /// The operands are contiguous, have the same wide dtype, and may be left out where the kind does not read them.
  Tensor run(SamplerKind kind, const Tensor& source, const Tensor& gradient, const Tensor& places,
             const Tensor& owners = {}) const {
    const bool spreads = kind == SamplerKind::spread_grid || kind == SamplerKind::spread_boxes;
    const bool slopes = kind == SamplerKind::slope_grid, is_empty = product(samples) == 0;
    const Shape& shape = spreads ? images : slopes ? impl(places).shape : samples;
    Tensor result = spreads || is_empty ? filled(shape, 0, places.dtype(), places.device())
                                        : allocate(shape, places.dtype(), places.device());
    if (is_empty) return result;
    // Finding a point costs a GPU as much as reading many channels. A CPU's cache can follow only a few at once.
    const int32_t bundle = owners.defined() ? kernels::box_bundle : places.device().is_cuda() ? 32 : 8;
    const int64_t bundles = slopes ? 1 : divide_up(images[1], bundle);
    Sampling problem{.task = {kind},
                     .out = writing(result),
                     .source = read_if_defined(source),
                     .gradient = read_if_defined(gradient),
                     .places = reading(places),
                     .owners = read_if_defined(owners)};
    problem.task = {.kind = kind,
                    .counts = {owners.defined() ? bundles : samples[0], owners.defined() ? samples[0] : bundles,
                               samples[2], samples[3]},
                    .out = problem.out.data,
                    .source = problem.source.data,
                    .gradient = problem.gradient.data,
                    .places = problem.places.data,
                    .owners = static_cast<const int64_t*>(problem.owners.data),
                    .channels = images[1],
                    .bundle = bundle,
                    .height = static_cast<int32_t>(images[2]),
                    .width = static_cast<int32_t>(images[3]),
                    .grid = grid,
                    .boxes = boxes};
    backend(places.device()).sample(problem);
    return result;
  }

  /// Reads the boxes from images, or spreads samples back over images. Each is the other's gradient.
  Tensor over_boxes(const Tensor& values, const Tensor& corners, const Tensor& owners, bool spreads) const {
    Tensor result = spreads ? run(SamplerKind::spread_boxes, {}, packed(values), corners, owners)
                            : run(SamplerKind::read_boxes, packed(values), {}, corners, owners);
    if (!tracks(values)) return result;
    attach_differentiable(result, {&values},
                          [sampler = *this, corners, owners, spreads](const Tensor& g, InputGradients in) {
                            in[0].value = sampler.over_boxes(g, corners, owners, !spreads);
                          });
    return result;
  }
};

kernels::GridSettings grid_settings(const GridSampleOptions& options) {
  using Mode = kernels::GridSettings::Mode;
  using Outside = kernels::GridSettings::Outside;
  const auto [mode, padding, align_corners] = options;
  WICK_CHECK(mode == Interpolation::nearest || mode == Interpolation::bilinear || mode == Interpolation::bicubic, value,
             "the mode must be Interpolation::nearest, bilinear or bicubic");
  return {mode == Interpolation::nearest    ? Mode::nearest
          : mode == Interpolation::bilinear ? Mode::linear
                                            : Mode::cubic,
          padding == GridPadding::zeros    ? Outside::zeros
          : padding == GridPadding::border ? Outside::border
                                           : Outside::reflection,
          align_corners};
}

/// The coordinates of the centres of `count` pixels, from -1 to 1.
Tensor pixel_centres(int64_t count, bool align_corners, const Options& options) {
  const auto pixels = static_cast<double>(count);
  const double last = count == 1 ? 0 : align_corners ? 1 : (pixels - 1) / pixels;
  return linspace(-last, last, count, options);
}

Tensor suppress_boxes(const Tensor& boxes, const Tensor& scores, const Tensor& classes, double threshold) {
  WICK_CHECK(boxes.dim() == 2 && boxes.size(1) == 4, shape, "boxes ", boxes.shape(),
             " must be [count, 4], with x1, y1, x2 and y2 in each row");
  check_floating_point(impl(boxes));
  const int64_t count = boxes.size(0);
  const auto check_one_per_box = [&](const char* name, const Tensor& values) {
    WICK_CHECK(values.shape() == Shape(count), shape, name, " ", values.shape(),
               " must have one value for each of the ", count, " boxes");
    check_same_device(impl(boxes), impl(values));
  };
  check_one_per_box("scores", scores);
  if (classes.defined()) {
    check_one_per_box("classes", classes);
    WICK_CHECK(!is_floating_point(classes.dtype()), dtype, "the classes are ", classes.dtype(),
               ", but they must be integers; convert them with to(int64)");
  }
  WICK_CHECK(threshold >= 0, value, "iou_threshold is ", threshold, ", but it must be 0 or more");

  Tensor order = argsort(scores, 0, /*descending=*/true);
  if (count == 0) return order;
  const Tensor sorted = packed_as(index_select(boxes.detach(), 0, order), wide_dtype(boxes.dtype()));
  const Tensor labels = classes.defined() ? index_select(classes.to(int64), 0, order) : Tensor();
  const Tensor kept = filled(count, 1, boolean, boxes.device());
  Suppression problem{.task = {}, .kept = writing(kept), .boxes = reading(sorted), .classes = read_if_defined(labels)};
  problem.task = {.kept = static_cast<uint8_t*>(problem.kept.data),
                  .boxes = problem.boxes.data,
                  .classes = static_cast<const int64_t*>(problem.classes.data),
                  .count = count,
                  .threshold = threshold};
  backend(boxes.device()).suppress(problem);
  return masked_select(order, kept);
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
  const Call call("grid_sample");
  if (autocasts(call)) return grid_sample(to_float32(input), to_float32(grid), options);
  check_sampled_images(input);
  WICK_CHECK(grid.dim() == 4 && grid.size(0) == input.size(0) && grid.size(3) == 2, shape, "grid ", grid.shape(),
             " does not fit input ", input.shape(), "; it must be [", input.size(0), ", rows, columns, 2]");
  check_same_device(impl(input), impl(grid));
  const DType wide = wide_dtype(input.dtype());
  if (grid.dtype() != wide) check_same_dtype(impl(input), impl(grid));

  const ImageSampler sampler{.images = input.shape(),
                             .samples = {input.size(0), input.size(1), grid.size(1), grid.size(2)},
                             .grid = grid_settings(options)};
  const Tensor images = packed_as(input, wide), points = packed_as(grid, wide);
  const Tensor result = sampler.run(SamplerKind::read_grid, images, {}, points);
  if (!tracks(input, grid)) return result.to(input.dtype());
  const bool has_slopes = tracks(grid) && options.mode != Interpolation::nearest;
  attach(
      result, {&input, &grid},
      [sampler, has_slopes, x = saved_if(has_slopes, images), at = Saved(points)](const Tensor& g, InputGradients in) {
        const Tensor gradient = packed(g);
        if (in[0].wanted) in[0].value = sampler.run(SamplerKind::spread_grid, {}, gradient, *at);
        if (!in[1].wanted) return;
        in[1].value = has_slopes ? sampler.run(SamplerKind::slope_grid, *x, gradient, *at) : zeros_like(*at);
      });
  return result.to(input.dtype());
}

Tensor affine_grid(const Tensor& theta, const Shape& size, Flag align_corners) {
  const Call call("affine_grid");
  check_floating_point(impl(theta));
  WICK_CHECK(size.size() == 4 && size[0] >= 0 && size[1] >= 0 && size[2] > 0 && size[3] > 0, shape, "size ", size,
             " must be [batch, channels, height, width], with at least one pixel");
  WICK_CHECK(theta.shape() == Shape(size[0], 2, 3), shape, "theta ", theta.shape(), " does not fit size ", size,
             "; it must be [", size[0], ", 2, 3]");
  const Options options{.dtype = wide_dtype(theta.dtype()), .device = theta.device()};
  const Tensor maps = theta.to(wide_dtype(theta.dtype())).unsqueeze(1);  // [batch, 1, 2, 3]
  const Tensor across = maps.select(3, 0) * pixel_centres(size[3], align_corners, options).unsqueeze(1);
  const Tensor down =
      maps.select(3, 1) * pixel_centres(size[2], align_corners, options).unsqueeze(1) + maps.select(3, 2);
  return (across.contiguous().unsqueeze(1) + down.contiguous().unsqueeze(2)).to(theta.dtype()).contiguous();
}

Tensor roi_align(const Tensor& input, const Tensor& boxes, Size2d output_size, const RoiAlignOptions& options) {
  const Call call("roi_align");
  check_sampled_images(input);
  WICK_CHECK(boxes.dim() == 2 && boxes.size(1) == 5, shape, "boxes ", boxes.shape(),
             " must be [count, 5], with the position of an image and then x1, y1, x2 and y2 in each row");
  check_same_device(impl(input), impl(boxes));
  check_floating_point(impl(boxes));
  check_new_side(output_size.height, 1);
  check_new_side(output_size.width, 1);
  WICK_CHECK(options.sampling_ratio <= INT32_MAX, value, "sampling_ratio is ", options.sampling_ratio,
             ", but it must fit in 32 bits");
  WICK_CHECK(input.size(0) > 0 || boxes.size(0) == 0, index, "input ", input.shape(), " has no image for the ",
             boxes.size(0), " boxes to lie in");

  const ImageSampler sampler{
      .images = input.shape(),
      .samples = {boxes.size(0), input.size(1), output_size.height, output_size.width},
      .boxes = {options.spatial_scale, static_cast<int32_t>(std::max<int64_t>(options.sampling_ratio, 0)),
                options.aligned}};
  const DType wide = wide_dtype(input.dtype());
  const Tensor rows = boxes.detach(), corners = copied(rows.slice(1, 1), wide);
  const Tensor owners = checked_positions(rows.select(1, 0).to(int64), input.size(0));
  return sampler.over_boxes(input.to(wide), corners, owners, /*spreads=*/false).to(input.dtype());
}

Tensor nms(const Tensor& boxes, const Tensor& scores, Real iou_threshold, Place place) {
  const Call call("nms", place);
  return suppress_boxes(boxes, scores, {}, iou_threshold);
}

Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& classes, Real iou_threshold, Place place) {
  const Call call("batched_nms", place);
  WICK_CHECK(classes.defined(), value, "the classes are undefined; for boxes of one class, call nms");
  return suppress_boxes(boxes, scores, classes, iou_threshold);
}

}  // namespace wick
