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
  return !node.holders.empty() || std::ranges::any_of(node.parents, [](const auto& weak) {
    const std::shared_ptr<ModuleNode> parent = weak.lock();
    return parent && may_belong_to_struct(*parent);
  });
}

/// How many copies there are of the struct that holds the members of `node`.
int struct_count(const ModuleNode& node) {
  const std::shared_ptr<ModuleNode> parent =
      node.base_count > 0 || node.parents.empty() ? nullptr : node.parents[0].lock();
  return parent ? struct_count(*parent) : node.base_count;
}

/// Whether anything at or below `node` can still run. A handle may go while what was built on it stays.
bool is_in_use(const ModuleNode& node) {
  return std::ranges::any_of(node.leaves, &TreeLeaf::is_in_use) ||
         std::ranges::any_of(node.branches, [](const auto& branch) {
           return !branch->handles.empty() || (branch->node && is_in_use(*branch->node));
         });
}

bool is_lost(const Branch& branch, const ModuleNode& owner) {
  if (branch.lost_in == 0 || !branch.node || !branch.handles.empty()) return false;
  // Elements that cannot be moved are copied to close a gap, which leaves the last one with two names.
  const auto is_owner = [&](const auto& parent) { return parent.lock().get() == &owner; };
  return std::ranges::count_if(branch.node->parents, is_owner) > 1 || !is_in_use(*branch.node);
}

/// Whether `branch` may be in the container that `lost` was in.
bool is_neighbour(const Branch& branch, const Branch& lost) {
  const auto is_element = [&](const void* member) { return branch.was_in_container || !is_on_stack(member); };
  return lost.was_in_container && lost.node && branch.node && branch.node->layer_name() == lost.node->layer_name() &&
         std::ranges::any_of(ModuleAccess::members_of(branch), is_element);
}

/// Whether its member is lost and a copy is left.
bool is_outlived(const Branch& branch) {
  return branch.is_outlived && branch.lost_in != 0 && !branch.handles.empty() && branch.target();
}

/// Whether a new layer is on its way from the stack into a container, which may copy the others in order to grow.
bool is_adding_element(const ModuleNode& owner, const Branch& other_than) {
  if (owner.branches.empty() || owner.branches.back().get() == &other_than) return false;
  const Branch& newest = *owner.branches.back();
  return std::ranges::any_of(ModuleAccess::members_of(newest), is_on_stack) &&
         !std::ranges::all_of(newest.handles, is_on_stack);
}

/// Calls `visit` with each leaf and each branch at and below `node`.
template <class Visit>
void for_each_member(ModuleNode& node, const Visit& visit) {
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) visit(*leaf);
  for (const std::shared_ptr<Branch>& branch : node.branches) {
    visit(*branch);
    if (branch->node) for_each_member(*branch->node, visit);
  }
}

/// Ends a loss if the member may have been a local variable, whose copy then is the one in the module.
void accept_copy_of_local(TreeLeaf& leaf) {
  if (leaf.is_lost() && leaf.may_have_been_local) leaf.accept_copy();
}

void accept_copy_of_local(Branch& branch) {
  if (branch.may_have_been_local && is_outlived(branch)) branch.lost_in = 0;
}

void stop_watching(Branch& branch) {
  for (const nn::Module* place : std::exchange(branch.lost_places, {})) {
    const auto found = places().of_lost_members.find(place);
    if (found != places().of_lost_members.end() && found->second == &branch) places().of_lost_members.erase(found);
  }
}

void watch_for_stand_in(Branch& branch, const nn::Module& member) {
  if (branch.has_stray_stand_in()) return;
  branch.lost_places.push_back(&member);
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

void note_gap(Gap& gap, const ModuleNode& owner, int64_t members_left) {
  // A gap that is none must not stay open, or a copy that another thread is still making would later seem to confirm
  // it.
  if (is_being_assigned(owner) || members_left >= struct_count(owner)) return;
  if (teardown == 0) teardown = next_moment();
  gap.open(teardown);
}

void Gap::open(uint64_t in_teardown) {
  if (teardown_ != 0) return;
  teardown_ = in_teardown;
  thread_ = std::this_thread::get_id();
  ++open_count;
}

void Gap::close() {
  if (std::exchange(teardown_, 0) != 0) --open_count;
}

bool Gap::remains(const ModuleNode& owner, int64_t members) {
  // Another thread may be in the middle of destroying a whole copy.
  if (teardown_ == 0 || thread_ != std::this_thread::get_id()) return false;
  if (members > 0 && members < struct_count(owner)) return true;
  close();
  return false;
}

bool may_be_field_of(const ModuleNode& node, const void* place, const void* rival) {
  if (node.holders.empty()) {
    return std::ranges::any_of(node.parents, [&](const auto& weak) {
      const std::shared_ptr<ModuleNode> parent = weak.lock();
      return parent && may_be_field_of(*parent, place, rival);
    });
  }
  return std::ranges::any_of(node.holders, [&](const auto& holder) {
    // The distance to what lies before the base wraps around, and so is the greatest.
    const auto distance = [&](const void* to) {
      return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(holder.first);
    };
    return (node.base_count == 0 || holder.second == HandleRole::base) && is_on_stack(holder.first) &&
           distance(place) < std::min(distance(rival), distance(nullptr));
  });
}

void settle(ModuleNode& node, bool waits_for_copies) {
  const std::lock_guard lock(members_mutex());
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves)
    leaf->is_settled |= !waits_for_copies || !leaf->has_copies();
  for (const std::shared_ptr<Branch>& branch : node.branches) {
    branch->is_settled |= !waits_for_copies || ModuleAccess::members_of(*branch).size() == branch->handles.size();
    if (branch->handles.empty() || branch->has_stray_stand_in() || is_outlived(*branch)) continue;
    stop_watching(*branch);
    branch->stand_in.reset();
    branch->lost_in = 0;
  }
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
  if (role != HandleRole::plain && node.holders.empty()) {  // Nothing runs in the place of what went with its module.
    for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) leaf->is_suspect &= leaf->has_members();
  }
  if (teardown == 0) return;
  // A plain handle has no fields, but `repeat(child("blocks"), ...)` destroys one just after a result that is dropped.
  const bool is_last =
      node.base_count == 0 && (role != HandleRole::plain || (node.holders.empty() && !is_in_use(node)));
  if (!is_last && role != HandleRole::base) return;
  for_each_member(node, [&](auto& member) {
    if (member.gap.teardown() == teardown) member.gap.close();
    if (member.lost_in != teardown) return;
    if (is_last) {
      member.lost_in = 0;
    } else {
      accept_copy_of_local(member);  // Moving a struct copies its const containers.
    }
  });
}

void note_construction_over(ModuleNode& node) {
  for_each_member(node, [](auto& member) { accept_copy_of_local(member); });
  if (node.base_count == 0) return;
  for (const std::shared_ptr<Branch>& branch : node.branches) branch->outlasted_constructor = !branch->handles.empty();
}

void note_outlived(Branch& branch, const nn::Module& member, bool is_moved_from) {
  const std::shared_ptr<ModuleNode> owner = branch.owner.lock();
  if (!owner || !branch.node) return;
  const bool is_element = !is_on_stack(&member);
  const bool may_be_placed = is_element || may_be_field_of(*owner, &member);
  if (may_be_placed) watch_for_stand_in(branch, member);
  const auto is_ruled_out = [&](const nn::Module* copy) {
    return is_on_stack(copy) && (is_element || may_be_field_of(*owner, &member, copy));
  };
  const bool is_settled = std::exchange(branch.is_settled, false) && !is_moved_from;
  const bool was_field = std::exchange(branch.outlasted_constructor, false) && !is_element && may_be_placed &&
                         !is_moved_from && std::ranges::none_of(branch.handles, is_on_stack);
  const bool is_certain = was_field || (is_settled && (may_be_placed || branch.was_in_container)) ||
                          std::ranges::all_of(branch.handles, is_ruled_out);
  branch.may_have_been_local = !is_certain && is_element && !is_moved_from && !is_adding_element(*owner, branch);
  branch.is_outlived = is_certain || branch.may_have_been_local;
  branch.lost_in = branch.is_outlived ? note_loss(*owner) : 0;
}

void note_branch_handle_destroyed(Branch& branch, const nn::Module& handle, bool was_member) {
  if (was_member && !is_on_stack(&handle)) branch.was_in_container = true;
  const std::shared_ptr<ModuleNode> owner = branch.owner.lock();
  if (!owner || !branch.node || !branch.handles.empty()) return;
  if (was_member && (!is_on_stack(&handle) || !is_in_use(*branch.node))) watch_for_stand_in(branch, handle);
  const bool was_field = (branch.placed_at != 0 || branch.is_settled) && may_be_field_of(*owner, &handle);
  if (branch.was_in_container || was_field) branch.lost_in = note_loss(*owner);
}

bool is_in_doubt(const Branch& branch, const ModuleNode& owner) {
  return is_lost(branch, owner) || is_outlived(branch);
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
    if (branch->name != name) return false;
    if (!branch->handles.empty()) return is_outlived(*branch);
    return branch->node ? is_lost(*branch, owner) || is_emptied(*branch->node) : branch->lost_in != 0;
  });
  if (found == owner.branches.end()) return;
  (*found)->detach();
  (*found)->owner.reset();
  owner.branches.erase(found);
}

Branch::~Branch() {
  const std::lock_guard lock(members_mutex());
  stop_watching(*this);
}

void Branch::remove_if_popped() {
  const std::lock_guard lock(members_mutex());
  const std::shared_ptr<ModuleNode> parent = owner.lock();
  // A plain root may have several local containers, one of which has gone out of scope.
  const bool has_one_lifetime = !parent->parents.empty() || may_belong_to_struct(*parent);
  const auto is_left = [&](const auto& other) { return is_neighbour(*other, *this); };
  if (has_one_lifetime && is_lost(*this, *parent) && std::ranges::any_of(parent->branches, is_left)) detach();
}

bool Branch::has_stray_stand_in() const {
  const std::lock_guard lock(members_mutex());
  const std::shared_ptr<ModuleNode> other = stand_in.lock(), parent = owner.lock();
  if (!other || !parent || lost_kind.empty()) return false;
  const std::shared_ptr<ModuleNode> top = other->top();
  const auto may_be_in_place = [&](const auto& holder) {
    return !is_on_stack(holder.first) || std::ranges::count(lost_places, holder.first) > 0;
  };
  return !(node ? node : parent)->is_within(top.get()) && top->kind() == lost_kind &&
         std::ranges::any_of(top->holders, may_be_in_place);
}

}  // namespace wick::detail
