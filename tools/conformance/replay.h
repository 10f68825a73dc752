#pragma once

#include <string>

#include "tools/conformance/calls.h"

namespace wick::conformance {

/// Runs one case, and says how it failed; nothing if it passed. A case with gradients runs both without and with a
/// graph, since an op may take a different path for each. For second derivatives it runs a third time.
std::string replay(const Call& call, const Case& source, Device device);

}  // namespace wick::conformance
