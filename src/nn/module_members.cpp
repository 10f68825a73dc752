// Modules as members: the rules of module_node.h for copying and assigning them.

#include <algorithm>
#include <string_view>

#include <wick/detail/named_state.h>

#include "src/nn/clone.h"
#include "src/nn/lost_members.h"
#include "src/nn/module_copies.h"

namespace wick {

using namespace detail;
using nn::Module;

std::recursive_mutex& detail::members_mutex() {
  static auto& mutex = *new std::recursive_mutex;  // Static modules need it to the very end.
  return mutex;
}

uint64_t detail::next_moment() {
  static constinit uint64_t moment = 0;
  return ++moment;
}

bool ModuleNode::is_within(const ModuleNode* ancestor) const {
  const std::lock_guard lock(members_mutex());
  return this == ancestor || std::any_of(parents.begin(), parents.end(), [&](const std::weak_ptr<ModuleNode>& weak) {
           const std::shared_ptr<ModuleNode> parent = weak.lock();
           return parent && parent->is_within(ancestor);
         });
}

std::shared_ptr<ModuleNode> ModuleNode::top() {
  const std::lock_guard lock(members_mutex());
  for (const std::weak_ptr<ModuleNode>& weak : parents) {
    if (const std::shared_ptr<ModuleNode> parent = weak.lock()) return parent->top();
  }
  return shared_from_this();
}

std::string ModuleNode::kind() const {
  if (!description.empty()) return layer_name();
  std::string kind;
  for (const std::shared_ptr<TreeLeaf>& leaf : leaves) kind += "." + leaf->name;
  for (const std::shared_ptr<Branch>& branch : branches) kind += "." + branch->name;
  return kind;
}

namespace {

/// Whether `caller` is a constructor of the struct whose name is in `signature`, as in "[with Whole = models::Net;
/// ...]".
bool is_constructor(std::string_view caller, std::string_view signature) {
  caller = caller.substr(0, caller.find('<'));
  const size_t start = signature.find("Whole = ");
  if (caller.empty() || start == signature.npos) return false;
  for (size_t at = signature.find(caller, start); at != signature.npos; at = signature.find(caller, at + 1)) {
    const std::string_view after = signature.substr(at + caller.size(), 1);
    const bool starts_name = signature[at - 1] == ' ' || signature[at - 1] == ':';
    if (starts_name && after.find_first_of(";,]<") == 0) return true;
  }
  return false;
}

void replace_node(Branch& branch, const std::shared_ptr<ModuleNode>& node) {
  if (const std::shared_ptr<ModuleNode> old = branch.target()) {
    std::erase_if(branch.replaced, [](const auto& weak) { return weak.expired(); });
    branch.replaced.push_back(old);
    branch.detach();
  }
  node->parents.push_back(branch.owner);
  branch.node = node;
}

void abandon_node(Branch& branch) {
  if (!branch.node) return;
  ++replacement_count;
  branch.abandoned = std::exchange(branch.node, nullptr);
}

}  // namespace

/// The caller of each of these holds `members_mutex`.
struct ModuleAccess::Handles {
  /// Null if the handle came from no tree, or from one that is gone.
  static std::shared_ptr<ModuleNode> owner_of(const Module& handle) {
    return handle.branch_ ? handle.branch_->owner.lock() : nullptr;
  }

  /// Sets the role of `handle`, and keeps the counts of its node.
  static void set_role(const Module& handle, HandleRole role) {
    ModuleNode& node = *handle.node_;
    node.holders.erase(&handle);
    if (role != HandleRole::plain) node.holders.emplace(&handle, role);
    node.base_count += int{role == HandleRole::base} - int{handle.role_ == HandleRole::base};
    handle.role_ = role;
  }

  /// The role of a handle that is not plain and has just been given the node of another.
  static HandleRole role_after(const Module* moved) {
    return moved != nullptr && moved->role_ == HandleRole::base ? HandleRole::base : HandleRole::copy;
  }

  static void join(const Module& handle, const std::shared_ptr<Branch>& branch, bool is_member) {
    handle.branch_ = branch;
    handle.is_member_ = is_member;
    if (branch) branch->handles.insert(&handle);
  }

  /// Returns the branch that the handle had. `is_whole` says that a struct is taken out of its place.
  static std::shared_ptr<Branch> leave(const Module& handle, bool leaves_heir = true, bool is_whole = false) {
    std::shared_ptr<Branch> branch = std::exchange(handle.branch_, nullptr);
    const bool was_member = std::exchange(handle.is_member_, false);
    if (!branch) return branch;
    std::unordered_set<const Module*>& others = branch->handles;
    others.erase(&handle);
    const bool was_vacated = branch->vacated == &handle;
    if (was_vacated) branch->vacated = nullptr;
    if (!was_member || !leaves_heir) return branch;
    const std::shared_ptr<ModuleNode> owner = branch->owner.lock();
    if (owner && is_whole && !was_vacated && std::ranges::any_of(others, &Module::is_member_))
      note_gap(branch->gap, *owner, std::ranges::count_if(others, &Module::is_member_));
    if (std::ranges::none_of(others, &Module::is_member_) && !others.empty()) {
      if (is_whole) note_outlived(*branch, handle, handle.is_moved_from_);
      if (others.size() == 1 && (*others.begin())->node_ == branch->target()) (*others.begin())->is_member_ = true;
      branch->placed_at = next_moment();
    }
    if (owner) note_member_gone(*owner);
    return branch;
  }

  static bool is_copied_with_owner(const Module& to, const Module& from) {
    const std::shared_ptr<ModuleNode> owner = owner_of(from);
    const HandleCopy copy{&to, &from, to.is_member_ && owner_of(to)};
    return owner && from.is_member_ && is_part_of_copy(copy, *owner, from.branch_.get(), /*may_be_in_container=*/true);
  }

  /// Gives `to`, which has no branch, that of `from`.
  static void share_branch(Module& to, const Module& from, Module* moved, bool is_member) {
    const bool is_relocation = moved != nullptr && moved->is_member_ && !is_on_stack(&to);
    join(to, from.branch_, is_member || is_relocation);
    to.is_moved_from_ = false;
    if (is_relocation) {
      to.branch_->vacated = moved;
      to.branch_->lost_in = 0;
      to.branch_->placed_at = next_moment();
    }
    if (moved == nullptr || is_member) return;
    moved->is_moved_from_ = true;
    if (!moved->is_member_) leave(*moved);
  }

  /// `moved` is `from` again if that is being moved, and else null. `whole` is null unless the copy is written by hand.
  static void construct(Module& to, const Module& from, Module* moved, const WholeModule* whole = nullptr) {
    end_teardown();
    if (Cloner* cloner = Cloner::active(); cloner != nullptr && moved == nullptr && !cloner->has_made(*from.node_)) {
      to.node_ = cloner->twin_for_handle(from, *from.node_);
      set_role(to, role_after(&from));
      const std::shared_ptr<Branch> branch = cloner->twin_of(from.branch_.get());
      return join(to, branch, branch && from.is_member_);
    }
    set_role(to, role_after(moved));
    const bool is_member = is_copied_with_owner(to, from);
    const bool is_built = !to.node_->description.empty() || !to.node_->names.empty();
    if (moved != nullptr && from.is_member_ && !is_member && is_built) from.branch_->was_in_container = true;
    share_branch(to, from, moved, is_member);
    note_built(to, to.node_);
    ModuleCopy copy{&to, &from, to.node_.get(), nullptr, moved != nullptr};
    if (whole != nullptr) copy.partial = expect_all_members(to, *to.node_, *whole);
    begin_copy(std::move(copy));
  }

  static void assign_whole(Module& to, const WholeModule& whole) {
    if (to.role_ == HandleRole::plain) {
      Module handle(whole.base.node_);
      return assign(to, handle, &handle);
    }
    const bool is_move = whole.is_moved && to.role_ == HandleRole::base;
    assign(to, whole.base, is_move ? &const_cast<Module&>(whole.base) : nullptr, &whole);
  }

  /// Gives `to` the node of `from`, and returns the members that must follow it, if any are known.
  static std::shared_ptr<PartialCopy> take_node(Module& to, const Module& from, const Module* moved,
                                                const WholeModule* whole) {
    const HandleRole role = to.role_;
    to.is_origin_ = false;
    forget_partial_copy(to, *to.node_);
    set_role(to, HandleRole::plain);
    const std::shared_ptr<ModuleNode> old = std::exchange(to.node_, from.node_);
    if (role != HandleRole::plain) set_role(to, role_after(moved));
    if (role != HandleRole::base || old == to.node_ || old->kind() != to.node_->kind()) return nullptr;
    if (whole != nullptr) return expect_all_members(to, *to.node_, *whole);
    return old->description.empty() ? expect_any_member(to, *to.node_, *old) : nullptr;
  }

  static void assign(Module& to, const Module& from, Module* moved, const WholeModule* whole = nullptr) {
    end_teardown();
    const std::shared_ptr<ModuleNode> old_node = to.node_, owner = owner_of(to);
    ModuleCopy copy{&to, &from, from.node_.get(), old_node.get(), moved != nullptr};
    const bool was_base = to.role_ == HandleRole::base;
    copy.partial = take_node(to, from, moved, whole);
    const bool stays_member = is_copied_with_owner(to, from);
    const bool is_refill =
        owner && to.branch_->vacated == &to && to.branch_->handles.size() > 1 && has_own_branch(from, *owner);
    if (!to.is_member_ || !owner || stays_member || is_refill || is_part_of_assignment({&to, &from, true}, *owner) ||
        owner->is_within(to.node_.get())) {
      leave(to);
      share_branch(to, from, moved, stays_member);
      if (old_node->parents.empty() && old_node != to.node_) {
        copy.once_whole = [flag = old_node->is_overwritten] { *flag = true, ++replacement_count; };
        if (old_node.use_count() == 1) std::exchange(copy.once_whole, nullptr)();  // No member will be left to tell.
      }
    } else if (moved != nullptr && !to.is_moved_from_ && has_own_branch(from, *owner) && from.branch_ != to.branch_) {
      // `layer = Linear{child("b"), ...}` makes `layer` the member for "b", whatever it was before.
      const bool is_erased = was_base && !is_on_stack(&to);
      const std::shared_ptr<Branch> branch = leave(to, /*leaves_heir=*/true, is_erased);
      branch->is_outlived |= is_erased;
      branch->may_have_been_local = false;
      copy.once_whole = [branch] { abandon_node(*branch); };
      share_branch(to, from, moved, /*is_member=*/from.is_member_);
    } else if (to.node_ != to.branch_->target()) {
      if (moved != nullptr) moved->is_moved_from_ = true;
      copy.once_whole = [&to, branch = leave(to, /*leaves_heir=*/false)] {
        const std::lock_guard lock(members_mutex());
        replace_node(*branch, to.node_);
        leave(to);
        join(to, branch, /*is_member=*/true);
      };
    }
    to.is_moved_from_ = false;
    if (to.branch_ && to.branch_->vacated == &to) to.branch_->vacated = nullptr;
    to.node_->reassigned_at.erase(&to);
    if (old_node != to.node_) note_reassigned_once_whole(copy, old_node);
    // The sign that the fields follow comes from a member of the old node, which must live until then.
    if (copy.partial && whole == nullptr) copy.once_whole = [old_node, then = std::move(copy.once_whole)] { then(); };

    // A plain `Module` variable that moves from one branch to the next must leave the tree alone. So the tree changes
    // only once the target proves to be a whole module. A layer is one, and an empty node has nothing to lose.
    const bool is_empty = old_node->leaves.empty() && old_node->branches.empty();
    if (copy.once_whole && (!old_node->description.empty() || is_empty)) std::exchange(copy.once_whole, nullptr)();
    begin_copy(std::move(copy));
  }

  static void note_reassigned_once_whole(ModuleCopy& copy, const std::weak_ptr<ModuleNode>& old) {
    copy.once_whole = [old, variable = copy.target, then = std::move(copy.once_whole)] {
      const std::lock_guard lock(members_mutex());
      if (const std::shared_ptr<ModuleNode> node = old.lock()) node->reassigned_at[variable] = next_moment();
      if (then) then();
    };
  }

  /// Whether `handle` has a place of its own in the tree of `node`.
  static bool has_own_branch(const Module& handle, ModuleNode& node) {
    const std::shared_ptr<ModuleNode> owner = owner_of(handle);
    return owner && handle.branch_->target() == handle.node_ && owner->top() == node.top();
  }

  static bool disagrees(const Module& handle) { return handle.is_member_ && handle.node_ != handle.branch_->target(); }
};

void ModuleAccess::make_member(const Module& module, const std::shared_ptr<Branch>& branch) {
  const std::lock_guard lock(members_mutex());
  if (Handles::owner_of(module)) return;
  Handles::leave(module);
  Handles::join(module, branch, /*is_member=*/true);
}

void ModuleAccess::note_base(const Module& module) {
  const std::lock_guard lock(members_mutex());
  if (module.role_ == HandleRole::copy) Handles::set_role(module, HandleRole::base);
}

std::vector<const Module*> ModuleAccess::members_of(const Branch& branch) {
  std::vector<const Module*> members(branch.handles.begin(), branch.handles.end());
  std::erase_if(members, [](const Module* handle) { return !handle->is_member_; });
  return members;
}

void detail::assign_whole(Module& to, const WholeModule& from) noexcept {
  if (&to == &from.base) return;
  const std::lock_guard lock(members_mutex());
  ModuleAccess::Handles::assign_whole(to, from);
}

Branch::Branch(ModuleNode& owner, std::string name, std::shared_ptr<ModuleNode> node)
    : owner(owner.weak_from_this()), name(std::move(name)), node(std::move(node)) {}

void Branch::detach() {
  const std::lock_guard lock(members_mutex());
  const std::shared_ptr<ModuleNode> old = target();
  if (!old) return;
  ++replacement_count;
  const auto is_owner = [own = owner.lock()](const auto& parent) { return parent.lock() == own; };
  const auto found = std::ranges::find_if(old->parents, is_owner);
  if (found != old->parents.end()) old->parents.erase(found);
  node = nullptr;
  abandoned.reset();
}

bool Branch::has_stray_copy() const {
  if (replaced.empty()) return false;
  const std::lock_guard lock(members_mutex());
  const auto is_in_no_tree = [](const std::weak_ptr<ModuleNode>& weak) {
    const std::shared_ptr<ModuleNode> old = weak.lock();
    return old && old->top() == old;
  };
  const auto disagrees = [](const Module* handle) { return ModuleAccess::Handles::disagrees(*handle); };
  return std::any_of(replaced.begin(), replaced.end(), is_in_no_tree) ||
         std::any_of(handles.begin(), handles.end(), disagrees);
}

Module::Module(const Module& other) noexcept : node_(other.node_) {
  const std::lock_guard lock(members_mutex());
  ModuleAccess::Handles::construct(*this, other, nullptr);
}

// NOLINTNEXTLINE(performance-move-constructor-init): no handle is ever empty
Module::Module(Module&& other) noexcept : node_(other.node_) {
  const std::lock_guard lock(members_mutex());
  ModuleAccess::Handles::construct(*this, other, &other);
}

Module::Module(const WholeModule& whole, Caller caller, const char* signature) noexcept : node_(whole.base.node_) {
  const bool is_by_hand = is_constructor(caller.name, signature);
  Module* moved = is_by_hand && whole.is_moved ? &const_cast<Module&>(whole.base) : nullptr;
  const std::lock_guard lock(members_mutex());
  ModuleAccess::Handles::construct(*this, whole.base, moved, is_by_hand ? &whole : nullptr);
}

Module& Module::operator=(const Module& other) noexcept {
  if (this == &other) return *this;
  const std::lock_guard lock(members_mutex());
  ModuleAccess::Handles::assign(*this, other, nullptr);
  return *this;
}

Module& Module::operator=(Module&& other) noexcept {
  if (this == &other) return *this;
  const std::lock_guard lock(members_mutex());
  ModuleAccess::Handles::assign(*this, other, &other);
  return *this;
}

Module::~Module() {
  end_copies_of(this);
  std::shared_ptr<Branch> branch;  // It is freed after the lock is.
  const std::lock_guard lock(members_mutex());
  const bool was_member = is_member_;
  const HandleRole role = role_;
  branch = ModuleAccess::Handles::leave(*this, /*leaves_heir=*/true, /*is_whole=*/role == HandleRole::base);
  ModuleAccess::Handles::set_role(*this, HandleRole::plain);
  forget_partial_copy(*this, *node_);
  note_handle_destroyed(*node_, role);
  if (is_origin_) note_construction_over(*node_);
  if (branch && role != HandleRole::plain) note_branch_handle_destroyed(*branch, *this, was_member);
}

std::function<bool()> detail::watch_for_reassignment(const Module& module) {
  const std::lock_guard lock(members_mutex());
  return [node = ModuleAccess::node(module).shared_from_this(), variable = &module, since = next_moment()] {
    const std::lock_guard inner_lock(members_mutex());
    const auto found = node->reassigned_at.find(variable);
    return found != node->reassigned_at.end() && found->second > since;
  };
}

ModuleNode& Module::node() const {
  end_copies();
  end_teardown();
  return *node_;
}

}  // namespace wick
