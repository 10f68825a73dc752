#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_map>

#include <wick/autograd.h>
#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/detail/state_match.h>
#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/module_node.h"

namespace wick {

std::map<std::string, Tensor> clone_state(const std::map<std::string, Tensor>& state) {
  std::map<std::string, Tensor> result;
  std::unordered_map<const void*, Tensor> copies;
  for (const auto& [name, tensor] : state) {
    Tensor& copy = copies[tensor.id()];
    if (!copy.defined() && tensor.defined()) copy = tensor.detach().clone();
    result.emplace_hint(result.end(), name, copy);
  }
  return result;
}

namespace nn {
namespace {

using State = std::map<std::string, Tensor>;
using Agreement = std::function<bool(const Tensor&, const Tensor&)>;

/// The entry of `state` to load into `target`, or null if it has none that fits.
const State::value_type* find_source(const detail::TreeTensor& target, bool takes_blocks, const State& state,
                                     detail::Mismatches& mismatches, const Agreement& agree) {
  const State::value_type* source = nullptr;
  for (const std::string& name : target.names) {
    const auto entry = state.find(name);
    if (entry == state.end()) continue;
    const bool is_blocks = takes_blocks && detail::format_of_blocks(entry->second, target.tensor.shape());
    if (!is_blocks && !mismatches.check_shape(name, entry->second, target.tensor.shape())) continue;
    const Tensor stored = detail::stored_form(target.tensor);
    mismatches.check_not_overtaken(name, entry->second, detail::is_unloaded(stored) ? Tensor() : stored);
    if (source == nullptr) {
      source = &*entry;
    } else if (source->second.shape() != entry->second.shape() || !agree(source->second, entry->second)) {
      mismatches.add("\"" + source->first + "\" and \"" + name + "\" are tied, but were given different values");
    }
  }
  return source;
}

State renamed(const State& state, const LoadOptions& options, detail::Mismatches& mismatches) {
  State result;
  for (const auto& [old_name, tensor] : state) {
    const std::string name = options.rename ? options.rename(old_name) : old_name;
    if (options.rename && name.empty()) continue;
    if (result.emplace(name, tensor).second) continue;
    mismatches.add("\"" + old_name + "\" is renamed to \"" + name + "\", and so is another entry");
  }
  return result;
}

/// As in PyTorch, since weights from before batch norm had this counter are still in use.
bool may_be_missing(std::string_view name) { return name.substr(name.rfind('.') + 1) == "num_batches_tracked"; }

struct Copy {
  Tensor target, source;
};

/// Clones each source that lies in the memory of a target, so that the order of the copies does not matter.
void set_sources_apart(std::vector<Copy>& copies) {
  std::vector<std::pair<detail::Address, detail::Address>> written;
  written.reserve(copies.size());
  for (const Copy& copy : copies) written.push_back(detail::address_range(copy.target));
  std::sort(written.begin(), written.end());
  // With each end raised to the highest so far, the last range that starts below an address decides.
  for (size_t i = 1; i < written.size(); ++i) written[i].second = std::max(written[i].second, written[i - 1].second);
  for (Copy& copy : copies) {
    const auto [first, end] = detail::address_range(copy.source);
    const auto above = std::lower_bound(written.begin(), written.end(), std::pair(end, detail::Address{}));
    if (above != written.begin() && std::prev(above)->second > first) copy.source = copy.source.clone();
  }
}

}  // namespace

State Module::state_dict() const {
  State state;
  for (const detail::TreeTensor& entry : tensors_of("state_dict", node(), detail::Leaves::saved)) {
    const Tensor alias = detail::state_entry(detail::stored_form(entry.tensor));
    for (const std::string& name : entry.names) state.emplace(name, alias);
  }
  return state;
}

LoadResult Module::load_state_dict(const State& state, const LoadOptions& options, Place place) const {
  const NoGrad no_grad;
  const auto [pairs, result] = detail::match_state(
      *this, state, options, [&](const Tensor& a, const Tensor& b) { return detail::have_same_values(a, b, place); });
  std::vector<Copy> copies, first_loads, new_blocks;
  for (const detail::StateMatch::Pair& pair : pairs) {
    Tensor target = pair.target, source = pair.source;
    if (const auto old = as_quantized(target); old && source.shape() == target.shape()) {
      source = detail::packed_blocks(source, old->format, "\"" + detail::printable(pair.name) + "\"", place);
    }
    if (const auto format = detail::format_of_blocks(source, target.shape())) {
      target = new_blocks.emplace_back(Copy{pair.target, detail::blocks_to_load(target, *format)}).source;
    }
    if (detail::is_unloaded(target)) {
      first_loads.push_back({target, detail::room_for_elements(target)});
      copies.push_back({first_loads.back().source, source});
    } else if (!detail::is_exact_alias(source, target)) {
      copies.push_back({target, source});
    }
  }
  set_sources_apart(copies);
  for (const auto& [target, source] : copies) target.copy_(source, place);
  for (const auto& [target, elements] : first_loads) detail::give_elements(target, elements);
  for (const auto& [weight, blocks] : new_blocks) detail::give_blocks(weight, blocks);
  return result;
}

}  // namespace nn

bool detail::have_same_values(const Tensor& a, const Tensor& b, Place place) {
  if (a.is_same(b)) return true;
  const Tensor beside_a = b.to(a.device(), place);
  return all(logical_or(a == beside_a, logical_and(isnan(a), isnan(beside_a)))).item<bool>(place);
}

detail::StateMatch detail::match_state(const nn::Module& module, const nn::State& given_state,
                                       const nn::LoadOptions& options, const nn::Agreement& agree) {
  ModuleNode& node = ModuleAccess::node(module);
  const std::vector<TreeTensor> targets = tensors_of("load_state_dict", node, Leaves::saved);
  StateMatch match;
  Mismatches mismatches;
  const nn::State state = nn::renamed(given_state, options, mismatches);
  std::set<std::string_view> known;
  std::vector<const TreeTensor*> left_out;
  std::unordered_set<const void*> quantizable;
  for (const nn::NamedTensor& weight : quantizable_weights(module)) quantizable.insert(weight.tensor.id());
  for (const TreeTensor& target : targets) {
    const std::string& name = target.names.front();
    const bool takes_blocks = is_quantized(target.tensor) || quantizable.contains(target.tensor.id());
    known.insert(target.names.begin(), target.names.end());
    if (std::ranges::none_of(target.names, [&](const std::string& each) { return state.contains(each); })) {
      if (!nn::may_be_missing(name)) match.result.missing_keys.push_back(name);
      left_out.push_back(&target);
    } else if (const auto* source = nn::find_source(target, takes_blocks, state, mismatches, agree)) {
      match.pairs.push_back({target.tensor, source->second, name, takes_blocks});
    }
  }
  for (const auto& [name, tensor] : state) {
    if (!known.contains(name)) match.result.unexpected_keys.push_back(name);
  }
  if (options.strict) {
    for (const std::string& name : match.result.missing_keys) mismatches.missing(name);
    for (const std::string& name : match.result.unexpected_keys) mismatches.unexpected(name);
  }
  mismatches.throw_if_any("module");

  defers_draws = false;
  node.walk([](ModuleNode& below, const std::string&) { below.placement.unloaded = false; });
  for (const TreeTensor* target : left_out) {
    const Tensor stored = stored_form(target->tensor);
    if (!is_unloaded(stored)) continue;
    unload(stored, "\"" + printable(target->names.front()) +
                       "\" has no elements, since it was unloaded and load_state_dict() found no entry for it; "
                       "load it from another state, or assign it or its layer a new one");
  }
  return match;
}

}  // namespace wick
