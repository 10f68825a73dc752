// Turns a normalized graph into a program.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "src/onnx/program.h"
#include "src/onnx/usage.h"

namespace wick::onnx {
namespace {

/// The most elements of a constant that a node reads as numbers, such as the sizes of a split.
constexpr int64_t host_constant_count = 1024;

/// Whether it is safe to compute a node of constants at load. Most operators can make a result of any size from a few
/// numbers, so only those of shape arithmetic are folded, whose results are bounded by their inputs.
bool is_foldable(const Node& node, const std::vector<Tensor>& inputs) {
  const auto is_small = [](const Tensor& input) { return !input.defined() || input.numel() <= small_count; };
  if (!node.domain.empty() || !std::ranges::all_of(inputs, is_small)) return false;
  if (node.op != "ConstantOfShape") return is_shape_arithmetic(node);
  double count = 1;
  for (const double size : inputs[0].to_vector<double>()) count *= std::max(size, 1.0);
  return count <= small_count;
}

void check_arity(const char* what, size_t count, Arity arity) {
  if (std::cmp_greater_equal(count, arity.least) && std::cmp_less_equal(count, arity.most)) return;
  const std::string wanted = arity.most == arity.least ? message(arity.least)
                             : arity.most == unlimited ? message(arity.least, " or more")
                                                       : message(arity.least, " to ", arity.most);
  refuse(ErrorKind::value, "it has ", count, " ", what, ", but must have ", wanted);
}

/// The slots from `first_slot` on belong to a block or to the subgraphs inside it. Lower ones are an outer graph's.
struct BlockInProgress {
  int first_slot;
  std::vector<std::vector<int>> captured = {};  ///< For each step: the outer slots that its subgraphs read.
  std::vector<int> outer_reads = {};
};

class Compiler {
 public:
  Compiler(const Graph& graph, Program& program) : graph_(graph), program_(program), usage_(graph) {}

  std::vector<StoredTensor> run() {
    for (const ValueInfo& input : graph_.inputs) check_type("input", input);
    for (const ValueInfo& output : graph_.outputs) check_type("output", output);
    for (const StoredTensor& initializer : graph_.initializers) {
      if (usage_.used.contains(initializer.name)) add_initializer(initializer);
    }
    for (const ValueInfo& input : graph_.inputs) {
      program_.inputs.push_back({source_of(input.name), usage_.sizes.contains(input.name)});
    }
    std::vector<int> none;
    program_.main = compile_block(graph_, none);
    for (const ValueInfo& output : graph_.outputs) {
      program_.needs_copy.push_back(!usage_.varying.contains(output.name) || may_be_shared_.contains(output.name));
    }
    return std::move(weights_);
  }

 private:
  void note_unsupported(std::string op, const std::string& name, std::string reason) {
    if (reason.ends_with('.')) reason.pop_back();
    program_.description.unsupported.push_back({std::move(op), name, std::move(reason)});
  }

  void check_type(const char* what, const ValueInfo& value) {
    if (!value.dtype && !value.type.empty() && value.type != "sequence of ") {
      note_unsupported(what, value.name, "wick does not support the type " + value.type);
    } else if (value.shape && value.shape->size() > max_rank) {
      note_unsupported(what, value.name, message("wick does not support more than ", max_rank, " dimensions"));
    }
  }

  Source source_of(std::string_view name) const {
    const auto found = sources_.find(name);
    return found != sources_.end() ? found->second : Source();
  }

  void add_constant(std::string_view name, Tensor value) {
    sources_[name] = {.kind = Source::Kind::constant, .index = static_cast<int>(program_.constants.size())};
    program_.constants.push_back(std::make_unique<Constant>(std::move(value)));
  }

  int add_slot(std::string_view name) {
    if (name.empty()) return -1;
    sources_[name] = {.kind = Source::Kind::slot, .index = program_.slot_count};
    return program_.slot_count++;
  }

  void add_initializer(const StoredTensor& stored) {
    may_be_shared_.insert(stored.name);
    if (!stored.problem.empty()) {
      add_slot(stored.name);
      return note_unsupported(stored.is_literal ? "Constant" : "initializer", stored.name, stored.problem);
    }
    const bool is_for_host = usage_.on_host.contains(stored.name) && stored.count <= host_constant_count;
    const bool is_state =
        !stored.is_literal && is_floating_point(stored.dtype()) && !stored.shape.empty() && stored.count > 0;
    if (is_for_host || (!is_state && stored.count <= small_count)) return add_constant(stored.name, stored.read());

    // An exporter may spell a batch norm out in other operators, and then only the names tell its statistics.
    const bool is_statistic = stored.name.ends_with("running_mean") || stored.name.ends_with("running_var");
    sources_[stored.name] = {.kind = Source::Kind::weight, .index = static_cast<int>(weights_.size())};
    program_.weights.push_back({.name = stored.name,
                                .is_trained = is_state && !is_statistic && usage_.trained.contains(stored.name),
                                .is_saved = !stored.is_literal});
    weights_.push_back(stored);
  }

  /// It appends the outer slots that the block reads to `outer_reads`.
  Block compile_block(const Graph& graph, std::vector<int>& outer_reads) {
    Block block{.inputs = {}, .steps = {}, .outputs = {}, .declared_outputs = graph.outputs};
    BlockInProgress progress{program_.slot_count};
    for (const ValueInfo& input : graph.inputs) block.inputs.push_back(add_slot(input.name));
    for (const Node& node : graph.nodes) {
      std::vector<int> captured;
      try {
        if (std::optional<Step> step = compile_node(node, captured)) {
          block.steps.push_back(std::move(*step));
          progress.captured.push_back(std::move(captured));
        }
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;
        note_unsupported(node.full_op(), node.name, error.what());
        for (const std::string& output : node.outputs) add_slot(output);
      }
    }
    for (const ValueInfo& output : graph.outputs) block.outputs.push_back(source_of(output.name));
    mark_last_uses(block, progress);
    outer_reads.insert(outer_reads.end(), progress.outer_reads.begin(), progress.outer_reads.end());
    return block;
  }

  /// Nothing if the node needs no step.
  std::optional<Step> compile_node(const Node& node, std::vector<int>& captured) {
    // Subgraphs come first, so that their unsupported nodes are listed even if this one is unsupported too.
    std::vector<std::shared_ptr<const Block>> bodies(node.attributes.size());
    for (size_t i = 0; i < bodies.size(); ++i) {
      if (node.attributes[i].kind != AttributeKind::graph) continue;
      bodies[i] = std::make_shared<Block>(compile_block(node.attributes[i].graphs[0], captured));
    }
    const Operator& row = operator_for(node);
    check_arity("inputs", node.inputs.size(), row.inputs);
    check_arity("outputs", node.outputs.size(), row.outputs);

    Step step{.compute = {}, .inputs = {}, .outputs = {}, .released = {}, .op = node.full_op(), .name = node.name};
    std::vector<Tensor> constants;
    std::vector<bool> is_buffer;
    bool is_constant = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Source source = source_of(node.inputs[i]);
      require(source.kind != Source::Kind::absent || std::cmp_greater_equal(i, row.inputs.least) ||
                  row.nature == Nature::measures || row.nature == Nature::controls,
              ErrorKind::value, "its input ", i, " is left out, but it is needed");
      source.is_data = !row.host_inputs.contains(i) && row.nature != Nature::measures && row.nature != Nature::controls;
      step.inputs.push_back(source);
      constants.push_back(source.kind == Source::Kind::constant ? program_.constants[source.index]->host() : Tensor());
      is_buffer.push_back(source.kind == Source::Kind::weight && !program_.weights[source.index].is_trained);
      is_constant = is_constant && (source.kind == Source::Kind::constant || source.kind == Source::Kind::absent);
    }
    Setup setup(node, constants, std::move(is_buffer), std::move(bodies));
    step.compute = row.prepare(setup);
    setup.check_all_read();

    if (row.nature == Nature::controls || may_return_shared(node)) {
      may_be_shared_.insert(node.outputs.begin(), node.outputs.end());
    }
    if (step.op == "Identity") {
      if (!node.outputs[0].empty()) sources_[node.outputs[0]] = source_of(node.inputs[0]);
      return std::nullopt;
    }
    if (is_constant && is_foldable(node, constants) && fold(node, step, constants)) return std::nullopt;
    step.placing = placing_of(node, row, is_constant);
    for (const std::string& output : node.outputs) step.outputs.push_back(add_slot(output));
    return step;
  }

  /// Whether the node may pass on a weight or a constant, or a view of one.
  bool may_return_shared(const Node& node) const {
    static const std::unordered_set<std::string_view> views = {
        "Cast",   "CastLike",        "CenterCropPad", "Dropout", "Expand",    "Flatten",
        "Gather", "Identity",        "Pad",           "Reshape", "Resize",    "Slice",
        "Split",  "SplitToSequence", "Squeeze",       "Tile",    "Transpose", "Unsqueeze"};
    const auto is_shared = [&](const std::string& input) { return may_be_shared_.contains(input); };
    if (node.op.starts_with("Sequence") || node.op.starts_with("Optional"))
      return std::ranges::any_of(node.inputs, is_shared);
    return (views.contains(node.op) || node.op.starts_with("Reduce")) && is_shared(node.inputs[0]);
  }

  Placing placing_of(const Node& node, const Operator& row, bool is_constant) const {
    if (row.nature == Nature::measures) return Placing::host;
    if (row.nature == Nature::controls) return Placing::by_subgraphs;
    if (row.nature == Nature::random) return Placing::device;
    const bool is_for_host = std::ranges::any_of(node.outputs, [&](const std::string& output) {
      return usage_.on_host.contains(output) && !usage_.varying.contains(output);
    });
    // The device keeps a copy of each constant. So a node of constants runs there, and nothing is uploaded again.
    return !is_for_host && (row.nature == Nature::grows || is_constant) ? Placing::device : Placing::by_inputs;
  }

  /// Makes the node's output a constant, if it is small. A node that fails is left to fail when it runs, as it may be
  /// in a branch that is never taken.
  bool fold(const Node& node, const Step& step, const std::vector<Tensor>& constants) {
    std::vector<Value> inputs;
    inputs.reserve(constants.size());
    for (const Tensor& constant : constants) inputs.push_back({.tensor = constant});
    Value output;
    const Conditions on_host;
    try {
      Run call(inputs, {&output, 1}, on_host);
      step.compute(call);
    } catch (const Error&) {
      return false;
    }
    if (node.outputs.size() != 1 || !output.tensor.defined() || output.tensor.numel() > small_count) return false;
    if (!node.outputs[0].empty()) add_constant(node.outputs[0], output.tensor.contiguous());
    return true;
  }

  /// Walks the block from its end, so that the first use of a slot that it meets is the last to run.
  static void mark_last_uses(Block& block, BlockInProgress& progress) {
    std::unordered_set<int> read_later;
    const auto is_last_use = [&](int slot) {
      if (!read_later.insert(slot).second) return false;
      if (slot < progress.first_slot) progress.outer_reads.push_back(slot);
      return slot >= progress.first_slot;
    };
    const auto mark = [&](std::vector<Source>& sources) {
      for (size_t i = sources.size(); i-- > 0;) {
        sources[i].is_last = sources[i].kind == Source::Kind::slot && is_last_use(sources[i].index);
      }
    };
    const auto drop_unread = [&](std::vector<int>& slots) {
      for (int& slot : slots) slot = read_later.contains(slot) ? slot : -1;
    };
    mark(block.outputs);
    for (size_t i = block.steps.size(); i-- > 0;) {
      Step& step = block.steps[i];
      drop_unread(step.outputs);
      for (const int slot : progress.captured[i]) {
        if (is_last_use(slot)) step.released.push_back(slot);
      }
      mark(step.inputs);
    }
    drop_unread(block.inputs);
  }

  const Graph& graph_;
  Program& program_;
  const Usage usage_;
  std::unordered_map<std::string_view, Source> sources_;
  Usage::Names may_be_shared_;  ///< The values that may be views of a weight or a constant.
  std::vector<StoredTensor> weights_;
};

}  // namespace

std::vector<StoredTensor> compile(const Graph& graph, Program& program) { return Compiler(graph, program).run(); }

}  // namespace wick::onnx
