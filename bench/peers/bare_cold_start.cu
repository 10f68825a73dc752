// The least that a process can do to print a result from the GPU.

#include <cuda_runtime.h>

#include <cstdio>

__global__ void answer(float* result) { *result = 1; }

int main() {
  float* on_device = nullptr;
  float result = 0;
  void* arguments[] = {&on_device};
  cudaError_t status = cudaMalloc(&on_device, sizeof(float));
  if (status == cudaSuccess) status = cudaLaunchKernel(reinterpret_cast<const void*>(&answer), 1, 1, arguments, 0, {});
  if (status == cudaSuccess) status = cudaMemcpy(&result, on_device, sizeof(float), cudaMemcpyDeviceToHost);
  if (status != cudaSuccess) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    return 1;
  }
  std::printf("%g\n", result);
}
