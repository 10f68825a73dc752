#include "src/nn/lost_members.h"

#include <algorithm>

#include "src/nn/module_copies.h"

namespace wick::detail {
namespace {

/// The moment at which this thread's present teardown lost its first member, or 0.
constinit thread_local uint64_t teardown = 0;

/// What shows that a module has taken the place of a destroyed member. `members_mutex` guards it.
struct Places {
  /// `optional.emplace(...)` builds the new module at the very address of the old one.
  std::unordered_map<const nn::Module*, Branch*> of_lost_members;
  /// `vector = other` destroys the old elements just after the new ones were built.
  std::weak_ptr<ModuleNode> newest_off_stack;
  std::thread::id its_thread;
};

Places& places() {
  static auto& places = *new Places;  // Static modules need it to the very end.
  return places;
}

/// Whether `node` or one above it has a handle that may be the base of a struct.
bool may_belong_to_struct(const ModuleNode& node) {
  return node.copy_count + node.base_count > 0 || std::ranges::any_of(node.parents, [](const auto& weak) {
           const std::shared_ptr<ModuleNode> parent = weak.lock();
           return parent && may_belong_to_struct(*parent);
         });
}

/// Whether anything at or below `node` can still run. A handle may go while what was built on it stays.
bool is_in_use(const ModuleNode& node) {
  return std::ranges::any_of(node.leaves, &TreeLeaf::is_in_use) ||
         std::ranges::any_of(node.branches, [](const auto& branch) {
           return !branch->handles.empty() || (branch->node && is_in_use(*branch->node));
         });
}

bool is_lost(const Branch& branch, const ModuleNode& owner) {
  if (branch.lost_in == 0 || !branch.node) return false;
  // Elements that cannot be moved are copied to close a gap, which leaves the last one with two names.
  const auto is_owner = [&](const auto& parent) { return parent.lock().get() == &owner; };
  return std::ranges::count_if(branch.node->parents, is_owner) > 1 || !is_in_use(*branch.node);
}

/// Whether `owner` has a module that may be in the container that `lost` was in.
bool has_neighbour(const Branch& lost, const ModuleNode& owner) {
  return lost.node && std::ranges::any_of(owner.branches, [&](const auto& branch) {
           const auto is_element = [&](const void* member) { return branch->was_in_container || !is_on_stack(member); };
           return branch->node && branch->node->layer_name() == lost.node->layer_name() &&
                  std::ranges::any_of(ModuleAccess::members_of(*branch), is_element);
         });
}

bool has_tensor_in_container(const ModuleNode& owner) {
  return std::ranges::any_of(owner.leaves, &TreeLeaf::is_in_container);
}

/// Keeps what the present teardown has lost at and below `node`, or only that which has no neighbour left.
void keep_lost(ModuleNode& node, bool keeps_all) {
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
    if (leaf->lost_in == teardown && (keeps_all || !has_tensor_in_container(node))) leaf->lost_in = 0;
  }
  for (const std::shared_ptr<Branch>& branch : node.branches) {
    if (branch->lost_in == teardown && (keeps_all || !has_neighbour(*branch, node))) branch->lost_in = 0;
    if (branch->node) keep_lost(*branch->node, keeps_all);
  }
}

void watch_for_stand_in(Branch& branch, const nn::Module& member) {
  branch.lost_member = &member;
  branch.lost_kind = branch.node->kind();
  places().of_lost_members[&member] = &branch;
  if (is_on_stack(&member) || places().its_thread != std::this_thread::get_id()) return;
  const std::shared_ptr<ModuleNode> newest = places().newest_off_stack.lock();
  if (newest && !branch.node->is_within(newest->top().get())) branch.stand_in = newest;
}

}  // namespace

void end_teardown() noexcept { teardown = 0; }

uint64_t note_loss(const ModuleNode& owner) {
  if (is_being_overwritten(owner)) return 0;
  ++replacement_count;
  if (teardown == 0) teardown = next_moment();
  return teardown;
}

void note_built(const nn::Module& handle, const std::shared_ptr<ModuleNode>& node) {
  const auto lost = places().of_lost_members.find(&handle);
  if (lost != places().of_lost_members.end() && !lost->second->has_stray_stand_in()) {
    lost->second->stand_in = node;
    ++replacement_count;
  }
  if (is_on_stack(&handle)) return;
  places().newest_off_stack = node;
  places().its_thread = std::this_thread::get_id();
}

void note_handle_destroyed(ModuleNode& node, HandleRole role) {
  if (teardown == 0 || node.base_count > 0) return;
  // A plain handle has no fields, but `repeat(child("blocks"), ...)` destroys one just after a result that is dropped.
  if (role != HandleRole::plain || node.copy_count == 0) keep_lost(node, /*keeps_all=*/role != HandleRole::plain);
}

void note_branch_handle_destroyed(Branch& branch, const nn::Module& handle, bool was_member) {
  if (was_member && !is_on_stack(&handle)) branch.was_in_container = true;
  const std::shared_ptr<ModuleNode> owner = branch.owner.lock();
  if (!owner || !branch.node || !branch.handles.empty()) return;
  if (branch.was_in_container) branch.lost_in = note_loss(*owner);
  if (was_member && (!is_on_stack(&handle) || !is_in_use(*branch.node))) watch_for_stand_in(branch, handle);
}

bool is_in_doubt(const TreeLeaf& leaf, const ModuleNode& owner) {
  if (!leaf.is_lost() || !leaf.tensor().defined()) return false;
  return has_tensor_in_container(owner) || (!leaf.has_members() && may_belong_to_struct(owner));
}

bool is_in_doubt(const Branch& branch, const ModuleNode& owner) {
  return is_lost(branch, owner) && (may_belong_to_struct(owner) || has_neighbour(branch, owner));
}

void remove_lost(ModuleNode& owner, const std::string& name) {
  const std::lock_guard lock(members_mutex());
  std::erase_if(owner.leaves, [&](const auto& leaf) { return leaf->name == name && leaf->is_lost(); });
  const auto is_emptied = [](const ModuleNode& list) {
    const auto was_lost = [](const auto& element) { return element->lost_in != 0; };
    return list.leaves.empty() && !list.branches.empty() && !is_in_use(list) &&
           std::ranges::any_of(list.branches, was_lost);
  };
  const auto found = std::ranges::find_if(owner.branches, [&](const auto& branch) {
    if (branch->name != name || !branch->handles.empty()) return false;
    return branch->node ? is_lost(*branch, owner) || is_emptied(*branch->node) : branch->lost_in != 0;
  });
  if (found == owner.branches.end()) return;
  (*found)->detach();
  owner.branches.erase(found);
}

Branch::~Branch() {
  const std::lock_guard lock(members_mutex());
  const auto found = places().of_lost_members.find(lost_member);
  if (found != places().of_lost_members.end() && found->second == this) places().of_lost_members.erase(found);
}

void Branch::remove_if_popped() {
  const std::lock_guard lock(members_mutex());
  const std::shared_ptr<ModuleNode> parent = owner.lock();
  // A plain root may have several local containers, one of which has gone out of scope.
  const bool has_one_lifetime = !parent->parents.empty() || may_belong_to_struct(*parent);
  if (has_one_lifetime && is_lost(*this, *parent) && has_neighbour(*this, *parent)) detach();
}

bool Branch::has_stray_stand_in() const {
  const std::lock_guard lock(members_mutex());
  const std::shared_ptr<ModuleNode> other = stand_in.lock(), parent = owner.lock();
  if (!other || !parent || !handles.empty() || lost_kind.empty()) return false;
  const std::shared_ptr<ModuleNode> top = other->top();
  return !(node ? node : parent)->is_within(top.get()) && top->kind() == lost_kind;
}

}  // namespace wick::detail
