#pragma once

#include <string>
#include <string_view>

#include "kernels/cuda/program.h"

namespace wick::detail {

/// The PTX of a kernel that does what the interpreter does with `code`, on the same grid. It takes the first
/// `data_bytes(code)` of a `ProgramData`. `library` is from `formula_library`, and `capability` is the GPU's.
std::string ptx_of(const kernels::ProgramCode& code, int capability, std::string_view library);

}  // namespace wick::detail
