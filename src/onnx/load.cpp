// From a path to a program, and the report of what wick cannot run.

#include <algorithm>

#include <wick/autocast.h>
#include <wick/autograd.h>

#include "src/onnx/normalize.h"
#include "src/onnx/parser.h"
#include "src/onnx/program.h"
#include "src/onnx/rewrites.h"
#include "src/onnx/weights.h"

namespace wick::onnx {
namespace {

void count_operators(const Graph& graph, Description& description) {
  for (const Node& node : graph.nodes) {
    ++description.operators[node.full_op()];
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& body : attribute.graphs) count_operators(body, description);
    }
  }
}

Description description_of(const ModelFile& model, const Graph& graph) {
  Description description;
  description.inputs = graph.inputs;
  description.outputs = graph.outputs;
  description.opset = model.opsets.contains("") ? model.opsets.at("") : 0;
  description.producer = model.producer;
  description.metadata = model.metadata;
  count_operators(graph, description);
  for (const StoredTensor& stored : graph.initializers) {
    if (stored.is_literal) {
      ++description.operators["Constant"];
      continue;
    }
    description.weight_count += stored.count;
    if (stored.problem.empty()) description.weight_bytes += static_cast<int64_t>(stored.bytes());
  }
  return description;
}

/// Fills `program` in, and returns the weights that it needs.
std::vector<StoredTensor> read_program(const char* op, const std::string& path, Program& program) {
  // The caller's modes must not leave a trace in the constants that are folded.
  const NoGrad no_grad;
  const Autocast no_autocast(std::nullopt);
  const ModelFile model = parse(std::make_shared<io::InputFile>(op, path));
  Graph graph;
  try {
    graph = normalize(model);
  } catch (const Error& error) {
    rethrow_in(message(op, ": ", io::quoted_path(path), " cannot be used"), error);
  }
  program.description = description_of(model, graph);
  rewrite(graph);
  return compile(graph, program);
}

/// Gives a line to each operator and reason, with the first few nodes that it goes for.
[[noreturn]] void refuse_unsupported(const std::string& path, const std::vector<Unsupported>& all) {
  constexpr size_t shown = 10;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<std::string_view>> groups;
  for (const Unsupported& part : all) groups[{part.op, part.reason}].push_back(part.node);
  std::string text = message("onnx::load: ", io::quoted_path(path), " has parts that wick does not support:");
  for (const auto& [group, nodes] : groups) {
    text += "\n  " + io::escaped(group.first.substr(0, 200));
    for (size_t i = 0; i < std::min(nodes.size(), shown); ++i) text += message(i == 0 ? " " : ", ", Quoted{nodes[i]});
    if (nodes.size() > shown) text += message(" and ", nodes.size() - shown, " more");
    text += message(": ", group.second, ".");
  }
  throw Error(ErrorKind::value, text + "\nExport the model without them. onnx::describe() lists every such node.");
}

template <class Action>
auto reporting_lack_of_memory(const char* op, const std::string& path, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    refuse(ErrorKind::out_of_memory, op, ": there is not enough host memory to read ", io::quoted_path(path), ".");
  }
}

}  // namespace

Description describe(const std::string& path) {
  return reporting_lack_of_memory("onnx::describe", path, [&] {
    Program program;
    read_program("onnx::describe", path, program);
    return std::move(program.description);
  });
}

Model load(const std::string& path, Device device) {
  return reporting_lack_of_memory("onnx::load", path, [&] {
    const auto program = std::make_shared<Program>();
    const std::vector<StoredTensor> stored = read_program("onnx::load", path, *program);
    if (!program->description.unsupported.empty()) refuse_unsupported(path, program->description.unsupported);
    return Model(program, read_weights(stored, device), device);
  });
}

}  // namespace wick::onnx
