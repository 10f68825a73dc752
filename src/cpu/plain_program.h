#pragma once

// A `Program` in the form that the CPU's kernels need. It has as few dimensions as its layouts allow, and each
// conversion that an op makes of its own accord is a step.

#include <span>
#include <vector>

#include "src/backend/problems/program.h"

namespace wick::detail::host {

struct PlainProgram {
  using Action = Program::Action;
  using Step = Program::Step;

  struct Array {
    void* data;  ///< Null for working memory, of which each thread has its own.
    DType dtype;
    Shape strides;
  };

  explicit PlainProgram(const Program& program);

  bool is_along_row(int dim) const { return dim >= row_begin && dim < row_end; }
  /// For each step, whether one of the stores `wanted` depends on it.
  std::vector<bool> steps_behind(std::span<const Step> wanted) const;

  /// It has at least one dimension, and the last is the innermost in memory.
  Shape shape;
  int row_begin = 0, row_end = 0;  ///< The dimensions that make a row.
  /// A `map` takes its `computed` dtype and gives that or booleans. A `reduce` takes float32 or float64, and gives
  /// float64.
  std::vector<Step> steps;
  std::vector<Step> stores;
  std::vector<Array> arrays;
  std::vector<Program::Box> boxes;
};

/// Those of a step's operands that it has.
template <class Step>
auto operands_of(Step& step) {
  size_t count = 0;
  while (count < std::size(step.operands) && step.operands[count] != Program::none) ++count;
  return std::span(step.operands, count);
}

}  // namespace wick::detail::host
