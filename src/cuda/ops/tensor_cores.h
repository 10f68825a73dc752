#pragma once

#include <atomic>

#include "src/cuda/context.h"
#include "src/cuda/launch.h"

namespace wick::detail {

/// Whether kernels on kernels/cuda/tensor_cores.cuh can run. A new GPU may be running code that was written for an old
/// one, so its own capability does not tell. The first call loads `kernel`, which may be any.
inline bool has_tensor_core_code(const Launch& launch, const Kernel& kernel) {
  static constinit std::atomic<int> capabilities[max_devices] = {};
  if (launch.limits().capability < 80) return false;
  std::atomic<int>& known = capabilities[launch.device_index()];
  if (known == 0) {
    launch.prepare("a kernel to load", [&] { known = launch.driver().code_capability(kernel, launch.device_index()); });
  }
  return known >= 80;
}

}  // namespace wick::detail
