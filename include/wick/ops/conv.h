#pragma once

// Convolution, pooling and resizing. An input has the shape [batch, channels, height, width], or
// [channels, height, width] for a single image.
//
//     Tensor x = to_channels_last(randn({8, 3, 32, 32}));  // The same shape, with the channels last in memory.
//     Tensor y = conv2d(x, randn({16, 3, 3, 3}));          // [8, 16, 30, 30], also with the channels last.
//
// If the input has its channels last in memory, so does the result. Each op returns a new tensor and does not wait for
// the GPU.

#include <wick/ops/activation.h>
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

/// As the `padding` of `conv1d`, `conv2d` or their layers, this is PyTorch's "same": with a stride of 1, the result has
/// the input's size. An odd zero goes at the end.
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

struct MaxPool2dOptions {
  std::optional<Size2d> stride = {};  ///< Unset: the kernel's size.
  Size2d padding = 0;
  Size2d dilation = 1;
  bool ceil_mode = false;
};

/// NaN wins.
[[nodiscard]] Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options = {});

struct AvgPool2dOptions {
  std::optional<Size2d> stride = {};  ///< Unset: the kernel's size.
  Size2d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

[[nodiscard]] Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const AvgPool2dOptions& options = {});
[[nodiscard]] Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size);

namespace detail {
/// libtorch takes a stride such as `{2, 2}` where these ops take their options, which would read it as a stride and a
/// padding. The overloads below make such a call ambiguous, so that it does not compile.
struct WriteStrideByName {
  template <SameKind<int64_t> T>
  WriteStrideByName(T height, T width);
};
}  // namespace detail

void conv2d(const Tensor&, const Tensor&, const Tensor&, detail::WriteStrideByName) = delete;
void conv_transpose2d(const Tensor&, const Tensor&, const Tensor&, detail::WriteStrideByName) = delete;
void max_pool2d(const Tensor&, Size2d, detail::WriteStrideByName) = delete;
void avg_pool2d(const Tensor&, Size2d, detail::WriteStrideByName) = delete;

enum class Interpolation {
  nearest,  ///< Takes the pixel under each new pixel's top left corner, as PyTorch's mode of that name does.
  bilinear,
  bicubic,
  nearest_exact,  ///< Takes the pixel under each new pixel's centre, as Pillow does. The input may be uint8 too.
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

/// An image with no batch needs both sides of `size`. With one number it is refused, because PyTorch would take it for
/// a batch of sequences.
[[nodiscard]] Tensor interpolate(const Tensor& input, InterpolateSize size, const InterpolateOptions& options = {});

}  // namespace wick
