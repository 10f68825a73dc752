#include <torch/torch.h>

#include "bench/op_workloads.h"
#include "bench/workloads.h"

namespace bench {
namespace {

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
  Tensor upload(const Tensor& host) const { return host.to(device); }
  static Tensor download(const Tensor& tensor) { return tensor.cpu(); }
  static void land(const Tensor&) {}  // libtorch's plain copies return when they have landed.
  void synchronize() const {
    if (device.is_cuda()) torch::cuda::synchronize();
  }

  torch::Device device;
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
  /// cuDNN first copies the weights into one block, which `nn::LSTM` would spare it.
  static Tensor lstm(In input, const std::vector<Tensor>& weights) {
    const Tensor state = torch::zeros({1, input.size(1), weights[1].size(1)}, input.device());
    return std::get<0>(at::lstm(input, {state, state}, weights, /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0.0,
                                /*train=*/input.requires_grad(), /*bidirectional=*/false, /*batch_first=*/false));
  }
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  const bench::LibtorchOps runtime(settings.cpu ? torch::kCPU : torch::kCUDA);
  bench::LibtorchOps::allow_tf32(false);  // By default cuDNN may use it.
  const bench::Workloads<bench::Libtorch> workloads(runtime, settings);
  std::vector<bench::Case> cases = workloads.cases();
  bench::add_op_workloads(cases, runtime, settings);
  return bench::run_cases(cases, settings);
}
