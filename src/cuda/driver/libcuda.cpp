#include "src/cuda/driver/libcuda.h"

#include "src/cuda/platform/library.h"

namespace wick::detail {
namespace {

/// Calls one of the driver's functions. False if that fails, or there is none.
template <class... Parameters>
class Function {
 public:
  explicit Function(const char* name) : address_(SharedLibrary("libcuda.so.1").find<int(Parameters...)>(name)) {}
  bool operator()(Parameters... arguments) const { return address_ != nullptr && address_(arguments...) == 0; }

 private:
  int (*address_)(Parameters...);
};

bool find_handle(int* handle, int device) {
  static const Function<int*, int> get("cuDeviceGet");
  return get(handle, device);
}

}  // namespace

std::string gpu_identity(Device device) {
  static const Function<unsigned char*, int> get_uuid("cuDeviceGetUuid_v2");
  int handle = 0;
  unsigned char uuid[16];
  if (!find_handle(&handle, device.index()) || !get_uuid(uuid, handle)) return to_string(device);
  std::string identity;
  for (const int byte : uuid) identity += {static_cast<char>('a' + byte / 16), static_cast<char>('a' + byte % 16)};
  return identity;
}

bool has_primary_context(int device) {
  static const Function<int, unsigned*, int*> get_state("cuDevicePrimaryCtxGetState");
  int handle = 0, is_active = 0;
  unsigned flags = 0;
  return find_handle(&handle, device) && get_state(handle, &flags, &is_active) && is_active != 0;
}

void* get_current_context() noexcept {
  static const Function<void**> get("cuCtxGetCurrent");
  void* context = nullptr;
  return get(&context) ? context : nullptr;
}

void set_current_context(void* context) noexcept {
  static const Function<void*> set("cuCtxSetCurrent");
  set(context);
}

}  // namespace wick::detail
