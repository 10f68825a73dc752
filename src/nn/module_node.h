#pragma once

// The tree behind `nn::Module`. It holds tensors and never a module's address, so modules can be moved freely. A node
// may have several parents, but is never its own ancestor.

#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <wick/nn/module.h>

namespace wick::detail {

struct ModuleNode {
  struct Leaf {
    std::string name;
    Tensor tensor;
    bool is_parameter;
  };

  nn::Placement placement;
  std::string description;
  std::atomic<bool> training = true;
  std::atomic<uint64_t> mode_set_in = 0;  ///< The last recording that set `training`, as its replays then do too.
  std::vector<Leaf> leaves;
  std::vector<std::pair<std::string, std::shared_ptr<ModuleNode>>> children;

  /// Calls `visit(node, prefix)` for this node and then all below it, with a prefix such as "blocks.0.".
  template <class Visit>
  void walk(const Visit& visit, const std::string& prefix = {}) {
    visit(*this, prefix);
    for (const auto& [name, child] : children) child->walk(visit, prefix + name + ".");
  }
};

/// One tensor of a tree, with every name that it has there.
struct TreeTensor {
  Tensor tensor;
  std::vector<std::string> names;
};

enum class Leaves { parameters, buffers, all };

/// The distinct tensors at and below `node`, in the order of their first names.
std::vector<TreeTensor> tensors_of(ModuleNode& node, Leaves which);

}  // namespace wick::detail
