#pragma once

// How `nn::clone` copies a struct whose fields it does not know.
//
// It lets C++ copy the struct, which reaches every field and every element of a container. Meanwhile each `Module` that
// is copied gets the *twin* of its node, and each member becomes the member for the twin of its leaf or branch. Any
// other tensor gets a link. Copy constructors may not throw, so all of these still stand for the old tensors at first.
// `finish` then looks for anything that the copy did not reach, and gives the leaves and links their new tensors.

#include <unordered_map>

#include "src/nn/module_node.h"

namespace wick::detail {

class Cloner final : public CopyInterceptor {
 public:
  Cloner();
  ~Cloner();
  Cloner(const Cloner&) = delete;
  Cloner& operator=(const Cloner&) = delete;

  /// Null unless this thread is copying a struct for `clone`.
  static Cloner* active() { return static_cast<Cloner*>(copy_interceptor); }

  bool has_made(const ModuleNode& node) const { return made_.contains(&node); }
  /// The node for a copy of `handle`, whose own node is `node`.
  std::shared_ptr<ModuleNode> twin_for_handle(const nn::Module& handle, ModuleNode& node);
  /// Null if the branch is outside what is being cloned.
  std::shared_ptr<Branch> twin_of(const Branch* branch) const;
  /// A place for the copy of what several structs share, so that their copies share one too. It is null at first.
  std::shared_ptr<void>& twin_of_shared(const void* object) { return shared_[object]; }

  void finish(const WholeModule& original, const WholeModule& copy, Cloning::CopyOnce copy_once);

 private:
  class TensorLink;

  bool intercept(Tensor& to, const Tensor& from) noexcept override;
  std::shared_ptr<ModuleNode> twin_of(ModuleNode& node);
  void check_all_reached(const ModuleNode& node, const std::string& prefix) const;
  void check_no_pointer_back(const WholeModule& original, const WholeModule& copy, Cloning::CopyOnce copy_once) const;
  void copy_elements();

  CopyInterceptor* const outer_;
  std::vector<std::shared_ptr<ModuleNode>> tops_;  ///< The nodes that were reached other than through a parent.
  std::unordered_map<const ModuleNode*, std::shared_ptr<ModuleNode>> nodes_;
  std::unordered_set<const ModuleNode*> made_;
  std::unordered_map<const Branch*, std::shared_ptr<Branch>> branches_;
  std::unordered_map<const TreeLeaf*, std::shared_ptr<TreeLeaf>> leaves_;
  std::unordered_map<const void*, Tensor> links_;  ///< A handle of the link for each tensor, by its `id`.
  std::unordered_map<const void*, std::shared_ptr<void>> shared_;
  std::unordered_set<const void*> sources_;  ///< The addresses of all handles that were copied.
};

}  // namespace wick::detail
