#include "src/nn/adapters.h"

#include <algorithm>
#include <cmath>

#include <wick/adapters.h>
#include <wick/autocast.h>
#include <wick/autograd.h>
#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/initial.h"

namespace wick {
namespace detail {
namespace {

constexpr const char* down_branch = "lora_A";
constexpr const char* up_branch = "lora_B";

std::string quoted_layer(const std::string& name) {
  return name.empty() ? "the module" : "\"" + printable(name) + "\"";
}

TreeLeaf& weight_leaf(const ModuleNode& node) {
  return **std::ranges::find_if(node.leaves, [](const auto& leaf) { return leaf->name == "weight"; });
}

const Tensor& adapter_matrix(const ModuleNode& layer, const char* name) {
  const auto branch = std::ranges::find_if(layer.branches, [&](const auto& each) { return each->name == name; });
  return weight_leaf(*(*branch)->node).tensor();
}

void add_adapter_matrix(const nn::Module& layer, const char* name, const Tensor& values) {
  const Tensor& weight = weight_leaf(ModuleAccess::node(layer)).tensor();
  const nn::Module branch = layer.child(name);
  // Small updates would be lost in 16 bits.
  ModuleAccess::node(branch).placement = {weight.dtype() == float64 ? float64 : float32, weight.device()};
  branch.param("weight", values);
}

void detach_adapter(const nn::Module& layer) {
  ModuleNode& node = ModuleAccess::node(layer);
  const std::lock_guard lock(members_mutex());
  std::erase_if(node.branches, [&](const std::shared_ptr<Branch>& branch) {
    if (branch->name != down_branch && branch->name != up_branch) return false;
    branch->detach();
    branch->owner.reset();
    return true;
  });
  node.adapter.reset();
}

void check_adapter(const char* op, const Adapter& adapter) {
  const std::string subject = std::string(op) + ": " + quoted_layer(adapter.layer.name);
  const auto* linear = adapter.layer.module.as<nn::Linear>();
  if (linear == nullptr) throw Error(ErrorKind::value, subject + " is no Linear, so it cannot take an adapter.");
  if (has_adapter(*linear)) {
    throw Error(ErrorKind::value,
                subject + " has an adapter already; call merge_adapters() or remove_adapters() first.");
  }
  const Shape &weight = linear->weight.shape(), &down = adapter.down.shape(), &up = adapter.up.shape();
  if (weight.size() == 2 && down.size() == 2 && down[1] == weight[1] && up == Shape{weight[0], down[0]}) return;
  throw Error(ErrorKind::shape, subject + " has the weight " + to_string(weight) + ", but its adapter has " +
                                    to_string(down) + " and " + to_string(up) + "; it belongs to another model.");
}

/// A write to an unloaded weight does nothing, so merging would lose the adapter.
void check_loaded(const nn::NamedModule& layer) {
  if (!is_unloaded(stored_form(weight_leaf(ModuleAccess::node(layer.module)).tensor()))) return;
  throw Error(ErrorKind::value, "merge_adapters: the weight of " + quoted_layer(layer.name) +
                                    " has no elements yet; call load_state_dict() first.");
}

std::vector<nn::NamedModule> targeted_layers(const nn::Module& module, const std::vector<std::string>& targets) {
  std::vector<nn::NamedModule> chosen;
  std::string example;
  for (const nn::NamedModule& layer : module.named_modules()) {
    const bool is_linear = layer.module.as<nn::Linear>() != nullptr;
    if (is_linear && example.empty()) example = quoted_layer(layer.name);
    const auto names_it = [&](const std::string& target) { return is_adapter_target(layer.name, target); };
    if (targets.empty() ? is_linear : std::ranges::any_of(targets, names_it)) chosen.push_back(layer);
  }
  if (example.empty()) throw Error(ErrorKind::value, "add_adapters: the module has no nn::Linear layer to adapt.");
  for (const std::string& target : targets) {
    if (std::ranges::any_of(chosen, [&](const auto& layer) { return is_adapter_target(layer.name, target); })) continue;
    throw Error(ErrorKind::value, "add_adapters: no layer's name ends in the target \"" + printable(target) +
                                      "\"; the first Linear is " + example + ".");
  }
  return chosen;
}

}  // namespace

bool is_adapter_target(std::string_view name, std::string_view target) {
  return name.ends_with(target) && (name.size() == target.size() || name[name.size() - target.size() - 1] == '.');
}

bool is_adapter_matrix(std::string_view name) {
  return is_adapter_target(name, std::string(down_branch) + ".weight") ||
         is_adapter_target(name, std::string(up_branch) + ".weight");
}

Tensor adapted(const nn::Module& layer, const Tensor& input, const Tensor& output) {
  const ModuleNode& node = ModuleAccess::node(layer);
  const Tensor &down = adapter_matrix(node, down_branch), &up = adapter_matrix(node, up_branch);
  const Tensor low = linear(dropout(input.to(down.dtype()), node.adapter->dropout, node.training.load()), down);
  return (output + linear(low * (node.adapter->alpha / static_cast<double>(down.size(0))), up)).to(output.dtype());
}

std::vector<Adapter> adapters_of(const nn::Module& module) {
  std::vector<Adapter> adapters;
  for (const nn::NamedModule& layer : module.named_modules()) {
    const ModuleNode& node = ModuleAccess::node(layer.module);
    if (!node.adapter) continue;
    adapters.push_back({layer, adapter_matrix(node, down_branch), adapter_matrix(node, up_branch), *node.adapter});
  }
  return adapters;
}

void attach_adapters(const char* op, const nn::Module& module, const std::vector<Adapter>& adapters) {
  for (const Adapter& adapter : adapters) check_adapter(op, adapter);
  try {
    for (const Adapter& adapter : adapters) {
      add_adapter_matrix(adapter.layer.module, down_branch, adapter.down);
      add_adapter_matrix(adapter.layer.module, up_branch, adapter.up);
      ModuleAccess::node(adapter.layer.module).adapter = adapter.settings;
    }
  } catch (...) {
    for (const Adapter& adapter : adapters) detach_adapter(adapter.layer.module);
    throw;
  }
  ++replacement_count;  // An optimizer that was made earlier must notice them.
  module.requires_grad_(false);
  for (const Adapter& adapter : adapters_of(module)) {
    adapter.down.requires_grad_();
    adapter.up.requires_grad_();
  }
}

}  // namespace detail

void nn::add_adapters(const Module& module, const AdapterOptions& options) {
  const int64_t rank = detail::checked_size("add_adapters", "the rank", options.rank);
  detail::check_option(std::isfinite(options.alpha) && options.alpha > 0, "add_adapters", "alpha", options.alpha,
                       "above 0");
  detail::check_fraction("add_adapters", "dropout", options.dropout);
  std::vector<detail::Adapter> adapters;
  for (const NamedModule& layer : detail::targeted_layers(module, options.targets)) {
    detail::Adapter& adapter = adapters.emplace_back(detail::Adapter{layer, {}, {}, {options.alpha, options.dropout}});
    const auto* linear = layer.module.as<Linear>();
    if (linear == nullptr) continue;  // `attach_adapters` refuses it.
    // As in PEFT, one matrix starts as a `Linear`'s weight does and the other as zeros.
    const int64_t in = linear->weight.size(-1);
    adapter.down = (rand({rank, in}, linear->weight.device()) - 0.5) * (2 / std::sqrt(static_cast<double>(in)));
    adapter.up = zeros({linear->weight.size(0), rank}, linear->weight.device());
  }
  detail::attach_adapters("add_adapters", module, adapters);
}

void nn::merge_adapters(const Module& module) {
  const NoGrad no_grad;
  const Autocast full_precision(std::nullopt);
  const std::vector<detail::Adapter> adapters = detail::adapters_of(module);
  for (const detail::Adapter& adapter : adapters) detail::check_loaded(adapter.layer);
  for (const auto& [layer, down, up, settings] : adapters) {
    detail::TreeLeaf& leaf = detail::weight_leaf(detail::ModuleAccess::node(layer.module));
    const Tensor& weight = leaf.tensor();
    if (detail::owners_of(weight).size() > 1) leaf.replace(detail::copy_in_floats(weight));
    dequantize_(weight);
    const DType exact = weight.dtype() == float64 ? float64 : float32;
    weight.add_(matmul(up.to(exact), down.to(exact)) * (settings.alpha / static_cast<double>(down.size(0))));
    detail::detach_adapter(layer.module);
  }
}

void nn::remove_adapters(const Module& module) {
  for (const detail::Adapter& adapter : detail::adapters_of(module)) detail::detach_adapter(adapter.layer.module);
}

}  // namespace wick
