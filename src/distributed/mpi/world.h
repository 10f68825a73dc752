#pragma once

// MPI's life in this process. A host program that has initialised it also finalises it.

#include <string>

namespace wick::detail {

/// Initialises MPI if a launcher started several processes. False if this one is alone.
bool enter_world(double timeout_seconds);

/// Once for each true `enter_world` whose ranks all left together. Otherwise the process exits without `MPI_Finalize`,
/// which would wait for them all, and the launcher ends the job.
void leave_world();

[[noreturn]] void throw_group_error(const std::string& text);
/// As in "2.5 s".
std::string seconds_text(double seconds);

}  // namespace wick::detail
