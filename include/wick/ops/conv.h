#pragma once

// Convolution, pooling and resizing. An input has the shape [batch, channels, height, width], or
// [channels, height, width] for a single image. The ops for sequences have a length in place of the height and width,
// and those for volumes have a depth before them.
//
//     Tensor x = to_channels_last(randn({8, 3, 32, 32}));  // The same shape, with the channels last in memory.
//     Tensor y = conv2d(x, randn({16, 3, 3, 3}));          // [8, 16, 30, 30], also with the channels last.
//
// If an image has its channels last in memory, so does the result. Each op returns a new tensor and does not wait for
// the GPU.

#include <wick/ops/activation.h>
#include <wick/ops/index.h>
#include <wick/tensor.h>

namespace WICK_API wick {

/// The same shape and values, with each pixel's channels next to each other in memory. `input` has four dimensions. It
/// is returned itself if it already lies that way with no gaps, and otherwise the result is a copy.
[[nodiscard]] Tensor to_channels_last(const Tensor& input);

/// Height and width. One number stands for both.
struct Size2d {
  template <detail::SameKind<int64_t> T>
  constexpr Size2d(T both) : Size2d(both, both) {}
  constexpr Size2d(Integer height, Integer width) : height(height), width(width) {}

  int64_t height, width;
};

/// Depth, height and width. One number stands for all three.
struct Size3d {
  template <detail::SameKind<int64_t> T>
  constexpr Size3d(T all) : Size3d(all, all, all) {}
  constexpr Size3d(Integer depth, Integer height, Integer width) : depth(depth), height(height), width(width) {}

  int64_t depth, height, width;
};

/// As the `padding` of `conv1d`, `conv2d`, `conv3d` or their layers, this is PyTorch's "same": with a stride of 1, the
/// result has the input's size. An odd zero goes at the end.
inline constexpr int64_t same_padding = INT64_MIN;

struct Conv1dOptions {
  Integer stride = 1;
  Integer padding = 0;
  Integer dilation = 1;
  Integer groups = 1;
};

/// `weight` is [out, in / groups, length].
[[nodiscard]] Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                            const Conv1dOptions& options = {});

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  Integer groups = 1;
};

/// What `batch_norm` takes after its input.
struct BatchNormArguments {
  Tensor running_mean = {};
  Tensor running_var = {};
  Tensor weight = {};
  Tensor bias = {};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Steps that follow a convolution: `activation(batch_norm(convolved, norm...) + residual)`. Each may be left out.
struct Conv2dEpilogue {
  std::optional<BatchNormArguments> norm = {};
  Tensor residual = {};  ///< Has the result's shape.
  Activation activation = Activation::none;
};

/// `weight` is [out, in / groups, height, width]. The epilogue runs as the separate ops would, except that on a GPU a
/// `norm` that is training applies a ReLU straight after it in its own kernel. Such a `norm` updates its running
/// statistics in place, and gives the convolution's bias a gradient of exactly zero.
[[nodiscard]] Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                            const Conv2dOptions& options = {}, const Conv2dEpilogue& epilogue = {});

struct Conv3dOptions {
  Size3d stride = 1;
  Size3d padding = 0;
  Size3d dilation = 1;
  Integer groups = 1;
};

/// `weight` is [out, in / groups, depth, height, width]. The op copies the input once for each position along the
/// weight's depth, and keeps those copies if the weight requires a gradient.
[[nodiscard]] Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                            const Conv3dOptions& options = {});

struct ConvTranspose1dOptions {
  Integer stride = 1;
  Integer padding = 0;
  Integer output_padding = 0;
  Integer groups = 1;
  Integer dilation = 1;
};

/// `weight` is [in, out / groups, length].
[[nodiscard]] Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                                      const ConvTranspose1dOptions& options = {});

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  Integer groups = 1;
  Size2d dilation = 1;
};

/// `weight` is [in, out / groups, height, width].
[[nodiscard]] Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                                      const ConvTranspose2dOptions& options = {});

struct MaxPool1dOptions {
  std::optional<Integer> stride = {};  ///< Unset: the kernel's size.
  Integer padding = 0;
  Integer dilation = 1;
  bool ceil_mode = false;
};

struct MaxPool2dOptions {
  std::optional<Size2d> stride = {};  ///< Unset: the kernel's size.
  Size2d padding = 0;
  Size2d dilation = 1;
  bool ceil_mode = false;
};

struct MaxPool3dOptions {
  std::optional<Size3d> stride = {};  ///< Unset: the kernel's size.
  Size3d padding = 0;
  Size3d dilation = 1;
  bool ceil_mode = false;
};

// The largest element of each window. NaN wins.

[[nodiscard]] Tensor max_pool1d(const Tensor& input, Integer kernel_size, const MaxPool1dOptions& options = {});
[[nodiscard]] Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options = {});
[[nodiscard]] Tensor max_pool3d(const Tensor& input, Size3d kernel_size, const MaxPool3dOptions& options = {});
[[nodiscard]] Tensor adaptive_max_pool2d(const Tensor& input, Size2d output_size);
/// Also gives the place of each maximum in its channel, as `row * width + column`.
[[nodiscard]] ValuesAndIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel_size,
                                                       const MaxPool2dOptions& options = {});

struct MaxUnpool2dOptions {
  std::optional<Size2d> stride = {};  ///< Unset: the kernel's size.
  Size2d padding = 0;
  std::optional<Size2d> output_size = {};  ///< Unset: the smallest size that is pooled to the input's.
};

/// Puts each element at the place that `max_pool2d_with_indices` gave for it, and zeros elsewhere. An index out of
/// range is reported as ops/index.h describes.
[[nodiscard]] Tensor max_unpool2d(const Tensor& input, const Tensor& indices, Size2d kernel_size,
                                  const MaxUnpool2dOptions& options = {});

struct AvgPool1dOptions {
  std::optional<Integer> stride = {};  ///< Unset: the kernel's size.
  Integer padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

struct AvgPool2dOptions {
  std::optional<Size2d> stride = {};  ///< Unset: the kernel's size.
  Size2d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

[[nodiscard]] Tensor avg_pool1d(const Tensor& input, Integer kernel_size, const AvgPool1dOptions& options = {});
[[nodiscard]] Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const AvgPool2dOptions& options = {});
[[nodiscard]] Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size);

namespace detail {
/// libtorch takes a stride such as `{2, 2}` where these ops take their options, which would read it as a stride and a
/// padding. The overloads below make such a call ambiguous, so that it does not compile.
struct WriteStrideByName {
  template <SameKind<int64_t> T>
  WriteStrideByName(T height, T width);
};
struct WriteStrideOfVolumeByName {
  template <SameKind<int64_t> T>
  WriteStrideOfVolumeByName(T depth, T height, T width);
};
}  // namespace detail

void conv2d(const Tensor&, const Tensor&, const Tensor&, detail::WriteStrideByName) = delete;
void conv_transpose2d(const Tensor&, const Tensor&, const Tensor&, detail::WriteStrideByName) = delete;
void max_pool2d(const Tensor&, Size2d, detail::WriteStrideByName) = delete;
void avg_pool2d(const Tensor&, Size2d, detail::WriteStrideByName) = delete;
void max_pool2d_with_indices(const Tensor&, Size2d, detail::WriteStrideByName) = delete;
void max_unpool2d(const Tensor&, const Tensor&, Size2d, detail::WriteStrideByName) = delete;
void conv3d(const Tensor&, const Tensor&, const Tensor&, detail::WriteStrideOfVolumeByName) = delete;
void max_pool3d(const Tensor&, Size3d, detail::WriteStrideOfVolumeByName) = delete;

enum class Interpolation {
  nearest,  ///< Takes the pixel under each new pixel's top left corner, as PyTorch's mode of that name does.
  bilinear,
  bicubic,
  nearest_exact,  ///< Takes the pixel under each new pixel's centre, as Pillow does. Like `nearest`, it takes uint8
                  ///< too.
  linear,         ///< What `bilinear` is for images, this is for sequences.
  trilinear,      ///< And this is for volumes.
};

struct InterpolateOptions {
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
  bool antialias = false;  ///< Widens the filter when shrinking, as Pillow does. The input may then be uint8 too.
};

/// A `Size2d` that remembers whether it was written as one number.
struct InterpolateSize : Size2d {
  template <detail::SameKind<int64_t> T>
  constexpr InterpolateSize(T both) : Size2d(both), is_one_number(true) {}
  constexpr InterpolateSize(Integer height, Integer width) : Size2d(height, width) {}
  constexpr InterpolateSize(Size2d size) : Size2d(size) {}

  bool is_one_number = false;
};

/// Resizes images. An image with no batch needs both sides of `size`. With one number it is refused, because PyTorch
/// would take it for a batch of sequences.
[[nodiscard]] Tensor interpolate(const Tensor& input, InterpolateSize size, const InterpolateOptions& options = {});

/// One factor for all dimensions, written `2`, or a factor for each, written `{2, 1.5}`.
struct ScaleFactors {
  ScaleFactors() = default;
  template <detail::SameKind<double> T>
  ScaleFactors(T all) : values(1, static_cast<double>(all)), is_one_number(true) {}
  ScaleFactors(std::initializer_list<Real> each) : values(each.begin(), each.end()) {}
  ScaleFactors(const std::vector<double>& each) : values(each) {}

  std::vector<double> values;
  bool is_one_number = false;
};

namespace detail {
/// As the first member of a struct, this keeps a list of numbers such as `{2, 3}` from being read as that struct.
enum class NameTheMembers {};
}  // namespace detail

/// The arguments of PyTorch's `interpolate`. Give either `size` or `scale_factor`.
struct Resizing {
  detail::NameTheMembers by_name = {};
  Shape size = {};  ///< One size for all dimensions after the channels, or a size for each.
  ScaleFactors scale_factor = {};
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
  bool antialias = false;
};

/// Resizes a batch of sequences, images or volumes, which it tells apart by the input's rank:
///
///     interpolate(images, {.scale_factor = 2, .mode = Interpolation::bilinear});
///     interpolate(sequences, {.size = 100});
///
/// A factor gives the size `floor(size * factor)`. Unless `align_corners` is set, positions in the result are then
/// divided by the factor itself, and not by the ratio of the two sizes.
[[nodiscard]] Tensor interpolate(const Tensor& input, const Resizing& resizing);

}  // namespace wick
