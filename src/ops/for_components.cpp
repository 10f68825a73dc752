#include "src/ops/for_components.h"

#include "src/core/parallel.h"
#include "src/ops/map.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

ComponentCall::ComponentCall(const char* name) : call_(name), outer_switches_(thread_modes.switches) {
  Switches switches = current_switches();
  switches.allows_tf32 = false;
  thread_modes.switches = switches;
}

ComponentCall::~ComponentCall() { thread_modes.switches = outer_switches_; }

void refuse_call(ErrorKind kind, const std::string& text) { throw_in_current_call(kind, text); }

void refuse_result(const Tensor& is_bad, const Tensor& result, const std::string& text) {
  refuse_where(is_bad, result, text);
}

OperandMemory memory_of(const Tensor& tensor, Access access) {
  const View view = accessing(tensor, access);
  return {static_cast<std::byte*>(view.data), view.storage, access};
}

void share_work(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  host::parallel_for(count, grain, body);
}

}  // namespace wick::detail
