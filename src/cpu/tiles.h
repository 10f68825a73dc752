#pragma once

// The CPU kernels take only planes of rows and columns, or contiguous blocks of one dtype. These helpers cut a loop
// over strided tensors into such tiles.

#include "kernels/element.h"
#include "src/backend/backend.h"
#include "src/core/loop.h"
#include "src/core/parallel.h"
#include "src/cpu/instruction_set.h"

namespace wick::detail::host {

using simd::Extent;
using simd::Plane;

constexpr DType compute_dtype(DType dtype) {
  return dtype == float16 || dtype == bfloat16 ? float32 : kernels::is_short_integer(dtype) ? int32 : dtype;
}

inline void* element_at(const void* data, DType dtype, int64_t offset) {
  return static_cast<std::byte*>(const_cast<void*>(data)) + offset * static_cast<int64_t>(element_size(dtype));
}

/// A place in a loop, and each operand's offset there.
template <int Operands>
struct Cursor {
  const Loop<Operands>& loop;
  int64_t index[max_rank] = {};
  int64_t offsets[Operands] = {};

  Cursor(const Loop<Operands>& walked, int64_t position) : loop(walked) {
    for (int dim = 0; position > 0; position /= loop.sizes[dim++]) shift(dim, position % loop.sizes[dim]);
  }

  /// Moves along the innermost dimension, at most to its end, from where it wraps to the next row.
  void advance(int64_t steps = 1) {
    shift(0, steps);
    for (int dim = 0; dim + 1 < loop.rank && index[dim] == loop.sizes[dim]; ++dim) {
      shift(dim, -loop.sizes[dim]);
      shift(dim + 1, 1);
    }
  }

 private:
  void shift(int dim, int64_t steps) {
    index[dim] += steps;
    for (int operand = 0; operand < Operands; ++operand) offsets[operand] += steps * loop.strides[operand][dim];
  }
};

/// The loop whose steps along `dim` are `size` of the given loop's.
template <int Operands>
Loop<Operands> in_steps_of(int64_t size, int dim, Loop<Operands> loop) {
  loop.sizes[dim] = divide_up(loop.sizes[dim], size);
  for (auto& strides : loop.strides) strides[dim] *= size;
  return loop;
}

/// Starts to fetch the tile that follows this one along its rows.
void prefetch_beside(const Plane& tile, Extent extent, DType dtype);

/// Views of one shape, walked together a tile at a time in the memory order of the first. A tile's columns are the
/// loop's innermost dimension and its rows the next. A null view stands still.
template <int Operands>
class Tiles {
 public:
  using Planes = std::array<Plane, Operands>;

  explicit Tiles(const std::array<const View*, Operands>& views, LoopOrder order = LoopOrder::memory)
      : views_(views), loop_(plan_loop<Operands>(views[0]->shape, strides_of(views), order)) {
    if (loop_.rank > 1) return;
    loop_.sizes[loop_.rank++] = 1;
    for (auto& strides : loop_.strides) strides[1] = 0;
  }

  int64_t rows() const { return loop_.sizes[1]; }
  int64_t columns() const { return loop_.sizes[0]; }
  int64_t column_stride(int operand) const { return loop_.strides[operand][0]; }

  /// Whether a view's adjacent elements lie along another dimension than the columns. That one then becomes the rows,
  /// so that square tiles use whole cache lines of every view.
  bool find_transpose() {
    for (const auto& strides : loop_.strides) {
      for (int dim = 1; strides[0] > 1 && dim < loop_.rank; ++dim) {
        if (strides[dim] != 1) continue;
        std::swap(loop_.sizes[1], loop_.sizes[dim]);
        for (auto& each : loop_.strides) std::swap(each[1], each[dim]);
        return transposes_ = true;
      }
    }
    return false;
  }

  /// A tile of at most `elements`, and at most `width` columns.
  Extent tile(int64_t elements, int64_t width = INT64_MAX) const {
    const int64_t across = std::min({columns(), elements, width});
    return {loop_.sizes[1] == 1 ? 1 : std::min(loop_.sizes[1], elements / across), across};
  }

  /// Calls `body(planes, extent)` for each tile, in tasks of `grain` elements; within a task, in order.
  template <class Body>
  void for_each(Extent tile, int64_t grain, const Body& body) const {
    if (loop_.rank == 2 && tile.rows == loop_.sizes[1] && tile.columns == columns()) return body(planes_at({}), tile);
    const Loop<Operands> grid = in_steps_of(tile.rows, 1, in_steps_of(tile.columns, 0, loop_));
    parallel_for(grid.count(), items_per_task(grain, tile.rows * tile.columns), [&](int64_t begin, int64_t end) {
      for (Cursor at(grid, begin); begin < end; ++begin, at.advance()) {
        const bool has_next = (at.index[0] + 1) * tile.columns < columns();
        if (transposes_ && has_next) prefetch_next(planes_at(at.offsets), tile);
        body(planes_at(at.offsets), Extent{std::min(tile.rows, loop_.sizes[1] - at.index[1] * tile.rows),
                                           std::min(tile.columns, columns() - at.index[0] * tile.columns)});
      }
    });
  }

 private:
  static std::array<const Shape*, Operands> strides_of(const std::array<const View*, Operands>& views) {
    std::array<const Shape*, Operands> strides{};
    for (int i = 0; i < Operands; ++i) strides[i] = views[i] != nullptr ? &views[i]->strides : nullptr;
    return strides;
  }

  /// Each line of a square tile is on a page of its own, where the processor would not fetch ahead.
  void prefetch_next(const Planes& planes, Extent tile) const {
    for (int i = 0; i < Operands; ++i) {
      if (views_[i] != nullptr) prefetch_beside(planes[i], tile, views_[i]->dtype);
    }
  }

  Planes planes_at(const int64_t (&offsets)[Operands]) const {
    Planes planes;
    for (int i = 0; i < Operands; ++i) {
      void* data = views_[i] != nullptr ? element_at(views_[i]->data, views_[i]->dtype, offsets[i]) : nullptr;
      planes[i] = {data, loop_.strides[i][1], loop_.strides[i][0]};
    }
    return planes;
  }

  std::array<const View*, Operands> views_;
  Loop<Operands> loop_;
  bool transposes_ = false;
};

/// Room on the stack for a tile that a kernel cannot use where it lies, being strided or of another dtype. A few of
/// them fit in the first-level cache.
class Block {
 public:
  static constexpr int64_t capacity = 1024;
  static constexpr int64_t side = 32;

  /// The tile, contiguous and as `wanted`: in place if it already is, and else here.
  const void* read(const Plane& tile, Extent extent, DType dtype, DType wanted);

  /// Where to compute a tile as `computed`, before `write`: in place if possible, and else here.
  void* target(const Plane& tile, Extent extent, DType dtype, DType computed) {
    return dtype == computed && is_contiguous(tile, extent) ? tile.data : bytes_;
  }
  /// Stores contiguous `values` in the tile, unless they are there already.
  static void write(const Plane& tile, Extent extent, DType dtype, const void* values, DType computed);

 private:
  static bool is_contiguous(const Plane& tile, Extent extent) {
    return tile.column_stride == 1 && (extent.rows == 1 || tile.row_stride == extent.columns);
  }

  alignas(simd::line_bytes) std::byte bytes_[capacity * sizeof(double)];
};

}  // namespace wick::detail::host
