#include "src/cuda/index_faults.h"

#include <optional>

#include "src/cuda/allocation.h"
#include "src/cuda/runtime.h"
#include "src/tensor/check.h"

namespace wick::detail {

struct IndexFaults::Slot {
  const IndexFaults* owner;
  Ref<Storage> memory;

  kernels::IndexFault& fault() const { return *reinterpret_cast<kernels::IndexFault*>(memory->data()); }
  Uses writers() const { return TrackedStorage::of(*memory).conflicts(Access::write); }
  bool is_raised() const { return __atomic_load_n(&fault().raised, __ATOMIC_ACQUIRE) != 0; }

  /// Waits out the kernels that are queued, or the same bad input would be reported again by its backward pass.
  Error take() const {
    wait_regardless(writers());
    const kernels::IndexFault taken = std::exchange(fault(), {});
    return index_error(taken.op, taken.index, taken.size);
  }

  void print_if_raised() const {
    if (is_raised()) notice(message("a GPU error was never read by the thread that caused it: ", take().what()));
  }
};

namespace {

// The pointer is apart from its owner because a thread's other destructors may still call wick.
constinit thread_local IndexFaults::Slot* own_slot = nullptr;

struct SlotHolder {
  std::shared_ptr<IndexFaults::Slot> slot;
  ~SlotHolder() {
    own_slot = nullptr;
    thread_is_ending = true;
  }
  static inline constinit thread_local bool thread_is_ending = false;
};

}  // namespace

Storage& IndexFaults::slot() {
  if (own_slot != nullptr && own_slot->owner == this) return *own_slot->memory;

  auto made = std::make_shared<Slot>(Slot{this, allocate_staging(runtime_, sizeof(kernels::IndexFault))});
  made->fault() = {};
  std::vector<std::shared_ptr<Slot>> orphans;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& slot : slots_) {
      if (slot.use_count() == 1 && are_done(slot->writers())) orphans.push_back(slot);
    }
    for (const auto& orphan : orphans) std::erase(slots_, orphan);
    slots_.push_back(made);
    if (SlotHolder::thread_is_ending) slots_.push_back(made);  // A second reference keeps it for good.
  }
  for (const auto& orphan : orphans) orphan->print_if_raised();

  if (!SlotHolder::thread_is_ending) {
    thread_local SlotHolder holder;
    holder.slot = made;
  }
  own_slot = made.get();
  return *own_slot->memory;
}

void IndexFaults::throw_if_raised() {
  if (own_slot != nullptr && own_slot->owner == this && own_slot->is_raised()) throw own_slot->take();
}

void IndexFaults::print_unreported() noexcept {
  std::unique_lock lock(mutex_);
  const auto slots = slots_;
  lock.unlock();
  for (const auto& slot : slots) {
    wait_regardless(slot->writers());
    slot->print_if_raised();
  }
}

}  // namespace wick::detail
