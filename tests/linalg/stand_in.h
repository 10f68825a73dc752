#pragma once

// What the tests and the stand-in for cuSOLVER, cuBLAS and cuFFT agree on.

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace wick::test {

/// The stand-in's function `stand_in_state` returns its address.
struct LinalgStandIn {
  // The tests set these first.
  int major_version = 0;
  void (*enqueue)(void* stream, std::function<void()> work) = nullptr;
  bool (*is_on_gpu)(const void* address) = nullptr;

  std::atomic<int> next_status{0};  ///< The next routine or plan fails with it, unless it is 0.
  /// While these hold, Jacobi's method, or every method, reports that it has not converged.
  std::atomic<bool> jacobi_stalls{false}, all_stall{false};
  std::atomic<int> live_plans{0};

  std::mutex mutex;
  std::map<std::string, int> calls;  ///< By the routine's name with no prefix, such as "getrf".
};

/// Has wick use the stand-in, which works only on the fake GPU. Call it before wick first needs those libraries.
LinalgStandIn& use_linalg_stand_in();

}  // namespace wick::test
