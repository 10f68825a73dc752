#pragma once

// How the component hands tensors to a vendor's library. It first names the operands, which may run other kernels, and
// then launches:
//
//     GpuWork work(a.device(), count_matrices(a));
//     const Arrays matrices = work.writes(a);
//     work.launch([&](VendorLaunch& launch) { ... matrices[i] ... });

#include <vector>

#include <wick/tensor.h>

#include "src/cuda/ops/for_components.h"
#include "src/linalg/vendor_api.h"
#include "src/ops/for_components.h"

namespace wick::linalg {

using detail::VendorLaunch;

/// One array on the GPU for each matrix or signal, at equal distances.
struct Arrays {
  std::byte* first = nullptr;
  int64_t step = 0;  ///< In bytes. With 0, they are all the same array.

  void* operator[](int64_t i) const { return first + i * step; }
  int* integers(int64_t i) const { return reinterpret_cast<int*>(first + i * step); }
  /// The same arrays, each without its first `bytes`.
  Arrays skipping(int64_t bytes) const { return {first + bytes, step}; }
};

class GpuWork {
 public:
  GpuWork(Device device, int64_t count) : device_(device), count_(count) {}

  /// A dense operand, in `count` equal parts. It must outlive the launch. An undefined one gives null arrays.
  Arrays reads(const Tensor& tensor) { return uses(tensor, detail::Access::read); }
  Arrays writes(const Tensor& tensor) { return uses(tensor, detail::Access::write); }
  /// The addresses of `arrays`, in a table on the GPU. That is how a batched routine takes its operands.
  Arrays addresses_of(Arrays arrays);

  void launch(detail::FunctionRef<void(VendorLaunch&)> work) const;

  Device device() const { return device_; }
  int64_t count() const { return count_; }

 private:
  Arrays uses(const Tensor& tensor, detail::Access access);

  Device device_;
  int64_t count_;
  std::vector<detail::OperandMemory> operands_;
  std::vector<Tensor> tables_;
};

/// Throws unless `status`, which `library` has returned, means success.
void check_status(VendorLaunch& launch, const char* library, vendor::Status status, vendor::Status out_of_memory);

}  // namespace wick::linalg
