#pragma once

// The LSTM and GRU layers.
//
//     nn::LSTM layer{nn::root(), 32, 64};
//     auto [output, h_n, c_n] = layer(randn({10, 4, 32}));  // output is [10, 4, 64], and each state is [1, 4, 64].
//
// The input is [steps, batch, input_size], or [batch, steps, input_size] with `batch_first`, or [steps, input_size] for
// one sequence. In the output, the `hidden_size` values of each direction lie side by side. States are
// [num_layers * directions, batch, hidden_size]. All parameters start with uniform random values within
// ±1/sqrt(hidden_size).
//
// The results of a call share no memory with its arguments, though they may all be views of one tensor. A call does not
// wait for the GPU.

#include <wick/nn/module.h>
#include <wick/ops/recurrent.h>

namespace WICK_API wick {
namespace nn {

struct RecurrentOptions {
  Integer num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< Between layers, in training mode.
  bool bidirectional = false;
};

/// Each may be left out. `lengths` does the work of PyTorch's packed sequences; see ops/recurrent.h.
struct LSTMInputs {
  Tensor h_0 = {};
  Tensor c_0 = {};
  Tensor lengths = {};
};

struct LSTM : Typed<LSTM> {
  using Options = RecurrentOptions;
  LSTM(const Module& module, Integer input_size, Integer hidden_size, const Options& options = {});
  WICK_NEEDS_SCOPE(LSTM(Integer, Integer, const Options& = {}));

  [[nodiscard]] LSTMResult operator()(const Tensor& input, const LSTMInputs& inputs = {}) const;

  std::vector<RecurrentWeights> weights;  ///< By layer, then direction: "weight_ih_l0", "weight_ih_l0_reverse"...
  Options options;
};

struct GRUInputs {
  Tensor h_0 = {};
  Tensor lengths = {};
};

struct GRU : Typed<GRU> {
  using Options = RecurrentOptions;
  GRU(const Module& module, Integer input_size, Integer hidden_size, const Options& options = {});
  WICK_NEEDS_SCOPE(GRU(Integer, Integer, const Options& = {}));

  [[nodiscard]] GRUResult operator()(const Tensor& input, const GRUInputs& inputs = {}) const;

  std::vector<RecurrentWeights> weights;  ///< As for `LSTM`.
  Options options;
};

}  // namespace nn
}  // namespace wick
