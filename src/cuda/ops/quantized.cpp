#include "src/core/check.h"
#include "src/cuda/cuda_backend.h"

namespace wick::detail {

void CudaBackend::quantize(const QuantizedMatrix&, const View&) { fail(ErrorKind::value, "no kernel yet"); }
void CudaBackend::dequantize(const View&, const QuantizedMatrix&) { fail(ErrorKind::value, "no kernel yet"); }
bool CudaBackend::multiply_quantized(const QuantizedProduct&) { return false; }

}  // namespace wick::detail
