#pragma once

// Layers that convolve, pool or resize. ops/conv.h describes the layout of their inputs. Weights and biases start with
// uniform random values within ±1/sqrt(n), where n is the number of elements in `weight[0]`. A call returns a new
// tensor and does not wait for the GPU.

#include <wick/nn/norm.h>
#include <wick/ops/conv.h>
#include <wick/ops/vision.h>

namespace WICK_API wick {
namespace nn {

struct Conv1dOptions {
  Integer stride = 1;
  Integer padding = 0;
  Integer dilation = 1;
  Integer groups = 1;
  bool bias = true;
};

struct Conv1d : Typed<Conv1d> {
  using Options = Conv1dOptions;
  Conv1d(const Module& module, Integer in_channels, Integer out_channels, Integer kernel_size,
         const Options& options = {});
  WICK_NEEDS_SCOPE(Conv1d(Integer, Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return conv1d(input, weight, bias, options); }

  Tensor weight;  ///< [out_channels, in_channels / groups, kernel_size]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::Conv1dOptions options;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  Integer groups = 1;
  bool bias = true;
};

struct Conv2d : Typed<Conv2d> {
  using Options = Conv2dOptions;
  Conv2d(const Module& module, Integer in_channels, Integer out_channels, Size2d kernel_size,
         const Options& options = {});
  WICK_NEEDS_SCOPE(Conv2d(Integer, Integer, Size2d, const Options& = {}));

  /// `activation(convolved + residual)`.
  [[nodiscard]] Tensor operator()(const Tensor& input, Activation activation = Activation::none,
                                  const Tensor& residual = {}) const;
  /// `activation(norm(convolved) + residual)`. In training, this can take fewer kernels than the separate calls.
  [[nodiscard]] Tensor operator()(const Tensor& input, const BatchNorm& norm, Activation activation = Activation::none,
                                  const Tensor& residual = {}) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, height, width]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::Conv2dOptions options;
};

struct Conv3dOptions {
  Size3d stride = 1;
  Size3d padding = 0;
  Size3d dilation = 1;
  Integer groups = 1;
  bool bias = true;
};

struct Conv3d : Typed<Conv3d> {
  using Options = Conv3dOptions;
  Conv3d(const Module& module, Integer in_channels, Integer out_channels, Size3d kernel_size,
         const Options& options = {});
  WICK_NEEDS_SCOPE(Conv3d(Integer, Integer, Size3d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return conv3d(input, weight, bias, options); }

  Tensor weight;  ///< [out_channels, in_channels / groups, depth, height, width]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::Conv3dOptions options;
};

struct ConvTranspose1dOptions {
  Integer stride = 1;
  Integer padding = 0;
  Integer output_padding = 0;
  Integer groups = 1;
  bool bias = true;
  Integer dilation = 1;
};

struct ConvTranspose1d : Typed<ConvTranspose1d> {
  using Options = ConvTranspose1dOptions;
  ConvTranspose1d(const Module& module, Integer in_channels, Integer out_channels, Integer kernel_size,
                  const Options& options = {});
  WICK_NEEDS_SCOPE(ConvTranspose1d(Integer, Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return conv_transpose1d(input, weight, bias, options); }

  Tensor weight;  ///< [in_channels, out_channels / groups, kernel_size]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::ConvTranspose1dOptions options;
};

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  Integer groups = 1;
  bool bias = true;
  Size2d dilation = 1;
};

struct ConvTranspose2d : Typed<ConvTranspose2d> {
  using Options = ConvTranspose2dOptions;
  ConvTranspose2d(const Module& module, Integer in_channels, Integer out_channels, Size2d kernel_size,
                  const Options& options = {});
  WICK_NEEDS_SCOPE(ConvTranspose2d(Integer, Integer, Size2d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return conv_transpose2d(input, weight, bias, options); }

  Tensor weight;  ///< [in_channels, out_channels / groups, height, width]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::ConvTranspose2dOptions options;
};

struct MaxPool1d : Typed<MaxPool1d> {
  using Options = MaxPool1dOptions;
  MaxPool1d(const Module& module, Integer kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(MaxPool1d(Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return max_pool1d(input, kernel_size, options); }

  int64_t kernel_size;
  Options options;
};

struct MaxPool2d : Typed<MaxPool2d> {
  using Options = MaxPool2dOptions;
  MaxPool2d(const Module& module, Size2d kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(MaxPool2d(Size2d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return max_pool2d(input, kernel_size, options); }
  /// Also gives the indices that `MaxUnpool2d` takes.
  [[nodiscard]] ValuesAndIndices with_indices(const Tensor& input) const;

  Size2d kernel_size;
  Options options;
};

struct MaxPool3d : Typed<MaxPool3d> {
  using Options = MaxPool3dOptions;
  MaxPool3d(const Module& module, Size3d kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(MaxPool3d(Size3d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return max_pool3d(input, kernel_size, options); }

  Size3d kernel_size;
  Options options;
};

struct MaxUnpool2d : Typed<MaxUnpool2d> {
  using Options = MaxUnpool2dOptions;
  MaxUnpool2d(const Module& module, Size2d kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(MaxUnpool2d(Size2d, const Options& = {}));

  /// An `output_size` that is given here replaces that of the options.
  [[nodiscard]] Tensor operator()(const Tensor& input, const Tensor& indices,
                                  std::optional<Size2d> output_size = {}) const;

  Size2d kernel_size;
  Options options;
};

struct AvgPool1d : Typed<AvgPool1d> {
  using Options = AvgPool1dOptions;
  AvgPool1d(const Module& module, Integer kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(AvgPool1d(Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return avg_pool1d(input, kernel_size, options); }

  int64_t kernel_size;
  Options options;
};

struct AvgPool2d : Typed<AvgPool2d> {
  using Options = AvgPool2dOptions;
  AvgPool2d(const Module& module, Size2d kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(AvgPool2d(Size2d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return avg_pool2d(input, kernel_size, options); }

  Size2d kernel_size;
  Options options;
};

struct AdaptiveAvgPool2d : Typed<AdaptiveAvgPool2d> {
  AdaptiveAvgPool2d(const Module& module, Size2d output_size);
  WICK_NEEDS_SCOPE(AdaptiveAvgPool2d(Size2d));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return adaptive_avg_pool2d(input, output_size); }

  Size2d output_size;
};

struct AdaptiveMaxPool2d : Typed<AdaptiveMaxPool2d> {
  AdaptiveMaxPool2d(const Module& module, Size2d output_size);
  WICK_NEEDS_SCOPE(AdaptiveMaxPool2d(Size2d));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return adaptive_max_pool2d(input, output_size); }

  Size2d output_size;
};

/// `interpolate` by a scale factor.
struct Upsample : Typed<Upsample> {
  using Options = InterpolateOptions;
  Upsample(const Module& module, const ScaleFactors& scale_factor, const Options& options = {});
  WICK_NEEDS_SCOPE(Upsample(const ScaleFactors&, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const;

  ScaleFactors scale_factor;
  Options options;
};

struct PixelShuffle : Typed<PixelShuffle> {
  PixelShuffle(const Module& module, Integer upscale_factor);
  WICK_NEEDS_SCOPE(PixelShuffle(Integer));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return pixel_shuffle(input, upscale_factor); }

  int64_t upscale_factor;
};

struct PixelUnshuffle : Typed<PixelUnshuffle> {
  PixelUnshuffle(const Module& module, Integer downscale_factor);
  WICK_NEEDS_SCOPE(PixelUnshuffle(Integer));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return pixel_unshuffle(input, downscale_factor); }

  int64_t downscale_factor;
};

struct Unfold : Typed<Unfold> {
  using Options = PatchOptions;
  Unfold(const Module& module, Size2d kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(Unfold(Size2d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return im2col(input, kernel_size, options); }

  Size2d kernel_size;
  Options options;
};

struct Fold : Typed<Fold> {
  using Options = PatchOptions;
  Fold(const Module& module, Size2d output_size, Size2d kernel_size, const Options& options = {});
  WICK_NEEDS_SCOPE(Fold(Size2d, Size2d, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const {
    return col2im(input, output_size, kernel_size, options);
  }

  Size2d output_size, kernel_size;
  Options options;
};

}  // namespace nn
}  // namespace wick
