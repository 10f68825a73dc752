#pragma once

// The second tier of fusion. A formula that keeps coming back is compiled by the driver, on a thread of its own, and
// its kernel is used from then on. Nobody waits for that, and the results are the same before and after.

#include <cstdint>

#include "kernels/cuda/program.h"
#include "src/cuda/launch.h"

namespace wick::detail {

struct CompiledFormula {
  const Kernel* kernel;  ///< Null while the formula must be interpreted.
  uint64_t plan;         ///< The same for every launch of this formula; see `Segment::Entry::plan`.
};

/// Counts a use of `code` on that many elements, on the launch's GPU.
CompiledFormula look_up_formula(const Launch& launch, const kernels::ProgramCode& code, int64_t elements);

}  // namespace wick::detail
