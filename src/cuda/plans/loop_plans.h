#pragma once

// Pure functions that prepare a `Loop` for a kernel. They split it so that its indices fit in 32 bits, check its
// alignment, and turn it into a `Walk`.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "kernels/cuda/arguments.h"
#include "src/core/check.h"
#include "src/core/loop.h"

namespace wick::detail {

static_assert(kernels::max_rank == max_rank);

using kernels::Variant;

inline uintptr_t address_of(const void* data) { return reinterpret_cast<uintptr_t>(data); }

/// The largest power of two, up to `most`, that divides `addresses`, which may be several joined by `|`.
inline uint32_t alignment_of(uintptr_t addresses, uint32_t most = 256) {
  return uint32_t{1} << __builtin_ctzll(addresses | most);
}

/// The least power of two that is no less than `count`.
inline int64_t power_above(int64_t count) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count))); }
inline uint8_t log2_of(int64_t power) { return static_cast<uint8_t>(std::countr_zero(static_cast<uint64_t>(power))); }

/// Enough blocks of the usual size for that many threads.
inline kernels::Grid grid_for(int64_t threads) {
  const int64_t blocks = divide_up(threads, kernels::block_size);
  WICK_CHECK(blocks <= INT32_MAX, shape, "this takes ", threads, " threads, more than a GPU can launch; split it");
  return {.blocks_x = static_cast<uint32_t>(blocks), .threads = kernels::block_size};
}

template <class Index, int Operands, int MaxRank>
void set_walk(kernels::Walk<Index, Operands, MaxRank>& walk, const Loop<Operands>& loop) {
  walk.rank = loop.rank;
  for (int dim = 0; dim < std::min(loop.rank, MaxRank); ++dim) {
    for (int i = 0; i < Operands; ++i) walk.strides[dim][i] = static_cast<Index>(loop.strides[i][dim]);
    if (dim > 0) walk.sizes[dim - 1] = kernels::Divisor<Index>::of(loop.sizes[dim - 1]);
  }
}

/// The dimension to halve if the loop's count or any operand's largest offset is past `limit`, and else -1.
template <int Operands>
int dim_to_split(const Loop<Operands>& loop, int64_t limit) {
  for (const auto& strides : loop.strides) {
    int64_t last = 0, longest_reach = 0;
    int longest = 0;
    for (int dim = 0; dim < loop.rank; ++dim) {
      const int64_t reach = (loop.sizes[dim] - 1) * strides[dim];
      last += reach;
      if (reach > longest_reach) longest = dim, longest_reach = reach;
    }
    if (last > limit) return longest;
  }
  if (loop.count() <= limit) return -1;
  return static_cast<int>(std::max_element(loop.sizes, loop.sizes + loop.rank) - loop.sizes);
}

/// Calls `visit(piece, offsets)` for pieces that cover the loop and stay within `limit`, which is at least 1. The
/// offsets say where each operand's part of the piece starts.
template <int Operands, class Visit>
void split_loop(const Loop<Operands>& loop, int64_t limit, const Visit& visit,
                std::array<int64_t, size_t{Operands}> offsets = {}) {
  const int dim = dim_to_split(loop, limit);
  if (dim < 0) return visit(loop, offsets);

  int64_t half = loop.sizes[dim] / 2;
  if (half > kernels::vector_bytes) half -= half % kernels::vector_bytes;  // Keeps the second piece aligned.
  Loop<Operands> piece = loop;
  piece.sizes[dim] = half;
  split_loop(piece, limit, visit, offsets);
  piece.sizes[dim] = loop.sizes[dim] - half;
  for (int i = 0; i < Operands; ++i) offsets[i] += half * loop.strides[i][dim];
  split_loop(piece, limit, visit, offsets);
}

/// Where an operand's elements start, and their size.
struct Elements {
  uintptr_t address;
  size_t item_bytes;
};

/// Whether each of the operand's rows starts on a boundary of `width` elements, a power of two.
template <int Operands>
bool rows_are_aligned(const Loop<Operands>& loop, int operand, Elements elements, int64_t width) {
  int64_t strides = 0;
  for (int dim = 1; dim < loop.rank; ++dim) strides |= loop.strides[operand][dim];
  return (strides & (width - 1)) == 0 && (elements.address & (width * elements.item_bytes - 1)) == 0;
}

}  // namespace wick::detail
