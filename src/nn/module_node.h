#pragma once

// The tree of names behind `nn::Module`, and how it stays in step with the C++ fields that a forward pass uses.
//
//     Tensor weight = param("weight", w);  // A member: assigning to it changes the tree.
//     Tensor copy = weight;                // Not a member: assigning to it changes only this handle.
//
// - A node may have several parents, but is never its own ancestor.
// - The handle that `param`, `buffer` or `child` returns is a *member*. Assigning to it changes the tree.
// - A copy of a member is not a member, unless it is made as part of a copy of the whole module. See module_copies.h.
// - When the last member is destroyed and exactly one copy of it is left, that copy becomes the member. This is how a
//   member gets from a temporary or a local variable into a field or a vector.
// - When a vector grows, or shifts its elements for `insert` or `erase`, each member takes its name along and leaves
//   its old place *vacated*. Such a move is recognised by its target, which is not on the stack. `std::swap` moves
//   through a variable on the stack, so in a swap the names stay where they are.
// - A member that is destroyed stays in the tree if it was a temporary or a variable. If it was in a container or an
//   `optional`, it is *lost*. lost_members.h says how the two are told apart, and what becomes of a lost member.
//
// tensor_members.cpp implements these rules for tensors, and module_members.cpp for modules.

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <wick/detail/adapters.h>
#include <wick/detail/member.h>
#include <wick/nn/module.h>

namespace wick::detail {

/// Guards what copying and destroying handles changes, since any thread may do those at any time.
std::recursive_mutex& members_mutex();

/// Rises whenever a tree has a parameter or a branch replaced or lost, so that optimizers need to look only then.
inline constinit std::atomic<uint64_t> replacement_count{0};

/// Returns a higher number each time, so that events can be put in order. The caller holds `members_mutex`.
uint64_t next_moment();

/// Notes that a member was destroyed in one copy of its module while other copies kept theirs. That is harmless if the
/// rest of that copy goes too, which is not known until later. `members_mutex` guards it.
class Gap {
 public:
  Gap() = default;
  ~Gap() { close(); }
  Gap(const Gap&) = delete;
  Gap& operator=(const Gap&) = delete;

  /// Does nothing if it is open already.
  void open(uint64_t teardown);
  void close();
  uint64_t teardown() const { return teardown_; }  ///< 0 unless it is open.
  /// Whether a copy of `owner` lives on without the member, of which `members` are left. If not, it closes.
  bool remains(const ModuleNode& owner, int64_t members);

  /// While there are any, optimizers look at their trees before each step.
  static inline constinit std::atomic<int> open_count{0};

 private:
  uint64_t teardown_ = 0;
  std::thread::id thread_;
};

class MemberLink;

/// A parameter or buffer in a node.
class TreeLeaf {
 public:
  TreeLeaf(ModuleNode& owner, std::string name, bool is_parameter, const Tensor& value);
  ~TreeLeaf();
  TreeLeaf(const TreeLeaf&) = delete;
  TreeLeaf& operator=(const TreeLeaf&) = delete;

  /// Undefined for one that its layer was built without, such as a bias, which the tree then does not list.
  const Tensor& tensor() const { return tensor_; }
  bool has_members() const;
  /// Whether it has a member, other than a local variable that was copied from a member which is gone.
  bool is_in_use() const;
  /// Whether it is in use by a member that is not known to be on the heap.
  bool may_be_field() const;
  /// Whether its member was destroyed in a container, and no copy has rightly taken over. The caller holds the lock.
  bool is_lost() const { return lost_in != 0; }
  /// Whether a vacated place of this leaf is still there and may run as something other than the tree says.
  bool is_ambiguous() const { return ambiguous_places_ > 0; }
  bool has_copies() const;   ///< The caller holds the lock.
  int member_count() const;  ///< Likewise.
  /// Gives the tree and all members `value`, which is trained if the old tensor was.
  void replace(const Tensor& value) noexcept;
  /// The same, but it leaves `value` as it is.
  void hold(const Tensor& value);
  /// Ends a loss, since the copy that was left has turned out to be the member.
  void accept_copy();

  const std::weak_ptr<ModuleNode> owner;
  const std::string name;
  const bool is_parameter;
  nn::BufferOptions options;
  uint64_t lost_in = 0;  ///< The teardown in which its member was lost, or 0. `members_mutex` guards it and the rest.
  bool may_have_been_local = false;  ///< Whether the lost member may have been a variable that was copied to a field.
  bool is_settled = false;
  bool is_suspect = false;
  Gap gap;

 private:
  friend class MemberLink;

  Tensor tensor_;
  MemberLink* members_ = nullptr;      ///< Null if no member is left.
  bool is_only_held_ = false;          ///< Whether all that its last member left behind was mere copies.
  const void* lost_member_ = nullptr;  ///< The address that its member had, if that is lost.
  std::atomic<int> ambiguous_places_ = 0;
};

/// The first member of a new leaf.
Tensor member_for(const std::shared_ptr<TreeLeaf>& leaf);
/// The leaf that `handle` is a member for, or null.
std::shared_ptr<TreeLeaf> leaf_of(const Tensor& handle);
/// Makes `handle` a member for `leaf`, in the same kind of place as the member `model` is in.
void make_member_like(Tensor& handle, const Tensor& model, const std::shared_ptr<TreeLeaf>& leaf);

/// The nodes that have `tensor` as a parameter or buffer.
std::vector<std::shared_ptr<ModuleNode>> owners_of(const Tensor& tensor);

/// A node's place in its parent.
struct Branch {
  Branch(ModuleNode& owner, std::string name, std::shared_ptr<ModuleNode> node);
  ~Branch();
  Branch(const Branch&) = delete;
  Branch& operator=(const Branch&) = delete;

  std::weak_ptr<ModuleNode> owner;
  std::string name;
  std::shared_ptr<ModuleNode> node;
  /// Stands for `node` once its member has gone on to another branch. The node is then listed only while it is in use.
  std::weak_ptr<ModuleNode> abandoned;
  std::vector<std::weak_ptr<ModuleNode>> replaced;  ///< The nodes that assignments have put others in place of.
  std::unordered_set<const nn::Module*> handles;    ///< Its members and their copies.
  const nn::Module* vacated = nullptr;              ///< The one among them that is a vacated place, if any.
  bool was_in_container = false;  ///< Whether a member has been on the heap, or was moved as into an `optional`.
  bool is_settled = false;
  bool may_have_been_local = false;            ///< As for a leaf.
  bool outlasted_constructor = false;          ///< Whether its member was still there when its struct had been built.
  bool is_outlived = false;                    ///< Whether its member was lost for certain, though a copy is left.
  uint64_t placed_at = 0;                      ///< The moment at which a copy last became its member, or 0.
  std::atomic<uint64_t> lost_in = 0;           ///< The teardown in which its member was lost, or 0.
  std::vector<const nn::Module*> lost_places;  ///< The addresses at which its members were destroyed.
  std::string lost_kind;                       ///< The `kind()` of its node at that time.
  std::weak_ptr<ModuleNode> stand_in;          ///< A node of the module that may have taken the lost member's place.
  Gap gap;

  std::shared_ptr<ModuleNode> target() const { return node ? node : abandoned.lock(); }
  /// Whether a module that was replaced here can still run, though the tree would neither save nor train it.
  bool has_stray_copy() const;
  /// Whether its member is gone, and a module of the same kind that is in no tree has taken that member's place.
  bool has_stray_stand_in() const;
  /// Takes a lost branch out of the tree if the rest of its container is still there.
  void remove_if_popped();
  /// Lets go of the node, which then no longer has the owner as a parent through this branch.
  void detach();
};

/// A copy of a whole module whose base has been copied, but not yet all of its members. It stays so only if a copy
/// operation that was written by hand leaves some out. `members_mutex` guards it.
struct PartialCopy {
  const nn::Module* target;
  /// The leaves and branches whose members are still to be copied. A null stands for any one of them.
  std::unordered_set<const void*> missing;
  std::thread::id thread = std::this_thread::get_id();
  bool is_over = false;  ///< Whether that thread has gone on to something else.
};

struct ModuleNode : std::enable_shared_from_this<ModuleNode> {
  nn::Placement placement;
  std::string description;
  std::string built_as;  ///< Such as "blocks.0.", if it was built unloaded. An error names its parameters so.
  std::atomic<bool> training = true;
  std::optional<AdapterSettings> adapter;
  std::vector<std::shared_ptr<TreeLeaf>> leaves;
  std::vector<std::shared_ptr<Branch>> branches;
  std::unordered_set<std::string> names;           ///< Of all leaves and branches, so that a new name needs no search.
  std::vector<std::weak_ptr<ModuleNode>> parents;  ///< `members_mutex` guards this and the next five.
  std::unordered_map<const nn::Module*, HandleRole> holders;  ///< Its handles that are not plain.
  int base_count = 0;                                         ///< How many of them have the role `base`.
  bool has_lost_leaves = false;                               ///< Whether it has ever had any.
  std::vector<std::shared_ptr<PartialCopy>> partial_copies;
  /// For each variable that held this whole module and was then assigned another, the moment of that.
  std::unordered_map<const nn::Module*, uint64_t> reassigned_at;
  /// Whether a variable that held this whole model was assigned another. Optimizers read it after the node is gone.
  const std::shared_ptr<std::atomic<bool>> is_overwritten = std::make_shared<std::atomic<bool>>(false);

  /// Whether this is `ancestor` or lies below it.
  bool is_within(const ModuleNode* ancestor) const;
  /// The top of its tree, by way of each node's first parent.
  std::shared_ptr<ModuleNode> top();
  /// The name of its layer, such as "Linear", or nothing if it has no description.
  std::string layer_name() const { return description.substr(0, description.find('(')); }
  /// The name of its layer, or else the names in it. Modules of one type mostly have the same kind.
  std::string kind() const;

  /// Calls `visit(node, prefix)` for this node and then all below it, with a prefix such as "blocks.0.".
  template <class Visit>
  void walk(const Visit& visit, const std::string& prefix = {}) {
    for (const std::shared_ptr<Branch>& branch : branches) {
      if (branch->lost_in != 0) branch->remove_if_popped();
    }
    visit(*this, prefix);
    for (const std::shared_ptr<Branch>& branch : branches) {
      if (const auto child = branch->target()) child->walk(visit, prefix + branch->name + ".");
    }
  }
};

struct ModuleAccess {
  static ModuleNode& node(const nn::Module& module) { return module.node(); }
  /// Adds the node of `module` to `parent`, and returns its branch there. It throws for a bad name or a cycle.
  static std::shared_ptr<Branch> add_branch(const char* op, ModuleNode& parent, const std::string& name,
                                            const nn::Module& module);
  /// Makes `module` the member for `branch`, unless it came from another branch.
  static void make_member(const nn::Module& module, const std::shared_ptr<Branch>& branch);
  /// To call when `module` gives out a member or is copied with one. Unless it is plain, it is then taken for a base.
  static void note_base(const nn::Module& module);
  /// The caller holds `members_mutex`.
  static std::vector<const nn::Module*> members_of(const Branch& branch);
  /// Null unless `handle` is the base of a `Typed` layer that has not been moved from.
  static const LayerType* type_of(const nn::Module& handle) { return handle.type_; }

 private:
  friend class nn::Module;
  friend struct Branch;
  friend void assign_whole(nn::Module& to, const WholeModule& from) noexcept;
  struct Handles;
};

/// One tensor of a tree, with every name that it has there.
struct TreeTensor {
  Tensor tensor;
  std::vector<std::string> names;
};

/// `saved` is all but the buffers that are not persistent, and `converted` all but those that keep their dtype.
enum class Leaves { parameters, buffers, saved, converted, all };

/// Throws if something may run in place of a member of `node`, which the tree would then neither save nor train.
void check_members(const char* op, const std::string& prefix, const ModuleNode& node);

/// The distinct tensors at and below `node`, in the order of their first names. It throws, in the name of `op`, if an
/// assignment has left the tree unable to list what runs.
std::vector<TreeTensor> tensors_of(const char* op, ModuleNode& node, Leaves which);

/// As `param` or `buffer`, for what a layer may be built without: an undefined `value` only keeps the name free, so
/// that a tensor which is assigned to the member later joins the tree.
Tensor optional_leaf(const nn::Module& module, const std::string& name, const Tensor& value, bool is_parameter);

}  // namespace wick::detail
