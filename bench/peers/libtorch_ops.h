#pragma once

// libtorch's side of the workloads and of the single ops.

#include <torch/torch.h>

#include <span>

#include "bench/workloads.h"

namespace bench {

struct Libtorch {
  using Tensor = torch::Tensor;
  using NoGrad = c10::InferenceMode;  // Its fastest way to serve.

  class Trainer {
   public:
    explicit Trainer(torch::Device device) : net_(make_net(device)), optimizer_(net_->parameters()) {}

    Tensor forward(const Tensor& input) { return net_->forward(input); }

    Tensor step(const Tensor& input, const Tensor& labels) {
      optimizer_.zero_grad();
      Tensor loss = torch::nn::functional::cross_entropy(forward(input), labels);
      loss.backward();
      optimizer_.step();
      return loss;
    }

   private:
    static torch::nn::Sequential make_net(torch::Device device) {
      using namespace torch::nn;
      Sequential net(Linear(mlp_widths[0], mlp_widths[1]), ReLU(), Linear(mlp_widths[1], mlp_widths[2]), ReLU(),
                     Linear(mlp_widths[2], mlp_widths[3]));
      net->to(device);
      return net;
    }

    torch::nn::Sequential net_;
    torch::optim::AdamW optimizer_;
  };

  Tensor randn(torch::IntArrayRef shape) const { return torch::randn(shape, device); }
  Tensor labels(int64_t count) const { return torch::randint(mlp_widths[3], {count}, torch::kInt64).to(device); }
  static Tensor borrow(std::vector<float>& floats) { return torch::from_blob(floats.data(), {std::ssize(floats)}); }
  Tensor pin(const Tensor& host) const { return device.is_cuda() ? host.pin_memory() : host; }
  Tensor upload(const Tensor& host) const {
    return non_blocking ? pin(host).to(device, /*non_blocking=*/true) : host.to(device);
  }
  Tensor download(const Tensor& tensor) const {
    // With `non_blocking`, libtorch puts the result in pinned memory.
    return non_blocking ? tensor.to(torch::Device(torch::kCPU), /*non_blocking=*/true) : tensor.cpu();
  }
  void land(const Tensor&) const {
    if (non_blocking) synchronize();  // A plain copy has landed when it returns.
  }
  void synchronize() const {
    if (device.is_cuda()) torch::cuda::synchronize();
  }
  // libtorch launches each op as it is called, and compiles nothing in the background.
  static void evaluate(const Tensor&) {}
  static void warm_up(const auto&) {}

  torch::Device device;
  bool non_blocking = false;  ///< Whether copies go through pinned memory, and return before they have landed.
};

/// libtorch's side of the single ops; see op_case.h.
struct LibtorchOps : Libtorch {
  using AdamW = torch::optim::AdamW;
  using In = const Tensor&;
  static constexpr torch::ScalarType bfloat16 = torch::kBFloat16;

  explicit LibtorchOps(torch::Device device) : Libtorch{device} {}

  Tensor indices(int64_t bound, torch::IntArrayRef shape) const {
    return torch::randint(bound, shape, torch::dtype(torch::kInt64).device(device));
  }
  static int64_t element_bytes(In tensor) { return tensor.element_size(); }
  static bool is_floating(In tensor) { return tensor.is_floating_point(); }
  static void gradients(In output, const std::vector<Tensor>& inputs, In seed) {
    torch::autograd::grad({output}, inputs, {seed}, /*retain_graph=*/true);
  }
  static void allow_tf32(bool allow) {
    at::globalContext().setAllowTF32CuBLAS(allow);
    at::globalContext().setAllowTF32CuDNN(allow);
  }
  static int threads() { return at::get_num_threads(); }
  static void use_threads(int count) { at::set_num_threads(count); }

  static Tensor sort(In input) { return std::get<0>(at::sort(input, /*stable=*/std::optional(true), -1, false)); }
  static Tensor topk(In input, int64_t k) { return std::get<0>(at::topk(input, k)); }
  static Tensor embedding(In input, In weight) { return at::embedding(weight, input); }
  static Tensor cross_entropy(In input, In target) { return torch::nn::functional::cross_entropy(input, target); }
  static Tensor conv2d(In input, In weight, In bias, int64_t padding) {
    return at::conv2d(input, weight, bias, {1, 1}, at::IntArrayRef{padding, padding});
  }
  static Tensor batch_norm(In input, In mean, In variance, In weight, In bias) {
    return at::batch_norm(input, weight, bias, mean, variance, /*training=*/true, 0.1, 1e-5, /*cudnn_enabled=*/true);
  }
  static Tensor conv_norm_relu(In input, const auto& stage) {
    const Tensor convolved = conv2d(input, stage.conv.weight, stage.conv.bias, 1);
    return relu(batch_norm(convolved, stage.mean, stage.variance, stage.norm.weight, stage.norm.bias));
  }
  static Tensor linear_relu(In input, In weight, In bias) { return relu(linear(input, weight, bias)); }
  static Tensor causal_attention(In query, In key, In value) {
    return at::scaled_dot_product_attention(query, key, value, std::nullopt, 0, /*is_causal=*/true);
  }
  /// Lays the weights back to back in one block, as `nn::LSTM` does. Otherwise every call would copy them into one.
  static void pack_weights(std::span<Tensor> weights) {
    std::vector<Tensor> flat;
    for (const Tensor& weight : weights) flat.push_back(weight.flatten());
    const Tensor block = at::cat(flat);
    int64_t offset = 0;
    for (Tensor& weight : weights) {
      weight = block.narrow(0, offset, weight.numel()).view_as(weight);
      offset += weight.numel();
    }
  }
  static Tensor lstm(In input, const std::vector<Tensor>& weights) {
    const Tensor state = torch::zeros({1, input.size(1), weights[1].size(1)}, input.device());
    return std::get<0>(at::lstm(input, {state, state}, weights, /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0.0,
                                /*train=*/input.requires_grad(), /*bidirectional=*/false, /*batch_first=*/false));
  }
};

}  // namespace bench
