#include "src/cuda/ops/small_copy.h"

#include <algorithm>
#include <cstring>

#include "src/cuda/launch.h"
#include "src/cuda/ops/loop_plans.h"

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

void copy_many(Launch& launch, std::span<const kernels::ByteCopy> copies, void* words_to,
               std::span<const double> words) {
  constexpr int64_t most_blocks = 2048;  // Enough to fill any GPU, and few for the short copies beside a long one.
  while (!copies.empty() || !words.empty()) {
    kernels::CopyManyArguments arguments{{}, static_cast<uint64_t*>(words_to), static_cast<uint32_t>(words.size()), {}};
    if (!words.empty()) std::memcpy(arguments.words, words.data(), words.size_bytes());
    const size_t count = std::min(copies.size(), arguments.max_copies);
    int64_t longest = 1;
    for (size_t i = 0; i < count; ++i) {
      arguments.copies[i] = copies[i];
      longest = std::max(longest, static_cast<int64_t>(copies[i].bytes));
    }
    Grid grid;
    grid.blocks_x = std::min(most_blocks, divide_up(longest, int64_t{kernels::block_size} * kernels::vector_bytes));
    grid.blocks_y = std::max<size_t>(count, 1);
    launch.run(launch.kernels().copy_many(), grid, arguments);
    copies = copies.subspan(count);
    words = {};
  }
}

}  // namespace wick::detail
