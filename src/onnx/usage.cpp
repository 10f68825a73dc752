#include "src/onnx/usage.h"

#include "src/onnx/operator.h"

namespace wick::onnx {
namespace {

/// An unsupported node is refused later, and counts as a plain one until then.
const Operator& row_or_plain(const Node& node) {
  static const Operator plain{.name = "", .prepare = nullptr};
  const Operator* row = find_operator(node);
  return row != nullptr ? *row : plain;
}

void follow_forward(const Graph& graph, Usage& usage) {
  for (const Node& node : graph.nodes) {
    const Operator& row = row_or_plain(node);
    bool varies = row.nature == Nature::random;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      usage.used.insert(node.inputs[i]);
      if (!row.untrained_inputs.contains(i) && !row.host_inputs.contains(i)) usage.trained.insert(node.inputs[i]);
      varies = varies || (row.nature != Nature::measures && usage.varying.contains(node.inputs[i]));
    }
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) {
        // A loop's first two are its counter and its condition, which the host has.
        for (size_t i = node.op == "Loop" ? 2 : 0; i < body.inputs.size(); ++i)
          usage.varying.insert(body.inputs[i].name);
        follow_forward(body, usage);
        for (const ValueInfo& output : body.outputs) varies = varies || usage.varying.contains(output.name);
      }
    }
    for (const std::string& output : node.outputs) {
      if (varies && !output.empty()) usage.varying.insert(output);
    }
  }
  for (const ValueInfo& output : graph.outputs) {
    usage.used.insert(output.name);
    usage.trained.insert(output.name);
  }
}

void follow_backward(const Graph& graph, Usage& usage) {
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const Node& node = graph.nodes[position];
    const Operator& row = row_or_plain(node);
    const auto is_host_output = [&](size_t i) {
      return i < node.outputs.size() && usage.on_host.contains(node.outputs[i]) &&
             !usage.varying.contains(node.outputs[i]);
    };
    bool is_for_host = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) is_for_host = is_for_host || is_host_output(i);
    const bool passes_on = is_for_host && row.nature != Nature::measures && row.nature != Nature::controls;
    const bool makes_size = row.nature == Nature::plain && !node.outputs.empty() &&
                            usage.sizes.contains(node.outputs[0]) &&
                            (is_shape_arithmetic(node) || node.op == "Identity");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      if (passes_on || row.host_inputs.contains(i)) usage.on_host.insert(node.inputs[i]);
      if (makes_size || row.host_inputs.contains(i)) usage.sizes.insert(node.inputs[i]);
    }
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) {
        for (size_t i = 0; i < body.outputs.size(); ++i) {
          const bool is_condition = node.op == "Loop" && i == 0;
          if (is_condition || (node.op == "If" && is_host_output(i))) usage.on_host.insert(body.outputs[i].name);
        }
        follow_backward(body, usage);
      }
    }
  }
}

}  // namespace

bool is_shape_arithmetic(const Node& node) {
  static const std::unordered_set<std::string_view> operators = {
      "Abs",   "Add",     "And",   "Cast",    "CastLike",   "Ceil",       "Concat",    "Div",
      "Equal", "Flatten", "Floor", "Gather",  "Greater",    "Less",       "Mod",       "Mul",
      "Neg",   "Not",     "Or",    "Pow",     "Reciprocal", "ReduceProd", "Reshape",   "Shape",
      "Size",  "Slice",   "Sqrt",  "Squeeze", "Sub",        "Transpose",  "Unsqueeze", "Where"};
  return node.domain.empty() && operators.contains(node.op);
}

Usage::Usage(const Graph& graph) {
  for (const ValueInfo& input : graph.inputs) varying.insert(input.name);
  follow_forward(graph, *this);
  follow_backward(graph, *this);
}

}  // namespace wick::onnx
