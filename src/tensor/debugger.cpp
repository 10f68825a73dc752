#include "src/tensor/debugger.h"

#include <chrono>
#include <future>
#include <string>
#include <thread>
#include <utility>

#include "src/tensor/tensor_impl.h"

namespace wick::detail {
namespace {

/// The work is done by a new thread. So it cannot disturb the modes of the thread that the debugger has stopped, nor
/// take a GPU's error away from it. And if it needs a lock which that thread holds, this call can give up.
const char* text_for_debugger(TensorImpl* tensor) noexcept try {
  constexpr std::chrono::seconds patience{20};
  static std::string& text = *new std::string;
  std::promise<std::string> promise;
  std::future<std::string> result = promise.get_future();
  tensor->retain();
  std::thread([handle = TensorAccess::adopt(tensor), promise = std::move(promise)]() mutable {
    try {
      promise.set_value_at_thread_exit(to_string(handle));
    } catch (const std::exception& error) {
      promise.set_value_at_thread_exit(error.what());
    }
  }).detach();
  if (result.wait_for(patience) != std::future_status::ready) return "wick: the values did not arrive in time";
  text = result.get();
  return text.c_str();
} catch (const std::exception&) {
  return "wick: there is no room for a thread that would fetch the values";
}

}  // namespace

// g++ and clang++ can tell these offsets in any class that has no virtual base.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
constinit const DebuggerInterface::Offset DebuggerInterface::all_offsets[] = {
    {"storage", offsetof(TensorImpl, storage)},
    {"shape", offsetof(TensorImpl, shape)},
    {"strides", offsetof(TensorImpl, strides)},
    {"offset", offsetof(TensorImpl, offset)},
    {"numel", offsetof(TensorImpl, numel)},
    {"dtype", offsetof(TensorImpl, dtype)},
    {"data", offsetof(Storage, data_)},
    {"bytes", offsetof(Storage, bytes_)},
    {"device", offsetof(Storage, device_)},
    {"pinned", offsetof(Storage, pinned_)},
    {"pending", offsetof(Storage, pending_.list)},
    {nullptr, 0},
};
#pragma GCC diagnostic pop

constinit const DebuggerInterface debugger_interface{text_for_debugger, DebuggerInterface::all_offsets};

}  // namespace wick::detail
