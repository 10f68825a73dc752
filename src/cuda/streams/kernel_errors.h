#pragma once

// How bad input to a kernel, such as an index out of range, becomes an exception.
//
// The kernel writes a report into mapped host memory, and a later read on the host throws the error. On the thread that
// launched the kernel, any read throws it. On another thread, only a read of something computed from the kernel's
// result does. Each thread gets a given error once.

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include <wick/error.h>

#include "kernels/cuda/kernel.h"
#include "src/core/storage.h"
#include "src/cuda/streams/pending_checks.h"

namespace wick::detail {

class Runtime;

/// The checks that one thread has launched, numbered from 1. When the thread ends, another takes the log over.
class CheckLog {
 public:
  /// Where one launch reports. The launch must use `memory`, which tells the log when the kernel is done.
  struct Ticket {
    Ref<Storage> memory;
    kernels::IndexFault* report;
    PendingChecks::Run check;
  };

  explicit CheckLog(Runtime& runtime) : runtime_(runtime) {}

  /// `error` is what a failure of this check throws. With none, the report describes a bad index.
  Ticket next(std::optional<Error> error);

  /// Whether these checks are all known to have run and passed. It takes no lock, and may say no when they have.
  bool have_passed(uint64_t first, uint64_t last) const { return last < unfinished_from_ && first > last_failure_; }
  /// Whether one of these checks has reported a failure so far.
  bool has_failed(uint64_t first, uint64_t last);
  /// The first check from `first` to `last` that is not known to have passed, or else `last`.
  uint64_t skip_passed(uint64_t first, uint64_t last) const;

 private:
  friend class KernelErrors;

  struct Page {
    static constexpr int reports = 64;

    Ref<Storage> memory;
    uint64_t first = 0;
    int used = 0;
    std::map<int, Error> errors = {};
  };

  struct Failure {
    Error error;
    std::set<uint64_t> told = {};  ///< The threads that have got it.
  };

  struct Found {
    uint64_t number;
    Error error;
  };

  /// For the owner: its first failure since the last announcement.
  std::optional<Found> announce();
  /// Marks the failures among these checks as told to this thread, and returns the first that had not been.
  std::optional<Found> tell(uint64_t first, uint64_t last);
  void turn_page();
  /// Turns the reports that kernels have written into failures. These need `mutex_`.
  void collect(Page& page);
  void collect();

  Runtime& runtime_;
  std::atomic<uint64_t> unfinished_from_{1};
  std::atomic<uint64_t> last_failure_{0};

  mutable std::mutex mutex_;
  std::list<Page> pages_;  ///< Oldest first.
  uint64_t next_ = 1;
  std::map<uint64_t, Failure> failures_;
  std::set<uint64_t> unannounced_;  ///< The failures that the present owner's next read is to throw.
  uint64_t owned_from_ = 1;
};

class KernelErrors {
 public:
  explicit KernelErrors(Runtime& runtime) : runtime_(runtime) {}

  CheckLog& own_log();
  /// To call once the host has waited for what depends on `checks`. Throws the first failure among this thread's own
  /// checks, and else among those, unless this thread has got it before.
  void throw_if_failed(const PendingChecks& checks);
  /// For the end of the process: prints the failures that no thread has got.
  void print_unreported() noexcept;

 private:
  Runtime& runtime_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<CheckLog>> logs_;  ///< One that has no other owner is free to take over.
};

}  // namespace wick::detail
