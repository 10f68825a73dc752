#include "src/cuda/ops/small_copy.h"

#include <cstring>

#include "src/cuda/launch.h"
#include "src/cuda/ops/loop_plans.h"

namespace wick::detail {

void copy_small(Launch& launch, void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const uintptr_t addresses = address_of(to) | address_of(from);
  const uint32_t unit = addresses % kernels::vector_bytes == 0 ? kernels::vector_bytes : addresses % 4 == 0 ? 4 : 1;
  const kernels::CopySmallArguments arguments{static_cast<std::byte*>(to), static_cast<const std::byte*>(from),
                                              static_cast<uint32_t>(bytes), unit};
  launch.run(launch.kernels().copy_small(), grid_for(divide_up(arguments.bytes, unit)), arguments);
}

void write_small(Launch& launch, void* to, const void* host_bytes, size_t bytes) {
  if (bytes == 0) return;
  kernels::WriteSmallArguments arguments{static_cast<std::byte*>(to), static_cast<uint32_t>(bytes), {}};
  static_assert(sizeof arguments.words == small_write_limit);
  std::memcpy(arguments.words, host_bytes, bytes);
  launch.run(launch.kernels().write_small(), {.threads = small_write_limit}, arguments);
}

}  // namespace wick::detail
