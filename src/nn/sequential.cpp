// Layers in a row, of which a convolution, a batch norm and a ReLU become one call, since that trains faster.

#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/module_node.h"

namespace wick::nn {
namespace {

using detail::ModuleAccess;
using detail::summary_of;

struct ConvWithNorm {
  Conv2d conv;
  BatchNorm norm;
  Tensor operator()(const Tensor& input, Activation activation = Activation::none) const {
    if (input.dim() == 4) return conv(input, norm, activation);
    throw Error(ErrorKind::shape, "Sequential: the input of a Conv2d with a BatchNorm is " + summary_of(input) +
                                      ", but must be [batch, channels, height, width].");
  }
};

/// One call that does the work of two layers; empty if there is none. Fusion joins the others by itself.
Sequential::Layer fused(const Sequential::Layer& first, const Sequential::Layer& second) {
  const auto* conv = first.target<Conv2d>();
  if (const auto* norm = second.target<BatchNorm>(); conv != nullptr && norm != nullptr)
    return ConvWithNorm{*conv, *norm};
  const auto* both = first.target<ConvWithNorm>();
  const auto* function = second.target<Tensor (*)(const Tensor&)>();
  if (both == nullptr || function == nullptr || *function != &relu) return nullptr;
  return [layer = *both](const Tensor& input) { return layer(input, Activation::relu); };
}

}  // namespace

Sequential::Sequential(const Module& module) : Module(module), layers_(std::make_shared<std::vector<Layer>>()) {
  describe("Sequential");
}

Sequential& Sequential::add(Tensor (*function)(const Tensor&)) { return append(function, nullptr); }

Sequential& Sequential::add(Tensor (*function)(const Tensor&, Approximate)) {
  if (function == nullptr) return append({}, nullptr);
  return append([function](const Tensor& input) { return function(input, Approximate::none); }, nullptr);
}

int64_t Sequential::size() const { return static_cast<int64_t>(layers_->size()); }

Tensor Sequential::operator()(const Tensor& input) const {
  Tensor value = input;
  for (const Layer& layer : *layers_) value = layer(value);
  return value;
}

// A layer joins the tree only once it is built, so one whose construction throws leaves no trace.
Module Sequential::unattached_child() const {
  const Module branch = root(placement());
  branch.train(is_training());
  return branch;
}

Sequential& Sequential::append(Layer layer, const Module* module) {
  const std::string name = std::to_string(size());
  if (!layer) throw Error(ErrorKind::value, "Sequential: layer " + name + " is an empty function.");
  // The layer that runs is a copy, so assigning to the caller's variable must not change this branch.
  if (module != nullptr) ModuleAccess::add_branch("Sequential", ModuleAccess::node(*this), name, *module);
  if (Layer both = layers_->empty() ? nullptr : fused(layers_->back(), layer)) {
    layers_->back() = [](const Tensor& input) { return input; };
    layer = std::move(both);
  }
  layers_->push_back(std::move(layer));
  return *this;
}

}  // namespace wick::nn
