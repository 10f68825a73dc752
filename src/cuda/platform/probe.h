#pragma once

// The few calls that diagnosis needs from the CUDA toolkit. They are defined in driver/nvidia or, in a build without
// CUDA, in driver/absent.

#include <string>

#include <wick/doctor.h>

namespace wick::detail {

struct BuildFacts {
  int toolkit = 0;  ///< 13000 for CUDA 13.0; 0 in a build without CUDA.
  gpu::Code code;
  std::string toolkit_libraries;  ///< The toolkit's library folder on the machine that built wick.
};

const BuildFacts& build_facts();

/// Starts the CUDA runtime, but no context, and returns its `cudaError_t`.
int start_runtime();

/// The runtime's words for a `cudaError_t`.
std::string runtime_error_text(int error);

}  // namespace wick::detail
