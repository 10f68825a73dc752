#pragma once

#include <map>
#include <mutex>
#include <set>

#include "src/cuda/diagnosis/facts.h"

namespace wick::detail {

/// One machine's facts, gathered once, and what has gone wrong on it since. Thread-safe. system.h wraps the real one.
class Machine {
 public:
  explicit Machine(Sources sources);

  const Facts& facts() const { return facts_; }
  int device_count() const;
  gpu::Diagnosis diagnose(int device) const;
  gpu::Diagnosis record_start_failure(int device, int error);
  void announce_ptx_compile(int device);
  std::vector<gpu::Card> cards() const;
  gpu::Component driver() const;

 private:
  Sources sources_;
  Facts facts_;
  /// Taken only where the driver works, and so never in a forked child.
  mutable std::mutex mutex_;
  std::map<int, gpu::Diagnosis> lasting_failures_;
  std::set<int> announced_;
};

}  // namespace wick::detail
