#pragma once

// The step of the `burgers` example, which takes two derivatives of a network and then the gradient of a loss of those.
// wick's side is the example's own code, captured as it is there. libtorch's is the same program in its spelling.

#include <cmath>
#include <memory>

#include "bench/further/table.h"

#ifndef BENCH_LIBTORCH
#include "examples/burgers/model.h"
#endif

namespace bench::further {

inline constexpr int64_t burgers_layers = 4, burgers_width = 32, burgers_points = 4096;

#ifdef BENCH_LIBTORCH

inline std::function<Tensor()> burgers_step(torch::Device device) {
  torch::nn::Sequential net;
  for (int64_t layer = 0; layer < burgers_layers; ++layer) {
    net->push_back(torch::nn::Linear(layer == 0 ? 2 : burgers_width, burgers_width));
    net->push_back(torch::nn::Tanh());
  }
  net->push_back(torch::nn::Linear(burgers_width, 1));
  net->to(device);
  const auto optimizer = std::make_shared<torch::optim::Adam>(net->parameters(), torch::optim::AdamOptions(3e-3));
  return [net, optimizer, device]() mutable {
    const auto slopes_of = [](const Tensor& y, const std::vector<Tensor>& inputs) {
      return torch::autograd::grad({y.sum()}, inputs, {}, /*retain_graph=*/true, /*create_graph=*/true);
    };
    optimizer->zero_grad();
    const Tensor even = torch::rand({burgers_points, 1}, device) * 2 - 1;
    const Tensor x = (even * even.abs()).requires_grad_(),
                 t = torch::rand({burgers_points, 1}, device).requires_grad_();
    const Tensor u = t * (1 - x * x) * net->forward(torch::cat({x, t}, 1)) - torch::sin(M_PI * x);
    const std::vector<Tensor> slopes = slopes_of(u, {x, t});
    const Tensor u_xx = slopes_of(slopes[0], {x})[0];
    Tensor loss = (slopes[1] + u * slopes[0] - 0.01 / M_PI * u_xx).square().mean();
    loss.backward();
    optimizer->step();
    return loss;
  };
}

#else

static_assert(burgers_layers == burgers::hidden_layers && burgers_width == burgers::width &&
              burgers_points == burgers::default_points);

inline std::function<Tensor()> burgers_step(wick::Device device) {
  const burgers::Model model(device);
  const auto optimizer =
      std::make_shared<wick::optim::Adam>(model.parameters(), wick::optim::AdamOptions{.lr = burgers::learning_rate});
  return wick::capture([=] { return burgers::adam_step(model, *optimizer, burgers_points, device); });
}

#endif

inline void add_second(std::vector<Case>& cases, const Runtime& runtime, const Settings& settings) {
  cases.push_back({"further/burgers_step", [=] {
                     const std::function<Tensor()> step = burgers_step(runtime.device);
                     const auto call = [&] { Runtime::evaluate(step()); };
                     runtime.warm_up(call);
                     const double seconds =
                         median_seconds_each(settings.repeats(20), call, [&] { runtime.synchronize(); });
                     if (!std::isfinite(step().item<float>())) throw std::runtime_error("the loss is not finite");
                     return Figures{{"seconds", seconds}};
                   }});
}

}  // namespace bench::further
