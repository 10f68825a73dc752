#pragma once

// This machine's GPUs, as the real driver's `diagnose`, `device_count` and `describe` report them. All calls are
// thread-safe and start no context. A healthy GPU costs only the driver's own start; the slower sources (NVML, /proc,
// /sys) are asked once something has failed. A build without CUDA opens no NVIDIA library here.

#include <atomic>

#include <wick/device.h>
#include <wick/diagnosis.h>

namespace wick::detail {

gpu::Diagnosis diagnose_system(int device);
int system_device_count();
/// `device` is below `system_device_count()`.
DeviceInfo describe_system_device(int device);

/// Why the context or a kernel load failed with that `cudaError_t`. Never usable. Unless the cause can pass (busy,
/// full), `diagnose_system` gives the same from now on.
gpu::Diagnosis diagnose_start_failure(int device, int cuda_error);

/// Prints a notice, once per GPU, if the driver is about to compile PTX for it.
void announce_ptx_compile(int device);

/// Whether wick has begun to start the driver, which reads its environment variables only then.
bool driver_was_started();

inline constinit std::atomic<bool> forked_after_driver_start{false};

/// True in the child of a fork made after wick started the driver. The child must make no CUDA call.
inline bool is_forked_child() { return forked_after_driver_start.load(std::memory_order_relaxed); }

}  // namespace wick::detail
