// CUB and cooperative groups declare a namespace `cuda`. Beside them, `wick::cuda` must still name the device.

#ifdef __CUDACC__
#include <cooperative_groups.h>
#include <cub/block/block_reduce.cuh>
#endif
#include <cuda_runtime.h>

#include <wick/wick.h>

#include "tests/project/beside_cub.h"

using namespace wick;

static_assert(wick::cuda(1).is_cuda());

#ifdef __CUDACC__
namespace {

__global__ void sum_block(const float* values, float* total) {
  using Reduce = cub::BlockReduce<float, test::cub_block>;
  __shared__ Reduce::TempStorage scratch;
  const unsigned thread = cooperative_groups::this_thread_block().thread_rank();
  const float result = Reduce(scratch).Sum(values[thread]);
  if (thread == 0) *total = result;
}

}  // namespace

float test::sum_with_cub(const Tensor& values) {
  const Tensor on_gpu = values.to(wick::cuda);
  const Tensor total = zeros({}, wick::cuda);
  cudaStream_t stream = gpu::current_stream(wick::cuda).native();
  sum_block<<<1, cub_block, 0, stream>>>(on_gpu.data<const float>(), total.data<float>());
  return total.item<float>();
}
#endif
