#include <wick/doctor.h>

#include "tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return wick::test::parse_as_file(data, size, wick::gpu::inspect_binary);
}
