#pragma once

#include <atomic>
#include <csignal>

namespace example {

/// While one lives, Ctrl-C or a scheduler's SIGTERM only sets a flag, so that the program can stop between two steps
/// and save. A second signal of the same kind ends it at once.
class Interrupt {
 public:
  Interrupt() {
    struct sigaction action = {};
    action.sa_handler = [](int signal) { signal_ = signal; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, &on_interrupt_);
    sigaction(SIGTERM, &action, &on_terminate_);
  }
  ~Interrupt() {
    sigaction(SIGINT, &on_interrupt_, nullptr);
    sigaction(SIGTERM, &on_terminate_, nullptr);
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;

  bool requested() const { return signal_ != 0; }

 private:
  static inline std::atomic<int> signal_ = 0;
  struct sigaction on_interrupt_ = {}, on_terminate_ = {};
};

}  // namespace example
