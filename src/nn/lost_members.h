#pragma once

// What becomes of a member (see module_node.h) that is destroyed while it is an element of a container.
//
// Only destructors are seen, and they are the same for `pop_back()`, for `clear()`, for a local vector that goes out of
// scope and for the end of the whole module. So each such member is marked as *lost*, and judged later:
//
// - A *teardown* is a series of destructions during which the thread does nothing else with a module. Fields are
//   destroyed before their base. So if the last base of a module goes in the same teardown, the member merely went with
//   its module, and it stays in the tree for any plain handle that is left.
// - A lost module is removed from the tree if other elements live on, as they do after `pop_back()`.
// - If a module that is in no tree has taken its place, listing the tree throws.
// - Any other loss is in doubt, and listing the tree throws until another member has the name. Plain tensors are made
//   unseen, so one may have taken a lost tensor's place, unless another member now has that address.
//
// If a copy outlives the member, a constructor may have copied a local container into a field, or a program may have
// kept what it took out of the module. The two destroy and copy the same things, so the member is lost in both:
//
//     kept = net.gains;  net.gains.clear();  // A program.
//     gains = local;     /* local ends */    // A constructor, which should write std::move(local).
//
// The copy takes over only where something shows that the member was not yet in its place in the module:
//
// - The member was on the stack, where its address rules out that it was a field; see `may_be_field_of`. For a layer,
//   which a constructor often builds in a variable, it is enough that the copy may be in the module, unless the
//   member is known to have outlasted that constructor.
// - The handle that `root` or `child` returned for the module is destroyed after the loss. That handle is the argument
//   of the constructor, which therefore was still running.
// - The member went with a struct whose move had to copy it, or a vector of layers copied it in order to grow.
//
// None of these counts once the member is *settled*: the tree was given to an optimizer, or was listed while the member
// had no copy.
//
// A member that is moved takes its name along. That is also how a vector grows, so it is never a loss. But a parameter
// that leaves a settled place in this way is *suspect* until it has had a gradient; see parameter_names.h.
//
// The caller of each of these functions holds `members_mutex`, except where it says otherwise.

#include "src/nn/module_node.h"

namespace wick::detail {

/// To call, with or without the lock, when this thread does anything with a module other than destroy it.
void end_teardown() noexcept;
/// To call when a member of `owner` is lost. It returns the teardown, or 0 if the whole module is being overwritten.
uint64_t note_loss(const ModuleNode& owner);
/// To call when a member of `owner` is destroyed while copies of the whole module still have theirs.
void note_gap(Gap& gap, const ModuleNode& owner, int64_t members_left);

/// Whether `place`, on the stack, may be inside the struct that holds `node`. A struct's size is unknown, but its
/// fields follow its base with nothing between them. So of a field and a variable, the field is always the nearer, and
/// with a `rival` this also tells whether `place` is the nearer one.
bool may_be_field_of(const ModuleNode& node, const void* place, const void* rival = nullptr);
/// Settles the members of `node`. A constructor may list its module, so listing leaves out those that have copies. It
/// takes the lock itself.
void settle(ModuleNode& node, bool waits_for_copies);

/// To call when `handle` is constructed from another.
void note_built(const nn::Module& handle, const std::shared_ptr<ModuleNode>& node);
/// To call when a handle with that role has been destroyed.
void note_handle_destroyed(ModuleNode& node, HandleRole role);
/// To call when the handle that `root` or `child` returned for `node` is destroyed.
void note_construction_over(ModuleNode& node);
/// To call as well if a destroyed handle came from `branch` and was not plain.
void note_branch_handle_destroyed(Branch& branch, const nn::Module& handle, bool was_member);
/// To call when the last member of `branch` has gone and only copies are left.
void note_outlived(Branch& branch, const nn::Module& member, bool is_moved_from);

/// Whether it is lost, and the tree cannot know what should be listed for it.
bool is_in_doubt(const Branch& branch, const ModuleNode& owner);
/// Frees `name` if it stands for a lost member, or for a list that has only lost ones. It takes the lock itself.
void remove_lost(ModuleNode& owner, const std::string& name);

}  // namespace wick::detail
