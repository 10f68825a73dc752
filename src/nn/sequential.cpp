// Layers in a row, of which a convolution, a batch norm and a ReLU become one call, since that trains faster.

#include <algorithm>
#include <cstdlib>

#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/clone.h"

namespace wick {

using namespace detail;

LayerList::LayerList() : entries_(std::make_shared<std::vector<Entry>>()) {}

// NOLINTNEXTLINE(performance-move-constructor-init): no list is ever empty
LayerList::LayerList(LayerList&& other) noexcept : entries_(other.entries_) {}

LayerList::LayerList(const LayerList& other) : entries_(other.entries_) {
  Cloner* cloner = Cloner::active();
  if (cloner == nullptr) return;
  const auto opaque = std::ranges::find(entries(), false, &Entry::can_be_cloned);
  if (opaque != entries().end()) {
    throw Error(ErrorKind::value,
                "clone: layer " + std::to_string(opaque - entries().begin()) +
                    " of a Sequential is a function that holds more than numbers, so its copy might "
                    "still run a layer of the original. Write it as a struct that derives from nn::Module.");
  }
  std::shared_ptr<void>& twin = cloner->twin_of_shared(entries_.get());
  if (!twin) twin = std::make_shared<std::vector<Entry>>(entries());
  entries_ = std::static_pointer_cast<std::vector<Entry>>(twin);
}

namespace nn {
namespace {

using Entries = std::span<const LayerList::Entry>;

bool starts_with_relu(Entries layers) {
  const auto* function = layers.empty() ? nullptr : layers[0].call.target<Tensor (*)(const Tensor&)>();
  return function != nullptr && *function == &relu;
}

/// Applies the first of `layers` to `value`, along with those that join its call, and returns how many those are in
/// all. Fusion joins the others by itself.
size_t apply_first(Entries layers, Tensor& value) {
  const auto* conv = layers.size() > 1 ? layers[0].call.target<Conv2d>() : nullptr;
  const auto* norm = conv != nullptr ? layers[1].call.target<BatchNorm>() : nullptr;
  if (norm == nullptr) {
    value = layers[0].call(value);
    return 1;
  }
  if (value.dim() != 4) {
    throw Error(ErrorKind::shape, "Sequential: the input of a Conv2d with a BatchNorm is " + summary_of(value) +
                                      ", but must be [batch, channels, height, width].");
  }
  const bool has_relu = starts_with_relu(layers.subspan(2));
  value = (*conv)(value, *norm, has_relu ? Activation::relu : Activation::none);
  return has_relu ? 3 : 2;
}

}  // namespace

Sequential::Sequential(const Module& module) : Typed(module) { describe("Sequential"); }

Sequential& Sequential::add(Tensor (*function)(const Tensor&)) { return append(function, nullptr); }

Sequential& Sequential::add(Tensor (*function)(const Tensor&, Approximate)) {
  if (function == nullptr) return append({}, nullptr);
  return append([function](const Tensor& input) { return function(input, Approximate::none); }, nullptr);
}

Sequential& Sequential::replace(Integer index, Tensor (*function)(const Tensor&)) {
  return take_only_layer(index, Sequential(root()).add(function));
}

Sequential& Sequential::replace(Integer index, Tensor (*function)(const Tensor&, Approximate)) {
  return take_only_layer(index, Sequential(root()).add(function));
}

int64_t Sequential::size() const { return std::ssize(layers_.entries()); }

Tensor Sequential::operator()(const Tensor& input) const {
  Tensor value = input;
  for (Entries rest = layers_.entries(); !rest.empty();) rest = rest.subspan(apply_first(rest, value));
  return value;
}

// A layer joins the tree only once it is built, so one whose construction throws leaves no trace.
Module Sequential::unattached_child() const {
  const Module branch = root(placement());
  branch.train(is_training());
  return branch;
}

Sequential& Sequential::append(Layer layer, const Module* module, bool can_be_cloned) {
  const std::string name = std::to_string(size());
  if (!layer) throw Error(ErrorKind::value, "Sequential: layer " + name + " is an empty function.");
  // The layer that runs is a copy, so assigning to the caller's variable must not change this branch.
  if (module != nullptr) ModuleAccess::add_branch("Sequential", ModuleAccess::node(*this), name, *module);
  layers_.entries().push_back({std::move(layer), can_be_cloned});
  return *this;
}

Sequential& Sequential::take_only_layer(int64_t index, const Sequential& donor) {
  const size_t position = position_of("replace", index);
  const std::string name = std::to_string(position);
  ModuleNode& node = ModuleAccess::node(*this);
  const std::vector<Module> given = donor.children();
  if (!given.empty() && node.is_within(&ModuleAccess::node(given[0]))) {
    throw Error(ErrorKind::value, "replace: the new layer is or contains this Sequential.");
  }
  std::vector<std::shared_ptr<Branch>>& branches = node.branches;
  const auto old = std::ranges::find(branches, name, &Branch::name);
  if (old != branches.end()) {
    (*old)->detach();
    branches.erase(old);
  }
  if (!given.empty()) {
    ModuleAccess::node(donor).branches[0]->detach();
    ModuleAccess::add_branch("replace", node, name, given[0]);
    const auto is_later = [&](const auto& branch) {
      return std::strtoull(branch->name.c_str(), nullptr, 10) >= position;
    };
    std::rotate(std::ranges::find_if(branches, is_later), branches.end() - 1, branches.end());
  }
  layers_.entries()[position] = std::move(donor.layers_.entries()[0]);
  return *this;
}

size_t Sequential::position_of(const char* op, int64_t index) const {
  if (index >= -size() && index < size()) return index < 0 ? index + size() : index;
  throw Error(ErrorKind::index, std::string(op) + ": the index is " + std::to_string(index) +
                                    ", but this Sequential has " + std::to_string(size()) + " layers.");
}

void Sequential::refuse_type(int64_t index) const {
  throw Error(ErrorKind::value,
              "at: layer " + std::to_string(index) +
                  " of this Sequential is not of the type that was asked for; summary() lists the layers.");
}

}  // namespace nn
}  // namespace wick
