// Activations, softmax and its kin.

#include <numbers>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

/// A node that is one op of its input.
template <class Op>
Compute applying(Op op) {
  return [op](Run& run) { run.set(0, op(run.input(0))); };
}

/// A node that is a formula of several ops, which fusion makes one kernel. It rounds only once.
Compute formula_node(std::function<Tensor(const Tensor&)> formula) {
  return
      [formula = std::move(formula)](Run& run) { run.set(0, formula(widened(run.input(0))).to(run.input(0).dtype())); };
}

/// `gate(a) * b` for the inputs a and b.
Compute gated_node(std::function<Tensor(const Tensor&)> gate) {
  return [gate = std::move(gate)](Run& run) {
    const Tensor &a = run.input(0), &b = run.input(1);
    require_floats(a);
    require(a.sizes() == b.sizes(), ErrorKind::shape, "the inputs have the shapes ", a.sizes(), " and ", b.sizes(),
            ", but they must have one shape");
    run.set(0, (gate(widened(a)) * widened(b)).to(promote_types(a.dtype(), b.dtype())));
  };
}

Approximate approximation_of(Setup& node) {
  return node.choice("approximate", {"none", "tanh"}) == 0 ? Approximate::none : Approximate::tanh;
}

/// `1 + tanh(u)` cancels far left of 0, so it is written as `2 * sigmoid(2 * u)`. 16 bits cannot show the difference,
/// and there `gelu` has the advantage that it joins the product before it.
Tensor precise_gelu(const Tensor& x, Approximate approximate) {
  if (approximate == Approximate::none || x.element_size() == 2) return gelu(x, approximate);
  constexpr double linear_term = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi,
                   cubic_term = 0.044715 * linear_term;
  return x * sigmoid(x * (x * x * cubic_term + linear_term));
}

Tensor swish(const Tensor& x, double alpha) { return alpha == 1 ? silu(x) : x * sigmoid(x * alpha); }

template <Tensor (*op)(const Tensor&)>
Compute prepare_activation(Setup& /*node*/) {
  return applying(op);
}

Compute prepare_leaky_relu(Setup& node) {
  return applying([alpha = node.real("alpha", 0.01f)](const Tensor& x) { return leaky_relu(x, alpha); });
}

Compute prepare_prelu(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor &x = run.input(0), &slope = run.input(1);
    require_same_type(x, slope);
    run.set(0, where(x < 0, x * slope, x));
  };
}

Compute prepare_thresholded_relu(Setup& node) {
  return formula_node([alpha = node.real("alpha", 1)](const Tensor& x) { return where(x > alpha, x, 0); });
}

Compute prepare_elu(Setup& node) {
  return applying([alpha = node.real("alpha", 1)](const Tensor& x) { return elu(x, alpha); });
}

Compute prepare_selu(Setup& node) {
  const double alpha = node.real("alpha", 1.67326319217681884765625);
  const double gamma = node.real("gamma", 1.05070102214813232421875);
  return formula_node([=](const Tensor& x) { return elu(x, alpha) * gamma; });
}

Compute prepare_celu(Setup& node) {
  // The clamp keeps the branch that is not taken finite, and with it the gradient.
  return formula_node([alpha = node.real("alpha", 1)](const Tensor& x) {
    return where(x > 0, x, expm1(clamp(x, std::nullopt, 0) / alpha) * alpha);
  });
}

Compute prepare_hard_sigmoid(Setup& node) {
  const double alpha = node.real("alpha", 0.2f), beta = node.real("beta", 0.5);
  if (alpha == 1.0f / 6 && beta == 0.5) return prepare_activation<hardsigmoid>(node);
  return formula_node([=](const Tensor& x) { return clamp(x * alpha + beta, 0, 1); });
}

Compute prepare_softplus(Setup& /*node*/) {
  return applying([](const Tensor& x) { return softplus(x); });
}

Compute prepare_softsign(Setup& /*node*/) {
  return formula_node([](const Tensor& x) { return x / (abs(x) + 1); });
}

Compute prepare_shrink(Setup& node) {
  return formula_node([bias = node.real("bias", 0), limit = node.real("lambd", 0.5)](const Tensor& given) {
    const Tensor x = given.is_floating_point() ? given : given.to(float64);
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
  });
}

Compute prepare_gelu(Setup& node) {
  return applying([approximate = approximation_of(node)](const Tensor& x) { return precise_gelu(x, approximate); });
}

Compute prepare_swish(Setup& node) {
  return formula_node([alpha = node.real("alpha", 1)](const Tensor& x) { return swish(x, alpha); });
}

Compute prepare_geglu(Setup& node) {
  return gated_node([approximate = approximation_of(node)](const Tensor& x) { return precise_gelu(x, approximate); });
}

Compute prepare_swiglu(Setup& node) {
  return gated_node([alpha = node.real("alpha", 1)](const Tensor& x) { return swish(x, alpha); });
}

Tensor hardmax(const Tensor& x, Integer dim) {
  if (x.numel() == 0) return x;
  const Tensor positions = along_axis(arange(x.size(dim), x.device()), static_cast<int>(dim), x.dim());
  return (positions == argmax(x, dim, true)).to(x.dtype());
}

/// Before opset 13, a row is not one axis, but all the axes from `axis` on.
Compute row_node(Setup& node, Tensor (*op)(const Tensor&, Integer)) {
  const bool flattens = node.opset() < 13;
  return [op, flattens, axis = node.integer("axis", flattens ? 1 : -1)](Run& run) {
    const Tensor& x = run.input(0);
    const int dim = axis_in(axis, x.dim());
    run.set(0, flattens && dim != x.dim() - 1 ? op(x.flatten(dim), dim).reshape_as(x) : op(x, dim));
  };
}

}  // namespace

Tensor precise_log_softmax(const Tensor& x, Integer dim) {
  const Tensor plain = log_softmax(widened(x), dim);
  // A row has at most one such element. Its probability is 1 less those of the others, which are each precise.
  const Tensor is_likely = plain > -0.5;
  const Tensor others = sum(where(is_likely, 0, exp(plain)), dim, true);
  return narrowed_like(where(is_likely, log1p(-minimum(others, 0.5)), plain), x);
}

Table activation_rows() {
  return {
      {.name = "Relu", .prepare = prepare_activation<relu>},
      {.name = "Sigmoid", .prepare = prepare_activation<sigmoid>},
      {.name = "HardSwish", .prepare = prepare_activation<hardswish>},
      {.name = "Mish", .prepare = prepare_activation<mish>},
      {.name = "LeakyRelu", .prepare = prepare_leaky_relu},
      {.name = "PRelu", .prepare = prepare_prelu, .inputs = {2}, .since = 7},
      {.name = "ThresholdedRelu", .prepare = prepare_thresholded_relu},
      {.name = "Elu", .prepare = prepare_elu},
      {.name = "Selu", .prepare = prepare_selu},
      {.name = "Celu", .prepare = prepare_celu},
      {.name = "HardSigmoid", .prepare = prepare_hard_sigmoid},
      {.name = "Softplus", .prepare = prepare_softplus},
      {.name = "Softsign", .prepare = prepare_softsign},
      {.name = "Shrink", .prepare = prepare_shrink},
      {.name = "Gelu", .prepare = prepare_gelu},
      {.name = "Swish", .prepare = prepare_swish},
      {.name = "GeGLU", .prepare = prepare_geglu, .inputs = {2}},
      {.name = "SwiGLU", .prepare = prepare_swiglu, .inputs = {2}},
      {.name = "Softmax", .prepare = [](Setup& node) { return row_node(node, softmax); }},
      {.name = "LogSoftmax", .prepare = [](Setup& node) { return row_node(node, precise_log_softmax); }},
      {.name = "Hardmax", .prepare = [](Setup& node) { return row_node(node, hardmax); }},
  };
}

}  // namespace wick::onnx::tensor_operators
