#pragma once

// This process's memory in RAM.

#include <algorithm>
#include <fstream>
#include <stdexcept>
#include <string>

namespace bench {

/// A line of /proc/self/status, or 0 if the system has none of that name.
inline double status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  if (!status) throw std::runtime_error("/proc is unreadable");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size())) * 1024;
  }
  return 0;
}

inline double resident_bytes() { return status_bytes("VmRSS:"); }

/// Unlike `getrusage`, it leaves out the parent's memory from before `exec`.
inline double own_peak_resident_bytes() { return std::max(status_bytes("VmHWM:"), resident_bytes()); }

}  // namespace bench
