#pragma once

// The problem behind `Backend::evaluate`: several elementwise ops and reductions as one list of steps. For example,
// `y = relu(x * 2)` is
//
//     0: load x    1: number 2    2: map mul(0, 1)    3: map relu(2)    4: store 3 to y
//
// Each step has a value at every position of the program's shape, and refers only to steps before it. A value is
// rounded to its step's dtype, so it has the bits that the op would have written to memory.

#include <memory_resource>
#include <vector>

#include "src/backend/backend.h"
#include "src/core/modes.h"

namespace wick::detail {

/// The input of a reduction, as a contiguous [outer, length, inner] array that is reduced along the middle.
struct Rows {
  int64_t outer = 0, length = 0, inner = 0;
  DType dtype = float32;

  bool operator==(const Rows&) const = default;
};

enum class RowFusion : uint8_t {
  none,     ///< The reduction runs alone.
  results,  ///< A program may have one such reduction, and only what is stored per row may depend on it.
  whole,    ///< It may have several, and any step may use their results.
};

struct Program {
  static constexpr int most_steps = 192, most_arrays = 32, most_reductions = 4;
  static constexpr int16_t none = -1;

  /// The positions from `start` on, `size` of them along each dimension.
  struct Box {
    Shape start, size;
  };

  enum class Action : uint8_t {
    load,     ///< Reads `array`. With a `box`, only there: elsewhere the value is anything, and is never stored.
    number,   ///< Converts `number` to the dtype.
    map,      ///< Applies `op` in the dtype `computed`, as `Backend::map` does.
    convert,  ///< Gives the operand another dtype.
    where,    ///< Takes the second operand where the first is true, and else the third.
    choose,   ///< Takes the first operand inside `box`, and else the second.
    reduce,   ///< Has the `reduction` of the operand's row at every position of that row.
    store,    ///< Writes the operand, which has its dtype, to `array`. The stores are the last steps.
  };

  struct Step {
    Action action;
    /// A float or boolean, and on a GPU not float64. But a load may also be of integers, which `map` and `convert` turn
    /// into floats.
    DType dtype;
    int16_t operands[4] = {none, none, none, none};
    int16_t array = none;
    int16_t box = none;
    MapOp op = {};
    DType computed = float32;  ///< Float32, float64, or uint8 if every operand is boolean.
    ReduceOp reduction = {};   ///< `sum`, `mean`, `max` or `min`.
    bool is_per_row = false;   ///< For a store: the value is the same all along a row, and the array has it once.
    Scalar number = {};
    const char* name = nullptr;  ///< The call that the step comes from.
  };

  explicit Program(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : steps(memory), arrays(memory), boxes(memory) {}

  /// No size is 1, and there are fewer than 2^31 positions. A program with reductions has at least one dimension.
  Shape shape;
  /// The last `row_dims` dimensions make a row. Taken row-major, its positions are those along the middle of `rows`,
  /// and a reduction has the bits that `Backend::reduce` gives for such an array.
  int row_dims = 0;
  Rows rows;

  std::pmr::vector<Step> steps;
  /// Each has the program's shape. One that is loaded in a box starts at the box's first position. An array that is
  /// stored overlaps no other, but may be exactly one that is loaded.
  std::pmr::vector<View> arrays;
  std::pmr::vector<Box> boxes;
  CallSite ended_by;  ///< The call that needed the result.
};

}  // namespace wick::detail
