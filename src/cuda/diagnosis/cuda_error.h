#pragma once

// The error codes that wick tells apart. The runtime and the driver share these numbers, which are part of
// their binary interface.

namespace wick::detail {

namespace cuda_error {
inline constexpr int out_of_memory = 2;
inline constexpr int not_initialized = 3;
inline constexpr int unloading = 4;
inline constexpr int stub_library = 34;
inline constexpr int insufficient_driver = 35;
inline constexpr int call_needs_newer_driver = 36;
inline constexpr int devices_unavailable = 46;
inline constexpr int invalid_device_function = 98;
inline constexpr int no_device = 100;
inline constexpr int invalid_device = 101;
inline constexpr int no_kernel_image = 209;
inline constexpr int device_in_use = 216;
inline constexpr int jit_compiler_not_found = 221;
inline constexpr int unsupported_ptx_version = 222;
inline constexpr int jit_disabled = 223;
inline constexpr int operating_system = 304;
inline constexpr int symbol_not_found = 500;
inline constexpr int not_permitted = 800;
inline constexpr int not_supported = 801;
inline constexpr int system_not_ready = 802;
inline constexpr int driver_mismatch = 803;
inline constexpr int compatibility_not_supported = 804;
inline constexpr int mps_connection_failed = 805;
inline constexpr int unknown = 999;

/// Faults of a kernel: a bad address, a timeout, an assertion, a bad instruction, a leak of tensor memory.
constexpr bool is_kernel_fault(int code) {
  return code == 700 || code == 702 || code == 710 || (code >= 714 && code <= 719) || code == 721;
}

/// Whether the context is lost for good. Besides a kernel, that can come from memory, NVLink, a peer's contained fault,
/// the MPS server or an external device.
constexpr bool is_sticky(int code) {
  return is_kernel_fault(code) || code == 214 || code == 220 || code == 226 || code == 810 || code == 911;
}

/// What to do about a call that failed on a GPU that had started.
constexpr const char* advice(int code) {
  if (is_kernel_fault(code)) {
    return "An earlier kernel faulted, and this process cannot use the GPU again; run it under compute-sanitizer to "
           "find the kernel";
  }
  if (is_sticky(code)) return "This process cannot use the GPU again; restart it, and see `nvidia-smi -q` and `dmesg`";
  if (code == unloading) return "The process is exiting; finish GPU work before main returns";
  if (code == out_of_memory) return "Drop tensors, call gpu::empty_cache, or stop other programs on this GPU";
  return "`wick doctor` checks the GPU and its driver";
}
}  // namespace cuda_error

namespace nvml_error {
inline constexpr int no_permission = 4;
inline constexpr int gpu_lost = 15;
inline constexpr int driver_mismatch = 18;
}  // namespace nvml_error

}  // namespace wick::detail
