// LSTM and GRU. Whatever does not depend on the previous step is done for all steps at once, in both directions, and a
// whole sequence is one node of the graph.

#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// `count` gates of those that lie side by side in the last dimension.
Tensor gate(const Tensor& gates, int64_t hidden, int first, int count = 1) {
  return gates.narrow(-1, first * hidden, count * hidden);
}

Tensor sigmoid_slope(const Tensor& output) { return output * (1 - output); }
Tensor tanh_slope(const Tensor& output) { return 1 - square(output); }

/// The gradient of `weight_hh`, from that of its products [steps, batch, gates * hidden] with the `previous` states.
Tensor weight_gradient(const Tensor& products, const Tensor& previous) {
  return matmul(products.flatten(0, 1).t(), previous.flatten(0, 1));
}

/// A layer's checked arguments, as [steps, batch, ...] and in the dtype that is computed in.
class Layer {
 public:
  Layer(const Tensor& input, const RecurrentWeights& weights, int gates, bool batch_first)
      : input_(impl(input)), is_batched_(input.dim() == 3), batch_first_(batch_first && is_batched_) {
    check_floating_point(input_);
    WICK_CHECK(is_batched_ || input.dim() == 2, shape, "the input has shape ", input_.shape, ", but it must be ",
               batch_first ? "[batch, steps, features]" : "[steps, batch, features]", " or [steps, features]");
    const Shape recurrent = weights.weight_hh.shape();
    WICK_CHECK(recurrent.size() == 2 && recurrent[0] % gates == 0 && recurrent[0] / gates == recurrent[1], shape,
               "weight_hh has shape ", recurrent, ", but it must be [", gates, " * hidden, hidden]");
    hidden_ = recurrent[1];
    weights_ = {checked("weight_ih", weights.weight_ih, {recurrent[0], input.size(-1)}),
                checked("weight_hh", weights.weight_hh, recurrent),
                weights.bias_ih.defined() ? checked("bias_ih", weights.bias_ih, recurrent[0]) : Tensor(),
                weights.bias_hh.defined() ? checked("bias_hh", weights.bias_hh, recurrent[0]) : Tensor()};
    steps_ = (batch_first_ ? input.transpose(0, 1) : is_batched_ ? input : input.unsqueeze(1)).to(wide());
    WICK_CHECK(steps_.size(0) > 0, shape, "the input of shape ", input_.shape, " has no steps; it needs at least one");
  }

  const RecurrentWeights& weights() const { return weights_; }
  int64_t steps() const { return steps_.size(0); }

  /// [steps, batch, gates * hidden]: every step's input times `weight_ih`, plus `bias`.
  Tensor projected(const Tensor& bias) const { return linear(steps_, weights_.weight_ih, bias); }

  /// [batch, hidden]
  Tensor initial(const char* name, const Tensor& given) const {
    const Shape shape{steps_.size(1), hidden_};
    if (!given.defined()) return filled(shape, 0, wide(), input_.device());
    return is_batched_ ? checked(name, given, concatenated(1, shape)).squeeze(0) : checked(name, given, shape);
  }

  // Results in the caller's layout and dtype, from `states`, which has the initial one and then one for each step.

  Tensor output(const Tensor& states) const {
    const Tensor all = states.narrow(0, 1, steps()).to(input_.dtype);
    return batch_first_ ? all.transpose(0, 1) : is_batched_ ? all : all.squeeze(1);
  }

  Tensor state(const Tensor& states, int64_t position) const {
    return (is_batched_ ? states.narrow(0, position, 1) : states[position]).to(input_.dtype).clone();
  }

 private:
  DType wide() const { return promote_types(input_.dtype, float32); }

  Tensor checked(const char* name, const Tensor& given, const Shape& shape) const {
    WICK_CHECK(given.shape() == shape, shape, name, " has shape ", given.shape(), ", but an input of shape ",
               input_.shape, " and a hidden size of ", hidden_, " need ", shape);
    check_same_device(input_, impl(given));
    check_same_dtype(input_, impl(given));
    return given.to(wide()).contiguous();
  }

  const TensorImpl& input_;
  bool is_batched_, batch_first_;
  int64_t hidden_ = 0;
  RecurrentWeights weights_;
  Tensor steps_;
};

struct LstmBackward {
  Saved sums;    ///< Of each gate, before its activation.
  Saved states;  ///< As `run_lstm` returns them.
  Saved cells;   ///< The initial one, and one for each step.
  Saved weight;

  void operator()(const Tensor& gradient, InputGradients in) const {
    const int64_t steps = (*sums).size(0), batch = (*sums).size(1), hidden = (*weight).size(1);
    const Tensor opened = sigmoid(*sums), candidate = tanh(gate(*sums, hidden, 2));
    const Tensor forget = gate(opened, hidden, 1), squashed = tanh((*cells).slice(0, 1));
    const Tensor state_by_cell = gate(opened, hidden, 3) * tanh_slope(squashed);
    // The slopes of the cell, or for the last gate of the state, by each sum. The loop makes them gradients.
    const Tensor slopes = sigmoid_slope(opened).contiguous();
    gate(slopes, hidden, 0).mul_(candidate);
    gate(slopes, hidden, 1).mul_((*cells).slice(0, 0, steps));
    gate(slopes, hidden, 2).copy_(gate(opened, hidden, 0) * tanh_slope(candidate));
    gate(slopes, hidden, 3).mul_(squashed);

    const Tensor cell_gates = slopes.view({steps, batch, 4, hidden}).slice(2, 0, 3),
                 last_gate = gate(slopes, hidden, 3);
    const Tensor of_cell = gradient[steps + 1].clone();
    Tensor of_state = gradient[steps];
    for (int64_t step = steps - 1; step >= 0; --step) {
      of_cell.addcmul_(of_state, state_by_cell[step]);
      cell_gates[step].mul_(of_cell.unsqueeze(1));
      last_gate[step].mul_(of_state);
      of_cell.mul_(forget[step]);
      of_state = matmul(slopes[step], *weight).add_(gradient[step]);
    }
    in[0].value = slopes;
    in[1].value = of_state;
    in[2].value = of_cell;
    if (in[3].wanted) in[3].value = weight_gradient(slopes, (*states).slice(0, 0, steps));
  }
};

/// The initial state, each step's state, and then the last cell. It overwrites `projected`.
Tensor run_lstm(const Tensor& projected, const Tensor& h_0, const Tensor& c_0, const Tensor& weight) {
  const bool tracked = tracks(projected, h_0, c_0, weight);
  const int64_t hidden = weight.size(1);
  const Tensor sums = projected.detach();
  Tensor result, all_cells;
  {
    const NoGrad no_grad;
    std::vector<Tensor> states{h_0}, cells{c_0};
    for (int64_t step = 0; step < sums.size(0); ++step) {
      const Tensor step_sums = sums[step].add_(linear(states.back(), weight));
      const Tensor opened = sigmoid(step_sums);
      const Tensor cell = gate(opened, hidden, 1) * cells.back();
      cell.addcmul_(gate(opened, hidden, 0), tanh(gate(step_sums, hidden, 2)));
      states.push_back(tanh(cell).mul_(gate(opened, hidden, 3)));
      if (!tracked) cells.clear();
      cells.push_back(cell);
    }
    states.push_back(cells.back());
    result = stack(states);
    if (!tracked) return result;
    all_cells = stack(cells);
  }
  attach(result, {&projected, &h_0, &c_0, &weight},
         LstmBackward{Saved(sums), Saved(result), Saved(all_cells), Saved(weight)});
  return result;
}

struct GruBackward {
  Saved gates;   ///< After their activations.
  Saved states;  ///< As `run_gru` returns them.
  Saved weight, bias;

  void operator()(const Tensor& gradient, InputGradients in) const {
    const int64_t steps = (*gates).size(0), batch = (*gates).size(1), hidden = (*weight).size(1);
    const Tensor reset = gate(*gates, hidden, 0), update = gate(*gates, hidden, 1), candidate = gate(*gates, hidden, 2);
    const Tensor previous = (*states).slice(0, 0, steps);
    const Tensor before_reset =
        linear(previous, (*weight).slice(0, 2 * hidden), (*bias).defined() ? gate(*bias, hidden, 2) : Tensor());
    const Tensor by_candidate = (1 - update) * tanh_slope(candidate);
    // The slopes of the state by each of the products with `weight`. The loop makes them gradients.
    const Tensor slopes = stack({by_candidate * before_reset * sigmoid_slope(reset),
                                 (previous - candidate) * sigmoid_slope(update), by_candidate * reset},
                                2)
                              .contiguous();
    const Tensor of_products = slopes.view({steps, batch, 3 * hidden});
    const Tensor of_states = copied(gradient, gradient.dtype());
    for (int64_t step = steps - 1; step >= 0; --step) {
      const Tensor of_state = of_states[step + 1];
      slopes[step].mul_(of_state.unsqueeze(1));
      of_states[step].add_(matmul(of_products[step], *weight).addcmul_(of_state, update[step]));
    }
    if (in[0].wanted) in[0].value = cat({gate(of_products, hidden, 0, 2), by_candidate * of_states.slice(0, 1)}, 2);
    in[1].value = of_states[0];
    if (in[2].wanted) in[2].value = weight_gradient(of_products, previous);
    in[3].value = of_products;
  }
};

/// The initial state, and each step's. It overwrites `projected`.
Tensor run_gru(const Tensor& projected, const Tensor& h_0, const Tensor& weight, const Tensor& bias) {
  const int64_t hidden = weight.size(1);
  const Tensor gates = projected.detach();
  Tensor result;
  {
    const NoGrad no_grad;
    std::vector<Tensor> states{h_0};
    for (int64_t step = 0; step < gates.size(0); ++step) {
      const Tensor now = gates[step], products = linear(states.back(), weight, bias);
      const Tensor opened = sigmoid(gate(now, hidden, 0, 2).add_(gate(products, hidden, 0, 2)));
      const Tensor candidate =
          gate(now, hidden, 2).addcmul_(gate(opened, hidden, 0), gate(products, hidden, 2)).tanh_();
      states.push_back(lerp(candidate, states.back(), gate(opened, hidden, 1)));
    }
    result = stack(states);
  }
  if (!tracks(projected, h_0, weight, bias)) return result;
  gate(gates, hidden, 0, 2).sigmoid_();
  attach(result, {&projected, &h_0, &weight, &bias},
         GruBackward{Saved(gates), Saved(result), Saved(weight), Saved(bias)});
  return result;
}

}  // namespace

LstmResult lstm(const Tensor& input, const RecurrentWeights& weights, const LstmOptions& options) {
  const Call call("lstm");
  const Layer layer(input, weights, 4, options.batch_first);
  const Tensor h_0 = layer.initial("h_0", options.h_0), c_0 = layer.initial("c_0", options.c_0);
  const Tensor &bias_ih = layer.weights().bias_ih, &bias_hh = layer.weights().bias_hh;
  const Tensor bias = !bias_hh.defined() ? bias_ih : !bias_ih.defined() ? bias_hh : bias_ih + bias_hh;
  const Tensor states = run_lstm(layer.projected(bias), h_0, c_0, layer.weights().weight_hh);
  return {layer.output(states), layer.state(states, layer.steps()), layer.state(states, layer.steps() + 1)};
}

GruResult gru(const Tensor& input, const RecurrentWeights& weights, const GruOptions& options) {
  const Call call("gru");
  const Layer layer(input, weights, 3, options.batch_first);
  const Tensor h_0 = layer.initial("h_0", options.h_0);
  const RecurrentWeights& own = layer.weights();
  const Tensor states = run_gru(layer.projected(own.bias_ih), h_0, own.weight_hh, own.bias_hh);
  return {layer.output(states), layer.state(states, layer.steps())};
}

}  // namespace wick
