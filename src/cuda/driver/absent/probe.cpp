#include "src/cuda/platform/probe.h"

#include "src/cuda/diagnosis/cuda_error.h"

namespace wick::detail {

const BuildFacts& build_facts() {
  static const auto* facts = new BuildFacts;
  return *facts;
}

int start_runtime() { return cuda_error::not_supported; }

std::string runtime_error_text(int /*error*/) { return "this build has no CUDA runtime"; }

}  // namespace wick::detail
