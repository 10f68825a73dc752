#include <algorithm>
#include <unordered_map>

#include <wick/autograd.h>
#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/nn/module.h>

#include "src/nn/checks.h"
#include "src/nn/lost_members.h"
#include "src/nn/module_copies.h"

namespace wick {

using namespace detail;

namespace {

void check_assigned(const char* op, const std::string& prefix, const TreeLeaf& leaf) {
  const Tensor& tensor = leaf.tensor();
  const auto refuse = [&](ErrorKind kind, const std::string& problem) {
    throw Error(kind, std::string(op) + ": the parameter \"" + prefix + leaf.name + "\" was assigned " + problem);
  };
  if (!is_floating_point(tensor.dtype())) {
    refuse(ErrorKind::dtype, summary_of(tensor) + ", which cannot be trained; assign a floating-point tensor.");
  }
  if (!tensor.is_leaf()) {
    refuse(ErrorKind::autograd,
           "the result of an op, which collects no gradient; assign its detach(), or compute it under NoGrad.");
  }
}

bool is_name_used(const ModuleNode& node, const std::string& name) {
  const auto is_leaf = [&](const auto& leaf) { return leaf->name == name && leaf->tensor().defined(); };
  const auto is_branch = [&](const auto& branch) { return branch->name == name && branch->target(); };
  return node.names.contains(name) &&
         (std::ranges::any_of(node.leaves, is_leaf) || std::ranges::any_of(node.branches, is_branch));
}

void claim_name(const char* op, ModuleNode& node, const std::string& name) {
  if (node.names.contains(name)) remove_lost(node, name);
  const char* problem = nullptr;
  if (name.empty() || name.find('.') != std::string::npos) {
    problem = "is empty or has a dot; dots only join the names of nested modules.";
  } else if (is_name_used(node, name)) {
    problem =
        "is already used in this module; give each member its own, and each layer its own child(). To replace a layer, "
        "assign it one that is built on nn::root().";
  }
  if (problem != nullptr) throw Error(ErrorKind::value, std::string(op) + ": the name \"" + name + "\" " + problem);
}

Tensor new_member(ModuleNode& node, const std::string& name, const Tensor& value, bool is_parameter) {
  node.names.insert(name);
  return member_for(node.leaves.emplace_back(std::make_shared<TreeLeaf>(node, name, is_parameter, value)));
}

/// What the parameter `value` becomes in a module that is built unloaded. It keeps the handle where `add_leaf` would.
Tensor without_elements(const ModuleNode& node, const std::string& name, const Tensor& value) {
  const DType dtype = node.placement.dtype.value_or(value.dtype());
  const bool keeps_handle = value.is_leaf() && value.is_contiguous() && value.dtype() == dtype;
  if (keeps_handle && !owners_of(value).empty()) return value;  // A tie leaves the other module's tensor as it is.
  Tensor tensor = keeps_handle ? value : unloaded_tensor(value.shape(), dtype, node.placement.device);
  unload(tensor, "the parameter \"" + printable(node.built_as + name) +
                     "\" has no elements, since its module was built unloaded; call load_state_dict() first");
  return tensor;
}

Tensor add_leaf(ModuleNode& node, const std::string& name, const Tensor& value, bool is_parameter,
                const nn::BufferOptions& options = {}) {
  const std::string op = is_parameter ? "param" : "buffer";
  claim_name(op.c_str(), node, name);
  if (!value.defined()) throw Error(ErrorKind::value, op + ": \"" + name + "\" is an undefined tensor.");
  const bool is_float = is_floating_point(value.dtype());
  if (is_parameter && !is_float) {
    throw Error(ErrorKind::dtype, "param: \"" + name + "\" is " + summary_of(value) +
                                      ", but only floating-point tensors can be trained; use buffer().");
  }
  if (is_parameter && value.numel() == 0) {
    throw Error(ErrorKind::shape, "param: \"" + name + "\" is " + summary_of(value) +
                                      ", which has no elements; give the module all of its sizes, each at least 1.");
  }

  // Each step keeps the handle where it can, since being the same handle is what ties two names.
  const NoGrad no_grad;
  Tensor tensor = is_parameter && node.placement.unloaded ? without_elements(node, name, value)
                                                          : (value.is_leaf() ? value : value.detach()).contiguous();
  if (is_float && node.placement.dtype && !options.keep_dtype) tensor = tensor.to(*node.placement.dtype);
  if (tensor.device() != node.placement.device) move_to({&tensor, 1}, node.placement.device);
  if (is_parameter && !is_quantized(tensor)) tensor.requires_grad_();
  Tensor member = new_member(node, name, tensor, is_parameter);
  node.leaves.back()->options = options;
  return member;
}

bool is_among(const TreeLeaf& leaf, Leaves which) {
  if (which == Leaves::saved) return leaf.options.persistent;
  if (which == Leaves::converted) return !leaf.options.keep_dtype;
  return which == Leaves::all || (leaf.is_parameter && !is_quantized(leaf.tensor())) == (which == Leaves::parameters);
}

std::vector<nn::NamedTensor> named(const char* op, ModuleNode& node, Leaves which) {
  std::vector<nn::NamedTensor> list;
  for (TreeTensor& entry : tensors_of(op, node, which)) {
    list.push_back({std::move(entry.names.front()), stored_form(entry.tensor)});
  }
  return list;
}

std::vector<Tensor> unnamed(const char* op, ModuleNode& node, Leaves which) {
  std::vector<Tensor> list;
  for (TreeTensor& entry : tensors_of(op, node, which)) list.push_back(std::move(entry.tensor));
  return list;
}

}  // namespace

void detail::check_members(const char* op, const std::string& prefix, const ModuleNode& node) {
  const auto refuse = [&](const std::string& name, const char* problem) {
    throw Error(ErrorKind::value, std::string(op) + ": \"" + prefix + name + "\" " + problem);
  };
  const std::lock_guard lock(members_mutex());
  if (has_partial_copy(node)) {
    const std::string module = prefix.empty() ? "the module" : "\"" + prefix.substr(0, prefix.size() - 1) + "\"";
    throw Error(
        ErrorKind::value,
        std::string(op) + ": " + module +
            " was copied by a constructor or operator= that did not copy each member after the Module base, so "
            "the copy would run tensors that are not saved or trained. Declare it \"= default\". For a copy with "
            "weights of its own, call nn::clone().");
  }
  const char* const gap_problem =
      "was destroyed in one copy of its module but not in another, so the two run different things under one name. "
      "Destroy the other copy first, or assign to the member itself.";
  for (const std::shared_ptr<Branch>& branch : node.branches) {
    if (branch->gap.teardown() != 0 && branch->gap.remains(node, std::ssize(ModuleAccess::members_of(*branch)))) {
      refuse(branch->name, gap_problem);
    }
    if (branch->has_stray_copy()) {
      refuse(branch->name,
             "was assigned another module, but a copy of the old one is left, which would run without being saved or "
             "trained. Destroy that copy or assign to it too; to keep the old weights, keep its tensors. Build a layer "
             "that you insert into a container on a child().");
    }
    if (branch->has_stray_stand_in()) {
      refuse(branch->name,
             "was destroyed, and the module that took its place belongs to no other, so it would not be saved or "
             "trained. Assign to the member itself, not to its container, or build the new one on a child().");
    }
    if (!is_in_doubt(*branch, node)) continue;
    refuse(branch->name,
           branch->handles.empty()
               ? "was destroyed, and it is unclear whether it should still be saved. To remove it, call child() again "
                 "with its name or that of its list. To keep it, keep the variable or container that holds it."
               : "was destroyed while a copy of it lives, and it is unclear whether it should still be saved. To "
                 "remove it, destroy the copy or call child() again with its name. To keep it, std::move it or its "
                 "container to where it is to stay, and reserve() room in a vector of layers that can only be copied.");
  }
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
    if (leaf->gap.remains(node, leaf->tensor().defined() ? leaf->member_count() : 0)) refuse(leaf->name, gap_problem);
    if (!leaf->is_ambiguous()) continue;
    refuse(leaf->name,
           "was moved to another place, and it is unclear which tensor should now have that name. Copy it instead of "
           "moving it, and make each tensor that you insert into its container with param() or buffer().");
  }
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
    if (!leaf->is_lost() || !leaf->tensor().defined()) continue;
    refuse(leaf->name,
           "was destroyed in its container, and a tensor that took its place would not be saved or trained. To replace "
           "it, assign to the element, or make the new one with param() or buffer() under the same name. To remove it, "
           "assign it Tensor() first. To keep it, keep its container, or put that into a field with std::move.");
  }
}

std::vector<TreeTensor> detail::tensors_of(const char* op, ModuleNode& node, Leaves which) {
  std::vector<TreeTensor> tensors;
  std::unordered_map<const void*, size_t> positions;
  node.walk([&](ModuleNode& at, const std::string& prefix) {
    check_members(op, prefix, at);
    settle(at, /*waits_for_copies=*/true);
    for (const std::shared_ptr<TreeLeaf>& leaf : at.leaves) {
      if (!leaf->tensor().defined() || !is_among(*leaf, which)) continue;
      if (leaf->is_parameter) check_assigned(op, prefix, *leaf);
      const auto [position, is_new] = positions.try_emplace(leaf->tensor().id(), tensors.size());
      if (is_new) tensors.push_back({leaf->tensor(), {}});
      tensors[position->second].names.push_back(prefix + leaf->name);
    }
  });
  return tensors;
}

Tensor detail::optional_leaf(const nn::Module& module, const std::string& name, const Tensor& value,
                             bool is_parameter) {
  ModuleAccess::note_base(module);
  ModuleNode& node = ModuleAccess::node(module);
  return value.defined() ? add_leaf(node, name, value, is_parameter) : new_member(node, name, value, is_parameter);
}

std::shared_ptr<Branch> ModuleAccess::add_branch(const char* op, ModuleNode& parent, const std::string& name,
                                                 const nn::Module& module) {
  claim_name(op, parent, name);
  if (parent.is_within(module.node_.get())) {
    throw Error(ErrorKind::value,
                std::string(op) + ": \"" + name + "\" is or contains the module that it would be added to.");
  }
  const std::lock_guard lock(members_mutex());
  std::erase_if(module.node_->parents, [](const auto& weak) { return weak.expired(); });
  module.node_->parents.push_back(parent.weak_from_this());
  parent.names.insert(name);
  return parent.branches.emplace_back(std::make_shared<Branch>(parent, name, module.node_));
}

namespace nn {

Module::Module(const Placement& placement) : node_(std::make_shared<ModuleNode>()), is_origin_(true) {
  node().placement = placement;
}

Module root(const Placement& placement) {
  if (placement.dtype && !is_floating_point(*placement.dtype)) {
    throw Error(ErrorKind::dtype,
                "root: parameters need a floating-point dtype, not " + to_string(*placement.dtype) + ".");
  }
  if (placement.unloaded) defers_draws = true;  // Until a module is loaded.
  return Module(placement);
}

Module Module::child(const std::string& name) const {
  ModuleAccess::note_base(*this);
  Module branch(placement());
  branch.node_->training = is_training();
  if (placement().unloaded) branch.node_->built_as = node().built_as + name + ".";
  ModuleAccess::make_member(branch, ModuleAccess::add_branch("child", node(), name, branch));
  return branch;
}

void Module::add_module(const std::string& name, Module&& module) const {
  ModuleAccess::note_base(*this);
  ModuleAccess::make_member(module, ModuleAccess::add_branch("add_module", node(), name, module));
}

void Module::add_module(const std::string& name, const Module& module) const {
  ModuleAccess::note_base(*this);
  const std::shared_ptr<Branch> branch = ModuleAccess::add_branch("add_module", node(), name, module);
  ModuleAccess::make_member(module, branch);
  const std::lock_guard lock(members_mutex());
  branch->placed_at = next_moment();  // Unlike a temporary, it may be a field that is later reset.
}

Tensor Module::param(const std::string& name, const Tensor& value) const {
  ModuleAccess::note_base(*this);
  return add_leaf(node(), name, value, /*is_parameter=*/true);
}

Tensor Module::buffer(const std::string& name, const Tensor& value, const BufferOptions& options) const {
  ModuleAccess::note_base(*this);
  return add_leaf(node(), name, value, /*is_parameter=*/false, options);
}

void Module::tie(Tensor& member, const Tensor& source) const {
  std::vector<TreeLeaf*> places;
  node().walk([&](ModuleNode& node, const std::string&) {
    for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
      if (member.defined() && leaf->tensor().is_same(member)) places.push_back(leaf.get());
    }
  });
  if (places.empty()) {
    throw Error(ErrorKind::value,
                "tie: the member (" + summary_of(member) + ") is no parameter or buffer of this module.");
  }
  if (!source.defined() || source.shape() != member.shape() || source.dtype() != member.dtype() ||
      source.device() != member.device()) {
    throw Error(ErrorKind::value, "tie: the member is " + summary_of(member) + " and the source is " +
                                      summary_of(source) + ", but they must be alike.");
  }
  if (!source.is_leaf()) {
    throw Error(ErrorKind::autograd, "tie: the source is the result of an op; tie to the parameter itself.");
  }
  for (TreeLeaf* place : places) place->replace(source);
  member = source;
}

Placement Module::placement() const { return node().placement; }

void Module::describe(const std::string& description) const { node().description = description; }

std::vector<Tensor> Module::parameters() const { return unnamed("parameters", node(), Leaves::parameters); }
std::vector<NamedTensor> Module::named_parameters() const {
  return named("named_parameters", node(), Leaves::parameters);
}
std::vector<Tensor> Module::buffers() const {
  std::vector<Tensor> list = unnamed("buffers", node(), Leaves::buffers);
  for (Tensor& buffer : list) buffer = stored_form(buffer);
  return list;
}
std::vector<NamedTensor> Module::named_buffers() const { return named("named_buffers", node(), Leaves::buffers); }

void Module::train(bool mode) const {
  node().walk([mode](ModuleNode& below, const std::string&) { below.training = mode; });
}

bool Module::is_training() const { return node().training; }

void Module::requires_grad_(bool required) const {
  for (const Tensor& parameter : unnamed("requires_grad_", node(), Leaves::parameters))
    parameter.requires_grad_(required);
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::to(Device device, Place place) const {
  move_to(unnamed("to", node(), Leaves::all), device, place);
  node_->walk([&](ModuleNode& node, const std::string&) { node.placement.device = device; });
}

void Module::offload(Device device, const OffloadOptions& options, Place place) const {
  wick::offload(unnamed("offload", node(), Leaves::all), device, options, place);
  node_->walk([&](ModuleNode& node, const std::string&) { node.placement.device = device; });
}

void Module::to(DType dtype) const {
  convert_to(unnamed("to", node(), Leaves::converted), dtype);
  node_->walk([&](ModuleNode& node, const std::string&) { node.placement.dtype = dtype; });
}

}  // namespace nn
}  // namespace wick
