#pragma once

// Whether there is a usable GPU, and if not, why. Nothing here starts a GPU context unless it says so.

#include <string>

#include <wick/device.h>
#include <wick/error.h>

namespace WICK_API wick {
namespace gpu {

enum class Cause { none, built_without_cuda, no_such_device, forked_child, unknown };

struct Diagnosis {
  Cause cause = Cause::none;
  std::string message;  ///< What was found, in one sentence.
  std::string fix;      ///< What to do about it; empty if the GPU is usable.

  bool usable() const { return cause == Cause::none; }
  /// The message and the fix, on one line.
  std::string summary() const { return fix.empty() ? message : message + " " + fix; }
};

/// Why `device` can or cannot be used.
Diagnosis diagnose(Device device = cuda);

/// Whether `diagnose()` finds `cuda` usable.
bool is_available();

/// How many GPUs the driver shows this process; 0 if the driver is missing or unusable.
int device_count();

/// What any use of an unusable GPU throws.
class Unavailable : public Error {
 public:
  Unavailable(const std::string& message, Diagnosis diagnosis)
      : Error(ErrorKind::gpu_unavailable, message), diagnosis_(std::move(diagnosis)) {}
  const Diagnosis& diagnosis() const noexcept { return diagnosis_; }

 private:
  Diagnosis diagnosis_;
};

}  // namespace gpu
}  // namespace wick
