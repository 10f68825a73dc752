// Float32 products whose operands can be loaded in vectors.

#include "kernels/cuda/gemm.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <bool AAlongK, bool BAlongK>
const Kernel& oriented(bool wide) {
  return wide ? kernel<Gemm<float, Variant::vector, AAlongK, BAlongK, true>>()
              : kernel<Gemm<float, Variant::vector, AAlongK, BAlongK, false>>();
}

}  // namespace

const Kernel& gemm_vector_kernel(GemmVariant variant) {
  if (variant.a_along_k)
    return variant.b_along_k ? oriented<true, true>(variant.wide) : oriented<true, false>(variant.wide);
  return variant.b_along_k ? oriented<false, true>(variant.wide) : oriented<false, false>(variant.wide);
}

}  // namespace wick::kernels::WICK_TARGET
