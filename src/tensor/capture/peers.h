#pragma once

// NCCL needs all ranks to record a collective together, and to replay the graphs of one recording together. Their
// arguments differ, though, so the ranks of a step that has used it settle before each call what that is to be.

#include <cstdint>
#include <memory>
#include <vector>

namespace wick::detail {

class StepPeers {
 public:
  virtual ~StepPeers() = default;
  /// Every rank's number, by rank. Throws unless all are about to call a captured step.
  virtual std::vector<int64_t> share(int64_t own) = 0;

  /// Where a call that needs them tells the captured step that it is in. Null outside any.
  static inline constinit thread_local std::weak_ptr<StepPeers>* met = nullptr;
};

}  // namespace wick::detail
