#pragma once

// A physics-informed network for Burgers' equation,
//
//     u_t + u u_x = viscosity u_xx,   for x in [-1, 1] and t in [0, 1],
//     u(x, 0) = -sin(pi x),   u(-1, t) = u(1, t) = 0.
//
// The network sees no data. Its loss is how far its own derivatives are from satisfying the equation.

#include <cstdint>
#include <numbers>
#include <vector>

#include <wick/wick.h>

namespace burgers {

using std::numbers::pi;
using wick::Tensor;

inline constexpr double viscosity = 0.01 / pi;
inline constexpr int64_t hidden_layers = 4, width = 32, default_points = 4096;
inline constexpr double learning_rate = 3e-3;

/// Places and times, each of shape [count, 1].
struct Points {
  Tensor x, t;
};

/// Random points that crowd towards x = 0, where the wave steepens into a front.
inline Points draw_points(int64_t count, wick::Device device) {
  const Tensor even = wick::rand({count, 1}, device) * 2 - 1;
  return {(even * abs(even)).requires_grad_(), wick::rand({count, 1}, device).requires_grad_()};
}

class Model {
 public:
  explicit Model(wick::Device device) : net_(wick::nn::root(device)) {
    for (int64_t layer = 0; layer < hidden_layers; ++layer) {
      net_.add<wick::nn::Linear>(layer == 0 ? 2 : width, width).add(wick::tanh);
    }
    net_.add<wick::nn::Linear>(width, 1);
  }

  std::vector<Tensor> parameters() const { return net_.parameters(); }

  /// The solution u. The network's factor is 0 at t = 0 and at both ends, so the conditions there hold exactly.
  Tensor operator()(const Tensor& x, const Tensor& t) const {
    return t * (1 - x * x) * net_(wick::cat({x, t}, 1)) - sin(pi * x);
  }

  /// Adds the gradients of the equation's mean squared residual to the parameters, and returns that loss.
  Tensor backward(const Points& points) const {
    const auto& [x, t] = points;
    const Tensor u = (*this)(x, t);
    // Each u depends only on its own point, so the gradient of their sum has each one's derivative.
    const std::vector<Tensor> slopes = wick::grad({sum(u)}, {x, t}, {.create_graph = true});
    const Tensor &u_x = slopes[0], &u_t = slopes[1];
    const Tensor u_xx = wick::grad({sum(u_x)}, {x}, {.create_graph = true})[0];
    Tensor loss = mean(square(u_t + u * u_x - viscosity * u_xx));
    loss.backward();
    return loss;
  }

 private:
  wick::nn::Sequential net_;
};

/// One step on new random points. Returns the loss.
inline Tensor adam_step(const Model& model, wick::optim::Adam& optimizer, int64_t points, wick::Device device) {
  optimizer.zero_grad();
  Tensor loss = model.backward(draw_points(points, device));
  optimizer.step();
  return loss;
}

}  // namespace burgers
