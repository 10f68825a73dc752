#include "src/cuda/tracked_storage.h"

#include <algorithm>

#include "src/cuda/runtime.h"

namespace wick::detail {

Uses TrackedStorage::conflicts(Access access, const Queue* except) {
  Uses uses;
  const std::lock_guard lock(lock_);
  for (Entry& entry : entries_) {
    if (entry.queue == except) continue;
    uint64_t& epoch = access == Access::read ? entry.written : entry.used;
    if (epoch == open_ended) epoch = entry.queue->now();
    if (entry.written > entry.used) entry.written = entry.used;
    // The first test spares readers of shared weights a look at each other's queues.
    if (epoch != 0 && !entry.queue->is_known_done(epoch)) uses.push_back({entry.queue, epoch});
  }
  return uses;
}

void TrackedStorage::note(Queue& queue, Access access, uint64_t epoch) {
  const std::lock_guard lock(lock_);
  Entry* entry = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& e) { return e.queue == &queue; });
  if (entry == entries_.end()) entry = &entries_.push_back({&queue});
  entry->used = std::max(entry->used, epoch);
  if (access == Access::write) entry->written = std::max(entry->written, epoch);
}

void TrackedStorage::note_download() {
  const std::lock_guard lock(lock_);
  download_ = current_call;
}

void TrackedStorage::wait(Access access) {
  if (const Uses uses = conflicts(access); !uses.empty()) {
    std::unique_lock lock(lock_);
    const CallSite began = download_;
    lock.unlock();
    const bool same_call = began.name != nullptr && began.name == current_call.name &&
                           began.place.file == current_call.place.file && began.place.line == current_call.place.line;
    const Call restore(Call::Nested{}, current_call.name);
    if (current_call.place.file == nullptr) current_call.place = began.place;
    wait_on_host(uses, same_call ? Certainty::just_queued : Certainty::may_be_done);
  }
  runtime_.settle();
}

void TrackedStorage::expose(Access access) {
  if (device().is_cpu()) return wait(access);
  Queue& queue = runtime_.context(device()).current_queue();
  order(queue, access);
  note(queue, access, open_ended);
}

}  // namespace wick::detail
