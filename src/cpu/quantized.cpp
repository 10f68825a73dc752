#include "src/core/check.h"
#include "src/cpu/cpu_backend.h"

namespace wick::detail::host {

void CpuBackend::quantize(const QuantizedMatrix&, const View&) { fail(ErrorKind::value, "no kernel yet"); }
void CpuBackend::dequantize(const View&, const QuantizedMatrix&) { fail(ErrorKind::value, "no kernel yet"); }
bool CpuBackend::multiply_quantized(const QuantizedProduct&) { return false; }

}  // namespace wick::detail::host
