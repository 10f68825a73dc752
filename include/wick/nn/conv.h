#pragma once

// Convolution and pooling layers; see ops/conv.h for the layouts. Weights and biases start uniform within
// ±1/sqrt(n), where n is the size of `weight[0]`. A call returns a new tensor and does not wait for the GPU.

#include <wick/nn/norm.h>
#include <wick/ops/conv.h>

namespace WICK_API wick {
namespace nn {

struct Conv1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

struct Conv1d : Module {
  using Options = Conv1dOptions;
  Conv1d(const Module& module, int64_t in_channels, int64_t out_channels, int64_t kernel_size,
         const Options& options = {});

  Tensor operator()(const Tensor& input) const { return conv1d(input, weight, bias, options); }

  Tensor weight;  ///< [out_channels, in_channels / groups, kernel_size]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::Conv1dOptions options;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

struct Conv2d : Module {
  using Options = Conv2dOptions;
  Conv2d(const Module& module, int64_t in_channels, int64_t out_channels, Size2d kernel_size,
         const Options& options = {});

  /// `activation(convolved + residual)`.
  Tensor operator()(const Tensor& input, Activation activation = Activation::none, const Tensor& residual = {}) const;
  /// `activation(norm(convolved) + residual)`. For inference, `conv2d` folds `norm` into the convolution.
  Tensor operator()(const Tensor& input, const BatchNorm& norm, Activation activation = Activation::none,
                    const Tensor& residual = {}) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, height, width]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::Conv2dOptions options;
};

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Size2d dilation = 1;
};

struct ConvTranspose2d : Module {
  using Options = ConvTranspose2dOptions;
  ConvTranspose2d(const Module& module, int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                  const Options& options = {});

  Tensor operator()(const Tensor& input) const { return conv_transpose2d(input, weight, bias, options); }

  Tensor weight;  ///< [in_channels, out_channels / groups, height, width]
  Tensor bias;    ///< [out_channels], or undefined.
  wick::ConvTranspose2dOptions options;
};

struct MaxPool2d : Module {
  using Options = MaxPool2dOptions;
  MaxPool2d(const Module& module, Size2d kernel_size, const Options& options = {});

  Tensor operator()(const Tensor& input) const { return max_pool2d(input, kernel_size, options); }

  Size2d kernel_size;
  Options options;
};

struct AvgPool2d : Module {
  using Options = AvgPool2dOptions;
  AvgPool2d(const Module& module, Size2d kernel_size, const Options& options = {});

  Tensor operator()(const Tensor& input) const { return avg_pool2d(input, kernel_size, options); }

  Size2d kernel_size;
  Options options;
};

struct AdaptiveAvgPool2d : Module {
  AdaptiveAvgPool2d(const Module& module, Size2d output_size);

  Tensor operator()(const Tensor& input) const { return adaptive_avg_pool2d(input, output_size); }

  Size2d output_size;
};

}  // namespace nn
}  // namespace wick
