// Stacks of LSTM and GRU layers.

#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/initial.h"

namespace wick::nn {
namespace {

using namespace detail;

int directions_of(const RecurrentOptions& options) { return options.bidirectional ? 2 : 1; }

std::vector<RecurrentWeights> build_stack(const Module& module, const char* layer, int gates, int64_t input_size,
                                          int64_t hidden_size, const RecurrentOptions& options) {
  checked_size(layer, "input_size", input_size);
  checked_size(layer, "hidden_size", hidden_size);
  checked_size(layer, "num_layers", options.num_layers);
  check_fraction(layer, "dropout", options.dropout);
  std::vector<RecurrentWeights> stack;
  for (int64_t level = 0; level < options.num_layers; ++level) {
    for (int direction = 0; direction < directions_of(options); ++direction) {
      const auto make = [&](const std::string& name, Shape shape, bool wanted = true) {
        shape.insert(0, gates * hidden_size);
        return uniform_param(module, name + "_l" + std::to_string(level) + (direction == 1 ? "_reverse" : ""), shape,
                             static_cast<double>(hidden_size), wanted);
      };
      stack.push_back({make("weight_ih", level == 0 ? input_size : directions_of(options) * hidden_size),
                       make("weight_hh", hidden_size), make("bias_ih", {}, options.bias),
                       make("bias_hh", {}, options.bias)});
    }
  }
  describe_layer(module, layer, {input_size, hidden_size});
  return stack;
}

/// Runs a stack of LSTM or GRU layers. A GRU leaves the cells undefined.
template <class Stack>
LSTMResult run_stack(const Stack& stack, const char* layer, const Tensor& input, const LSTMInputs& given) {
  const RecurrentOptions& options = stack.options;
  const int64_t count = std::ssize(stack.weights), directions = directions_of(options);
  for (const auto& [name, state] : {std::pair{"h_0", &given.h_0}, {"c_0", &given.c_0}}) {
    if (!state->defined()) continue;
    Shape wanted{count, stack.weights[0].weight_hh.size(1)};
    if (input.dim() == 3) wanted.insert(1, input.size(options.batch_first ? 0 : 1));
    if (state->shape() != wanted) refuse_shape(layer, name, *state, to_string(wanted));
  }
  const auto joined = [](const std::vector<Tensor>& parts, int dim) {
    return parts.size() == 1 || !parts[0].defined() ? parts[0] : cat(parts, dim);
  };
  Tensor x = input;
  std::vector<Tensor> states, cells;
  for (int64_t first = 0; first < count; first += directions) {
    if (first > 0 && options.dropout > 0) x = dropout(x, options.dropout, stack.is_training());
    std::vector<Tensor> outputs;
    for (int64_t i = first; i < first + directions; ++i) {
      const auto part = [i](const Tensor& state) { return state.defined() ? state.narrow(0, i, 1) : state; };
      LSTMResult result;
      if constexpr (std::is_same_v<Stack, LSTM>) {
        result = lstm(x, stack.weights[i],
                      {part(given.h_0), part(given.c_0), options.batch_first, /*reverse=*/i != first, given.lengths});
      } else {
        const GRUResult pass =
            gru(x, stack.weights[i], {part(given.h_0), options.batch_first, /*reverse=*/i != first, given.lengths});
        result = {pass.output, pass.h_n, {}};
      }
      outputs.push_back(result.output);
      states.push_back(result.h_n);
      cells.push_back(result.c_n);
    }
    x = joined(outputs, -1);
  }
  return {x, joined(states, 0), joined(cells, 0)};
}

}  // namespace

LSTM::LSTM(const Module& module, Integer input_size, Integer hidden_size, const Options& options)
    : Typed(module), weights(build_stack(module, "LSTM", 4, input_size, hidden_size, options)), options(options) {}

LSTMResult LSTM::operator()(const Tensor& input, const LSTMInputs& inputs) const {
  return run_stack(*this, "LSTM", input, inputs);
}

GRU::GRU(const Module& module, Integer input_size, Integer hidden_size, const Options& options)
    : Typed(module), weights(build_stack(module, "GRU", 3, input_size, hidden_size, options)), options(options) {}

GRUResult GRU::operator()(const Tensor& input, const GRUInputs& inputs) const {
  const LSTMResult result = run_stack(*this, "GRU", input, {.h_0 = inputs.h_0, .lengths = inputs.lengths});
  return {result.output, result.h_n};
}

}  // namespace wick::nn
