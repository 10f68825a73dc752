#include "src/cuda/streams/kernel_errors.h"

#include <algorithm>

#include "src/core/check.h"
#include "src/cuda/memory/allocation.h"
#include "src/cuda/runtime.h"

namespace wick::detail {
namespace {

// The pointer is apart from its owner because a thread's other destructors may still call wick.
constinit thread_local CheckLog* thread_log = nullptr;

struct LogHolder {
  std::shared_ptr<CheckLog> log;
  ~LogHolder() {
    thread_log = nullptr;
    thread_is_ending = true;
  }
  static inline constinit thread_local bool thread_is_ending = false;
};

/// Unlike a `std::thread::id`, it is never given to another thread.
uint64_t thread_number() {
  static constinit std::atomic<uint64_t> threads{0};
  thread_local const uint64_t number = ++threads;
  return number;
}

Uses kernels_using(Storage& memory) { return TrackedStorage::of(memory).conflicts(Access::write); }

kernels::IndexFault* reports_in(const Storage& memory) { return reinterpret_cast<kernels::IndexFault*>(memory.data()); }

}  // namespace

CheckLog::Ticket CheckLog::next(std::optional<Error> error) {
  // Only the owner changes the list, so it may look with no lock.
  if (pages_.empty() || pages_.back().used == Page::reports) turn_page();
  const std::lock_guard lock(mutex_);
  Page& page = pages_.back();
  if (error) page.errors.emplace(page.used, *error);
  const uint64_t number = next_++;
  return {page.memory, reports_in(*page.memory) + page.used++, {this, number, number}};
}

void CheckLog::turn_page() {
  std::list<Page> spare;
  // The newest page stays, since a launch that has a ticket from it may not have been queued yet.
  while (pages_.size() > 1 && are_done(kernels_using(*pages_.front().memory))) {
    const std::lock_guard lock(mutex_);
    collect(pages_.front());
    spare.splice(spare.end(), pages_, pages_.begin());
    unfinished_from_ = pages_.front().first;
  }
  if (spare.empty()) spare.push_back({allocate_staging(runtime_, Page::reports * sizeof(kernels::IndexFault))});
  Page& page = spare.front() = {spare.front().memory, next_};
  std::fill_n(reports_in(*page.memory), Page::reports, kernels::IndexFault{});
  const std::lock_guard lock(mutex_);
  pages_.splice(pages_.end(), spare, spare.begin());
}

void CheckLog::collect(Page& page) {
  for (int i = 0; i < page.used; ++i) {
    const kernels::IndexFault& report = reports_in(*page.memory)[i];
    const uint64_t number = page.first + i;
    if (__atomic_load_n(&report.raised, __ATOMIC_ACQUIRE) == 0 || failures_.contains(number)) continue;
    const auto given = page.errors.find(i);
    failures_.emplace(number, Failure{given != page.errors.end() ? given->second
                                                                 : index_error(report.op, report.index, report.size)});
    if (number >= owned_from_) unannounced_.insert(number);
    last_failure_ = std::max<uint64_t>(last_failure_, number);
  }
}

void CheckLog::collect() {
  for (Page& page : pages_) collect(page);
}

bool CheckLog::has_failed(uint64_t first, uint64_t last) {
  if (have_passed(first, last)) return false;
  const std::lock_guard lock(mutex_);
  collect();
  return failures_.lower_bound(first) != failures_.upper_bound(last);
}

uint64_t CheckLog::skip_passed(uint64_t first, uint64_t last) const {
  const uint64_t bound = std::clamp<uint64_t>(unfinished_from_, first, last);
  if (first > last_failure_) return bound;
  const std::lock_guard lock(mutex_);
  const auto failure = failures_.lower_bound(first);
  return failure == failures_.end() ? bound : std::min(bound, failure->first);
}

CheckLog& KernelErrors::own_log() {
  if (thread_log != nullptr && &thread_log->runtime_ == &runtime_) return *thread_log;

  const std::lock_guard lock(mutex_);
  const auto unowned = std::ranges::find_if(logs_, [](const auto& log) { return log.use_count() == 1; });
  const std::shared_ptr<CheckLog> log =
      unowned != logs_.end() ? *unowned : logs_.emplace_back(std::make_shared<CheckLog>(runtime_));
  if (LogHolder::thread_is_ending) {
    logs_.push_back(log);  // A second reference keeps it for good.
  } else {
    thread_local LogHolder holder;
    holder.log = log;
  }
  const std::lock_guard taking_over(log->mutex_);
  log->owned_from_ = log->next_;
  log->unannounced_.clear();
  return *(thread_log = log.get());
}

std::optional<CheckLog::Found> CheckLog::announce() {
  std::unique_lock lock(mutex_);
  collect();
  if (unannounced_.empty()) return {};
  // The queued kernels may report the same input again, as a backward pass does. One announcement covers them all.
  lock.unlock();
  for (const Page& page : pages_) wait_regardless(kernels_using(*page.memory));
  lock.lock();
  collect();
  const uint64_t first = *std::exchange(unannounced_, {}).begin();
  Failure& failure = failures_.at(first);
  failure.told.insert(thread_number());
  return Found{first, failure.error};
}

std::optional<CheckLog::Found> CheckLog::tell(uint64_t first, uint64_t last) {
  if (have_passed(first, last)) return {};
  std::optional<Found> earliest;
  const std::lock_guard lock(mutex_);
  collect();
  for (auto each = failures_.lower_bound(first); each != failures_.end() && each->first <= last; ++each) {
    if (this == thread_log) unannounced_.erase(each->first);
    if (each->second.told.insert(thread_number()).second && !earliest) earliest = {each->first, each->second.error};
  }
  return earliest;
}

void KernelErrors::throw_if_failed(const PendingChecks& checks) {
  // The thread's own first error comes before all others, as it would have on the CPU.
  const bool has_log = thread_log != nullptr && &thread_log->runtime_ == &runtime_;
  std::optional<CheckLog::Found> found = has_log ? thread_log->announce() : std::nullopt;
  const bool is_own = found.has_value();
  // One error stands for all that spoiled the tensor which is being read.
  for (const PendingChecks::Run& run : checks) {
    std::optional<CheckLog::Found> told = run.log->tell(run.first, run.last);
    if (told && (!found || (!is_own && told->number < found->number))) found = std::move(told);
  }
  if (found) throw found->error;
}

void KernelErrors::print_unreported() noexcept {
  std::unique_lock lock(mutex_);
  const auto logs = logs_;
  lock.unlock();
  for (const auto& log : logs) {
    const std::lock_guard reading(log->mutex_);
    for (const CheckLog::Page& page : log->pages_) wait_regardless(kernels_using(*page.memory));
    log->collect();
    // Whatever followed an error that was thrown is taken as its consequence.
    const auto is_told = [](const auto& failure) { return !failure.second.told.empty(); };
    const auto untold = std::find_if(log->failures_.rbegin(), log->failures_.rend(), is_told).base();
    const auto missed = std::find_if(untold, log->failures_.end(), [&](const auto& failure) {
      return log->unannounced_.contains(failure.first) || failure.first < log->owned_from_;
    });
    if (missed == log->failures_.end()) continue;
    notice(message("a GPU error was never read by the thread that caused it: ", missed->second.error.what()));
    missed->second.told.insert(thread_number());
  }
}

}  // namespace wick::detail
