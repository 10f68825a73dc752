#pragma once

// What lies behind `set_flush_denormal`. Flushing is a mode of each thread's floating-point unit. wick sets that mode
// for the length of an op, in the caller's thread and in the pool's, so the program's own arithmetic is left alone.

#include <atomic>
#include <cstdint>

namespace wick::detail {

/// Until the switch is first used, ops run in whatever mode the thread has.
enum class Denormals : uint8_t { as_thread, kept, flushed };
inline constinit std::atomic<Denormals> denormals{Denormals::as_thread};

/// Gives this thread the mode that `denormals` asks for, until the end of the scope.
class DenormalScope {
 public:
  DenormalScope() {
    if (denormals.load(std::memory_order_relaxed) != Denormals::as_thread) [[unlikely]]
      enter();
  }
  ~DenormalScope() {
    if (changed_bits_ != 0) [[unlikely]]
      flip();
  }
  DenormalScope(const DenormalScope&) = delete;
  DenormalScope& operator=(const DenormalScope&) = delete;

#if defined(__x86_64__)
  static constexpr uint32_t flush_bits = 0x8040;  ///< One for results, and one for operands.
#elif defined(__aarch64__)
  static constexpr uint32_t flush_bits = 1 << 24;
#else
  static constexpr uint32_t flush_bits = 0;
#endif

 private:
  static uint64_t control_word() {
    uint64_t word = 0;
#if defined(__x86_64__)
    word = __builtin_ia32_stmxcsr();
#elif defined(__aarch64__)
    asm volatile("mrs %0, fpcr" : "=r"(word));
#endif
    return word;
  }

  [[gnu::noinline]] void enter() {
    changed_bits_ = (control_word() & flush_bits) ^ (denormals == Denormals::flushed ? flush_bits : 0);
    if (changed_bits_ != 0) flip();
  }

  [[gnu::noinline]] void flip() const {
    [[maybe_unused]] const uint64_t word = control_word() ^ changed_bits_;
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(word);
#elif defined(__aarch64__)
    asm volatile("msr fpcr, %0" : : "r"(word));
#endif
  }

  uint32_t changed_bits_ = 0;
};

}  // namespace wick::detail
