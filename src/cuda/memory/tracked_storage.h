#pragma once

// Storage that queued work can use, which means device memory and pinned memory.
//
// Suppose that one stream writes a tensor and a second stream then reads it. The storage remembers the write, so the
// second stream is made to wait for it.
//
// All ordering in wick rests on this invariant. For each queue, a storage knows the last work that wrote it and the
// last work that used it in any way. A reader must come after the writes, and a writer must come after all uses. A
// queue is told to wait for that work, while the host blocks until it is done. The same record tells the allocator when
// the memory can be reused.

#include "src/core/call.h"
#include "src/core/storage.h"
#include "src/cuda/streams/pending_checks.h"
#include "src/cuda/streams/queue.h"

namespace wick::detail {

class Runtime;

class TrackedStorage : public Storage {
 public:
  /// For a storage on a GPU or in pinned memory.
  static TrackedStorage& of(Storage& storage) { return static_cast<TrackedStorage&>(storage); }

  /// The unfinished work that `access` has to follow, but for that on `except`. Work on its aliases counts too.
  Uses conflicts(Access access, const Queue* except = nullptr);
  /// To call before queueing work that uses this storage...
  void order(Queue& queue, Access access) {
    if (is_used_only_by(queue) && !has_aliases()) return;
    for (const Use use : conflicts(access, &queue)) queue.follow(use);
  }
  /// ...and after.
  void note(Queue& queue, Access access) {
    const uint64_t epoch = queue.now();
    const std::atomic<uint64_t>& noted = access == Access::write ? sole_user_.written : sole_user_.used;
    if (!is_used_only_by(queue) || noted.load(std::memory_order_relaxed) != epoch) return note(queue, access, epoch);
    if (access == Access::write) mark_written();
  }

  /// Whether work that writes it has been queued since `mark_clean`.
  bool is_written() const { return is_written_.load(std::memory_order_relaxed); }
  void mark_written() { is_written_.store(true, std::memory_order_relaxed); }
  void mark_clean() { is_written_.store(false, std::memory_order_relaxed); }

  /// Adds the checks that its elements depend on to `checks`.
  void gather_checks(PendingChecks& checks) {
    if (has_checks_.load(std::memory_order_acquire) || has_aliases()) add_checks_to(checks);
  }
  /// To call after queueing work that writes it, with the checks that all of that work's operands depend on.
  void depend_on(const PendingChecks& checks);

  /// Remembers the current call as the one that began a download into this memory, for a profile to point at.
  void note_download();
  /// Whether a kernel can reach this host memory.
  virtual bool is_mapped() const { return false; }

  // The host sees a flag in its own memory 1.5 µs before the driver says that a kernel has ended.

  /// A mapped word past the last byte, set to 0. Null if there is no room for one, or work is queued on this storage.
  uint32_t* cleared_flag();
  /// Says that the work just noted sets `flag`, unless that is null, as the last thing it does here.
  void expect_flag(uint32_t* flag);

  void wait(Access access) override;
  bool ready() override;
  void prepare_for_user(Access access) override;
  bool is_spoiled() override;
  void forget_errors() override;

 protected:
  TrackedStorage(Runtime& runtime, void* data, size_t bytes, Device device, bool borrowed)
      : Storage(data, bytes, device, /*pinned=*/device.is_cpu(), borrowed), runtime_(runtime) {}
  ~TrackedStorage() override { unlist_address(); }

  /// Takes on the queued work and the checks of `other`.
  void inherit(TrackedStorage& other);

  /// Exchanges the address, the queued work and the checks. No other thread uses either storage.
  void swap_with(TrackedStorage& other) noexcept;

  Runtime& runtime() const { return runtime_; }
  /// The bytes that this storage may use from `data()` on, which can be more than `bytes()`.
  virtual size_t capacity() const { return bytes(); }

 private:
  /// The epoch of work that the user queues through a raw pointer. It is read as "up to now" when someone asks.
  static constexpr uint64_t open_ended = UINT64_MAX;

  struct Entry {
    Queue* queue = nullptr;
    uint64_t written = 0;
    uint64_t used = 0;
  };

  /// A copy of the entry of device memory that has only one, which may be read with no lock. Most storages never meet a
  /// second queue, and a queue that nobody waits for stays in one epoch. So most launches have nothing to order or
  /// note.
  struct SoleUser {
    std::atomic<Queue*> queue{nullptr};
    std::atomic<uint64_t> written{0}, used{0};
  };

  bool is_used_only_by(const Queue& queue) const { return sole_user_.queue.load(std::memory_order_acquire) == &queue; }
  /// To call, under the lock, whenever an entry has been added or raised.
  void copy_sole_user();
  void note(Queue& queue, Access access, uint64_t epoch);
  void add_own_conflicts(Uses& uses, Access access, const Queue* except);
  void add_checks_to(PendingChecks& checks);
  void watch_flag();

  friend class CudaBackend;

  Runtime& runtime_;
  SpinLock lock_;
  InlineVector<Entry, 3> entries_;
  SoleUser sole_user_;
  std::atomic<bool> has_checks_{false};
  std::atomic<bool> is_written_{false};
  PendingChecks checks_;
  CallSite download_;
  uint32_t* flag_ = nullptr;
};

}  // namespace wick::detail
