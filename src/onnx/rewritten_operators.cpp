// The operators that stand for patterns of nodes. Each calls one op where the shapes allow that, and otherwise computes
// what its nodes would have.

#include <algorithm>
#include <cmath>

#include <wick/autocast.h>
#include <wick/ops.h>

#include "src/onnx/rewrites.h"

namespace wick::onnx {
namespace {

/// Another operator, for use inside this one.
class InnerOperator {
 public:
  explicit InnerOperator(const Node& node) {
    Setup setup(node, std::vector<Tensor>(node.inputs.size()), std::vector<bool>(node.inputs.size()), {});
    compute_ = operator_for(node).prepare(setup);
  }

  Tensor operator()(std::vector<Value> inputs) const {
    Value output;
    const Conditions conditions{.device = inputs[0].tensor.device()};
    Run run(inputs, {&output, 1}, conditions);
    compute_(run);
    return output.tensor;
  }

 private:
  Compute compute_;
};

bool is_row_of(const Tensor& numbers, int64_t length) {
  return !numbers.defined() || (numbers.dim() == 1 && numbers.size(0) == length);
}

/// `x weight + bias`.
Compute prepare_rewritten_linear(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor &x = run.input(0), &weight = run.input(1), bias = run.optional_input(2);
    if (weight.dim() == 2 && x.dim() > 0 && x.size(-1) == weight.size(0) && is_row_of(bias, weight.size(1))) {
      return run.set(0, linear(x, weight.t(), bias));
    }
    run.set(0, bias.defined() ? matmul(x, weight) + bias : matmul(x, weight));
  };
}

/// A layer norm or an RMS norm over the last dimension, with a weight and a bias that may be left out.
Compute prepare_rewritten_norm(Setup& node) {
  return [eps = node.real("epsilon"), is_centred = node.flag("centred")](Run& run) {
    const Tensor& x = run.input(0);
    require(x.dim() > 0, ErrorKind::shape, "the input has no dimension to normalize");
    const int64_t length = x.size(-1);
    Tensor weight = run.optional_input(1), bias = run.optional_input(2);
    const bool fits = is_row_of(weight, length) && is_row_of(bias, length);
    const Tensor own_weight = fits ? std::exchange(weight, {}) : Tensor();
    Tensor y = is_centred ? layer_norm(x, {length}, own_weight, fits ? std::exchange(bias, {}) : Tensor(), eps)
                          : rms_norm(x, {length}, own_weight, eps);
    if (weight.defined()) y = y * weight;
    run.set(0, bias.defined() ? y + bias : y);
  };
}

/// A reshape, a transpose of the three dimensions' last two, and another reshape.
Compute prepare_swap_matrices(Setup& /*node*/) {
  const InnerOperator reshape({.op = "Reshape", .inputs = {"x", "shape"}, .outputs = {"y"}, .opset = 14});
  return [reshape](Run& run) {
    const Tensor& x = run.input(0);
    if (x.dim() >= 2 && x.numel() > 0) {
      const std::vector<int64_t> batch = run.integers(1);
      const Tensor swapped = x.transpose(-2, -1);
      const int64_t rows = x.size(-2), columns = x.size(-1);
      const bool keeps_matrices = batch.size() == 3 && batch[1] == rows && batch[2] == columns &&
                                  (batch[0] == -1 || batch[0] == x.numel() / rows / columns);
      if (keeps_matrices && std::ranges::equal(run.integers(2), swapped.shape())) return run.set(0, swapped);
    }
    run.set(0, reshape({{reshape({{x}, run.value(1)}).permute({0, 2, 1})}, run.value(2)}));
  };
}

/// Its inputs are the queries, the transposed keys, the values, a mask, and a factor each for the queries, the keys and
/// their products. A boolean mask is true where it hides a key. Any other is added to the scores.
class RewrittenAttention {
 public:
  explicit RewrittenAttention(Setup& node)
      : divides_(node.integers("divides")),
        axis_(node.integer("axis")),
        guards_(node.flag("guards")),
        softmax_({.op = "Softmax",
                  .inputs = {"x"},
                  .outputs = {"y"},
                  .attributes = {{.name = "axis", .kind = AttributeKind::integer, .integers = {axis_}}},
                  .opset = node.flag("flattens") ? 11 : 13}) {
    require(divides_.size() == factors, ErrorKind::value, "the attribute \"divides\" needs three numbers");
  }

  void operator()(Run& run) const {
    const double scale = scale_of(run);
    run.set(0, std::isnormal(scale) && scale > 0 && fits(run) ? in_one_op(run, scale) : written_out(run));
  }

 private:
  static constexpr int mask_input = 3, first_factor = 4, factors = 3;

  /// NaN unless each factor is one number.
  double scale_of(const Run& run) const {
    double scale = 1;
    for (int i = 0; i < factors; ++i) {
      if (!run.has_input(first_factor + i)) continue;
      const Tensor& factor = run.input(first_factor + i);
      if (factor.numel() != 1 || factor.dim() > 2) return NAN;
      scale = divides_[i] != 0 ? scale / factor.item<double>() : scale * factor.item<double>();
    }
    return scale;
  }

  /// Whether the operands are batches of one shape, which the mask does not enlarge, with the softmax over the keys.
  bool fits(const Run& run) const {
    const Tensor &query = run.input(0), &key = run.input(1), &value = run.input(2);
    const int rank = query.dim();
    if (rank < 2 || rank > 4 || key.dim() != rank || value.dim() != rank || (axis_ != -1 && axis_ != rank - 1) ||
        query.size(-1) != key.size(-2) || key.size(-1) != value.size(-2) || query.numel() == 0 || key.numel() == 0) {
      return false;
    }
    if (!get_autocast_dtype() && (query.dtype() != key.dtype() || query.dtype() != value.dtype())) return false;
    Shape scores = query.shape();
    scores[rank - 1] = key.size(-1);
    const auto spreads = [&](const Tensor& operand, int dims) {
      for (int dim = 0; dim < dims; ++dim) {
        if (operand.size(dim) != 1 && operand.size(dim) != scores[rank - operand.dim() + dim]) return false;
      }
      return true;
    };
    const Tensor mask = run.optional_input(mask_input);
    return query.is_floating_point() && spreads(key, rank - 2) && spreads(value, rank - 2) &&
           (!mask.defined() || (mask.dim() >= 1 && mask.dim() <= rank && spreads(mask, mask.dim())));
  }

  Tensor in_one_op(const Run& run, double scale) const {
    Tensor mask = run.optional_input(mask_input);
    if (mask.defined() && mask.dtype() == boolean) mask = ~mask;
    Tensor result = scaled_dot_product_attention(run.input(0), run.input(1).transpose(-2, -1), run.input(2),
                                                 {.attn_mask = mask, .scale = scale});
    if (!mask.defined() || guards_) return result;
    // A query that sees no key has zeros now, but a softmax with no guard gives it NaN.
    const Tensor sees_a_key = any(mask.dtype() == boolean ? mask : mask != -INFINITY, -1, /*keepdim=*/true);
    return where(sees_a_key, result, NAN);
  }

  Tensor written_out(const Run& run) const {
    const auto scaled = [&](const Tensor& x, int i) {
      if (!run.has_input(first_factor + i)) return x;
      const Tensor factor = run.input(first_factor + i).to(x.dtype()).to(x.device());
      return divides_[i] != 0 ? divide_({{x}, {factor}}) : x * factor;
    };
    Tensor scores = scaled(matmul(scaled(run.input(0), 0), scaled(run.input(1), 1)), 2);
    if (const Tensor mask = run.optional_input(mask_input); mask.defined()) {
      scores = mask.dtype() == boolean ? where(mask, -INFINITY, scores) : scores + mask;
    }
    // The pattern has left out the file's casts around the softmax, which integers need.
    Tensor weights = softmax_({{scores.is_floating_point() ? scores : scores.to(float32)}});
    if (guards_) weights = where(isnan(weights), 0, weights);
    return matmul(weights.to(run.input(2).dtype()), run.input(2));
  }

  std::vector<int64_t> divides_;
  int64_t axis_;
  bool guards_;
  InnerOperator softmax_;
  InnerOperator divide_{{.op = "Div", .inputs = {"x", "factor"}, .outputs = {"y"}, .opset = 14}};
};

Compute prepare_channels_last(Setup& /*node*/) {
  return [](Run& run) { run.set(0, run.input(0).dim() == 4 ? to_channels_last(run.input(0)) : run.input(0)); };
}

}  // namespace

void add_rewritten_operators(std::vector<Operator>& table) {
  table.insert(table.end(),
               {{.name = "wick.Linear", .prepare = prepare_rewritten_linear, .inputs = {2, 3}},
                {.name = "wick.RowNorm", .prepare = prepare_rewritten_norm, .inputs = {1, 3}},
                {.name = "wick.SwapMatrices", .prepare = prepare_swap_matrices, .inputs = {3}, .host_inputs = {1, 2}},
                {.name = "wick.Attention",
                 .prepare = [](Setup& node) -> Compute { return RewrittenAttention(node); },
                 .inputs = {3, 7},
                 .host_inputs = {4, 5, 6}},
                {.name = "wick.ChannelsLast", .prepare = prepare_channels_last}});
}

}  // namespace wick::onnx
