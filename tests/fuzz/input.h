#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include <wick/error.h>

namespace wick::test {

/// Calls `parse` with the path of a file that holds the input. Any exception but an `Error` of kind `io` is a finding.
template <class Parse>
int parse_as_file(const uint8_t* data, size_t size, Parse parse) {
  static const int descriptor = memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  const auto length = static_cast<ssize_t>(size);
  if (pwrite(descriptor, data, size, 0) != length || ftruncate(descriptor, length) != 0) std::abort();
  try {
    parse(path);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io) throw;
  }
  return 0;
}

}  // namespace wick::test
