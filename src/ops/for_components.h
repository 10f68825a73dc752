#pragma once

// What an op of an optional component needs besides the public API. A shared wick exports these functions. The
// component is then a library of its own, and so cannot use the inline code that reaches a thread's modes.

#include <optional>
#include <string>

#include <wick/tensor.h>

#include "src/core/call.h"
#include "src/core/function_ref.h"
#include "src/core/storage.h"

namespace wick::detail {

/// A `Call` for such an op. While it lasts, the ops inside it neither autocast nor round to TF32.
class ComponentCall {
 public:
  WICK_API explicit ComponentCall(const char* name);
  WICK_API ~ComponentCall();
  ComponentCall(const ComponentCall&) = delete;
  ComponentCall& operator=(const ComponentCall&) = delete;

 private:
  Call call_;
  std::optional<Switches> outer_switches_;
};

/// Throws an error whose text is the current call's name and `text`.
[[noreturn]] WICK_API void refuse_call(ErrorKind kind, const std::string& text);

/// Throws a `value` error if any element of the boolean `is_bad` is true. A GPU does not wait for that: its error goes
/// with `result` and all that is computed from it, as that of a bad index does.
WICK_API void refuse_result(const Tensor& is_bad, const Tensor& result, const std::string& text);

/// A tensor as an operand. The address is good until the current call ends.
struct OperandMemory {
  std::byte* data;
  Storage* storage;
  Access access;
};
/// Computes the elements if they are pending. Unlike `Tensor::data`, it does not count as giving a user their address.
WICK_API OperandMemory memory_of(const Tensor& tensor, Access access);

/// Calls `body(begin, end)` for each run of `grain` in [0, count), on the threads of the CPU's ops.
WICK_API void share_work(int64_t count, int64_t grain, FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace wick::detail
