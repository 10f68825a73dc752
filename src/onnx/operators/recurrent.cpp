// RNN, GRU and LSTM. The layers that PyTorch has are calls of `lstm` and `gru`. The format's other variants are
// computed a step at a time.

#include <algorithm>
#include <cctype>

#include "src/onnx/operators/quantization.h"

namespace wick::onnx::network {
namespace {

/// One of the functions that a gate may use.
struct GateFunction {
  std::string_view name;
  Tensor (*apply)(const Tensor& x, double alpha, double beta);
  int parameters = 0;  ///< How many of alpha and beta it takes.
  double alpha = 0, beta = 0;
};

constexpr GateFunction gate_functions[] = {
    {"sigmoid", [](const Tensor& x, double, double) { return sigmoid(x); }},
    {"tanh", [](const Tensor& x, double, double) { return tanh(x); }},
    {"relu", [](const Tensor& x, double, double) { return relu(x); }},
    {"softsign", [](const Tensor& x, double, double) { return x / (1 + abs(x)); }},
    {"softplus", [](const Tensor& x, double, double) { return softplus(x); }},
    {"leakyrelu", [](const Tensor& x, double alpha, double) { return leaky_relu(x, alpha); }, 1, 0.01},
    {"thresholdedrelu", [](const Tensor& x, double alpha, double) { return where(x > alpha, x, 0); }, 1, 1},
    {"elu", [](const Tensor& x, double alpha, double) { return elu(x, alpha); }, 1, 1},
    {"affine", [](const Tensor& x, double alpha, double beta) { return x * alpha + beta; }, 2, 1, 0},
    {"scaledtanh", [](const Tensor& x, double alpha, double beta) { return tanh(x * beta) * alpha; }, 2, 1, 1},
    {"hardsigmoid", [](const Tensor& x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }, 2, 0.2,
     0.5},
};

/// The functions of all directions. Each one that takes an alpha or a beta takes the next in its list.
std::vector<GateFunction> read_gate_functions(Setup& node, const std::vector<std::string>& usual, int directions) {
  std::vector<std::string> names = node.texts("activations");
  for (int i = names.empty() ? 0 : directions; i < directions; ++i)
    names.insert(names.end(), usual.begin(), usual.end());
  require(names.size() >= usual.size() * directions, ErrorKind::value, "it names ", names.size(),
          " activations, but it needs ", usual.size() * directions);
  const std::vector<float> alphas = node.reals("activation_alpha"), betas = node.reals("activation_beta");
  size_t next_alpha = 0, next_beta = 0;
  std::vector<GateFunction> functions;
  for (std::string& name : names) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* known = std::ranges::find(gate_functions, name, &GateFunction::name);
    require(known != std::end(gate_functions), ErrorKind::value, "wick does not know the activation ", Quoted{name});
    GateFunction& function = functions.emplace_back(*known);
    if (function.parameters >= 1 && next_alpha < alphas.size()) function.alpha = alphas[next_alpha++];
    if (function.parameters >= 2 && next_beta < betas.size()) function.beta = betas[next_beta++];
  }
  return functions;
}

// onnxruntime's quantiser turns each LSTM into a `DynamicQuantizeLSTM`. Its weights are bytes, and it rounds the input
// and each step's state to bytes before they meet the weights.

Tensor rounded_to_bytes(const Tensor& values) {
  const auto [integers, scale, zero_point] = quantized_by_range(values);
  return dequantized(integers, scale, zero_point).to(values.dtype());
}

/// The bytes at `position` as `LSTM` would take them. Their scale is at `scale_position`, and then their zero point.
Tensor dequantized_gate_weights(const Run& run, int position, int scale_position) {
  const Tensor& bytes = run.input(position);
  require_rank(bytes, 3, "a weight", "[directions, inputs, 4 * hidden]");
  const auto per_gate_row = [&](const Tensor& parameter) {
    const Shape expected = parameter.dim() == 1 ? Shape{bytes.size(0)} : Shape{bytes.size(0), bytes.size(2)};
    require_shape(parameter, expected, "a weight's scale or zero point");
    return parameter.dim() == 1 ? parameter.unsqueeze(1).unsqueeze(2) : parameter.unsqueeze(2);
  };
  return dequantized(bytes.mT(), per_gate_row(run.input(scale_position)), per_gate_row(run.input(scale_position + 1)))
      .to(run.input(0).dtype());
}

class RecurrentLayer {
 public:
  explicit RecurrentLayer(Setup& node);
  void operator()(Run& run) const;

 private:
  enum class Cell { rnn, gru, lstm };

  /// The operands of one direction. The gates are in the format's order, and a state is [batch, hidden].
  struct Direction {
    Tensor input;  ///< [steps, batch, features]
    RecurrentWeights weights;
    Tensor lengths, hidden, cell, peepholes;
    bool reverse;
    const GateFunction* functions;
  };

  LSTMResult in_one_call(const Direction& direction) const;
  LSTMResult step_by_step(const Direction& given) const;
  /// Replaces `hidden` and `cell` by their next values. `projected` is the input's share of the gates.
  void take_step(const Direction& direction, const Tensor& projected, Tensor& hidden, Tensor& cell) const;

  bool is_quantized_;
  Cell cell_;
  int64_t gates_, hidden_size_;
  int directions_ = 1;
  bool is_reversed_ = false, is_batch_first_, resets_late_, couples_gates_, is_pytorchs_ = true;
  double clip_;
  std::vector<GateFunction> functions_;
  size_t functions_per_direction_ = 0;
};

RecurrentLayer::RecurrentLayer(Setup& node)
    : is_quantized_(node.op().ends_with("DynamicQuantizeLSTM")),
      cell_(node.op().ends_with("LSTM") ? Cell::lstm
            : node.op() == "GRU"        ? Cell::gru
                                        : Cell::rnn),
      gates_(cell_ == Cell::lstm  ? 4
             : cell_ == Cell::gru ? 3
                                  : 1),
      hidden_size_(read_count(node, "hidden_size", 0, /*least=*/0)),
      is_batch_first_(node.flag("layout")),
      resets_late_(cell_ == Cell::gru && node.flag("linear_before_reset")),
      couples_gates_(cell_ == Cell::lstm && node.flag("input_forget")),
      clip_(node.real("clip", infinity)) {
  require(clip_ > 0, ErrorKind::value, "clip is ", clip_, ", but it must be positive");
  const int direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  is_reversed_ = direction == 1;
  directions_ = direction == 2 ? 2 : 1;
  std::vector<std::string> usual{"tanh"};
  if (cell_ != Cell::rnn) usual.insert(usual.begin(), "sigmoid");
  if (cell_ == Cell::lstm) usual.emplace_back("tanh");
  functions_ = read_gate_functions(node, usual, directions_);
  functions_per_direction_ = usual.size();
  is_pytorchs_ = clip_ == infinity && (cell_ == Cell::lstm ? !couples_gates_ && !node.has_input(7) : resets_late_);
  for (size_t i = 0; i < functions_.size(); ++i) is_pytorchs_ &= functions_[i].name == usual[i % usual.size()];
}

LSTMResult RecurrentLayer::in_one_call(const Direction& direction) const {
  const auto in_pytorchs_order = [&](const Tensor& stacked) {
    if (!stacked.defined()) return stacked;
    const std::vector<Tensor> gates = chunk(stacked, gates_);
    return cell_ == Cell::lstm ? cat({gates[0], gates[2], gates[3], gates[1]}) : cat({gates[1], gates[0], gates[2]});
  };
  const RecurrentWeights& given = direction.weights;
  const RecurrentWeights weights{in_pytorchs_order(given.weight_ih), in_pytorchs_order(given.weight_hh),
                                 in_pytorchs_order(given.bias_ih), in_pytorchs_order(given.bias_hh)};
  const auto as_state = [](const Tensor& state) { return state.defined() ? state.unsqueeze(0) : state; };
  if (cell_ == Cell::gru) {
    const GRUOptions options{
        .h_0 = as_state(direction.hidden), .reverse = direction.reverse, .lengths = direction.lengths};
    const auto [output, hidden] = gru(direction.input, weights, options);
    return {output, hidden.squeeze(0), {}};
  }
  const auto [output, hidden, cell] = lstm(direction.input, weights,
                                           {.h_0 = as_state(direction.hidden),
                                            .c_0 = as_state(direction.cell),
                                            .reverse = direction.reverse,
                                            .lengths = direction.lengths});
  return {output, hidden.squeeze(0), cell.squeeze(0)};
}

void RecurrentLayer::take_step(const Direction& direction, const Tensor& projected, Tensor& hidden,
                               Tensor& cell) const {
  const auto activate = [&](int which, const Tensor& x, bool clips = true) {
    const GateFunction& function = direction.functions[which];
    return function.apply(clips && clip_ != infinity ? clamp(x, -clip_, clip_) : x, function.alpha, function.beta);
  };
  const int64_t size = hidden.size(1);
  // The state's share of `count` gates.
  const auto recurrent = [&](const Tensor& state, int64_t first, int64_t count) {
    const auto rows = [&](const Tensor& all) {
      return all.defined() ? all.narrow(0, first * size, count * size) : all;
    };
    return linear(is_quantized_ ? rounded_to_bytes(state) : state, rows(direction.weights.weight_hh),
                  rows(direction.weights.bias_hh));
  };
  if (cell_ == Cell::rnn) {
    hidden = activate(0, projected + recurrent(hidden, 0, 1));
  } else if (cell_ == Cell::gru) {
    const std::vector<Tensor> gates =
        chunk(activate(0, projected.narrow(1, 0, 2 * size) + recurrent(hidden, 0, 2)), 2, 1);
    const Tensor &update = gates[0], &reset = gates[1];
    const Tensor recalled = resets_late_ ? reset * recurrent(hidden, 2, 1) : recurrent(reset * hidden, 2, 1);
    hidden = (1 - update) * activate(1, projected.narrow(1, 2 * size, size) + recalled) + update * hidden;
  } else {
    const std::vector<Tensor> sums = chunk(projected + recurrent(hidden, 0, 4), 4, 1);
    // Gates 0, 1 and 2 are those for the input, the output and forgetting.
    const auto gate = [&](int which) {
      const Tensor& peepholes = direction.peepholes;
      return activate(0,
                      peepholes.defined() ? sums[which] + peepholes.narrow(0, which * size, size) * cell : sums[which]);
    };
    const Tensor admitted = gate(0);
    cell = (couples_gates_ ? 1 - admitted : gate(2)) * cell + admitted * activate(1, sums[3]);
    hidden = gate(1) * activate(2, cell, /*clips=*/false);
  }
}

LSTMResult RecurrentLayer::step_by_step(const Direction& given) const {
  // The states are kept in float32, as `lstm` keeps them.
  Direction direction = given;
  auto& [weight_ih, weight_hh, bias_ih, bias_hh] = direction.weights;
  for (Tensor* operand :
       {&direction.input, &weight_ih, &weight_hh, &bias_ih, &bias_hh, &direction.hidden, &direction.cell}) {
    if (operand->defined()) *operand = in_computing_dtype(*operand);
  }
  const int64_t steps = direction.input.size(0);
  const Tensor blank = zeros({direction.input.size(1), weight_hh.size(1)},
                             {.dtype = direction.input.dtype(), .device = direction.input.device()});
  Tensor hidden = direction.hidden.defined() ? direction.hidden : blank;
  Tensor cell = direction.cell.defined() ? direction.cell : blank;
  const std::vector<Tensor> projected =
      blank.numel() == 0 ? std::vector<Tensor>() : unbind(linear(direction.input, weight_ih, bias_ih));
  std::vector<Tensor> outputs(projected.size());
  for (size_t i = 0; i < projected.size(); ++i) {
    const size_t step = direction.reverse ? projected.size() - 1 - i : i;
    Tensor next_hidden = hidden, next_cell = cell;
    take_step(direction, projected[step], next_hidden, next_cell);
    outputs[step] = next_hidden;
    if (direction.lengths.defined()) {
      const Tensor is_running = (direction.lengths > step).unsqueeze(1);
      outputs[step] = where(is_running, next_hidden, 0);
      next_hidden = where(is_running, next_hidden, hidden);
      if (cell_ == Cell::lstm) next_cell = where(is_running, next_cell, cell);
    }
    hidden = next_hidden;
    cell = next_cell;
  }
  const Tensor output = outputs.empty() ? blank.expand({steps, blank.size(0), blank.size(1)}) : stack(outputs);
  const DType dtype = given.input.dtype();
  return {output.to(dtype), hidden.to(dtype), cell.to(dtype)};
}

void RecurrentLayer::operator()(Run& run) const {
  require_rank(run.input(0), 3, "X", is_batch_first_ ? "[batch, steps, features]" : "[steps, batch, features]");
  const Tensor weight_ih = is_quantized_ ? dequantized_gate_weights(run, 1, 8) : run.input(1);
  const Tensor weight_hh = is_quantized_ ? dequantized_gate_weights(run, 2, 10) : run.input(2);
  require_rank(weight_hh, 3, "R", "[directions, gates * hidden, hidden]");
  Tensor input = is_batch_first_ ? run.input(0).transpose(0, 1) : run.input(0);
  if (is_quantized_) input = rounded_to_bytes(input);
  const int64_t batch = input.size(1), size = hidden_size_ != 0 ? hidden_size_ : weight_hh.size(2);
  require(size <= INT32_MAX, ErrorKind::shape, "the hidden size is ", size, ", but the limit is ", INT32_MAX);
  const int64_t rows = gates_ * size;
  require_shape(weight_ih, {directions_, rows, input.size(2)}, "W");
  require_shape(weight_hh, {directions_, rows, size}, "R");
  require_shape(run.optional_input(3), {directions_, 2 * rows}, "B");
  require_shape(run.optional_input(4), batch, "sequence_lens");
  const Shape state = is_batch_first_ ? Shape{batch, directions_, size} : Shape{directions_, batch, size};
  require_shape(run.optional_input(5), state, "initial_h");
  require_shape(run.optional_input(6), state, "initial_c");
  require_shape(run.optional_input(7), {directions_, 3 * size}, "P");

  const int state_dim = is_batch_first_ ? 1 : 0;
  std::vector<Tensor> outputs, hiddens, cells;
  for (int i = 0; i < directions_; ++i) {
    const auto own = [&](int position, int dim = 0) {
      return run.has_input(position) ? run.input(position).select(dim, i) : Tensor();
    };
    const auto bias = [&](int half) { return run.has_input(3) ? own(3).narrow(0, half * rows, rows) : Tensor(); };
    const Direction direction{.input = input,
                              .weights = {weight_ih.select(0, i), weight_hh.select(0, i), bias(0), bias(1)},
                              .lengths = run.optional_input(4),
                              .hidden = own(5, state_dim),
                              .cell = own(6, state_dim),
                              .peepholes = own(7),
                              .reverse = is_reversed_ || i == 1,
                              .functions = &functions_[i * functions_per_direction_]};
    const bool is_native = is_pytorchs_ && !is_quantized_ && input.numel() != 0 && size != 0;
    const auto [output, hidden, cell] = is_native ? in_one_call(direction) : step_by_step(direction);
    outputs.push_back(is_batch_first_ ? output.transpose(0, 1) : output);
    hiddens.push_back(hidden);
    cells.push_back(cell);
  }
  const auto joined = [](const std::vector<Tensor>& parts, int dim) {
    return parts.size() == 1 ? parts[0].unsqueeze(dim) : stack(parts, dim);
  };
  run.set(0, joined(outputs, is_batch_first_ ? 2 : 1));
  run.set(1, joined(hiddens, state_dim));
  if (cell_ == Cell::lstm) run.set(2, joined(cells, state_dim));
}

}  // namespace

void add_recurrent_layers(std::vector<Operator>& table) {
  const auto prepare = [](Setup& node) -> Compute { return RecurrentLayer(node); };
  table.insert(table.end(), {
                                {.name = "RNN", .prepare = prepare, .inputs = {3, 6}, .outputs = {0, 2}},
                                {.name = "GRU", .prepare = prepare, .inputs = {3, 6}, .outputs = {0, 2}},
                                {.name = "LSTM", .prepare = prepare, .inputs = {3, 8}, .outputs = {0, 3}},
                                {.name = "com.microsoft.DynamicQuantizeLSTM",
                                 .prepare = prepare,
                                 .inputs = {3, 12},
                                 .outputs = {0, 3},
                                 .untrained_inputs = {8, 10}},
                            });
}

}  // namespace wick::onnx::network
