#pragma once

// The index arithmetic that lets a program read a pending value through a view.
//
// A program runs over its own shape. A view of a pending storage is then an offset and a stride for each of the
// program's dimensions. To go on to that storage's operands, the offset and the strides are first turned into
// coordinates of the storage's own shape. These are pure functions.

#include <optional>

#include "src/backend/problems/program.h"

namespace wick::detail::fusion {

/// Where a storage's elements are met. The offset is that at the first position of the box, and the stride is 0 along
/// a dimension in which the box has one position.
struct Walk {
  int64_t offset = 0;
  Shape strides = {};
  int16_t box = Program::none;

  bool operator==(const Walk&) const = default;
};

/// A dimension of the program that must become two, of which the inner one has `size` positions.
struct Split {
  int dim = -1;
  int64_t size = 0;
};

/// The positions of a box, as coordinates in a dense array. Each of the box's dimensions moves along one of the
/// array's.
struct Coordinates {
  Shape origin;
  Shape dims;   ///< For each of the box's dimensions: the array's dimension that it moves along.
  Shape steps;  ///< And by how much; 0 if it does not move.

  /// Empty if one of the box's dimensions runs over several of the array's. `split` then says what would help, if
  /// anything.
  static std::optional<Coordinates> of(const Walk& walk, const Shape& box_size, const Shape& shape,
                                       const Shape& dense_strides, Split& split);

  /// The same positions in another array of that shape.
  Walk in(int64_t offset, const Shape& strides, int16_t box) const;

  enum class Overlap : uint8_t { none, box, ragged };
  /// Shrinks `box`, and these coordinates with it, to the positions in the part of the array that has that `start` and
  /// `shape`. The coordinates then count from the part's start. `ragged` says that those positions are no box.
  Overlap restrict_to(const Shape& start, const Shape& shape, Program::Box& box);
};

/// The coordinates of the element at `offset` in a dense array.
Shape coordinates_at(int64_t offset, const Shape& shape, const Shape& dense_strides);

}  // namespace wick::detail::fusion
