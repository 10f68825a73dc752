#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include <wick/wick.h>

#include "tools/measure/sizes.h"

namespace bench {

/// wick's side of the shared workloads; see bench/workloads.h.
struct Wick {
  using Tensor = wick::Tensor;
  using NoGrad = wick::NoGrad;

  class Trainer {
   public:
    explicit Trainer(wick::Device device) : net_(make_net(device)), optimizer_(net_.parameters()) {}

    Tensor forward(const Tensor& input) const { return net_(input); }

    Tensor step(const Tensor& input, const Tensor& labels) {
      optimizer_.zero_grad();
      Tensor loss = cross_entropy(forward(input), labels);
      loss.backward();
      optimizer_.step();
      return loss;
    }

   private:
    static wick::nn::Sequential make_net(wick::Device device) {
      using namespace wick;
      nn::Sequential net{nn::root(device)};
      net.add<nn::Linear>(mlp_widths[0], mlp_widths[1]).add(relu);
      net.add<nn::Linear>(mlp_widths[1], mlp_widths[2]).add(relu);
      net.add<nn::Linear>(mlp_widths[2], mlp_widths[3]);
      return net;
    }

    wick::nn::Sequential net_;
    wick::optim::AdamW optimizer_;
  };

  Tensor randn(const wick::Shape& shape) const { return wick::randn(shape, device); }
  Tensor labels(int64_t count) const { return wick::randint(mlp_widths[3], {count}, device); }
  static Tensor borrow(std::vector<float>& floats) { return wick::from_blob(floats.data(), {floats.size()}); }
  Tensor pin(const Tensor& host) const { return device.is_cuda() ? host.pin_memory() : host; }
  Tensor upload(const Tensor& host) const { return host.to(device); }
  static Tensor download(const Tensor& tensor) { return tensor.to(wick::cpu); }
  static void land(const Tensor& copy) { copy.wait(); }
  void synchronize() const { wick::gpu::synchronize(device); }
  static void evaluate(const Tensor& result) { wick::evaluate({result}); }

  /// Runs `work` on a GPU until its kernels are the final ones, and returns how many it launches per call. A copy or a
  /// whole CUDA graph counts as one. It throws if calls launch nothing, since their time would then mean nothing.
  double warm_up(const std::function<void()>& work) const {
    if (!device.is_cuda()) return 0;
    constexpr int calls = 4;
    const auto run = [&] {
      for (int i = 0; i < calls; ++i) work();
      synchronize();
    };
    run();
    wick::wait_for_compiled_kernels();
    run();

    const wick::Profile profile({.print = false});
    run();
    int64_t kernels = 0;
    for (const wick::OpTime& op : profile.op_times()) kernels += op.count;
    if (kernels < calls) {
      throw std::runtime_error(std::to_string(calls) + " calls launched " + std::to_string(kernels) +
                               " kernels; pass each call's result to evaluate");
    }
    return static_cast<double>(kernels) / calls;
  }

  wick::Device device;
};

}  // namespace bench
