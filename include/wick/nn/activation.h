#pragma once

// The activations that have settings or parameters. One that has neither needs no layer, since a `Sequential` takes
// functions too: `net.add(mish)`. A call returns a new tensor and does not wait for the GPU.

#include <wick/nn/module.h>
#include <wick/ops/elementwise.h>

namespace WICK_API wick {
namespace nn {

struct LeakyReLU : Typed<LeakyReLU> {
  explicit LeakyReLU(const Module& module, Real negative_slope = 0.01);

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return leaky_relu(input, negative_slope); }

  double negative_slope;
};

struct PReLUOptions {
  double init = 0.25;  ///< The first value of each slope.
};

/// A leaky ReLU that learns its slope: a single one, or one for each channel.
struct PReLU : Typed<PReLU> {
  using Options = PReLUOptions;
  explicit PReLU(const Module& module, Integer num_parameters = 1, const Options& options = {});

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return prelu(input, weight); }

  Tensor weight;  ///< [num_parameters]
};

struct ELU : Typed<ELU> {
  explicit ELU(const Module& module, Real alpha = 1);

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return elu(input, alpha); }

  double alpha;
};

struct Hardtanh : Typed<Hardtanh> {
  explicit Hardtanh(const Module& module, Real min_val = -1, Real max_val = 1);

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return hardtanh(input, min_val, max_val); }

  double min_val, max_val;
};

struct GLU : Typed<GLU> {
  explicit GLU(const Module& module, Integer dim = -1);

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return glu(input, dim); }

  int64_t dim;
};

}  // namespace nn
}  // namespace wick
