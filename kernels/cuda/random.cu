// Every distribution and dtype but normal float32.

#include "kernels/cuda/random.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& random_kernel(Distribution distribution, DType dtype) {
  if (distribution == Distribution::integer) return kernel<Random<int64_t, Distribution::integer>>();
  if (distribution == Distribution::permutation) return kernel<Random<int64_t, Distribution::permutation>>();
  return *with_float(dtype, [distribution]<class T>() {
    if constexpr (!std::is_same_v<T, float>) {
      if (distribution == Distribution::normal) return &kernel<Random<T, Distribution::normal>>();
    }
    if (distribution == Distribution::uniform) return &kernel<Random<T, Distribution::uniform>>();
    return &kernel<Random<T, Distribution::bernoulli>>();
  });
}

}  // namespace wick::kernels::WICK_TARGET
