// The only file that knows the architecture list, so that a new list recompiles nothing else but the kernels.
// cmake/cuda.cmake defines the macros.

#include "src/cuda/platform/probe.h"

namespace wick::detail {

const BuildFacts& build_facts() {
  static const auto* facts = new BuildFacts{
      .toolkit = WICK_TOOLKIT,
      .code = {.sass = {WICK_SASS}, .ptx = {WICK_PTX}, .ptx_cuda_version = WICK_TOOLKIT},
      .toolkit_libraries = WICK_TOOLKIT_LIBRARIES,
  };
  return *facts;
}

}  // namespace wick::detail
