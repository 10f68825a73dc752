// Resizing. A sequence is resized as an image of one row, and a volume as its slices and then along its depth.

#include <cmath>

#include <wick/ops/conv.h>

#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/pool.h"
#include "src/ops/resample.h"

namespace wick {

using namespace detail;

namespace {

/// Checks all but the new sizes, and returns the old ones.
Shape check_resizing(const Tensor& input, int sides, const InterpolateOptions& options) {
  const auto [mode, align_corners, antialias] = options;
  const Shape sizes = check_sides(input, sides, /*needs_channels=*/true,
                                  /*takes_bytes=*/antialias || takes_nearest(mode));
  const int mode_sides = mode == Interpolation::linear ? 1 : mode == Interpolation::trilinear ? 3 : 2;
  constexpr const char* fitting[] = {"linear", "bilinear or bicubic", "trilinear"};
  WICK_CHECK(takes_nearest(mode) || mode_sides == sides, value, "the mode is for ", mode_sides, " dimension(s), but ",
             sides, " of input ", input.shape(), " are to be resized; use Interpolation::", fitting[sides - 1]);
  WICK_CHECK(!takes_nearest(mode) || !(antialias || align_corners), value, antialias ? "antialias" : "align_corners",
             " has no meaning for the nearest pixel; leave it out, or use Interpolation::", fitting[sides - 1]);
  WICK_CHECK(!antialias || !align_corners, value, "antialias and align_corners do not go together; leave one out");
  WICK_CHECK(!antialias || sides == 2, value, "antialias is only for images, and not for input ", input.shape(),
             "; leave it out");
  return sizes;
}

/// `factor` is 0 if the size was given.
ResizedSide resized_side(int64_t in, int64_t out, double factor, const InterpolateOptions& options) {
  check_new_side(out, 1);
  const int64_t lost = options.align_corners ? 1 : 0;
  // As in PyTorch, a linear or antialiased filter leaves a side alone if its size stays the same.
  const bool moves_anyway = factor != 0 && !options.align_corners && !options.antialias &&
                            (takes_nearest(options.mode) || options.mode == Interpolation::bicubic);
  const double scale = in == out && !moves_anyway              ? 1
                       : factor != 0 && !options.align_corners ? 1 / factor
                       : out > lost ? static_cast<double>(in - lost) / static_cast<double>(out - lost)
                                    : 0;
  return {static_cast<int32_t>(in), static_cast<int32_t>(out), scale};
}

Tensor resize_images(const Tensor& input, const ResizedSide& rows, const ResizedSide& columns,
                     const InterpolateOptions& options) {
  if (options.antialias || options.mode == Interpolation::bicubic || input.dtype() == uint8)
    return resample(input, rows, columns, options);
  const auto axis = [&](const ResizedSide& side) -> PoolAxis {
    return {.kind = takes_nearest(options.mode) ? PoolKind::nearest : PoolKind::bilinear,
            .in = side.in,
            .out = side.out,
            .scale = side.scale,
            .shift = options.mode == Interpolation::nearest || options.align_corners ? 0 : 0.5f};
  };
  return pool(input, axis(rows), axis(columns));
}

Tensor resize_volumes(const Tensor& input, const ResizedSide& depth, const ResizedSide& rows,
                      const ResizedSide& columns, const InterpolateOptions& options) {
  const auto across_slices = [&](const Tensor& volume) {
    if (depth.is_unchanged()) return volume;
    return along_depth(volume, [&](const Tensor& lines) { return resize_images(lines, depth, {1, 1, 1}, options); });
  };
  const auto within_slices = [&](const Tensor& volume) {
    return resize_images(volume.flatten(1, 2), rows, columns, options)
        .reshape({volume.size(0), volume.size(1), volume.size(2), rows.out, columns.out});
  };
  // Sums are rounded to 16 bits only at the end.
  const Tensor values = (takes_nearest(options.mode) ? input : input.to(wide_dtype(input.dtype()))).contiguous();
  // The pass that grows the volume more comes last, so that the volume between the two is the smaller one.
  const double slice_growth = static_cast<double>(rows.out) / rows.in * columns.out / columns.in;
  const bool depth_first = static_cast<double>(depth.out) / depth.in < slice_growth;
  return (depth_first ? within_slices(across_slices(values)) : across_slices(within_slices(values))).to(input.dtype());
}

}  // namespace

Tensor interpolate(const Tensor& input, InterpolateSize size, const InterpolateOptions& options) {
  const Call call("interpolate");
  if (autocasts(call)) return interpolate(to_float32(input), size, options);
  WICK_CHECK(input.dim() != 3 || !size.is_one_number, shape, "input ", input.shape(), " with the one size ", size.width,
             " could be an image or a batch of sequences; for an image give {height, width}, and for ",
             "sequences give {.size = length}");
  WICK_CHECK(input.dim() != 5, shape, "input ", input.shape(),
             " is no image; for volumes give {.size = {depth, height, width}}");
  const Shape old = check_resizing(input, 2, options);
  return resize_images(input, resized_side(old[0], size.height, 0, options),
                       resized_side(old[1], size.width, 0, options), options);
}

Tensor interpolate(const Tensor& input, const Resizing& resizing) {
  const Call call("interpolate");
  if (autocasts(call)) return interpolate(to_float32(input), resizing);
  const int count = input.dim() - 2;
  WICK_CHECK(count >= 1 && count <= 3, shape, "input ", input.shape(),
             " must be [batch, channels, ...], with one, two or three more dimensions");
  const Shape& sizes = resizing.size;
  const std::vector<double>& factors = resizing.scale_factor.values;
  WICK_CHECK(sizes.empty() != factors.empty(), value, "give either size or scale_factor, and not both");
  WICK_CHECK(sizes.size() <= 1 || sizes.size() == count, shape, "size ", sizes, " does not fit input ", input.shape(),
             "; give one number, or one for each dimension after the batch and the channels");
  WICK_CHECK(factors.empty() || resizing.scale_factor.is_one_number || std::ssize(factors) == count, shape, "got ",
             factors.size(), " scale factor(s) for input ", input.shape(),
             "; give one number with no braces, or one for each dimension after the batch and the channels");
  const InterpolateOptions options{resizing.mode, resizing.align_corners, resizing.antialias};
  const Shape old = check_resizing(input, count, options);

  const auto side = [&](int i) {
    if (factors.empty()) return resized_side(old[i], sizes[sizes.size() == 1 ? 0 : i], 0, options);
    const double factor = factors[factors.size() == 1 ? 0 : i], size = std::floor(static_cast<double>(old[i]) * factor);
    WICK_CHECK(size >= 1 && size <= longest_side, value, "scale_factor ", factor, " gives dim ", i + 2, " of input ",
               input.shape(), " the size ", size, ", but that must be from 1 to ", longest_side);
    return resized_side(old[i], static_cast<int64_t>(size), factor, options);
  };
  if (count == 1) return resize_images(input.contiguous().unsqueeze(2), {1, 1, 1}, side(0), options).squeeze(2);
  if (count == 2) return resize_images(input, side(0), side(1), options);
  return resize_volumes(input, side(0), side(1), side(2), options);
}

}  // namespace wick
