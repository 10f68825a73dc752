#pragma once

// Decides whether a member (see module_node.h) is being copied by itself or as part of a whole module.
//
//     Net other = net;        // other.weight is a member, so assigning to it changes the tree.
//     Tensor t = net.weight;  // t is not a member.
//
// Both lines run the same copy constructor of `Tensor`. C++ copies a module's `Module` base first and its fields next,
// but gives no signal when the whole copy is done. So the base's copy leaves a note with this thread. A member's copy
// belongs to the noted copy if the member is in that module's tree and one of these holds:
//
// - It is a field. The copy is then as far from its original in memory as the new base is from the old base.
// - It is in a container. Then neither the copy nor its original is on the stack, and this is the member's first copy
//   since the note was left.
//
// The notes are dropped as soon as the thread does anything else with a module.
//
// A copy operation that was written by hand may copy the base and then give a field some other tensor. So its note has
// a `PartialCopy`, from which each member is struck as it is copied. Such a note stays for as long as any is missing.

#include <functional>

#include "src/nn/module_node.h"

namespace wick::detail {

/// `*target = *source`, or the construction of `*target` from `*source`.
struct ModuleCopy {
  const nn::Module* target;
  const nn::Module* source;
  const ModuleNode* node;      ///< The source's. Like the next, it is only compared.
  const ModuleNode* old_node;  ///< What the target had, or null if it is being constructed.
  bool is_move;
  /// Runs when a member of `old_node` is let go, which shows that the target is a whole module and no mere handle.
  std::function<void()> once_whole = {};
  std::shared_ptr<PartialCopy> partial = {};  ///< Null if no member is known to be due.
};

void begin_copy(ModuleCopy copy);
void end_copies() noexcept;
/// Drops the notes that name `module`, which is being destroyed.
void end_copies_of(const nn::Module* module) noexcept;

/// Whether `object` is on this thread's stack, as a temporary or a local variable is and an element of a vector is not.
bool is_on_stack(const void* object);

/// One handle being given the value of another.
struct HandleCopy {
  const void* to;
  const void* from;
  bool overwrites_member;
};

/// Whether `copy`, whose source is a member of `owner`, is part of a copy of a whole module. `member` is the address of
/// that member's leaf or branch.
bool is_part_of_copy(const HandleCopy& copy, const ModuleNode& owner, const void* member, bool may_be_in_container);
/// Whether `copy`, whose target is a member of `owner`, is part of an assignment to a whole module.
bool is_part_of_assignment(const HandleCopy& copy, const ModuleNode& owner);
/// Whether a whole module that holds `owner` is being assigned one with another node.
bool is_being_overwritten(const ModuleNode& owner);
/// The same, but also if the other has the same node.
bool is_being_assigned(const ModuleNode& owner);
/// To call when a member of `owner` is overwritten by such an assignment, or is destroyed.
void note_member_gone(const ModuleNode& owner);

// The caller of each of these holds `members_mutex`.

/// Makes `node`, which `whole` has, wait for each member of `whole` to be copied to `target`.
std::shared_ptr<PartialCopy> expect_all_members(const nn::Module& target, ModuleNode& node, const WholeModule& whole);
/// Makes `node` wait for a sign that the fields of `target`, which had `old_node`, are assigned along with its base.
/// Returns null if `target` seems to have no fields.
std::shared_ptr<PartialCopy> expect_any_member(const nn::Module& target, ModuleNode& node, const ModuleNode& old_node);
/// To call when `handle` lets go of `node`.
void forget_partial_copy(const nn::Module& handle, ModuleNode& node);
/// Whether a struct shares `node` but runs tensors or layers of its own.
bool has_partial_copy(const ModuleNode& node);

}  // namespace wick::detail
