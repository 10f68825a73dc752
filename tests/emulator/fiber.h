#pragma once

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace wick::test {

/// A stack that takes turns with its caller. Fibers are never destroyed.
class Fiber {
 public:
  /// `body` never returns.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// Runs it until it yields.
  void resume();
  /// Returns from the `resume` of the running fiber.
  static void yield();

 private:
#ifdef __x86_64__
  using Context = void*;
#else
  using Context = ucontext_t;
#endif

  static void start();

  void (*body_)();
  std::byte* stack_;
  Context own_{}, caller_{};
  const void* caller_stack_ = nullptr;
  size_t caller_stack_bytes_ = 0;
};

}  // namespace wick::test
