// Fused attention.

#include "src/cuda/ops/cuda_backend.h"

namespace wick::detail {

bool CudaBackend::can_attend(const Attention& /*problem*/) { return false; }
void CudaBackend::attend(const Attention& /*problem*/) {}

}  // namespace wick::detail
