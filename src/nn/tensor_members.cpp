// Parameters and buffers as members: the rules of module_node.h for tensors.

#include <algorithm>
#include <unordered_map>

#include "src/nn/lost_members.h"
#include "src/nn/module_copies.h"

namespace wick::detail {
namespace {

/// Every leaf, by the `id` of its tensor. It is never destroyed, since static modules may outlive it.
std::unordered_multimap<const void*, const TreeLeaf*>& all_leaves() {
  static auto& leaves = *new std::unordered_multimap<const void*, const TreeLeaf*>;
  return leaves;
}

void unlist(const TreeLeaf& leaf) {
  const auto [first, end] = all_leaves().equal_range(leaf.tensor().id());
  const auto found = std::find_if(first, end, [&](const auto& entry) { return entry.second == &leaf; });
  if (found != end) all_leaves().erase(found);
}

bool is_in_tree_of(const Tensor& tensor, ModuleNode& node) {
  const std::vector<std::shared_ptr<ModuleNode>> owners = owners_of(tensor);
  return std::any_of(owners.begin(), owners.end(), [&](const auto& owner) { return owner->top() == node.top(); });
}

/// What this thread's last `param` or `buffer` returned. It is only compared.
constinit thread_local const Link* newest_member = nullptr;

}  // namespace

/// The link that all members of a leaf share. Their copies share a second one, which keeps its tensor when the leaf is
/// given another. It is there to count them, so that a lone survivor can become the member. A vacated place has a link
/// of its own, through which the leaf learns what is assigned there.
class MemberLink final : public Link {
 public:
  explicit MemberLink(const Tensor& value) { set_directly(*this, value); }

  void stand_for(const std::shared_ptr<TreeLeaf>& leaf) {
    leaf_ = leaf;
    leaf->members_ = this;
    follow(leaf->tensor());
    is_member_.store(true, std::memory_order_release);
  }

  /// Gives the members `value`, and leaves their earlier copies with the old one.
  void follow(const Tensor& value) {
    if (!is_same(value)) set_directly(*this, value);
    (new MemberLink(value))->attach(copies_);
    is_moved_from_ = false;
  }

  /// Makes `handle` a member for `leaf` that is known to be where this link's members are.
  void give_place(Tensor& handle, const std::shared_ptr<TreeLeaf>& leaf) const {
    MemberLink* link = leaf->members_ != nullptr ? leaf->members_ : new MemberLink(leaf->tensor());
    link->attach(handle);
    link->may_be_in_container_ = may_be_in_container_;
    link->places_ = places_.load();
    link->stand_for(leaf);
  }

  std::shared_ptr<TreeLeaf> leaf() const { return leaf_.lock(); }
  int member_count() const { return handles_; }
  int copy_count() const { return static_cast<MemberLink&>(copies()).handles_ - 1; }  // One handle is `copies_`.
  bool is_on_heap() const { return (places_ & on_heap) != 0; }
  /// An `optional` on the stack is told from a variable by its being given the member by a move.
  bool is_element() const { return (places_ & (on_heap | moved_in)) != 0; }

  void note_place(const Tensor& handle, Transfer how) noexcept override {
    unsigned places = is_on_stack(&handle) ? 0U : on_heap;
    if (how.is_assignment) places |= assigned;
    if (how.is_move && !how.is_assignment) places |= moved_in;
    // Other threads may note their copies at the same time, but those are gone before the member is.
    if (handles_.load(std::memory_order_relaxed) > 2) places |= several | places_.load(std::memory_order_relaxed);
    places_.store(places, std::memory_order_relaxed);
    address_.store(&handle, std::memory_order_relaxed);
  }

  void transfer(Tensor& to, const Tensor& from, Transfer how) noexcept override {
    auto *target = static_cast<MemberLink*>(member_of(to)), *source = static_cast<MemberLink*>(member_of(from));
    const std::shared_ptr<TreeLeaf> leaf = target != nullptr ? target->leaf_.lock() : nullptr;
    const std::shared_ptr<ModuleNode> to_owner = leaf ? leaf->owner.lock() : nullptr;
    const std::shared_ptr<ModuleNode> from_owner = source != nullptr ? source->owner() : nullptr;
    const HandleCopy copy{&to, &from, to_owner != nullptr};
    if (from_owner && is_part_of_copy(copy, *from_owner, source->leaf_.lock().get(), source->may_be_in_container_)) {
      return source->attach(to);
    }
    if (to_owner && is_part_of_assignment(copy, *to_owner)) return set_directly(to, from);
    if (from_owner && !how.is_assignment) end_copies();

    if (to_owner && target->is_vacated_) return target->refill(to, from, how, *leaf, *to_owner);

    const bool is_move_within_tree =
        to_owner && from_owner && how.is_move && !target->is_moved_from_ && to_owner->top() == from_owner->top();
    const bool is_erasure = is_move_within_tree && to_owner == from_owner && target->may_be_in_container_;
    if (from_owner && how.is_move && source->may_be_in_container_ && (!to_owner || is_erasure) && !is_on_stack(&to) &&
        !is_on_stack(&from)) {
      return source->relocate(to, const_cast<Tensor&>(from), is_erasure);
    }

    // `w = param("b", ...)` makes `w` the member for "b", whatever it was before.
    const bool is_declaration = is_move_within_tree && source == newest_member;
    if (source != nullptr && how.is_move) source->is_moved_from_ = true;
    if (to_owner && !is_declaration) return leaf->replace(from);
    if (source == nullptr) return set_directly(to, from);
    source->copies().attach(to);
    source->copies().note_place(to, how);
  }

 private:
  /// The bits of `places_`. With `several`, the handle at `address_` may be gone while an older one lives.
  static constexpr unsigned on_heap = 1, moved_in = 2, assigned = 4, several = 8;

  /// Makes `to` a member in place of `from`, which is then vacated. If that overwrites another member and `from` stays,
  /// as it never does in `erase`, the tree cannot know which of the two names `to` should have.
  void relocate(Tensor& to, Tensor& from, bool overwrites_member) {
    auto* place = new MemberLink(from);
    place->leaf_ = leaf_;
    place->follow(from);
    place->is_vacated_ = place->may_be_in_container_ = true;
    place->is_member_ = true;
    if (const std::shared_ptr<TreeLeaf> leaf = leaf_.lock(); leaf && overwrites_member) place->make_ambiguous(*leaf);
    places_ |= on_heap;
    address_ = &to;
    attach(to);
    is_relocating_ = true;
    place->attach(from);
    is_relocating_ = false;
  }

  /// Carries out `to = from` for a vacated place. A tensor of no module may have been inserted before the member that
  /// moved on, or may be meant to replace it, and the tree cannot know which.
  void refill(Tensor& to, const Tensor& from, Transfer how, TreeLeaf& leaf, ModuleNode& owner) {
    if (from.defined() && !is_in_tree_of(from, owner)) {
      follow(from);
      return make_ambiguous(leaf);
    }
    set_directly(to, Tensor());  // This may destroy the link.
    if (how.is_move) {
      to = std::move(const_cast<Tensor&>(from));
    } else {
      to = from;
    }
  }

  void make_ambiguous(TreeLeaf& leaf) {
    if (!std::exchange(is_ambiguous_, true)) ++leaf.ambiguous_places_;
  }

  void note_member_dropped() noexcept override {
    const bool may_leave_gap = handles_ > 1 && may_be_in_container_ && !is_vacated_ && !is_relocating_;
    const std::shared_ptr<TreeLeaf> leaf = may_leave_gap || is_copying_modules ? leaf_.lock() : nullptr;
    const std::shared_ptr<ModuleNode> node = leaf ? leaf->owner.lock() : nullptr;
    if (!node) return;
    note_member_gone(*node);
    if (!may_leave_gap) return;
    const std::lock_guard lock(members_mutex());
    note_gap(leaf->gap, *node, handles_ - 1);
  }

  /// The last member is gone, so a lone copy becomes the member. An element that lives on in no lasting copy is lost.
  void pass_on(const std::shared_ptr<TreeLeaf>& leaf, const Tensor& last_handle) {
    const std::lock_guard lock(members_mutex());
    const std::shared_ptr<ModuleNode> node = leaf->owner.lock();
    auto& heir = static_cast<MemberLink&>(copies());
    const bool may_last =
        copy_count() > 0 && (heir.places_ & (on_heap | assigned | (is_on_heap() ? 0U : moved_in))) != 0;
    const bool is_settled = std::exchange(leaf->is_settled, false) && !is_moved_from_;
    const bool is_taken_out = node && was_taken_out(*node, last_handle, is_settled);
    // After a loss, only the place that was left empty can end it.
    const bool lives_on = may_last && !is_taken_out && (!leaf->is_lost() || leaf->lost_member_ == heir.address_);
    if (lives_on) leaf->lost_in = 0;
    if (lives_on && is_moved_from_ && may_be_in_container_) suspect(*leaf);
    leaf->members_ = nullptr;
    leaf->is_only_held_ = !lives_on;
    leaf->may_have_been_local = may_last && !is_settled && !leaf->is_lost();
    if (node && lives_on && node->has_lost_leaves) remove_leaf_lost_at(*node, heir.address_);
    const bool was_element = is_taken_out || (copy_count() == 0 ? is_element() : is_on_heap());
    if (node && was_element && !lives_on && !leaf->is_lost()) {
      leaf->lost_in = note_loss(*node);
      leaf->lost_member_ = &last_handle;
      node->has_lost_leaves = true;
    }
    if (copy_count() != 1) return;
    if (!lives_on) heir.places_ |= places_ & moved_in;
    heir.may_be_in_container_ = true;
    heir.stand_for(leaf);
  }

  /// Whether this last member may have reached its place in the module, so that no copy can be trusted to be there.
  bool was_taken_out(const ModuleNode& node, const Tensor& member, bool is_settled) const {
    const auto& heir = static_cast<MemberLink&>(copies());
    if (!is_on_stack(&member)) return !is_moved_from_ || !heir.is_on_heap();
    if (!may_be_in_container_) return false;
    if (!may_be_field_of(node, &member)) return is_settled && is_element();
    if (is_settled || copy_count() == 0) return true;
    if ((heir.places_ & (on_heap | several)) == 0) return may_be_field_of(node, &member, heir.address_);
    return !is_moved_from_ || is_element();
  }

  static void suspect(TreeLeaf& leaf) {
    const std::lock_guard lock(members_mutex());
    leaf.is_suspect = true;
    ++replacement_count;
  }

  /// Another member of `node` now has that address, so no other tensor has taken the place of what was lost there.
  static void remove_leaf_lost_at(ModuleNode& node, const void* address) {
    std::erase_if(node.leaves, [&](const auto& leaf) { return leaf->lost_member_ == address && leaf->is_lost(); });
  }

  void destroy(const Tensor& last_handle) noexcept override {
    const std::shared_ptr<TreeLeaf> leaf = leaf_.lock();
    if (leaf && is_ambiguous_) --leaf->ambiguous_places_;
    if (leaf && !is_vacated_) pass_on(leaf, last_handle);
    if (leaf && is_vacated_ && leaf->is_settled) suspect(*leaf);
    if (newest_member == this) newest_member = nullptr;
    delete this;
  }

  std::shared_ptr<ModuleNode> owner() const {
    const std::shared_ptr<TreeLeaf> leaf = leaf_.lock();
    return leaf ? leaf->owner.lock() : nullptr;
  }

  std::weak_ptr<TreeLeaf> leaf_;
  /// What `param` returned is known to be a field or a local variable. A copy that became the member may be anywhere.
  bool may_be_in_container_ = false;
  /// How its handles were made. For a link of copies, this covers all since there was last none.
  std::atomic<unsigned> places_ = 0;
  std::atomic<const void*> address_ = nullptr;  ///< Of the newest handle. It is only compared.
  bool is_vacated_ = false;
  bool is_relocating_ = false;
  bool is_ambiguous_ = false;                ///< Whether the leaf counts it in `ambiguous_places_`.
  std::atomic<bool> is_moved_from_ = false;  ///< As in the middle of `std::swap`.
};

TreeLeaf::TreeLeaf(ModuleNode& owner, std::string name, bool is_parameter, const Tensor& value)
    : owner(owner.weak_from_this()), name(std::move(name)), is_parameter(is_parameter) {
  hold(value);
}

TreeLeaf::~TreeLeaf() {
  const std::lock_guard lock(members_mutex());
  unlist(*this);
}

bool TreeLeaf::has_members() const {
  const std::lock_guard lock(members_mutex());
  return members_ != nullptr;
}

bool TreeLeaf::has_copies() const { return members_ != nullptr && members_->copy_count() > 0; }

int TreeLeaf::member_count() const { return members_ != nullptr ? members_->member_count() : 0; }

bool TreeLeaf::is_in_use() const {
  const std::lock_guard lock(members_mutex());
  return members_ != nullptr && !is_only_held_;
}

bool TreeLeaf::may_be_field() const {
  const std::lock_guard lock(members_mutex());
  return is_in_use() && !members_->is_on_heap();
}

void TreeLeaf::accept_copy() {
  lost_in = 0;
  is_only_held_ = false;
}

void TreeLeaf::hold(const Tensor& value) {
  const Tensor old = tensor_;  // It is freed after the lock is.
  const std::lock_guard lock(members_mutex());
  unlist(*this);
  Link::set_directly(tensor_, value);
  if (tensor_.defined()) all_leaves().emplace(tensor_.id(), this);
  if (members_ != nullptr) members_->follow(tensor_);
}

void TreeLeaf::replace(const Tensor& value) noexcept {
  if (!value.is_same(tensor_)) {
    if (is_parameter) ++replacement_count;
    const bool was_trained = is_parameter && (!tensor_.defined() || tensor_.requires_grad());
    if (was_trained && value.defined() && is_floating_point(value.dtype()) && !is_frozen(value)) value.requires_grad_();
  }
  hold(value);
}

Tensor member_for(const std::shared_ptr<TreeLeaf>& leaf) {
  auto* link = new MemberLink(leaf->tensor());
  Tensor member;
  link->attach(member);
  link->stand_for(leaf);
  newest_member = link;
  return member;
}

std::shared_ptr<TreeLeaf> leaf_of(const Tensor& handle) {
  const auto* link = static_cast<MemberLink*>(Link::member_of(handle));
  return link != nullptr ? link->leaf() : nullptr;
}

void make_member_like(Tensor& handle, const Tensor& model, const std::shared_ptr<TreeLeaf>& leaf) {
  static_cast<MemberLink&>(Link::of(model)).give_place(handle, leaf);
}

std::vector<std::shared_ptr<ModuleNode>> owners_of(const Tensor& tensor) {
  std::vector<std::shared_ptr<ModuleNode>> owners;
  const std::lock_guard lock(members_mutex());
  for (auto [entry, end] = all_leaves().equal_range(tensor.id()); entry != end; ++entry) {
    if (std::shared_ptr<ModuleNode> owner = entry->second->owner.lock()) owners.push_back(std::move(owner));
  }
  return owners;
}

}  // namespace wick::detail
