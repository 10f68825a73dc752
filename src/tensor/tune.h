#pragma once

#include <cstdlib>

// A constant that WICK_TUNE_<name> overrides, for choosing its value by measurement.
#define tune(name, fallback)                                                                                          \
  ([] {                                                                                                               \
    static const int value = std::getenv("WICK_TUNE_" name) ? std::atoi(std::getenv("WICK_TUNE_" name)) : (fallback); \
    return value;                                                                                                     \
  }())
