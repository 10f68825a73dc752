#pragma once

// The error codes that diagnosis tells apart. The runtime and the driver share these numbers, which are part of
// their binary interface.

namespace wick::detail {

namespace cuda_error {
inline constexpr int out_of_memory = 2;
inline constexpr int not_initialized = 3;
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
}  // namespace cuda_error

namespace nvml_error {
inline constexpr int no_permission = 4;
inline constexpr int gpu_lost = 15;
inline constexpr int driver_mismatch = 18;
}  // namespace nvml_error

}  // namespace wick::detail
