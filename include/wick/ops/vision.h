#pragma once

// Further ops for images, and for the boxes that a detector finds in them. An image is [batch, channels, height,
// width].
//
// Each op returns a new tensor and does not wait for the GPU, unless it says otherwise.

#include <wick/ops/conv.h>
#include <wick/tensor.h>

namespace WICK_API wick {

/// Zeroes each channel of each image with probability `p`, and scales up the rest. The channels may have any number of
/// dimensions. Returns `input` itself if `p` is 0 or it is not `training`.
[[nodiscard]] Tensor dropout2d(const Tensor& input, Real p = 0.5, Flag training = true);

// Moving pixels.

/// Turns [..., channels * r * r, height, width] into [..., channels, height * r, width * r], where r is the factor.
[[nodiscard]] Tensor pixel_shuffle(const Tensor& input, Integer upscale_factor);
/// Undoes `pixel_shuffle`.
[[nodiscard]] Tensor pixel_unshuffle(const Tensor& input, Integer downscale_factor);

struct PatchOptions {
  Size2d dilation = 1;
  Size2d padding = 0;
  Size2d stride = 1;
};

/// Copies the patches that a convolution would read into the columns of [batch, channels * kernel's pixels, patches].
/// The batch may be left out. This is also PyTorch's `nn.functional.unfold`.
[[nodiscard]] Tensor im2col(const Tensor& input, Size2d kernel_size, const PatchOptions& options = {});
/// Puts such columns back into images, and adds where patches overlap. This is also PyTorch's `nn.functional.fold`.
[[nodiscard]] Tensor col2im(const Tensor& input, Size2d output_size, Size2d kernel_size,
                            const PatchOptions& options = {});

// Sampling. On a GPU, the image's gradient repeats bit for bit only after `use_deterministic_algorithms(true)`.

/// What lies outside an image: zeros, the nearest pixel of its border, or its mirror image.
enum class GridPadding { zeros, border, reflection };

struct GridSampleOptions {
  Interpolation mode = Interpolation::bilinear;  ///< Or `nearest`, or `bicubic`.
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;  ///< Whether -1 and 1 are the centres of the outer pixels, and not the image's edges.
};

/// Reads each image at the points of `grid`, which is [batch, rows, columns, 2], and gives [batch, channels, rows,
/// columns]. A point is x and then y, and each runs from -1 to 1 across the image. A point with a NaN gives NaN.
[[nodiscard]] Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});
/// The grid that applies the affine maps `theta`, of shape [batch, 2, 3]. `size` is the shape of the images to make.
[[nodiscard]] Tensor affine_grid(const Tensor& theta, const Shape& size, Flag align_corners = false);

// Boxes, as in torchvision. A box is x1, y1, x2, y2: its top left corner and then its bottom right one.

struct RoiAlignOptions {
  double spatial_scale = 1;     ///< Multiplies the boxes' coordinates, to turn them into the input's pixels.
  Integer sampling_ratio = -1;  ///< The samples along each side of a bin. With 0 or less, about one for each pixel.
  bool aligned = false;         ///< Whether pixels have their centres at 0.5, 1.5 and so on, and not at 0 and 1.
};

/// Divides each box into `output_size` bins, and averages bilinear samples in each. `boxes` is [count, 5]: the position
/// of an image in the batch, and then a box. The result is [count, channels, height, width], and is NaN for a box that
/// is not finite. The boxes get no gradient. A position out of range is reported as ops/index.h describes.
[[nodiscard]] Tensor roi_align(const Tensor& input, const Tensor& boxes, Size2d output_size,
                               const RoiAlignOptions& options = {});

/// Non-maximum suppression. It takes the `boxes`, [count, 4], from the highest score down, and drops each whose
/// intersection over union with one that it has kept is above the threshold. Returns the int64 positions of the kept
/// boxes in that order. Of equal scores the first comes first. It waits, to learn the result's size.
[[nodiscard]] Tensor nms(const Tensor& boxes, const Tensor& scores, Real iou_threshold, Place place = Place::here());
/// The same, except that a box can only drop others of its own class. `classes` holds an integer for each box.
[[nodiscard]] Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& classes, Real iou_threshold,
                                 Place place = Place::here());

}  // namespace wick
