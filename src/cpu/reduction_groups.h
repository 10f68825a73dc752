#pragma once

// How a reduction is cut into tasks and tiles, and how their results are gathered.

#include "src/cpu/tiles.h"

namespace wick::detail::host {

/// The outputs are cut into groups of neighbours. If that gives few tasks, the elements behind each group are cut into
/// parts too, whose results are then to be folded in order. A `Cursor` over `groups` has the offsets of a group's first
/// element and first output.
///
/// The order in which an output gathers its elements follows from `across_outputs`, `part_length` and `longest_run`
/// alone. So a fused program gets the same bits from groups of its own.
struct ReductionGroups {
  /// `out` has the rank of `in`, with size 1 where that is reduced.
  ReductionGroups(const View& out, const View& in, LoopOrder order = LoopOrder::memory);

  int64_t width_of(const Cursor<2>& group) const { return std::min(width, kept.sizes[0] - group.index[0] * width); }
  int64_t parts() const { return divide_up(length, part_length); }

  /// Calls `body(offset, extent, position)` for each tile of a group's elements in one part.
  template <class Body>
  void for_each_tile(const Cursor<2>& group, int64_t part, const Body& body) const {
    const int64_t outputs = width_of(group);
    int64_t begin = part * part_length;
    const int64_t end = std::min(length, begin + part_length);
    for (Cursor at(reduced, begin); begin < end;) {
      const int64_t run = std::min({longest_run, end - begin, reduced.sizes[0] - at.index[0]});
      body(group.offsets[0] + at.offsets[0], across_outputs ? Extent{run, outputs} : Extent{outputs, run}, begin);
      begin += run;
      at.advance(run);
    }
  }

  /// A tile of a view that is laid out like `in`, in its compute type and with adjacent columns.
  Plane read(Block& block, const View& view, int64_t offset, Extent extent) const {
    Plane tile{element_at(view.data, view.dtype, offset), kept.strides[0][0], reduced.strides[0][0]};
    if (across_outputs) std::swap(tile.row_stride, tile.column_stride);
    if (!staged) return tile;
    return {const_cast<void*>(block.read(tile, extent, view.dtype, compute_dtype(view.dtype))), extent.columns, 1};
  }

  Loop<2> kept, groups;  ///< Over `in` and `out`.
  Loop<1> reduced;
  int64_t length;  ///< Elements behind each output.
  int64_t part_length;
  int64_t longest_run;  ///< The most elements of one output in a tile.
  int64_t width;        ///< Outputs in a group, at most `Block::capacity`.
  bool across_outputs;  ///< A tile has a column for each output, rather than a row.
  bool staged;          ///< The input passes through a block.
};

/// What a reduction does to its running results, which are doubles for floats and else int64.
class Accumulation {
 public:
  /// `dtype` is that of the input.
  Accumulation(ReduceOp op, DType dtype)
      : op_(op), computed_(compute_dtype(dtype)), wide_(is_floating_point(dtype) ? float64 : int64) {}

  DType wide_dtype() const { return wide_; }

  void reset(const simd::Partials& results, int64_t width) const;
  /// The kernel that folds a tile in its compute type into the results.
  simd::ReduceKernels::Fold kernel(bool across_outputs) const;
  /// Makes the results from those of the parts, each of which is one row.
  void merge(const simd::Partials& results, const Plane& parts, Extent extent) const;
  /// Turns a sum over `length` elements into a mean, if that is the op.
  void finish(double* results, int64_t width, int64_t length) const;

 private:
  ReduceOp op_;
  DType computed_, wide_;
};

}  // namespace wick::detail::host
