#include "src/nn/parameter_names.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "src/nn/adapters.h"
#include "src/nn/lost_members.h"
#include "src/nn/optimizer_state.h"

namespace wick::detail {
namespace {

using State = std::map<std::string, Tensor>;

constexpr std::string_view names_prefix = "names.", state_prefix = "state.";

/// Calls `visit(name, tensor)` for every leaf at and below `top`, the undefined ones included.
template <class Visit>
void for_each_leaf(ModuleNode& top, const Visit& visit) {
  top.walk([&](const ModuleNode& node, const std::string& prefix) {
    for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) visit(prefix + leaf->name, leaf->tensor());
  });
}

bool is_trained(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

bool has_members(ModuleNode& top) {
  bool found = false;
  top.walk([&](const ModuleNode& node, const std::string&) {
    for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) found |= leaf->has_members();
  });
  return found;
}

std::unordered_map<const void*, size_t> positions_of(const std::vector<ParameterRecord>& records) {
  std::unordered_map<const void*, size_t> positions;
  for (const ParameterRecord& record : records) positions.emplace(record.param.id(), positions.size());
  return positions;
}

/// The number that `key` starts with, and what follows that. With no number, it is `SIZE_MAX`.
std::pair<size_t, std::string_view> split_position(std::string_view key) {
  size_t position = SIZE_MAX;
  const char* rest = std::from_chars(key.data(), key.data() + key.size(), position).ptr;
  return {position, key.substr(rest - key.data())};
}

State by_name(const State& state, const NameLists& names) {
  State result;
  for (const auto& [key, value] : state) {
    if (key.starts_with(names_prefix)) continue;
    const auto [position, rest] = split_position(key);
    const bool is_named = position < names.size() && !names[position].empty() && rest.starts_with('.');
    result.emplace(is_named ? std::string(state_prefix) + names[position][0] + std::string(rest) : key, value);
  }
  return result;
}

State by_position(const State& state, const NameLists& names) {
  std::unordered_map<std::string_view, size_t> positions;
  for (size_t position = 0; position < names.size(); ++position) {
    for (const std::string& name : names[position]) positions.emplace(name, position);
  }
  State result = state;
  for (const auto& [key, value] : state) {
    if (!key.starts_with(state_prefix)) continue;
    // Both the parameter's name and the state's may hold dots.
    const std::string_view tail = std::string_view(key).substr(state_prefix.size());
    for (size_t dot = tail.find('.'); dot != tail.npos; dot = tail.find('.', dot + 1)) {
      const auto found = positions.find(tail.substr(0, dot));
      if (found == positions.end()) continue;
      if (result.emplace(std::to_string(found->second) + std::string(tail.substr(dot)), value).second)
        result.erase(key);
      break;
    }
  }
  return result;
}

NameLists names_in(const optim::Optimizer& optimizer, const LabelledModules& modules) {
  const OptimizerState& own = OptimizerState::of(optimizer);
  return own.parameter_names.list(own.records, modules);
}

}  // namespace

void ParameterNames::add(const std::vector<ParameterRecord>& records) {
  std::vector<std::shared_ptr<ModuleNode>> tops;
  std::unordered_set<const ModuleNode*> seen;
  for (const ParameterRecord& record : records) {
    for (const std::shared_ptr<ModuleNode>& owner : owners_of(record.param)) {
      if (std::shared_ptr<ModuleNode> top = owner->top(); seen.insert(top.get()).second) tops.push_back(std::move(top));
    }
  }
  const auto positions = positions_of(records);
  cleared_at_ = 0;
  for (const std::shared_ptr<ModuleNode>& top : tops) {
    Tree& tree = trees_.emplace_back(Tree{top, top->is_overwritten, {}});
    top->walk([&](ModuleNode& node, const std::string& prefix) {
      settle(node, /*waits_for_copies=*/false);
      const auto is_given = [&](const auto& leaf) { return positions.contains(leaf->tensor().id()); };
      const auto is_left_out = [&](const auto& leaf) { return is_trained(leaf->tensor()) && !is_given(leaf); };
      if (std::ranges::any_of(node.leaves, is_left_out)) tree.is_whole = false;
      if (std::none_of(node.leaves.begin(), node.leaves.end(), is_given)) return;
      for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
        const bool is_absent = leaf->is_parameter && !leaf->tensor().defined();  // Such as a bias that may come later.
        if (is_given(leaf) || is_absent) tree.parameters.emplace_back(prefix + leaf->name, leaf->tensor().id());
      }
    });
  }
}

void ParameterNames::check(const char* op, const std::vector<ParameterRecord>& records) {
  const uint64_t count = replacement_count;
  if (count == checked_at_ && Gap::open_count == 0) return;
  const auto positions = positions_of(records);
  std::unordered_set<const void*> dropped, in_use;
  for (const Tree& tree : trees_) {
    const std::shared_ptr<ModuleNode> top = tree.top.lock();
    if (!top && !*tree.is_overwritten) continue;
    std::unordered_map<std::string, const void*> now;
    // A model that was overwritten can still run only if a copy of it is left, which has members.
    const bool can_run = top && (!*tree.is_overwritten || has_members(*top));
    if (can_run) {
      for_each_leaf(*top, [&](const std::string& name, const Tensor& tensor) {
        if (tensor.defined() || !now.contains(name)) now[name] = tensor.id();
        in_use.insert(tensor.id());
        if (!tree.is_whole || positions.contains(tensor.id()) || !is_trained(tensor) || !is_adapter_matrix(name))
          return;
        throw Error(ErrorKind::value, std::string(op) + ": the adapter \"" + name +
                                          "\" was added after this optimizer was made, and would not be trained. Make "
                                          "the optimizer after add_adapters() or load_adapters().");
      });
    }
    for (const auto& [name, id] : tree.parameters) {
      const auto found = now.find(name);
      if (found == now.end() && id == nullptr) continue;
      if (!top && !owners_of(records[positions.at(id)].param).empty()) continue;  // Its layer has outlived the tree.
      if (found == now.end() || (found->second != nullptr && !positions.contains(found->second))) {
        throw Error(ErrorKind::value,
                    std::string(op) + ": the parameter \"" + name +
                        "\" has been replaced or removed since this optimizer was made, and a new one would not be "
                        "trained. Make "
                        "the optimizer after the change, give it the new one with add_param_group(), or change the "
                        "old one's values with copy_() under NoGrad.");
      }
      dropped.insert(id);
    }
    if (can_run) top->walk([&](const ModuleNode& node, const std::string& prefix) { check_members(op, prefix, node); });
  }
  std::erase_if(dropped, [&](const void* id) { return in_use.contains(id); });
  dropped_ = std::move(dropped);
  checked_at_ = count;
}

void ParameterNames::check_suspects(const std::vector<ParameterRecord>& records, size_t reached) {
  const uint64_t count = replacement_count;
  if (reached == 0 || count == cleared_at_) return;
  const auto positions = positions_of(records);
  bool is_any_left = false;
  const auto check_node = [&](const ModuleNode& node, const std::string& prefix) {
    const std::lock_guard lock(members_mutex());
    const bool is_cleared = std::ranges::any_of(node.leaves, [](const auto& leaf) {
      return leaf->is_suspect && leaf->tensor().defined() && leaf->tensor().grad().defined();
    });
    for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
      leaf->is_suspect &= !is_cleared;
      if (!leaf->is_suspect || !positions.contains(leaf->tensor().id())) continue;
      is_any_left = true;
      if (!leaf->tensor().requires_grad()) continue;
      throw Error(
          ErrorKind::value,
          "step: the parameter \"" + prefix + leaf->name +
              "\" has no gradient, and was moved out of the place that held it, so another tensor may run in its "
              "place without being saved or trained. To replace it, assign to the member itself. If it is only "
              "unused, store the result of param() directly in its field or container, or freeze it.");
    }
  };
  for (const Tree& tree : trees_) {
    if (const std::shared_ptr<ModuleNode> top = tree.top.lock()) top->walk(check_node);
  }
  if (!is_any_left) cleared_at_ = count;
}

NameLists ParameterNames::list(const std::vector<ParameterRecord>& records, const LabelledModules& modules) const {
  const auto positions = positions_of(records);
  NameLists names(records.size());
  std::vector<std::string> labels(records.size());
  int sources = 0, trees = 0;
  // Returns whether `top` is the first to name any parameter.
  const auto take_names = [&](ModuleNode& top, const std::string& label) {
    bool is_source = false;
    for_each_leaf(top, [&](const std::string& name, const Tensor& tensor) {
      const auto found = positions.find(tensor.id());
      if (found == positions.end()) return;
      std::string& first_label = labels[found->second];
      if (first_label.empty()) first_label = label;
      if (first_label != label) return;
      names[found->second].push_back(name);
      is_source = true;
    });
    sources += is_source;
    return is_source;
  };
  for (const auto& [label, module] : modules) take_names(ModuleAccess::node(module), label);
  for (const Tree& tree : trees_) {
    if (const std::shared_ptr<ModuleNode> top = tree.top.lock()) trees += take_names(*top, std::to_string(trees));
  }
  for (size_t position = 0; sources > 1 && position < names.size(); ++position) {
    for (std::string& name : names[position]) name.insert(0, labels[position] + ".");
  }
  return names;
}

void add_name(State& state, size_t position, const std::string& name) {
  state.emplace(std::string(names_prefix) + std::to_string(position),
                tensor(std::vector<uint8_t>(name.begin(), name.end())));
}

State matched_by_name(const State& state, const NameLists& names, Place place) {
  std::unordered_set<std::string_view> known;
  for (const std::vector<std::string>& list : names) known.insert(list.begin(), list.end());
  NameLists saved(names.size() + state.size());
  bool is_any_known = false;
  for (const auto& [key, value] : state) {
    if (!key.starts_with(names_prefix) || !value.defined()) continue;
    const size_t position = split_position(std::string_view(key).substr(names_prefix.size())).first;
    if (position >= saved.size()) continue;
    const std::vector<uint8_t> bytes = value.to_vector<uint8_t>(place);
    is_any_known |= known.contains(saved[position].emplace_back(bytes.begin(), bytes.end()));
  }
  return is_any_known ? by_position(by_name(state, saved), names) : by_name(state, {});
}

State keyed_by_name(const State& state, const optim::Optimizer& optimizer, const LabelledModules& modules) {
  return by_name(state, names_in(optimizer, modules));
}

State keyed_by_position(const State& state, const optim::Optimizer& optimizer, const LabelledModules& modules) {
  return by_position(state, names_in(optimizer, modules));
}

}  // namespace wick::detail
