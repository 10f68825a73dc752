#pragma once

// Models and formulas as a user would port them from PyTorch, with none of wick's fused calls. Each file here has a
// twin in bench/peers that is the same line for line. With `tiny`, every size is small enough for a test.

#include <array>
#include <functional>
#include <map>
#include <string>

#include <wick/wick.h>

namespace bench::plain {

using namespace wick;

/// What a step computes or updates. The second may be undefined.
using Results = std::array<Tensor, 2>;

struct Workload {
  std::map<std::string, Tensor> state;  ///< The weights and inputs, under the names that the twin gives them.
  std::function<Results()> step;
};

Workload llama_train(Device device, bool tiny);
Workload llama_token(Device device, bool tiny);

Workload vit(Device device, bool tiny);
Workload mobilenet(Device device, bool tiny, int64_t batch);

Workload black_scholes(Device device, bool tiny);
Workload stencil(Device device, bool tiny);
Workload focal_loss(Device device, bool tiny);

Workload one_op(Device device, bool tiny);
Workload twelve_ops(Device device, bool tiny);
Workload depthwise(Device device, bool tiny, bool channels_last);
Workload one_row(Device device, bool tiny, DType dtype);

/// A model's weights and its inputs, as one state.
inline std::map<std::string, Tensor> state_of(const nn::Module& model, std::map<std::string, Tensor> inputs) {
  inputs.merge(model.state_dict());
  return inputs;
}

}  // namespace bench::plain
