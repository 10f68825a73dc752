#pragma once

// Tracks which kernels' input checks a storage's elements depend on.
//
// A gather checks its indices on the GPU, long after its call has returned. If the check fails, the gather's result is
// wrong, and so is everything computed from it. So each launch that checks its input gets a number in its thread's
// `CheckLog`, and every launch passes its operands' numbers on to the storages that it writes. Whoever reads a storage
// on the host then asks `KernelErrors` whether one of those checks has failed.

#include <cstdint>

#include "src/core/inline_vector.h"

namespace wick::detail {

class CheckLog;

class PendingChecks {
 public:
  /// The checks of one log from `first` to `last`, both included.
  struct Run {
    CheckLog* log = nullptr;
    uint64_t first = 0;
    uint64_t last = 0;

    bool operator==(const Run&) const = default;
  };

  const Run* begin() const { return runs_.begin(); }
  const Run* end() const { return runs_.end(); }
  bool empty() const { return runs_.empty(); }

  void add(Run added);
  void add(const PendingChecks& others);

 private:
  /// Past this many runs of one log, the two oldest become one. That keeps the list short and off the heap.
  static constexpr int runs_per_log = 4;

  InlineVector<Run, runs_per_log> runs_;
};

}  // namespace wick::detail
