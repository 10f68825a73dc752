#pragma once

#include "bench/cases.h"
#include "bench/wick_runtime.h"

namespace bench {

/// The cases that libtorch's program has no twin for: memory, threads, profiles, and those whose peer is in Python.
std::vector<Case> wick_only_cases(const Wick& runtime, const Settings& settings);

}  // namespace bench
