#pragma once

// How a kernel's bad index becomes an exception. Each thread has a slot in mapped host memory that its kernels write
// to, so one thread's error stays its own even on a shared stream.

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/cuda/kernel.h"
#include "src/tensor/storage.h"

namespace wick::detail {

class Runtime;

class IndexFaults {
 public:
  struct Slot;

  explicit IndexFaults(Runtime& runtime) : runtime_(runtime) {}

  /// This thread's slot: an `IndexFault`, in a storage that tracks the kernels that may write to it.
  Storage& slot();
  /// Throws the fault that a kernel of this thread has reported, once.
  void throw_if_raised();
  /// For the end of the process: prints the faults that no thread was told of.
  void print_unreported() noexcept;

 private:
  Runtime& runtime_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Slot>> slots_;
};

}  // namespace wick::detail
