#pragma once

#include <atomic>
#include <csignal>
#include <ctime>

namespace example {

/// While one lives, Ctrl-C, SIGTERM or SIGUSR1 only sets a flag, so that the program can stop between two steps and
/// save. mpirun kills its ranks a second after the first two, but just passes the last on. Another signal some seconds
/// later ends it at once; launchers often send two together.
class Interrupt {
 public:
  Interrupt() {
    struct sigaction action = {};
    action.sa_handler = note;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &on_interrupt_);
    sigaction(SIGTERM, &action, &on_terminate_);
    sigaction(SIGUSR1, &action, &on_request_);
  }
  ~Interrupt() {
    sigaction(SIGINT, &on_interrupt_, nullptr);
    sigaction(SIGTERM, &on_terminate_, nullptr);
    sigaction(SIGUSR1, &on_request_, nullptr);
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;

  bool requested() const { return signal_ != 0; }
  /// What a shell reports for a program that the signal ended.
  int exit_status() const { return 128 + signal_; }

 private:
  static void note(int signal) {
    const std::time_t now = std::time(nullptr);
    if (signal_ == 0) {
      first_time_ = now;
      signal_ = signal;
    } else if (now > first_time_ + 2) {
      std::signal(signal, SIG_DFL);
      std::raise(signal);
    }
  }

  static inline std::atomic<std::time_t> first_time_ = 0;
  static inline std::atomic<int> signal_ = 0;
  struct sigaction on_interrupt_ = {}, on_terminate_ = {}, on_request_ = {};
};

}  // namespace example
