#pragma once

// Finds the modules that hold an optimizer's parameters, since the optimizer is given only tensors. This lets the
// optimizer save and load its state by name, and notice when a module has replaced one of its parameters.

#include <unordered_set>

#include <wick/detail/named_state.h>

#include "src/nn/module_node.h"

namespace wick::detail {

/// For each of an optimizer's parameters, all the names that it has.
using NameLists = std::vector<std::vector<std::string>>;

class ParameterNames {
 public:
  /// Remembers the names that these parameters have now.
  void add(const std::vector<ParameterRecord>& records);
  /// Throws if one of those names now stands for a tensor that is not among `records`, or if a model that was given
  /// whole has since got adapters that are not.
  void check(const char* op, const std::vector<ParameterRecord>& records);
  /// Throws if the backward pass has missed a suspect parameter (see lost_members.h), which shows that another
  /// tensor runs in its place. A gradient for any suspect of a module clears them all, since a vector that grows
  /// moves all its elements. `reached` counts the records with a gradient.
  void check_suspects(const std::vector<ParameterRecord>& records, size_t reached);
  /// Whether the last check found that `param` has lost all its names, as when it was tied to another parameter.
  bool is_dropped(const Tensor& param) const { return !dropped_.empty() && dropped_.contains(param.id()); }
  /// The present names, as `keyed_by_name` describes them.
  NameLists list(const std::vector<ParameterRecord>& records, const LabelledModules& modules = {}) const;

 private:
  struct Tree {
    std::weak_ptr<ModuleNode> top;
    std::shared_ptr<std::atomic<bool>> is_overwritten;
    std::vector<std::pair<std::string, const void*>> parameters;  ///< Each name, with the `id` that it had, or null.
    bool is_whole = true;  ///< Whether the optimizer was given every trained parameter of the tree.
  };

  std::vector<Tree> trees_;
  std::unordered_set<const void*> dropped_;
  uint64_t checked_at_ = replacement_count;
  uint64_t cleared_at_ = 0;  ///< The `replacement_count` when no suspect was left.
};

/// Adds the entry of an optimizer's state dict that names the parameter at `position`.
void add_name(std::map<std::string, Tensor>& state, size_t position, const std::string& name);

/// An optimizer's state dict without those entries, and with each parameter's state at the position that `names` has
/// for its name. If `names` has none of the saved names, the state is for another model, and stays at its positions.
std::map<std::string, Tensor> matched_by_name(const std::map<std::string, Tensor>& state, const NameLists& names,
                                              Place place);

}  // namespace wick::detail
