#include "src/cpu/plain_program.h"

#include <algorithm>
#include <numeric>

#include "src/cpu/tiles.h"

namespace wick::detail::host {
namespace {

using Action = Program::Action;
using Step = Program::Step;

/// The program's dimensions in the order of its operands' memory. For a sum down columns, the rows are not the last.
Shape order_of_memory(const Program& program) {
  Shape order = program.shape;
  std::iota(order.begin(), order.end(), 0);
  if (program.row_dims == 0) return order;
  const int kept = order.size() - program.row_dims;
  int outer = kept;
  for (int64_t inner = 1; outer > 0 && inner < program.rows.inner;) inner *= program.shape[--outer];
  std::rotate(order.begin() + outer, order.begin() + kept, order.end());
  return order;
}

/// Whether dimension `dim` of the program can become a part of the last one of `plain`.
bool continues_last(const PlainProgram& plain, const Program& program, int dim) {
  const int64_t size = program.shape[dim];
  for (size_t i = 0; i < plain.arrays.size(); ++i) {
    if (plain.arrays[i].strides.back() != program.arrays[i].strides[dim] * size) return false;
  }
  return std::ranges::all_of(program.boxes, [&](const Program::Box& box) { return box.size[dim] == size; });
}

void add_dimension(PlainProgram& plain) {
  plain.shape.push_back(1);
  for (PlainProgram::Array& array : plain.arrays) array.strides.push_back(0);
  for (Program::Box& box : plain.boxes) {
    box.start.push_back(0);
    box.size.push_back(1);
  }
}

void merge_dimensions(PlainProgram& plain, const Program& program) {
  for (const View& view : program.arrays) plain.arrays.push_back({view.data, view.dtype, {}});
  plain.boxes.resize(program.boxes.size());
  for (const int64_t each : order_of_memory(program)) {
    const auto dim = static_cast<int>(each);
    const bool is_along_row = dim >= program.shape.size() - program.row_dims;
    if (plain.shape.empty() || is_along_row != plain.is_along_row(plain.shape.size() - 1) ||
        !continues_last(plain, program, dim)) {
      add_dimension(plain);
    }
    const int last = plain.shape.size() - 1;
    if (is_along_row && plain.row_end == 0) plain.row_begin = last;
    if (is_along_row) plain.row_end = last + 1;
    plain.shape[last] *= program.shape[dim];
    for (size_t i = 0; i < plain.arrays.size(); ++i) plain.arrays[i].strides[last] = program.arrays[i].strides[dim];
    for (size_t i = 0; i < plain.boxes.size(); ++i) {
      Program::Box& box = plain.boxes[i];
      box.start[last] = box.start[last] * program.shape[dim] + program.boxes[i].start[dim];
      box.size[last] *= program.boxes[i].size[dim];
    }
  }
  if (plain.shape.empty()) add_dimension(plain);
}

int16_t append(std::vector<Step>& steps, const Step& step) {
  steps.push_back(step);
  return static_cast<int16_t>(steps.size() - 1);
}

/// The step that has the value of step `source` as `dtype`.
int16_t converted(std::vector<Step>& steps, int16_t source, DType dtype) {
  if (steps[source].dtype == dtype) return source;
  const auto known = std::find_if(steps.begin() + source, steps.end(), [&](const Step& step) {
    return step.action == Action::convert && step.operands[0] == source && step.dtype == dtype;
  });
  if (known != steps.end()) return static_cast<int16_t>(known - steps.begin());
  Step conversion{.action = Action::convert, .dtype = dtype};
  conversion.operands[0] = source;
  return append(steps, conversion);
}

void spell_out_conversions(PlainProgram& plain, const Program& program) {
  std::vector<Step>& steps = plain.steps;
  steps.reserve(2 * program.steps.size());
  std::vector<int16_t> places;
  places.reserve(program.steps.size());
  for (Step step : program.steps) {
    const DType dtype = step.dtype;
    for (int16_t& operand : operands_of(step)) operand = places[operand];
    if (step.action == Action::store) {
      plain.stores.push_back(step);
      continue;
    }
    if (step.action == Action::map && step.computed != uint8) {
      for (int16_t& operand : operands_of(step)) operand = converted(steps, operand, step.computed);
      if (dtype != boolean) step.dtype = step.computed;
    } else if (step.action == Action::reduce) {
      step.operands[0] = converted(steps, step.operands[0], compute_dtype(steps[step.operands[0]].dtype));
      step.dtype = float64;
    }
    places.push_back(converted(steps, step.action == Action::convert ? step.operands[0] : append(steps, step), dtype));
  }
}

}  // namespace

PlainProgram::PlainProgram(const Program& program) {
  merge_dimensions(*this, program);
  spell_out_conversions(*this, program);
}

std::vector<bool> PlainProgram::steps_behind(std::span<const Step> wanted) const {
  std::vector<bool> is_needed(steps.size());
  for (const Step& store : wanted) is_needed[store.operands[0]] = true;
  for (size_t i = steps.size(); i-- > 0;) {
    if (!is_needed[i]) continue;
    for (const int16_t operand : operands_of(steps[i])) is_needed[operand] = true;
  }
  return is_needed;
}

}  // namespace wick::detail::host
