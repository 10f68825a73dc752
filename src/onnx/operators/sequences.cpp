// Operators on sequences of tensors, and on optional values.

#include <algorithm>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

/// The position that input `i` gives, counted from the front. It may be at most `last`, which is also its default.
int64_t position_in_sequence(const Run& run, int i, int64_t length, int64_t last) {
  const int64_t position = run.has_input(i) ? run.integer(i) : last;
  require(position >= -length && position <= last, ErrorKind::index, "the position ", position,
          " is out of range for a sequence of ", length, " tensors");
  return position < 0 ? position + length : position;
}

Compute prepare_sequence_empty(Setup& node) {
  node.dtype("dtype");  // An empty sequence keeps no dtype, but one that wick lacks is refused.
  return [](Run& run) { run.set(0, std::vector<Tensor>()); };
}

Compute prepare_sequence_construct(Setup& /*node*/) {
  return [](Run& run) { run.set(0, run.inputs()); };
}

Compute prepare_sequence_length(Setup& /*node*/) {
  return [](Run& run) { run.set(0, tensor<int64_t>(std::ssize(run.sequence(0)))); };
}

Compute prepare_sequence_at(Setup& /*node*/) {
  return [](Run& run) {
    const std::vector<Tensor>& tensors = run.sequence(0);
    run.set(0, tensors[position_in_sequence(run, 1, std::ssize(tensors), std::ssize(tensors) - 1)]);
  };
}

Compute prepare_sequence_insert(Setup& /*node*/) {
  return [](Run& run) {
    std::vector<Tensor> tensors = run.take_sequence(0);
    const int64_t position = position_in_sequence(run, 2, std::ssize(tensors), std::ssize(tensors));
    tensors.insert(tensors.begin() + position, run.input(1));
    run.set(0, std::move(tensors));
  };
}

Compute prepare_sequence_erase(Setup& /*node*/) {
  return [](Run& run) {
    std::vector<Tensor> tensors = run.take_sequence(0);
    tensors.erase(tensors.begin() + position_in_sequence(run, 1, std::ssize(tensors), std::ssize(tensors) - 1));
    run.set(0, std::move(tensors));
  };
}

Compute prepare_split_to_sequence(Setup& node) {
  return [axis = node.integer("axis", 0), keeps = node.flag("keepdims", true)](Run& run) {
    const Tensor& x = run.input(0);
    const int dim = axis_in(axis, x.dim());
    if (run.has_input(1) && run.input(1).dim() > 0) return run.set(0, split_with_sizes(x, run.integers(1), dim));
    if (x.size(dim) == 0) return run.set(0, std::vector<Tensor>());
    if (run.has_input(1)) return run.set(0, split(x, run.integer(1), dim));
    run.set(0, keeps ? split(x, 1, dim) : unbind(x, dim));
  };
}

Compute prepare_concat_from_sequence(Setup& node) {
  return [axis = node.integer("axis"), adds_axis = node.flag("new_axis")](Run& run) {
    run.set(0, adds_axis ? stack(run.sequence(0), axis) : cat(run.sequence(0), axis));
  };
}

Compute prepare_optional(Setup& node) {
  node.ignore("type");  // It only describes a value that is not there.
  return [](Run& run) { run.set(0, run.value(0)); };
}

Compute prepare_optional_has_element(Setup& /*node*/) {
  return [](Run& run) { run.set(0, tensor(run.has_input(0))); };
}

Compute prepare_optional_get_element(Setup& /*node*/) {
  return [](Run& run) {
    require(run.has_input(0), ErrorKind::value, "the optional value is empty");
    run.set(0, run.value(0));
  };
}

}  // namespace

Table sequence_rows() {
  return {
      {.name = "SequenceEmpty", .prepare = prepare_sequence_empty, .inputs = {0}},
      {.name = "SequenceConstruct", .prepare = prepare_sequence_construct, .inputs = {1, unlimited}},
      {.name = "SequenceLength", .prepare = prepare_sequence_length, .nature = Nature::measures},
      {.name = "SequenceAt", .prepare = prepare_sequence_at, .inputs = {2}, .host_inputs = {1}},
      {.name = "SequenceInsert", .prepare = prepare_sequence_insert, .inputs = {2, 3}, .host_inputs = {2}},
      {.name = "SequenceErase", .prepare = prepare_sequence_erase, .inputs = {1, 2}, .host_inputs = {1}},
      {.name = "SplitToSequence", .prepare = prepare_split_to_sequence, .inputs = {1, 2}, .host_inputs = {1}},
      {.name = "ConcatFromSequence", .prepare = prepare_concat_from_sequence},
      {.name = "Optional", .prepare = prepare_optional, .inputs = {0, 1}},
      {.name = "OptionalHasElement",
       .prepare = prepare_optional_has_element,
       .inputs = {0, 1},
       .nature = Nature::measures},
      {.name = "OptionalGetElement", .prepare = prepare_optional_get_element},
  };
}

}  // namespace wick::onnx::tensor_operators
