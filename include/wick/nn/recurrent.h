#pragma once

// Recurrent layers. The input is [steps, batch, input_size], or [batch, steps, input_size] with `batch_first`, or
// [steps, input_size]. The output has each direction's `hidden_size` values side by side. States are
// [num_layers * directions, batch, hidden_size]. All parameters start uniform within ±1/sqrt(hidden_size).

#include <wick/nn/module.h>
#include <wick/ops/recurrent.h>

namespace WICK_API wick {
namespace nn {

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  ///< Between layers, in training mode.
  bool bidirectional = false;
};

/// Each may be left out. `lengths` does the work of PyTorch's packed sequences; see ops/recurrent.h.
struct LstmInputs {
  Tensor h_0 = {};
  Tensor c_0 = {};
  Tensor lengths = {};
};

struct LSTM : Module {
  using Options = RecurrentOptions;
  LSTM(const Module& module, int64_t input_size, int64_t hidden_size, const Options& options = {});

  LstmResult operator()(const Tensor& input, const LstmInputs& inputs = {}) const;

  std::vector<RecurrentWeights> weights;  ///< By layer, then direction: "weight_ih_l0", "weight_ih_l0_reverse"...
  Options options;
};

struct GruInputs {
  Tensor h_0 = {};
  Tensor lengths = {};
};

struct GRU : Module {
  using Options = RecurrentOptions;
  GRU(const Module& module, int64_t input_size, int64_t hidden_size, const Options& options = {});

  GruResult operator()(const Tensor& input, const GruInputs& inputs = {}) const;

  std::vector<RecurrentWeights> weights;  ///< As for `LSTM`.
  Options options;
};

}  // namespace nn
}  // namespace wick
