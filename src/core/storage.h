#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <wick/device.h>
#include <wick/dtype.h>
#include <wick/shape.h>

#include "src/core/counted.h"
#include "src/core/spin_lock.h"

namespace wick::detail {

class SavedElements;
namespace fusion {
class PendingList;
struct Expression;
}  // namespace fusion

enum class Access : uint8_t { read, write };

/// What an allocation is for, to name in the error if memory runs out.
struct Purpose {
  const Shape& shape;
  DType dtype;
};

/// Counted bytes on one device. A subclass says how they are freed. Device and pinned memory also tracks the queued
/// work that uses it; pageable memory never has any, since a copy is done with it when the call returns.
class Storage : public Counted {
 public:
  /// What the weight cache keeps for as long as the storage lives.
  struct Attachment {
    virtual ~Attachment() = default;
  };

  /// What backward passes have saved from it; see tensor/saved_elements.h.
  struct SavedLists {
    SpinLock lock;
    SavedElements* in_place = nullptr;
    SavedElements* copied = nullptr;
  };

  virtual ~Storage() {
    unlist_address();
    delete attachment_.load(std::memory_order_relaxed);
  }

  /// Null while it has no memory. If it is paged, only a thread that holds it may ask.
  std::byte* data() const { return data_; }
  /// The address for an op. It stays good until the innermost `HoldScope` ends; see holds.h.
  std::byte* held_data() {
    if (is_any_paged()) hold();
    return data_;
  }
  size_t bytes() const { return bytes_; }
  Device device() const { return device_; }
  bool is_pinned() const { return pinned_; }
  /// Whether the memory is the user's, who can see it with no tensor.
  bool is_borrowed() const { return borrowed_; }
  /// Whether its lender forbids writes. That is settled before it has a tensor.
  bool is_read_only() const { return read_only_; }
  void make_read_only() { read_only_ = true; }
  /// Whether it is the copy that `a[position]` makes for a tensor `position`, where a write would be meant for `a`.
  bool stands_for_view() const { return stands_for_view_; }
  void stand_for_view() { stands_for_view_ = true; }
  /// While it is the copy that `a[indices]` makes and has no name yet, the thread that is indexing. Otherwise null.
  const void* unnamed_on() const { return unnamed_on_.load(std::memory_order_relaxed); }
  void note_unnamed(const void* thread) { unnamed_on_.store(thread, std::memory_order_relaxed); }
  void note_named() {
    if (unnamed_on() != nullptr) note_unnamed(nullptr);
  }

  /// Whether the user can write it through a pointer, which leaves the version alone.
  bool has_escaped() const { return borrowed_ || hand_outs() != 0; }
  /// Counts the writable pointers that the user has been given.
  uint64_t hand_outs() const { return hand_outs_.load(std::memory_order_relaxed); }
  void count_hand_out() { hand_outs_.fetch_add(1, std::memory_order_relaxed); }
  /// Whether its lender or another library may write it at any time, with no call to wick before.
  bool is_shared() const { return borrowed_ || exported_.load(std::memory_order_relaxed); }
  void note_exported() { exported_.store(true, std::memory_order_relaxed); }
  SavedLists& saved() { return saved_; }
  /// To call when the user has its address, and so may make another storage over it; see aliases.h.
  void list_address();
  bool is_listed() const { return is_listed_.load(std::memory_order_relaxed); }
  bool has_aliases() const { return has_aliases_.load(std::memory_order_relaxed); }
  std::atomic<Attachment*>& attachment() { return attachment_; }

  /// The 16-bit dtype that `to(float32)` made all its elements from, while nothing has written them since.
  std::optional<DType> widened_from() const { return possible_writes() == 0 ? widened_from_ : std::nullopt; }
  void note_widened_from(DType dtype) { widened_from_ = dtype; }

  /// Counts in-place writes, through any view or alias. Autograd compares it.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// Also counts the writes that pointers may have made.
  uint64_t possible_writes() const { return version() + hand_outs(); }
  void bump_version(uint64_t writes = 1) {
    version_.fetch_add(writes, std::memory_order_relaxed);
    if (has_aliases()) bump_aliases(writes);
  }

  /// The expression that its bytes are still to be computed from; see src/fusion/pending.h.
  struct Pending {
    std::atomic<fusion::PendingList*> list{nullptr};  ///< Its lock guards the other members.
    fusion::Expression* expression = nullptr;
    bool is_overwritten = false;  ///< It holds what another storage did before a write, and belongs to no tensor.
  };
  Pending& pending() { return pending_; }
  bool is_pending() const { return pending_.list.load(std::memory_order_acquire) != nullptr; }

  /// Whether it is of the kind that `Backend::allocate_later` makes. Only that kind has the next three functions.
  virtual bool has_movable_memory() const { return false; }
  /// Gives it memory, for work on this thread's current stream, unless it has some.
  virtual void provide_memory(Purpose /*purpose*/) {}
  virtual void release_memory() noexcept {}
  /// Exchanges its memory, and all that is known of the work there, with a storage of its size and device.
  virtual void swap_memory(Storage& /*other*/) noexcept {}

  /// Whether a GPU only caches it; see src/backend/problems/paging.h.
  bool is_paged() const { return is_paged_.load(std::memory_order_acquire); }
  void set_paged(bool is_paged) {
    if (is_paged_.exchange(is_paged) != is_paged) paged_count_ += is_paged ? 1 : -1;
  }
  static bool is_any_paged() { return paged_count_.load(std::memory_order_acquire) != 0; }

  /// Waits on the host for the queued work that conflicts with `access`, then throws any error that it reported.
  virtual void wait(Access /*access*/) {}
  /// Whether `wait(Access::write)` would return at once.
  virtual bool ready() { return true; }
  /// Makes `data()` good for the user: waits on the CPU, and orders the current stream on a GPU.
  virtual void prepare_for_user(Access /*access*/) { list_address(); }
  /// After a wait: whether its bytes depend on a kernel that found bad input, even if that error was thrown long ago.
  virtual bool is_spoiled() { return false; }
  /// Says that all its bytes are about to be replaced, so that an error which spoiled the old ones no longer counts.
  virtual void forget_errors() {}

 protected:
  Storage(void* data, size_t bytes, Device device, bool pinned = false, bool borrowed = false)
      : data_(static_cast<std::byte*>(data)), bytes_(bytes), device_(device), pinned_(pinned), borrowed_(borrowed) {}

  /// Keeps it on its GPU, and first brings it there if it is paged.
  virtual void hold() {}

  void set_data(void* data) { data_ = static_cast<std::byte*>(data); }
  void swap_data(Storage& other) noexcept { std::swap(data_, other.data_); }

  /// A subclass whose members its aliases read calls this before they go.
  void unlist_address() noexcept {
    if (is_listed_.load(std::memory_order_acquire)) remove_from_list();
  }

 private:
  friend struct DebuggerInterface;

  void remove_from_list() noexcept;
  void bump_aliases(uint64_t writes) const;

  static inline constinit std::atomic<int64_t> paged_count_{0};

  std::byte* data_;
  size_t bytes_;
  Device device_;
  bool pinned_;
  bool borrowed_;
  bool read_only_ = false;
  std::optional<DType> widened_from_;
  bool stands_for_view_ = false;
  std::atomic<bool> exported_{false};
  std::atomic<bool> is_paged_{false};
  std::atomic<bool> is_listed_{false};
  std::atomic<bool> has_aliases_{false};
  std::atomic<Attachment*> attachment_{nullptr};
  std::atomic<uint64_t> version_{0};
  std::atomic<uint64_t> hand_outs_{0};
  std::atomic<const void*> unnamed_on_{nullptr};
  SavedLists saved_;
  Pending pending_;
};

}  // namespace wick::detail
