#include "src/cuda/transfer/small_copy.h"

#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {

void copy_small(Launch& launch, void* to, const void* from, size_t bytes, uint32_t* landed) {
  static_assert(flagged_copy_limit <= kernels::block_size);
  if (bytes == 0) return;
  const uintptr_t addresses = address_of(to) | address_of(from);
  const uint32_t unit = addresses % kernels::vector_bytes == 0 ? kernels::vector_bytes : addresses % 4 == 0 ? 4 : 1;
  const kernels::CopySmallArguments arguments{static_cast<std::byte*>(to), static_cast<const std::byte*>(from),
                                              static_cast<uint32_t>(bytes), unit, landed};
  launch.run(launch.kernels().copy_small(), grid_for(divide_up(arguments.bytes, unit)), arguments);
}

}  // namespace wick::detail
