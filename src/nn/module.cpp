#include <algorithm>
#include <unordered_map>

#include <wick/autograd.h>
#include <wick/nn/module.h>

#include "src/nn/checks.h"
#include "src/nn/module_node.h"
#include "src/nn/replayed_state.h"

namespace wick {

std::vector<detail::TreeTensor> detail::tensors_of(ModuleNode& node, Leaves which) {
  std::vector<TreeTensor> tensors;
  std::unordered_map<const void*, size_t> positions;
  node.walk([&](const ModuleNode& at, const std::string& prefix) {
    for (const ModuleNode::Leaf& leaf : at.leaves) {
      if (which != Leaves::all && leaf.is_parameter != (which == Leaves::parameters)) continue;
      const auto [position, is_new] = positions.try_emplace(leaf.tensor.id(), tensors.size());
      if (is_new) tensors.push_back({leaf.tensor, {}});
      tensors[position->second].names.push_back(prefix + leaf.name);
    }
  });
  return tensors;
}

namespace nn {
namespace {

using detail::Leaves;
using detail::ModuleNode;
using detail::summary_of;

void check_name(const char* op, const ModuleNode& node, const std::string& name) {
  const char* problem = nullptr;
  if (name.empty() || name.find('.') != std::string::npos) {
    problem = "is empty or has a dot; dots only join the names of nested modules.";
  } else if (std::any_of(node.leaves.begin(), node.leaves.end(), [&](const auto& leaf) { return leaf.name == name; }) ||
             std::any_of(node.children.begin(), node.children.end(), [&](const auto& c) { return c.first == name; })) {
    problem = "is already used in this module; give each member its own, and each layer its own child().";
  }
  if (problem != nullptr) throw Error(ErrorKind::value, std::string(op) + ": the name \"" + name + "\" " + problem);
}

Tensor add_leaf(ModuleNode& node, const std::string& name, const Tensor& value, bool is_parameter) {
  const std::string op = is_parameter ? "param" : "buffer";
  check_name(op.c_str(), node, name);
  if (!value.defined()) throw Error(ErrorKind::value, op + ": \"" + name + "\" is an undefined tensor.");
  const bool is_float = is_floating_point(value.dtype());
  if (is_parameter && !is_float) {
    throw Error(ErrorKind::dtype, "param: \"" + name + "\" is " + summary_of(value) +
                                      ", but only floating-point tensors can be trained; use buffer().");
  }

  // Each step keeps the handle where it can, since being the same handle is what ties two names.
  const NoGrad no_grad;
  Tensor tensor = (value.is_leaf() ? value : value.detach()).contiguous();
  if (is_float && node.placement.dtype) tensor = tensor.to(*node.placement.dtype);
  if (tensor.device() != node.placement.device) move_to({&tensor, 1}, node.placement.device);
  if (is_parameter) tensor.requires_grad_();
  node.leaves.push_back({name, tensor, is_parameter});
  return tensor;
}

std::vector<NamedTensor> named(ModuleNode& node, Leaves which) {
  std::vector<NamedTensor> list;
  for (detail::TreeTensor& entry : tensors_of(node, which)) {
    list.push_back({std::move(entry.names.front()), std::move(entry.tensor)});
  }
  return list;
}

std::vector<Tensor> unnamed(ModuleNode& node, Leaves which) {
  std::vector<Tensor> list;
  for (detail::TreeTensor& entry : tensors_of(node, which)) list.push_back(std::move(entry.tensor));
  return list;
}

}  // namespace

Module::Module(const Placement& placement) : node_(std::make_shared<ModuleNode>()) { node_->placement = placement; }

Module root(const Placement& placement) {
  if (placement.dtype && !is_floating_point(*placement.dtype)) {
    throw Error(ErrorKind::dtype,
                "root: parameters need a floating-point dtype, not " + to_string(*placement.dtype) + ".");
  }
  return Module(placement);
}

Module Module::child(const std::string& name) const {
  check_name("child", *node_, name);
  Module branch(placement());
  branch.node_->training = is_training();
  node_->children.emplace_back(name, branch.node_);
  return branch;
}

void Module::add_module(const std::string& name, const Module& module) const {
  check_name("add_module", *node_, name);
  module.node_->walk([&](const ModuleNode& below, const std::string&) {
    if (&below != node_.get()) return;
    throw Error(ErrorKind::value, "add_module: \"" + name + "\" is or contains the module that it would be added to.");
  });
  node_->children.emplace_back(name, module.node_);
}

Tensor Module::param(const std::string& name, const Tensor& value) const {
  return add_leaf(*node_, name, value, /*is_parameter=*/true);
}

Tensor Module::buffer(const std::string& name, const Tensor& value) const {
  return add_leaf(*node_, name, value, /*is_parameter=*/false);
}

void Module::tie(Tensor& member, const Tensor& source) const {
  std::vector<Tensor*> places;
  node_->walk([&](ModuleNode& node, const std::string&) {
    for (ModuleNode::Leaf& leaf : node.leaves) {
      if (leaf.tensor.is_same(member)) places.push_back(&leaf.tensor);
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
  for (Tensor* place : places) *place = source;
  member = source;
}

Placement Module::placement() const { return node_->placement; }

void Module::describe(const std::string& description) const { node_->description = description; }

std::vector<Tensor> Module::parameters() const { return unnamed(*node_, Leaves::parameters); }
std::vector<NamedTensor> Module::named_parameters() const { return named(*node_, Leaves::parameters); }
std::vector<Tensor> Module::buffers() const { return unnamed(*node_, Leaves::buffers); }
std::vector<NamedTensor> Module::named_buffers() const { return named(*node_, Leaves::buffers); }

void Module::train(bool mode) const {
  change_on_replay(node_, [mode](ModuleNode& top) {
    top.walk([&](ModuleNode& node, const std::string&) { node.training = mode; });
  });
  if (is_capturing()) node_->walk([](ModuleNode& node, const std::string&) { node.mode_set_in = capture_id(); });
}

bool Module::is_training() const {
  const bool mode = node_->training;
  if (node_->mode_set_in != capture_id())
    require_on_replay(node_, [mode](const ModuleNode& now) { return now.training == mode; });
  return mode;
}

void Module::requires_grad_(bool required) const {
  change_on_replay(node_, [required](ModuleNode& top) {
    for (const Tensor& parameter : unnamed(top, Leaves::parameters)) parameter.requires_grad_(required);
  });
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::to(Device device, Place place) const {
  move_to(unnamed(*node_, Leaves::all), device, place);
  node_->walk([&](ModuleNode& node, const std::string&) { node.placement.device = device; });
}

void Module::to(DType dtype) const {
  convert_to(unnamed(*node_, Leaves::all), dtype);
  node_->walk([&](ModuleNode& node, const std::string&) { node.placement.dtype = dtype; });
}

}  // namespace nn
}  // namespace wick
