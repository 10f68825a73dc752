#include "kernels/cpu/table.h"

namespace wick::kernels::simd {

struct QuantizedKernels {};
constinit const QuantizedKernels quantized_kernels{};

}  // namespace wick::kernels::simd
