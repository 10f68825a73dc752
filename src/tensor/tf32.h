#pragma once

#include <utility>

namespace wick::detail {

inline constinit thread_local bool tf32_on_this_thread = false;

/// While one that is `wanted` lives, `is_tf32_allowed()` holds for this thread. It is for ops that widen 16-bit floats.
class Tf32Scope {
 public:
  explicit Tf32Scope(bool wanted) : outer_(std::exchange(tf32_on_this_thread, wanted)) {}
  ~Tf32Scope() { tf32_on_this_thread = outer_; }
  Tf32Scope(const Tf32Scope&) = delete;
  Tf32Scope& operator=(const Tf32Scope&) = delete;

 private:
  bool outer_;
};

}  // namespace wick::detail
