#include <torch/torch.h>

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

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  const bench::Workloads workloads(bench::Libtorch{settings.cpu ? torch::kCPU : torch::kCUDA}, settings);
  return bench::run_cases(workloads.cases(), settings);
}
