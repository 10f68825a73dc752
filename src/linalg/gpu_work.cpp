#include "src/linalg/gpu_work.h"

#include <wick/create.h>

namespace wick::linalg {

Arrays GpuWork::uses(const Tensor& tensor, detail::Access access) {
  if (!tensor.defined()) return {};
  const auto bytes = tensor.numel() * static_cast<int64_t>(element_size(tensor.dtype()));
  return {operands_.emplace_back(detail::memory_of(tensor, access)).data, bytes / count_};
}

Arrays GpuWork::addresses_of(Arrays arrays) {
  const auto first = static_cast<int64_t>(reinterpret_cast<uintptr_t>(arrays.first));
  return reads(tables_.emplace_back(arrays.step == 0
                                        ? full({count_}, first, device_)
                                        : arange(first, first + count_ * arrays.step, arrays.step, device_)));
}

void GpuWork::launch(detail::FunctionRef<void(VendorLaunch&)> work) const {
  detail::launch_vendor(device_, [&](VendorLaunch& launch) {
    for (const detail::OperandMemory& operand : operands_) launch.uses(operand.storage, operand.access);
    work(launch);
  });
}

void check_status(VendorLaunch& launch, const char* library, vendor::Status status, vendor::Status out_of_memory) {
  if (status == 0) return;
  if (status == out_of_memory) {
    detail::refuse_call(ErrorKind::out_of_memory,
                        std::string(library) + " is out of memory. Drop some tensors, or call gpu::empty_cache()");
  }
  launch.check_gpu(library);
  detail::refuse_call(ErrorKind::gpu, std::string(library) + " failed with status " + std::to_string(status) +
                                          ". See that `wick doctor` finds no fault, or run this op on the CPU");
}

}  // namespace wick::linalg
