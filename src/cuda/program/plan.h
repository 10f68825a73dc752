#pragma once

// Turns a `Program` into the code, the data and the grid of one launch. These are pure functions.

#include <optional>
#include <string_view>

#include "kernels/cuda/program.h"
#include "src/backend/problems/program.h"
#include "src/cuda/driver/driver.h"

namespace wick::detail {

/// How the lanes of a grid share out a reduction. It is what `Backend::reduce` would do with a sum over those rows.
struct RowSharing {
  kernels::Traversal traversal;
  kernels::Lanes lanes;
  Grid grid;
  int team_log2;
  int width;  ///< Of a load.
  int batch;
  int64_t jobs, tiles;
  size_t partial_bytes;
};

/// Empty if that kernel does not read the rows in whole vectors.
std::optional<RowSharing> share_rows(const Rows& rows, const DeviceLimits& limits);

struct ProgramPlan {
  kernels::ProgramArguments arguments;
  Grid grid;
  size_t partial_bytes;
};

/// False if the program is too large, or has rows that are not whole vectors. `plan` is all zeros at first.
bool plan_program(const Program& program, const DeviceLimits& limits, ProgramPlan& plan);

/// The bytes of the code that are in use, which tell one formula from another.
std::string_view key_of(const kernels::ProgramCode& code);
/// How many bytes of the data a compiled kernel takes.
size_t data_bytes(const kernels::ProgramCode& code);

}  // namespace wick::detail
