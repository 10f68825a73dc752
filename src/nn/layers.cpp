#include <cmath>

#include <wick/nn.h>

#include "src/nn/checks.h"

namespace wick::nn {
namespace {

/// Drawn where it will live, so that a model built on a GPU uploads nothing.
Tensor uniform_within(double bound, const Shape& shape, const Placement& placement) {
  const DType dtype = placement.dtype == float64 ? float64 : float32;
  return rand(shape, {.dtype = dtype, .device = placement.device}).sub_(0.5).mul_(2 * bound);
}

}  // namespace

Linear::Linear(const Module& module, int64_t in_features, int64_t out_features, const LinearOptions& options)
    : Module(module) {
  if (in_features < 0 || out_features < 0) {
    throw Error(ErrorKind::shape, "Linear: in_features is " + std::to_string(in_features) + " and out_features is " +
                                      std::to_string(out_features) + ", but neither may be negative.");
  }
  const double bound = in_features == 0 ? 0 : 1 / std::sqrt(static_cast<double>(in_features));
  weight = param("weight", uniform_within(bound, {out_features, in_features}, placement()));
  if (options.bias) bias = param("bias", uniform_within(bound, {out_features}, placement()));
}

Linear::Linear(const Module& module, const Tensor& weight, const Tensor& bias) : Module(module) {
  if (!weight.defined() || weight.dim() != 2 || (bias.defined() && bias.shape() != Shape{weight.size(0)})) {
    throw Error(ErrorKind::shape, "Linear: the weight is " + detail::summary_of(weight) + " and the bias is " +
                                      detail::summary_of(bias) + ", but they must be [out, in] and [out].");
  }
  this->weight = param("weight", weight);
  if (bias.defined()) this->bias = param("bias", bias);
}

Dropout::Dropout(const Module& module, double p) : Module(module), p(p) {
  detail::check_option(p >= 0 && p <= 1, "Dropout", "p", p, "from 0 to 1");
}

Sequential::Sequential(const Module& module) : Module(module), layers_(std::make_shared<std::vector<Layer>>()) {}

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
  if (module != nullptr) add_module(name, *module);
  layers_->push_back(std::move(layer));
  return *this;
}

}  // namespace wick::nn
