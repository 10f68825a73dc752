// Quantising the weights of a module's layers.

#include <wick/detail/quantized.h>
#include <wick/detail/state_match.h>
#include <wick/nn/basic.h>

#include "src/nn/checks.h"
#include "src/nn/module_node.h"

namespace wick {

std::vector<nn::NamedTensor> detail::quantizable_weights(const nn::Module& module) {
  std::vector<nn::NamedTensor> weights;
  std::unordered_set<const void*> seen;
  for (const auto& [name, below] : module.named_modules()) {
    const auto* linear = below.as<nn::Linear>();
    const auto* table = below.as<nn::Embedding>();
    const Tensor weight = linear != nullptr ? linear->weight : table != nullptr ? table->weight : Tensor();
    if (weight.defined() && seen.insert(weight.id()).second)
      weights.push_back({name + (name.empty() ? "weight" : ".weight"), weight});
  }
  return weights;
}

Tensor detail::blocks_to_load(const Tensor& weight, Quantization format) {
  const std::optional<QuantizedTensor> old = as_quantized(weight);
  return old && old->format == format ? stored_form(weight) : unloaded_blocks(weight, format);
}

void nn::Module::quantize(Quantization format, Place place) const {
  const std::vector<NamedTensor> weights = detail::quantizable_weights(*this);
  if (weights.empty()) {
    throw Error(ErrorKind::value,
                "quantize: the module has no Linear or Embedding. For a matrix that you pass to linear() or "
                "embedding() yourself, call quantize_(weight, format).");
  }
  std::vector<Tensor> blocks;
  blocks.reserve(weights.size());
  for (const auto& [name, weight] : weights) {
    blocks.push_back(detail::blocks_for(weight, format, "\"" + detail::printable(name) + "\"", place));
  }
  for (size_t i = 0; i < weights.size(); ++i) detail::give_blocks(weights[i].tensor, blocks[i]);
}

void nn::Module::dequantize() const {
  for (const detail::TreeTensor& entry : tensors_of("dequantize", node(), detail::Leaves::all))
    dequantize_(entry.tensor);
}

}  // namespace wick
