#include "src/nn/module_copies.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <unordered_map>

namespace wick::detail {
namespace {

struct Note : ModuleCopy {
  uint64_t serial;
};

struct Notes {
  /// A large model leaves a note for each layer, but only those of the modules still being copied matter.
  static constexpr size_t capacity = 64;

  std::vector<Note> list;
  std::unordered_map<const void*, uint64_t> copied_at;  ///< For each member that was copied, `count` at that time.
  uint64_t count = 0;
};

// Static modules outlive the thread's destructors, so these two have none.
constinit thread_local Notes* open_notes = nullptr;
constinit thread_local bool has_thread_ended = false;

Notes* notes_of_thread() {
  struct Owner : Notes {
    ~Owner() {
      end_copies();
      open_notes = nullptr;
      is_copying_modules = false;
      has_thread_ended = true;
    }
  };
  if (has_thread_ended) return nullptr;
  thread_local Owner notes;
  return &notes;
}

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

/// In a program that is built with AddressSanitizer, local variables may lie in frames that it keeps on the heap.
bool is_in_sanitizer_frame(const void* object) {
  static auto* const stack_of_thread =
      reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "__asan_get_current_fake_stack"));
  static auto* const frame_of = reinterpret_cast<void* (*)(void*, const void*, void**, void**)>(
      dlsym(RTLD_DEFAULT, "__asan_addr_is_in_fake_stack"));
  return stack_of_thread != nullptr && frame_of != nullptr &&
         frame_of(stack_of_thread(), object, nullptr, nullptr) != nullptr;
}

bool is_field(const HandleCopy& copy, const Note& note) {
  return address_of(copy.to) - address_of(copy.from) == address_of(note.target) - address_of(note.source);
}

bool has_member_in(const Branch& branch, const void* start, size_t bytes) {
  return std::ranges::any_of(ModuleAccess::members_of(branch),
                             [&](const void* member) { return address_of(member) - address_of(start) < bytes; });
}

bool lacks_members(const Note& note) {
  if (!note.partial) return false;
  const std::lock_guard lock(members_mutex());
  return !note.partial->missing.empty();
}

void strike(const Note& note, const void* member) {
  if (!note.partial) return;
  const std::lock_guard lock(members_mutex());
  note.partial->missing.erase(member);
}

/// Adds the members that a copy of `whole` must have. `is_below` says that `node` has no member of its own, as the list
/// that `repeat` fills has none. A move takes a container along without touching its elements.
void add_members(std::unordered_set<const void*>& members, const ModuleNode& node, const WholeModule& whole,
                 bool is_below) {
  for (const std::shared_ptr<TreeLeaf>& leaf : node.leaves) {
    if (whole.is_moved ? leaf->may_be_field() : leaf->is_in_use()) members.insert(leaf.get());
  }
  for (const std::shared_ptr<Branch>& branch : node.branches) {
    if (!ModuleAccess::members_of(*branch).empty()) {
      // Any other member may be behind a pointer that the copy shares.
      const bool is_due = has_member_in(*branch, whole.address, whole.bytes) || (is_below && !whole.is_moved);
      if (is_due) members.insert(branch.get());
    } else if (branch->node && branch->node->holders.empty()) {
      add_members(members, *branch->node, whole, /*is_below=*/true);
    }
  }
}

std::shared_ptr<PartialCopy> expect(const nn::Module& target, ModuleNode& node,
                                    std::unordered_set<const void*> members) {
  if (members.empty() || has_thread_ended) return nullptr;
  ++replacement_count;
  std::erase_if(node.partial_copies, [](const auto& partial) { return partial->missing.empty(); });
  return node.partial_copies.emplace_back(std::make_shared<PartialCopy>(PartialCopy{&target, std::move(members)}));
}

}  // namespace

bool is_on_stack(const void* object) {
  thread_local const std::pair<uintptr_t, size_t> stack = [] {
    void* lowest = nullptr;
    size_t bytes = 0;
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &bytes);
      pthread_attr_destroy(&attributes);
    }
    return std::pair(address_of(lowest), bytes);
  }();
  if (is_in_sanitizer_frame(object)) return true;
  // With no limit on its size, the main thread's stack is said to reach down to the heap.
  return address_of(object) - stack.first < stack.second && address_of(object) > address_of(__builtin_frame_address(0));
}

void begin_copy(ModuleCopy copy) {
  if (open_notes == nullptr) open_notes = notes_of_thread();
  if (open_notes == nullptr) return;
  is_copying_modules = true;
  std::vector<Note>& list = open_notes->list;
  if (list.size() >= Notes::capacity) {
    const auto older_half = list.begin() + std::ssize(list) / 2;
    const auto is_finished = [&](const Note& note) {
      return (note.node == copy.node || !copy.node->is_within(note.node)) && !lacks_members(note);
    };
    list.erase(std::remove_if(list.begin(), older_half, is_finished), older_half);
  }
  list.push_back({std::move(copy), ++open_notes->count});
}

void end_copies() noexcept {
  Notes* notes = open_notes;
  if (notes == nullptr) return;
  std::erase_if(notes->list, [](const Note& note) {
    if (!note.partial) return true;
    const std::lock_guard lock(members_mutex());
    note.partial->is_over = true;
    return note.partial->missing.empty() || note.partial->missing.contains(nullptr);
  });
  if (!notes->copied_at.empty()) notes->copied_at = decltype(notes->copied_at)();
  if (!notes->list.empty()) return;
  open_notes = nullptr;
  is_copying_modules = false;
}

void end_copies_of(const nn::Module* module) noexcept {
  if (open_notes == nullptr) return;
  std::erase_if(open_notes->list, [&](const Note& note) { return note.target == module || note.source == module; });
  if (open_notes->list.empty()) end_copies();
}

bool is_part_of_copy(const HandleCopy& copy, const ModuleNode& owner, const void* member, bool may_be_in_container) {
  if (open_notes == nullptr) return false;
  const std::vector<Note>& list = open_notes->list;
  const auto note = std::find_if(list.rbegin(), list.rend(), [&](const Note& n) { return owner.is_within(n.node); });
  if (note == list.rend() || (copy.overwrites_member && note->old_node == nullptr)) return false;
  const bool is_first =
      may_be_in_container && std::exchange(open_notes->copied_at[member], open_notes->count) < note->serial;
  if (!is_field(copy, *note)) {
    // Moving a container moves none of its elements, and a layer that is really being copied has a note of its own.
    if (note->is_move || (!owner.description.empty() && &owner != note->node)) return false;
    if (!is_first || is_on_stack(copy.to) || is_on_stack(copy.from)) return false;
  }
  strike(*note, member);
  ModuleAccess::note_base(*note->target);
  ModuleAccess::note_base(*note->source);
  return true;
}

bool is_part_of_assignment(const HandleCopy& copy, const ModuleNode& owner) {
  return open_notes != nullptr && std::any_of(open_notes->list.begin(), open_notes->list.end(), [&](const Note& note) {
           return is_field(copy, note) && owner.is_within(note.old_node);
         });
}

bool is_being_overwritten(const ModuleNode& owner) {
  return open_notes != nullptr && std::ranges::any_of(open_notes->list, [&](const Note& note) {
           return note.old_node != nullptr && note.old_node != note.node && owner.is_within(note.old_node);
         });
}

bool is_being_assigned(const ModuleNode& owner) {
  return open_notes != nullptr && std::ranges::any_of(open_notes->list, [&](const Note& note) {
           return note.old_node != nullptr && owner.is_within(note.old_node);
         });
}

void note_member_gone(const ModuleNode& owner) {
  if (open_notes == nullptr) return;
  std::vector<std::function<void()>> actions;  // They run last, since they may drop notes.
  for (Note& note : open_notes->list) {
    if ((!note.once_whole && !note.partial) || !owner.is_within(note.old_node)) continue;
    strike(note, nullptr);
    if (note.once_whole) actions.push_back(std::exchange(note.once_whole, nullptr));
  }
  for (const std::function<void()>& action : actions) action();
}

std::shared_ptr<PartialCopy> expect_all_members(const nn::Module& target, ModuleNode& node, const WholeModule& whole) {
  std::unordered_set<const void*> members;
  add_members(members, node, whole, /*is_below=*/false);
  return expect(target, node, std::move(members));
}

std::shared_ptr<PartialCopy> expect_any_member(const nn::Module& target, ModuleNode& node, const ModuleNode& old_node) {
  constexpr size_t first_fields = 256;  // The size of the struct is not known, so only this many bytes of it count.
  const auto has_field = [&](const auto& branch) { return has_member_in(*branch, &target, first_fields); };
  if (std::ranges::none_of(old_node.leaves, &TreeLeaf::may_be_field) &&
      std::ranges::none_of(old_node.branches, has_field)) {
    return nullptr;
  }
  return expect(target, node, {nullptr});
}

void forget_partial_copy(const nn::Module& handle, ModuleNode& node) {
  for (const std::shared_ptr<PartialCopy>& partial : node.partial_copies) {
    if (partial->target == &handle) partial->missing.clear();
  }
}

bool has_partial_copy(const ModuleNode& node) {
  return std::ranges::any_of(node.partial_copies, [](const auto& partial) {
    return !partial->missing.empty() && (partial->is_over || partial->thread == std::this_thread::get_id());
  });
}

}  // namespace wick::detail
