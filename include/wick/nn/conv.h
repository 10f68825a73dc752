#pragma once

// Convolution and pooling layers. ops/conv.h describes the layout of their inputs. Weights and biases start with
// uniform random values within ±1/sqrt(n), where n is the number of elements in `weight[0]`. A call returns a new
// tensor and does not wait for the GPU.

#include <wick/nn/norm.h>
#include <wick/ops/conv.h>

namespace WICK_API wick {
namespace nn {

struct Conv1dOptions {
  Integer stride = 1;
  Integer padding = 0;
  Integer dilation = 1;
  Integer groups = 1;
  bool bias = true;
};

struct Conv1d : Module {
  using Options = Conv1dOptions;
  Conv1d(const Module& module, Integer in_channels, Integer out_channels, Integer kernel_size,
         const Options& options = {});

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

struct Conv2d : Module {
  using Options = Conv2dOptions;
  Conv2d(const Module& module, Integer in_channels, Integer out_channels, Size2d kernel_size,
         const Options& options = {});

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

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  Integer groups = 1;
  bool bias = true;
  Size2d dilation = 1;
};

struct ConvTranspose2d : Module {
  using Options = ConvTranspose2dOptions;
  ConvTranspose2d(const Module& module, Integer in_channels, Integer out_channels, Size2d kernel_size,
                  const Options& options = {});

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return conv_transpose2d(input, weight, bias, options); }

  Tensor weight;  ///< [in_channels, out_channels / groups, height, width]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::ConvTranspose2dOptions options;
};

struct MaxPool2d : Module {
  using Options = MaxPool2dOptions;
  MaxPool2d(const Module& module, Size2d kernel_size, const Options& options = {});

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return max_pool2d(input, kernel_size, options); }

  Size2d kernel_size;
  Options options;
};

struct AvgPool2d : Module {
  using Options = AvgPool2dOptions;
  AvgPool2d(const Module& module, Size2d kernel_size, const Options& options = {});

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return avg_pool2d(input, kernel_size, options); }

  Size2d kernel_size;
  Options options;
};

struct AdaptiveAvgPool2d : Module {
  AdaptiveAvgPool2d(const Module& module, Size2d output_size);

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return adaptive_avg_pool2d(input, output_size); }

  Size2d output_size;
};

}  // namespace nn
}  // namespace wick
