#include "src/cuda/memory/tracked_storage.h"

#include <algorithm>

#include "src/core/aliases.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/runtime.h"
#include "src/cuda/streams/host_wait.h"

namespace wick::detail {
namespace {

void for_each_tracked_alias(const Storage& storage, FunctionRef<void(TrackedStorage&)> visit) {
  if (!storage.has_aliases()) return;
  for_each_alias(storage, [&](Storage& alias) {
    if (alias.device().is_cuda() || alias.is_pinned()) visit(TrackedStorage::of(alias));
  });
}

}  // namespace

void CudaBackend::wait_for_aliases(const Storage& storage, Access access) {
  Uses uses;
  PendingChecks checks;
  Runtime* runtime = nullptr;
  for_each_tracked_alias(storage, [&](TrackedStorage& alias) {
    alias.add_own_conflicts(uses, access, nullptr);
    const std::lock_guard lock(alias.lock_);
    checks.add(alias.checks_);
    runtime = &alias.runtime_;
  });
  if (runtime == nullptr) return;
  wait_on_host(uses);
  runtime->settle(checks);
}

Uses TrackedStorage::conflicts(Access access, const Queue* except) {
  Uses uses;
  add_own_conflicts(uses, access, except);
  for_each_tracked_alias(*this, [&](TrackedStorage& alias) { alias.add_own_conflicts(uses, access, except); });
  return uses;
}

void TrackedStorage::add_own_conflicts(Uses& uses, Access access, const Queue* except) {
  const std::lock_guard lock(lock_);
  for (Entry& entry : entries_) {
    if (entry.queue == except) continue;
    uint64_t& epoch = access == Access::read ? entry.written : entry.used;
    if (epoch == open_ended) epoch = entry.queue->now();
    if (entry.written > entry.used) entry.written = entry.used;
    // The first test spares readers of shared weights a look at each other's queues.
    if (epoch != 0 && !entry.queue->is_known_done(epoch)) uses.push_back({entry.queue, epoch});
  }
}

void TrackedStorage::add_checks_to(PendingChecks& checks) {
  const auto add = [&](TrackedStorage& storage) {
    const std::lock_guard lock(storage.lock_);
    checks.add(storage.checks_);
  };
  add(*this);
  for_each_tracked_alias(*this, add);
}

void TrackedStorage::depend_on(const PendingChecks& checks) {
  const std::lock_guard lock(lock_);
  checks_.add(checks);
  has_checks_.store(!checks_.empty(), std::memory_order_release);
}

bool TrackedStorage::is_spoiled() {
  PendingChecks checks;
  gather_checks(checks);
  return std::ranges::any_of(checks, [](const auto& run) { return run.log->has_failed(run.first, run.last); });
}

void TrackedStorage::forget_errors() {
  if (!has_checks_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(lock_);
  checks_ = {};
  has_checks_ = false;
}

void TrackedStorage::inherit(TrackedStorage& other) {
  other.conflicts(Access::write);  // This gives an end to the work that the user has queued through a pointer.
  const std::lock_guard lock(other.lock_);
  entries_ = other.entries_;
  copy_sole_user();
  depend_on(other.checks_);
}

void TrackedStorage::swap_with(TrackedStorage& other) noexcept {
  swap_data(other);
  std::swap(entries_, other.entries_);
  copy_sole_user();
  other.copy_sole_user();
  if (checks_.empty() && other.checks_.empty()) return;
  std::swap(checks_, other.checks_);
  has_checks_ = !checks_.empty();
  other.has_checks_ = !other.checks_.empty();
}

void TrackedStorage::note(Queue& queue, Access access, uint64_t epoch) {
  const std::lock_guard lock(lock_);
  flag_ = nullptr;
  Entry* entry = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& e) { return e.queue == &queue; });
  if (entry == entries_.end()) entry = &entries_.push_back({&queue});
  entry->used = std::max(entry->used, epoch);
  if (access == Access::write) {
    entry->written = std::max(entry->written, epoch);
    mark_written();
  }
  copy_sole_user();
}

void TrackedStorage::copy_sole_user() {
  const Entry sole = entries_.end() - entries_.begin() == 1 && device().is_cuda() ? *entries_.begin() : Entry{};
  sole_user_.written.store(sole.written, std::memory_order_relaxed);
  sole_user_.used.store(sole.used, std::memory_order_relaxed);
  sole_user_.queue.store(sole.queue, std::memory_order_release);
}

void TrackedStorage::note_download() {
  const std::lock_guard lock(lock_);
  download_ = thread_modes.call;
}

uint32_t* TrackedStorage::cleared_flag() {
  const size_t words = (bytes() + 3) / 4;
  if (!is_mapped() || 4 * words >= capacity() || !conflicts(Access::write).empty()) return nullptr;
  return &(reinterpret_cast<uint32_t*>(data())[words] = 0);
}

void TrackedStorage::expect_flag(uint32_t* flag) {
  const std::lock_guard lock(lock_);
  flag_ = flag;
}

/// Gives up after a while, since only the driver can tell of a GPU that has failed.
void TrackedStorage::watch_flag() {
  constexpr int patience = 2048;  // Pauses, of 10 to 50 ns each.
  const std::lock_guard lock(lock_);
  if (flag_ == nullptr) return;
  for (int spins = 0; std::atomic_ref(*flag_).load(std::memory_order_acquire) == 0; spin_pause()) {
    if (++spins == patience) return;
  }
  for (Entry& entry : entries_) entry.written = entry.used = 0;
  flag_ = nullptr;
}

void TrackedStorage::wait(Access access) {
  if (device().is_cpu() && !waits_are_observed() && !is_forked_child()) watch_flag();
  if (const Uses uses = conflicts(access); !uses.empty()) {
    std::unique_lock lock(lock_);
    const CallSite began = download_;
    lock.unlock();
    const bool same_call = began.name != nullptr && began.name == thread_modes.call.name &&
                           began.place.file == thread_modes.call.place.file &&
                           began.place.line == thread_modes.call.place.line;
    const Call restore(Call::Nested{}, thread_modes.call.name);
    if (thread_modes.call.place.file == nullptr) thread_modes.call.place = began.place;
    wait_on_host(uses, same_call ? Certainty::just_queued : Certainty::may_be_done);
  }
  PendingChecks checks;
  gather_checks(checks);
  runtime_.settle(checks);
}

bool TrackedStorage::ready() { return are_ready(conflicts(Access::write)); }

void TrackedStorage::prepare_for_user(Access access) {
  list_address();
  if (device().is_cpu()) return wait(access);
  Queue& queue = runtime_.context(device()).current_queue();
  queue.send_deferred();
  order(queue, access);
  note(queue, access, open_ended);
}

}  // namespace wick::detail
