#pragma once

// ResNets, with the parameter names of timm and torchvision. They train too.

#include <optional>
#include <vector>

#include <wick/wick.h>

namespace example {

struct ResNetConfig {
  std::vector<int64_t> blocks;  ///< In each stage.
  bool bottleneck = false;
  int64_t classes = 1000;
  int64_t width = 64;  ///< Of the first stage.
};

struct ConvNorm {
  wick::nn::Conv2d conv;
  wick::nn::BatchNorm norm;

  ConvNorm(const wick::nn::Module& conv_module, const wick::nn::Module& norm_module, int64_t in, int64_t out,
           int64_t kernel, int64_t stride = 1)
      : conv(conv_module, in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}),
        norm(norm_module, out) {}

  wick::Tensor operator()(const wick::Tensor& x) const { return norm(conv(x)); }
};

struct ResidualBlock : wick::nn::Module {
  std::vector<ConvNorm> steps;
  std::optional<ConvNorm> downsample;
  int64_t out;

  ResidualBlock(const Module& module, int64_t in, int64_t width, int64_t stride, bool bottleneck)
      : Module(module), out(bottleneck ? 4 * width : width) {
    const auto add = [&](int64_t from, int64_t to, int64_t kernel, int64_t step) {
      const std::string number = std::to_string(steps.size() + 1);
      const Module conv = child("conv" + number);
      steps.emplace_back(conv, child("bn" + number), from, to, kernel, step);
    };
    if (bottleneck) add(in, width, 1, 1);
    add(bottleneck ? width : in, width, 3, stride);
    add(width, out, bottleneck ? 1 : 3, 1);
    if (stride == 1 && in == out) return;
    const Module branch = child("downsample"), conv = branch.child("0");
    downsample.emplace(conv, branch.child("1"), in, out, 1, stride);
  }

  wick::Tensor operator()(const wick::Tensor& x) const {
    const wick::Tensor shortcut = downsample ? (*downsample)(x) : x;
    wick::Tensor y = x;
    for (size_t i = 0; i + 1 < steps.size(); ++i) y = relu(steps[i](y));
    return relu(steps.back()(y) + shortcut);
  }
};

struct ResNet : wick::nn::Module {
  ResNetConfig config;
  ConvNorm stem{child("conv1"), child("bn1"), 3, config.width, 7, 2};
  std::vector<ResidualBlock> blocks = make_blocks();
  wick::nn::Linear fc{child("fc"), blocks.back().out, config.classes};

  /// From [batch, 3, height, width] to logits. A GPU is fastest on 16-bit floats that are channels-last.
  wick::Tensor operator()(const wick::Tensor& images) const {
    wick::Tensor x = relu(stem(images));
    x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
    for (const ResidualBlock& block : blocks) x = block(x);
    return fc(mean(x, {2, 3}));
  }

  std::vector<ResidualBlock> make_blocks() const {
    std::vector<ResidualBlock> made;
    for (size_t stage = 0; stage < config.blocks.size(); ++stage) {
      const Module layer = child("layer" + std::to_string(stage + 1));
      for (int64_t i = 0; i < config.blocks[stage]; ++i) {
        const int64_t in = made.empty() ? config.width : made.back().out, stride = stage > 0 && i == 0 ? 2 : 1;
        made.emplace_back(layer.child(std::to_string(i)), in, config.width << stage, stride, config.bottleneck);
      }
    }
    return made;
  }
};

}  // namespace example
