#include "src/cuda/platform/probe.h"

#include <cuda_runtime_api.h>

namespace wick::detail {

int start_runtime() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess) cudaGetLastError();
  return error;
}

std::string runtime_error_text(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }

}  // namespace wick::detail
