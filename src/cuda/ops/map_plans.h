#pragma once

// How a formula's loop is shared between its two kernels.

#include "kernels/cuda/map_arguments.h"
#include "src/cuda/ops/loop_plans.h"
#include "src/tensor/tune.h"

namespace wick::detail {

inline constexpr int pack_width = kernels::map_width(Variant::vector);

/// The operands that many elements further on, output first.
template <int Inputs>
kernels::MapOperands<Inputs> advanced(kernels::MapOperands<Inputs> operands,
                                      const std::array<int64_t, size_t{Inputs + 1}>& offsets) {
  operands.out += offsets[0] * element_size(operands.out_dtype);
  for (int i = 0; i < Inputs; ++i) operands.inputs[i] += offsets[i + 1] * operands.item_bytes[i];
  return operands;
}

/// How much of the inner dimension the `vector` kernel takes. The rest costs a second launch, which pays only if the
/// first is long.
template <int Inputs>
int64_t packed_columns(const Loop<Inputs + 1>& loop, const kernels::MapOperands<Inputs>& operands) {
  constexpr int64_t long_row = 1 << 21;
  const int64_t rest = loop.sizes[0] % pack_width;
  if (loop.rank > kernels::vector_rank + 1 || (rest != 0 && loop.sizes[0] < long_row)) return 0;
  const auto has_packs = [&](int operand, Elements elements) {
    return loop.strides[operand][0] == 1 && rows_are_aligned(loop, operand, elements, pack_width);
  };
  bool packs = has_packs(0, {operands.out, element_size(operands.out_dtype)});
  for (int i = 0; packs && i < Inputs; ++i) {
    packs =
        (Inputs > 1 && loop.strides[i + 1][0] == 0) || has_packs(i + 1, {operands.inputs[i], operands.item_bytes[i]});
  }
  return packs ? loop.sizes[0] - rest : 0;
}

/// The loop over the packs in its first `columns`.
template <int Operands>
Loop<Operands> in_packs(Loop<Operands> loop, int64_t columns) {
  loop.sizes[0] = columns / pack_width;
  for (auto& strides : loop.strides) strides[0] *= pack_width;
  return loop;
}

/// If an input is contiguous along another dimension than the output, the same elements in the order of small tiles,
/// so that a block uses all of each cache line that it touches.
template <int Operands>
Loop<Operands> in_tiles(const Loop<Operands>& loop) {
  int turned = 0;
  for (const auto& strides : loop.strides) {
    for (int dim = 1; strides[0] > 1 && dim < loop.rank; ++dim) turned = strides[dim] == 1 ? dim : turned;
  }
  if (turned == 0 || loop.rank + 2 > max_rank) return loop;
  const auto side = [](int64_t size, int64_t most) { return size <= 2 * most ? size : std::min(size & -size, most); };
  const int64_t columns = side(loop.sizes[0], tune("TILE_C", 16)), rows = side(loop.sizes[turned], tune("TILE_R", 64));
  if (columns < std::min<int64_t>(loop.sizes[0], 8) || rows == 1) return loop;

  Loop<Operands> tiled;
  const auto append = [&](int dim, int64_t size, int64_t step) {
    if (size == 1) return;
    for (int i = 0; i < Operands; ++i) tiled.strides[i][tiled.rank] = loop.strides[i][dim] * step;
    tiled.sizes[tiled.rank++] = size;
  };
  append(0, columns, 1);
  append(turned, rows, 1);
  for (int dim = 0; dim < loop.rank; ++dim) {
    const int64_t step = dim == 0 ? columns : dim == turned ? rows : 1;
    append(dim, loop.sizes[dim] / step, step);
  }
  return tiled;
}

}  // namespace wick::detail
