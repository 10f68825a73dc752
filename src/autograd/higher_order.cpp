#include "src/autograd/higher_order.h"

#include <vector>

#include "src/core/override.h"

namespace wick::detail {
namespace {

/// A new handle to `values`, for which `node` stands.
Tensor standing_for(Node& node, const Tensor& values) {
  Tensor alias = values.detach();
  impl(alias).autograd.reset(new AutogradState());
  impl(alias).autograd->node = Ref<Node>::share(node);
  return alias;
}

/// `values` as an unknown function of the inputs of `node`, and of `gradient` if that is defined.
Tensor unknown_function(const Tensor& values, const Node& node, const Tensor& gradient, Backward refusal) {
  Tensor alias = values.detach();
  std::vector<Ref<Node>>& edges = attach(alias, {&gradient}, std::move(refusal)).inputs;
  edges.insert(edges.end(), node.inputs.begin(), node.inputs.end());
  return alias;
}

void refuse_second_derivative(const Tensor&, InputGradients) {
  fail(ErrorKind::autograd,
       "it has no second derivative, so a gradient that went through it cannot be differentiated; write it with ops "
       "that have one (see docs/derivatives.md), or use record_differentiable if the op is your own");
}

void refuse_saved_intermediate(const Tensor&, InputGradients) {
  fail(ErrorKind::autograd,
       "its gradient function read a Saved tensor that requires a gradient, but is neither an input nor the output, "
       "so it cannot be differentiated; save the inputs, and compute that tensor from them in the gradient function");
}

}  // namespace

const Tensor& SavedLinks::link(const Tensor& values, uint64_t sequence, const void* storage) {
  for (const Ref<Node>& input : node_.inputs) {
    if (input && input->sequence == sequence) return tensors_.emplace_front(standing_for(*input, values));
  }
  // An output is saved before it has its node, so it is known by its storage.
  const bool is_in_output = storage == node_.storage;
  if (is_in_output && values.shape() == node_.shape) return tensors_.emplace_front(standing_for(node_, values));
  if (sequence == 0 && !is_in_output) return values;
  return tensors_.emplace_front(unknown_function(values, node_, {}, refuse_saved_intermediate));
}

void run_recorded(Node& node, const Tensor& gradient, InputGradients inputs) {
  if (node.is_differentiable) {
    SavedLinks links(node);
    const Override current(thread_modes.saved_links, &links);
    return node.backward(gradient, inputs);
  }
  {
    const NoGrad no_grad;
    node.backward(gradient.detach(), inputs);
  }
  for (InputGradient& input : inputs) {
    if (!input.wanted || !input.value.defined()) continue;
    input.value = unknown_function(input.value, node, gradient, refuse_second_derivative);
  }
}

Tensor linked(const InputGradient& input, const Tensor& values) {
  return input.node != nullptr && values.defined() ? standing_for(*input.node, values) : values;
}

void differentiate_formula(const Tensor& gradient, InputGradients inputs, std::initializer_list<Tensor> values,
                           FunctionRef<Tensor(std::span<const Tensor>)> formula) {
  std::vector<Tensor> arguments, goals;
  for (const Tensor& each : values) {
    const InputGradient& input = inputs[arguments.size()];
    const Tensor source = linked(input, each);
    // Each goal gets a node of its own, at which the inner pass stops. One input may be computed from another.
    const Tensor& argument = arguments.emplace_back(input.wanted ? source.detach() : source);
    if (!input.wanted) continue;
    attach_differentiable(argument, {&source}, pass_through);
    goals.push_back(argument);
  }
  if (goals.empty()) return;
  const std::vector<Tensor> gradients =
      grad({formula(arguments)}, goals, {.grad_outputs = {gradient}, .create_graph = true, .allow_unused = true});
  for (size_t i = 0, next = 0; i < arguments.size(); ++i) {
    if (inputs[i].wanted) inputs[i].value = gradients[next++];
  }
}

}  // namespace wick::detail
