#include "src/nn/clone.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>

#include <wick/autograd.h>
#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/nn/sequential.h>

#include "src/nn/checks.h"
#include "src/nn/containers.h"
#include "src/nn/module_copies.h"

namespace wick::detail {
namespace {

/// Lets the cloner's own code copy tensors as usual.
class Unintercepted {
 public:
  Unintercepted() = default;
  ~Unintercepted() { copy_interceptor = suspended_; }
  Unintercepted(const Unintercepted&) = delete;
  Unintercepted& operator=(const Unintercepted&) = delete;

 private:
  CopyInterceptor* const suspended_ = std::exchange(copy_interceptor, nullptr);
};

[[noreturn]] void refuse_clone(const std::string& problem) { throw Error(ErrorKind::value, "clone: " + problem); }

uintptr_t word_at(const void* object, size_t offset) {
  uintptr_t word = 0;
  std::memcpy(&word, static_cast<const std::byte*>(object) + offset, sizeof word);
  return word;
}

/// Bytes that no field uses hold whatever was there before, which is often an address. A copy into zeroed memory shows
/// whether copying really writes the word at `offset`.
bool is_copied_word(const WholeModule& original, size_t offset, Cloning::CopyOnce copy_once) {
  // A type's size is a multiple of its alignment.
  const size_t alignment = size_t{1} << std::countr_zero(original.bytes);
  std::vector<std::byte> room(original.bytes + alignment), bytes(original.bytes);
  void* place = room.data();
  size_t space = room.size();
  copy_once(original.address, std::align(alignment, original.bytes, place, space), bytes.data());
  return word_at(bytes.data(), offset) == word_at(original.address, offset);
}

bool is_mapped(uintptr_t address) {
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  // With MS_ASYNC, msync does nothing but fail for an address that is not mapped.
  return msync(reinterpret_cast<void*>(address / page * page), 1, MS_ASYNC) == 0;
}

/// A leaf with the same values and the same order of dimensions in memory, which is trained if `tensor` is.
Tensor independent_copy(const Tensor& tensor) {
  if (is_quantized(tensor)) {
    Tensor copy = unloaded_tensor(tensor.shape(), tensor.dtype(), tensor.device());
    give_blocks(copy, independent_copy(stored_form(tensor)));
    return copy;
  }
  if (has_home(tensor)) {
    refuse_clone(
        "the module is offloaded, and its copy would not be. Clone it before offload(), or build a second module and "
        "load the state into it.");
  }
  std::vector<int64_t> order(tensor.dim()), inverse(tensor.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t dim) { return std::pair(-tensor.stride(dim), dim); });
  for (int dim = 0; dim < tensor.dim(); ++dim) inverse[order[dim]] = dim;
  const Tensor values = tensor.detach();
  Tensor copy = tensor.is_contiguous() ? values.clone() : values.permute(order).clone().permute(inverse).detach();
  if (is_frozen(tensor) || (tensor.is_leaf() && tensor.requires_grad())) copy.requires_grad_();
  if (is_frozen(tensor)) copy.requires_grad_(false);
  return copy;
}

/// Copies of tensors that share memory would no longer follow each other's changes.
void check_no_overlap(const std::vector<Tensor>& tensors) {
  std::vector<std::pair<std::pair<Address, Address>, size_t>> ranges;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].numel() != 0) ranges.emplace_back(address_range(stored_form(tensors[i])), i);
  }
  std::ranges::sort(ranges);
  for (size_t i = 1; i < ranges.size(); ++i) {
    if (ranges[i - 1].first.second <= ranges[i].first.first) continue;
    refuse_clone("two of the module's tensors (" + summary_of(tensors[ranges[i - 1].second]) + ", and " +
                 summary_of(tensors[ranges[i].second]) +
                 ") share memory, which their copies would not. Take the view in the forward pass, or give it elements "
                 "of its own with clone().");
  }
}

}  // namespace

/// What the copies of one tensor that are no members share, so that all of them can be given its clone.
class Cloner::TensorLink final : public Link {
 public:
  /// Makes `handle` the first one of a new link to `value`.
  static void start(Tensor& handle, const Tensor& value) {
    auto* link = new TensorLink;
    set_directly(*link, value);
    link->attach(handle);
  }

  bool has_copies() const { return handles_ > 1; }  // One handle is the cloner's.
  void note_place(const Tensor& /*handle*/, Transfer /*how*/) noexcept override {}
  void transfer(Tensor& /*to*/, const Tensor& /*from*/, Transfer /*how*/) noexcept override {}

 private:
  void note_member_dropped() noexcept override {}
  void destroy(const Tensor& /*last_handle*/) noexcept override { delete this; }
};

Cloner::Cloner() : outer_(std::exchange(copy_interceptor, this)) {
  end_copies();
  ++intercepting_threads;
}

Cloner::~Cloner() {
  copy_interceptor = outer_;
  --intercepting_threads;
}

std::shared_ptr<ModuleNode> Cloner::twin_for_handle(const nn::Module& handle, ModuleNode& node) {
  const Unintercepted plain;
  sources_.insert(&handle);
  if (!nodes_.contains(&node)) tops_.push_back(node.shared_from_this());
  return twin_of(node);
}

std::shared_ptr<Branch> Cloner::twin_of(const Branch* branch) const {
  const auto found = branches_.find(branch);
  return found != branches_.end() ? found->second : nullptr;
}

std::shared_ptr<ModuleNode> Cloner::twin_of(ModuleNode& node) {
  if (const auto found = nodes_.find(&node); found != nodes_.end()) return found->second;
  auto twin = nodes_[&node] = std::make_shared<ModuleNode>();
  made_.insert(twin.get());
  twin->placement = node.placement;
  twin->description = node.description;
  twin->adapter = node.adapter;
  twin->training = node.training.load();
  twin->names = node.names;
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
    if (leaf->is_lost()) continue;
    twin->leaves.push_back(std::make_shared<TreeLeaf>(*twin, leaf->name, leaf->is_parameter, leaf->tensor()));
    twin->leaves.back()->options = leaf->options;
    leaves_[leaf.get()] = twin->leaves.back();
  }
  for (const std::shared_ptr<Branch>& branch : node.branches) {
    if (branch->lost_in != 0) branch->remove_if_popped();
    const std::shared_ptr<ModuleNode> child = branch->target();
    if (!child) continue;
    const auto twin_branch = std::make_shared<Branch>(*twin, branch->name, twin_of(*child));
    twin_branch->node->parents.push_back(twin);
    twin_branch->was_in_container = branch->was_in_container;
    twin_branch->placed_at = branch->placed_at;
    twin->branches.push_back(branches_[branch.get()] = twin_branch);
  }
  return twin;
}

bool Cloner::intercept(Tensor& to, const Tensor& from) noexcept {
  const Unintercepted plain;
  const std::lock_guard lock(members_mutex());
  if (Link::member_of(to) != nullptr) return false;
  const std::shared_ptr<TreeLeaf> leaf = leaf_of(from);
  if (leaf && made_.contains(leaf->owner.lock().get())) return false;
  sources_.insert(&from);
  if (const auto twin = leaves_.find(leaf.get()); twin != leaves_.end()) {
    make_member_like(to, from, twin->second);
    return true;
  }
  if (!from.defined()) return false;
  Tensor& handle = links_[from.id()];
  if (!handle.defined()) TensorLink::start(handle, from);
  Link::of(handle).attach(to);
  return true;
}

void Cloner::check_all_reached(const ModuleNode& node, const std::string& prefix) const {
  check_members("clone", prefix, node);
  const auto refuse = [](const std::string& name) {
    refuse_clone(
        "\"" + name +
        "\" was not copied with the module, so the copy would still run the original's. Pass the struct itself "
        "and not an nn::Module handle, hold each member in it by value and not by pointer, and leave its copy "
        "constructor to the compiler.");
  };
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
    const auto twin = leaves_.find(leaf.get());
    if (twin != leaves_.end() && leaf->is_in_use() && !twin->second->has_members()) refuse(prefix + leaf->name);
  }
  // A layer with no tensors has a mode, which the copy must not share either.
  const auto has_layer = [](const ModuleNode& any) {
    return std::ranges::any_of(any.holders,
                               [](const auto& holder) { return ModuleAccess::type_of(*holder.first) != nullptr; });
  };
  if (const auto twin = nodes_.find(&node); twin != nodes_.end() && has_layer(node) && !has_layer(*twin->second)) {
    refuse(prefix.empty() ? node.layer_name() : prefix.substr(0, prefix.size() - 1));
  }
}

// A pointer or a lambda that leads to a part of the original is copied as it is. It shows as a word that is the same
// in both structs, or in what their containers own, and that is the address of a handle or a container in the original.
// Built-in layers have none, so their bytes are skipped.
void Cloner::check_no_pointer_back(const WholeModule& original, const WholeModule& copy,
                                   Cloning::CopyOnce copy_once) const {
  const auto number = [](const void* address) { return reinterpret_cast<uintptr_t>(address); };
  std::unordered_map<uintptr_t, size_t> layer_sizes;
  for (const ModuleNode* node : made_) {
    for (const auto& [holder, role] : node->holders) {
      const LayerType* type = ModuleAccess::type_of(*holder);
      if (type != nullptr && !node->description.empty()) layer_sizes[number(holder)] = type->bytes;
    }
  }
  std::unordered_set<uintptr_t> parts{number(original.address)}, searched;
  for (const void* source : sources_) parts.insert(number(source));
  std::vector<Twins> unchanged;
  std::vector<CopiedBytes> unsearched{{{number(original.address), number(copy.address)}, copy.bytes}};
  while (!unsearched.empty()) {
    CopiedBytes rest = unsearched.back();
    unsearched.pop_back();
    if (!searched.insert(rest.start.copy).second) continue;
    while (rest.size >= sizeof(void*)) {
      const auto layer = layer_sizes.find(rest.start.copy);
      const size_t known = layer != layer_sizes.end() ? layer->second : find_container(rest, unsearched);
      if (known != 0) parts.insert(rest.start.original);
      if (known == 0 && rest.start.word(0).are_equal()) unchanged.push_back(rest.start);
      const size_t step = std::clamp(known, sizeof(void*), rest.size);
      rest = {rest.start + step, rest.size - step};
    }
  }
  for (const Twins& place : unchanged) {
    const size_t offset = place.copy - number(copy.address);
    const bool is_field = offset < copy.bytes;
    if (!parts.contains(place.word(0).copy) || (is_field && !is_copied_word(original, offset, copy_once))) continue;
    refuse_clone((is_field ? "the field at byte " + std::to_string(offset) + " of" : "a container or a function in") +
                 " the module points to a part of it, as a reference or a lambda that captured `this` does. The copy's "
                 "would still point to the original. Hold a copy of that layer instead, or write a member function.");
  }
}

void Cloner::copy_elements() {
  std::vector<Tensor> originals;
  std::unordered_map<const void*, Tensor> copies;
  const auto want = [&](const Tensor& tensor) {
    if (tensor.defined() && copies.try_emplace(tensor.id()).second)
      Link::set_directly(originals.emplace_back(), tensor);
  };
  std::erase_if(links_,
                [](const auto& entry) { return !static_cast<TensorLink&>(Link::of(entry.second)).has_copies(); });
  for (const auto& [source, leaf] : leaves_) want(leaf->tensor());
  for (const auto& [id, handle] : links_) want(handle);

  for (const Tensor& original : originals) copies[original.id()] = independent_copy(original);
  check_no_overlap(originals);
  for (const auto& [source, leaf] : leaves_) leaf->hold(copies[leaf->tensor().id()]);
  for (const auto& [id, handle] : links_) Link::set_directly(Link::of(handle), copies[id]);
}

void Cloner::finish(const WholeModule& original, const WholeModule& copy, Cloning::CopyOnce copy_once) {
  copy_interceptor = nullptr;
  {
    const std::lock_guard lock(members_mutex());
    for (const std::shared_ptr<ModuleNode>& top : tops_) {
      top->walk([&](const ModuleNode& node, const std::string& prefix) { check_all_reached(node, prefix); });
    }
    if (!has_made(ModuleAccess::node(copy.base))) {
      refuse_clone(
          "the module's own copy constructor does not copy its Module base. Call that constructor, or leave it to the "
          "compiler.");
    }
    check_no_pointer_back(original, copy, copy_once);
  }
  copy_elements();
}

Cloning::Cloning() : cloner_(new Cloner) {}
Cloning::~Cloning() { delete cloner_; }
void Cloning::finish(const WholeModule& original, const WholeModule& copy, Cloning::CopyOnce copy_once) {
  cloner_->finish(original, copy, copy_once);
}

bool may_hold_pointer(const void* object, size_t bytes) {
  for (size_t offset = 0; offset + sizeof(void*) <= bytes; offset += sizeof(void*)) {
    if (is_mapped(word_at(object, offset))) return true;
  }
  return false;
}

}  // namespace wick::detail
