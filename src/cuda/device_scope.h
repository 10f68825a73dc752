#pragma once

#include <wick/error.h>

#include "src/cuda/driver.h"

namespace wick::detail {

/// Makes a GPU this thread's current one for a while. The host program's choice is put back afterwards, unless that GPU
/// has no context: choosing it would start one, which takes time and memory.
class DeviceScope {
 public:
  /// A new thread counts as being on GPU 0 before it is bound to that context. The runtime binds it when it has to,
  /// but a vendor library needs `bind`.
  DeviceScope(Driver& driver, int device, bool bind = false) : driver_(driver) {
    const int current = driver.current_device();
    if (current != device || bind) driver.activate(device);
    if (current != device && current >= 0 && driver.has_context(current)) previous_ = current;
  }

  ~DeviceScope() {
    try {
      if (previous_ >= 0) driver_.activate(previous_);
    } catch (const Error&) {
      // That GPU has failed, which its next user is told.
    }
  }

  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  Driver& driver_;
  int previous_ = -1;
};

}  // namespace wick::detail
