// Products of any dtype, strides and alignment.

#include "kernels/cuda/gemm.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& gemm_strided_kernel(DType dtype) {
  return *with_element(dtype,
                       []<class T>() { return &kernel<Gemm<Served<T>, Variant::strided, true, true, false>>(); });
}

}  // namespace wick::kernels::WICK_TARGET
