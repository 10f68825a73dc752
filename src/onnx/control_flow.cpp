// The operators that run subgraphs, and the two that the loader mostly removes.

#include <algorithm>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/onnx/program.h"

namespace wick::onnx {
namespace {

void check_body(const Block& body, int64_t inputs, int64_t outputs) {
  require(std::ssize(body.inputs) == inputs && std::ssize(body.outputs) == outputs, ErrorKind::value,
          "its subgraph has ", body.inputs.size(), " inputs and ", body.outputs.size(), " outputs, but it needs ",
          inputs, " and ", outputs);
}

const Tensor& tensor_from_body(const Value& value) {
  require(value.tensor.defined(), ErrorKind::value,
          "its subgraph gives a sequence or nothing where a tensor is needed");
  return value.tensor;
}

/// Stacks what each iteration gave for one of the body's outputs.
Tensor stack_iterations(const Run& run, const std::vector<Tensor>& parts, const ValueInfo& declared, int64_t axis) {
  if (!parts.empty()) return stack(parts, axis);
  // With no iteration, all that is known is what the body declares.
  Shape shape;
  for (const Dimension& dimension : declared.shape.value_or(std::vector<Dimension>())) {
    shape.push_back(std::max<int64_t>(dimension.size, 0));
  }
  const int64_t position = axis < 0 ? axis + shape.size() + 1 : axis;
  shape.insert(static_cast<int>(std::clamp<int64_t>(position, 0, shape.size())), 0);
  return empty(shape, {.dtype = run.dtype(declared.dtype.value_or(float32)), .device = run.device()});
}

Compute prepare_if(Setup& node) {
  const auto when_true = node.graph("then_branch"), when_false = node.graph("else_branch");
  check_body(*when_true, 0, node.output_count());
  check_body(*when_false, 0, node.output_count());
  return [when_true, when_false](Run& run) {
    std::vector<Value> results = run.call(run.integer(0) != 0 ? *when_true : *when_false, {});
    for (int i = 0; i < run.output_count(); ++i) run.set(i, std::move(results[i]));
  };
}

// The inputs are a count, a condition and the carried values. The body is given the iteration's number in place of the
// count. It returns the condition, the carried values, and then the values that are stacked.
Compute prepare_loop(Setup& node) {
  const auto body = node.graph("body");
  const int carried = node.input_count() - 2, stacked = node.output_count() - carried;
  require(stacked >= 0, ErrorKind::value, "it has fewer outputs than carried values");
  check_body(*body, 2 + carried, 1 + carried + stacked);
  return [body, carried, stacked](Run& run) {
    const int64_t count = run.has_input(0) ? run.integer(0) : std::numeric_limits<int64_t>::max();
    const bool heeds_condition = run.has_input(1) || !run.has_input(0);
    const Value truth{.tensor = full({}, true), .is_host = true};
    bool goes_on = !run.has_input(1) || run.integer(1) != 0;
    std::vector<Value> state(carried);
    for (int i = 0; i < carried; ++i) state[i] = run.take(2 + i);
    std::vector<std::vector<Tensor>> parts(stacked);
    for (int64_t iteration = 0; goes_on && iteration < count; ++iteration) {
      state.insert(state.begin(), {{.tensor = full({}, iteration), .is_host = true}, truth});
      state = run.call(*body, std::move(state));
      if (heeds_condition) goes_on = tensor_from_body(state[0]).item<bool>();
      for (int i = 0; i < stacked; ++i) parts[i].push_back(tensor_from_body(run.placed(state[1 + carried + i])));
      state.erase(state.begin());
      state.resize(carried);
    }
    for (int i = 0; i < carried; ++i) run.set(i, std::move(state[i]));
    for (int i = 0; i < stacked; ++i) {
      run.set(carried + i, stack_iterations(run, parts[i], body->declared_outputs[1 + carried + i], 0));
    }
  };
}

/// A list with an entry for each scanned input or stacked output, which is all zeros if it is missing.
std::vector<int64_t> scan_list(Setup& node, const char* name, int64_t count) {
  std::vector<int64_t> list = node.has(name) ? node.integers(name) : std::vector<int64_t>(count);
  require(std::ssize(list) == count, ErrorKind::value, name, " has ", list.size(), " entries, but it needs ", count);
  return list;
}

Compute prepare_scan(Setup& node) {
  const auto body = node.graph("body");
  const int64_t declared = node.integer("num_scan_inputs");
  require(declared >= 1 && declared <= node.input_count(), ErrorKind::value, "num_scan_inputs is ", declared,
          ", but it has ", node.input_count(), " inputs");
  const int scanned = static_cast<int>(declared), carried = node.input_count() - scanned;
  const int stacked = node.output_count() - carried;
  require(stacked >= 0, ErrorKind::value, "it has fewer outputs than carried values");
  check_body(*body, carried + scanned, carried + stacked);
  return [body, carried, scanned, stacked, input_axes = scan_list(node, "scan_input_axes", scanned),
          reads_backward = scan_list(node, "scan_input_directions", scanned),
          output_axes = scan_list(node, "scan_output_axes", stacked),
          writes_backward = scan_list(node, "scan_output_directions", stacked)](Run& run) {
    const int64_t count = run.input(carried).size(input_axes[0]);
    std::vector<std::vector<Tensor>> slices(scanned), parts(stacked);
    for (int i = 0; i < scanned; ++i) {
      const int64_t length = run.input(carried + i).size(input_axes[i]);
      require(length == count, ErrorKind::shape, "it scans inputs of the lengths ", count, " and ", length,
              ", which must be equal");
      slices[i] = unbind(run.placed(run.value(carried + i)).tensor, input_axes[i]);
      if (reads_backward[i] != 0) std::ranges::reverse(slices[i]);
    }
    std::vector<Value> state(carried);
    for (int i = 0; i < carried; ++i) state[i] = run.take(i);
    for (int64_t iteration = 0; iteration < count; ++iteration) {
      for (const std::vector<Tensor>& input : slices) state.push_back({.tensor = input[iteration]});
      state = run.call(*body, std::move(state));
      for (int i = 0; i < stacked; ++i) parts[i].push_back(tensor_from_body(run.placed(state[carried + i])));
      state.resize(carried);
    }
    for (int i = 0; i < carried; ++i) run.set(i, std::move(state[i]));
    for (int i = 0; i < stacked; ++i) {
      if (writes_backward[i] != 0) std::ranges::reverse(parts[i]);
      run.set(carried + i, stack_iterations(run, parts[i], body->declared_outputs[carried + i], output_axes[i]));
    }
  };
}

Compute prepare_sequence_map(Setup& node) {
  const auto body = node.graph("body");
  check_body(*body, node.input_count(), node.output_count());
  return [body](Run& run) {
    const size_t count = run.sequence(0).size();
    std::vector<std::vector<Tensor>> results(run.output_count());
    for (size_t position = 0; position < count; ++position) {
      std::vector<Value> values;
      for (int i = 0; i < run.input_count(); ++i) {
        const Value& input = run.value(i);
        require(!input.sequence || input.sequence->size() == count, ErrorKind::shape, "input ", i,
                " is a sequence of another length than the first, which has ", count, " tensors");
        values.push_back(input.sequence ? Value{.tensor = (*input.sequence)[position], .is_host = input.is_host}
                                        : input);
      }
      values = run.call(*body, std::move(values));
      for (int i = 0; i < run.output_count(); ++i) results[i].push_back(tensor_from_body(run.placed(values[i])));
    }
    for (int i = 0; i < run.output_count(); ++i) run.set(i, std::move(results[i]));
  };
}

/// `compile` makes its output another name for its input, so it never runs.
Compute prepare_identity(Setup& /*node*/) { return nullptr; }

/// `normalize` has replaced every constant that wick supports.
Compute prepare_other_constant(Setup& /*node*/) {
  refuse(ErrorKind::value, "wick does not support a constant that is anything but one dense tensor of numbers");
}

}  // namespace

void add_control_operators(std::vector<Operator>& table) {
  constexpr Arity any{1, unlimited};
  table.insert(
      table.end(),
      {
          {.name = "Constant", .prepare = prepare_other_constant, .inputs = {0}},
          {.name = "Identity", .prepare = prepare_identity},
          {.name = "If", .prepare = prepare_if, .outputs = any, .host_inputs = {0}, .nature = Nature::controls},
          {.name = "Loop",
           .prepare = prepare_loop,
           .inputs = {2, unlimited},
           .outputs = any,
           .host_inputs = {0, 1},
           .nature = Nature::controls},
          {.name = "Scan",
           .prepare = prepare_scan,
           .inputs = any,
           .outputs = any,
           .nature = Nature::controls,
           .since = 9},
          {.name = "SequenceMap",
           .prepare = prepare_sequence_map,
           .inputs = any,
           .outputs = any,
           .nature = Nature::controls},
      });
}

}  // namespace wick::onnx
