#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "bench/cases.h"

namespace bench {

inline int64_t cnn_batch(const Settings& settings) { return settings.quick ? 4 : 128; }

/// Twice a 3x3 convolution, batch norm, ReLU and 2x2 max pool, then two linear layers; with one batch of 28x28 images.
/// Each library runs the calls that its own `nn::Sequential` would.
template <class Runtime>
class CnnTraining {
  using Tensor = typename Runtime::Tensor;

 public:
  CnnTraining(const Runtime& runtime, int64_t batch)
      : runtime_(runtime), images_(runtime.randn({batch, 1, 28, 28})), labels_(runtime.labels(batch)) {}

  const Tensor& images() const { return images_; }
  const Tensor& labels() const { return labels_; }

  Tensor step() { return step(images_, labels_); }

  Tensor step(Tensor x, const Tensor& labels) {
    optimizer_.zero_grad();
    for (const Stage& stage : stages_) {
      x = max_pool2d(Runtime::conv_norm_relu(x, stage), 2);
    }
    x = Runtime::linear_relu(x.flatten(1), hidden_.weight, hidden_.bias);
    Tensor loss = Runtime::cross_entropy(linear(x, head_.weight, head_.bias), labels);
    loss.backward();
    optimizer_.step();
    return loss;
  }

 private:
  struct Layer {
    Tensor weight, bias;
  };
  struct Stage {
    Layer conv, norm;
    Tensor mean, variance;
  };

  Tensor filled(int64_t count, double value) const { return runtime_.randn({count}).fill_(value); }

  Layer layer(const Tensor& weight) {
    const Tensor bias = filled(weight.size(0), 0);
    parameters_.insert(parameters_.end(), {weight.requires_grad_(), bias.requires_grad_()});
    return {weight, bias};
  }

  Layer random_layer(const std::vector<int64_t>& shape) {
    const Tensor normal = runtime_.randn(shape);
    return layer(normal * std::sqrt(static_cast<double>(shape[0]) / static_cast<double>(3 * normal.numel())));
  }

  Stage stage(int64_t in, int64_t out) {
    return {random_layer({out, in, 3, 3}), layer(filled(out, 1)), filled(out, 0), filled(out, 1)};
  }

  Runtime runtime_;
  Tensor images_, labels_;
  std::vector<Tensor> parameters_;
  Stage stages_[2] = {stage(1, 32), stage(32, 64)};
  Layer hidden_ = random_layer({128, 3136});
  Layer head_ = random_layer({10, 128});
  typename Runtime::AdamW optimizer_{parameters_};
};

}  // namespace bench
