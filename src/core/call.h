#pragma once

// Each public function begins by naming itself:
//
//     const Call call("matmul");
//
// Errors, waits and profiles then report that name, so the code below the function does not have to pass it along.

#include "src/core/denormals.h"
#include "src/core/holds.h"
#include "src/core/modes.h"

namespace wick::detail {

/// Names the op for its duration. The outermost one wins: the user called `var`, not the `mean` inside it.
class Call {
 public:
  explicit Call(const char* name, Place place = {}) : outer_(thread_modes.call) {
    if (outer_.name == nullptr) thread_modes.call = {name, place};
  }

  /// Takes over from an outer call, as a node in `backward()` does. With a null name, ops inside name themselves.
  struct Nested {};
  Call(Nested, const char* name) : outer_(thread_modes.call) { thread_modes.call.name = name; }

  ~Call() { thread_modes.call = outer_; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  bool is_outermost() const { return outer_.name == nullptr; }

 private:
  CallSite outer_;
  HoldScope holds_;
  DenormalScope denormals_;
};

}  // namespace wick::detail
