#include "src/onnx/normalize.h"

#include <algorithm>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "src/onnx/errors.h"
#include "src/onnx/limits.h"

namespace wick::onnx {
namespace {

/// The names that the nodes of one graph or function can read, each with the unique name that stands for it.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_map<std::string, std::string> names = {};

  const std::string* find(const std::string& name) const {
    const auto found = names.find(name);
    if (found != names.end()) return &found->second;
    return outer != nullptr ? outer->find(name) : nullptr;
  }
};

/// The call of a function whose nodes are being copied.
struct FunctionCall {
  const Function& function;
  const Node& node;
  const Scope& scope;         ///< The caller's.
  const FunctionCall* outer;  ///< The call that the caller is part of, if any.
  std::string name;
};

/// Where a node stands.
struct Site {
  const Scope& scope;
  const FunctionCall* call;
  int depth;
};

/// What to call a node in messages.
std::string name_at(const Node& node, const Site& site) {
  const std::string name = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return site.call != nullptr ? site.call->name + "/" + name : name;
}

/// About how much memory a copy takes, apart from its subgraphs.
uint64_t bytes_of_copy(const Attribute& attribute) {
  uint64_t bytes = sizeof(Attribute) + attribute.name.size() + 8 * (attribute.integers.size() + attribute.reals.size());
  for (const std::string& text : attribute.texts) bytes += sizeof(std::string) + text.size();
  for (const StoredTensor& tensor : attribute.tensors)
    bytes += tensor.count * 4 + tensor.name.size() + tensor.location.size();
  return bytes;
}

/// The value of a `Constant` node, or nothing if wick does not support it. The node then stays, and is refused later.
std::optional<StoredTensor> literal_of(const Node& node) {
  if (node.attributes.size() != 1 || !node.inputs.empty() || node.outputs.size() != 1) return std::nullopt;
  const Attribute& value = node.attributes[0];
  StoredTensor literal;
  if (value.kind == AttributeKind::tensor) {
    literal = value.tensors[0];
  } else if (value.kind == AttributeKind::real || value.kind == AttributeKind::reals) {
    literal.decoded = tensor(value.reals);
    literal.element_type = 1;
  } else if (value.kind == AttributeKind::integer || value.kind == AttributeKind::integers) {
    literal.decoded = tensor(value.integers);
    literal.element_type = 7;
  } else {
    return std::nullopt;
  }
  if (value.kind == AttributeKind::real || value.kind == AttributeKind::integer) literal.decoded = literal.decoded[0];
  if (literal.decoded.defined()) {
    literal.shape = literal.decoded.shape();
    literal.count = literal.decoded.numel();
  }
  literal.name = node.outputs[0];
  literal.is_literal = true;
  return literal;
}

/// Keeps the file's order where that is valid, since it decides how much memory is in use at once.
void sort_nodes(std::vector<Node>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");
  std::vector<std::vector<size_t>> readers(nodes.size()), sources(nodes.size());
  std::vector<size_t> waiting_for(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for_each_read(nodes[i], [&](const std::string& name) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) return;
      readers[producer->second].push_back(i);
      sources[i].push_back(producer->second);
    });
    waiting_for[i] = sources[i].size();
    if (waiting_for[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const size_t reader : readers[next]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < nodes.size()) {
    // Each node that is left waits for another such node, so a walk back from any of them comes round.
    const auto is_left = [&](size_t i) { return waiting_for[i] != 0; };
    size_t at = 0;
    while (!is_left(at)) ++at;
    for (std::vector<bool> is_seen(nodes.size()); !is_seen[at]; at = *std::ranges::find_if(sources[at], is_left)) {
      is_seen[at] = true;
    }
    refuse(ErrorKind::io, "the graph has a cycle: the node ", Quoted{nodes[at].name}, " needs its own result");
  }
  nodes = std::move(sorted);
}

class Normalizer {
 public:
  explicit Normalizer(const ModelFile& model) : model_(model) {
    for (const Function& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  Graph run() {
    Graph graph = copy_graph(model_.graph, nullptr, nullptr, 0);
    graph.initializers = std::move(initializers_);
    return graph;
  }

 private:
  /// Counts the memory of what is copied for a function. All else is copied only once.
  void charge(uint64_t bytes) {
    if (open_calls_ > 0) inlined_bytes_ += bytes;
    require(inlined_bytes_ <= max_inlined_bytes, ErrorKind::io,
            "its functions expand to more than 256 MiB of nodes, which is wick's limit");
  }

  const std::string& define(Scope& scope, const std::string& name) {
    charge(2 * (sizeof(std::string) + name.size()));
    require(!name.empty(), ErrorKind::io, "an input or initializer has no name");
    std::string unique = name;
    while (!taken_.insert(unique).second) unique = message(name, "#", ++renamings_);
    const auto [entry, is_new] = scope.names.emplace(name, std::move(unique));
    require(is_new, ErrorKind::io, "the value ", Quoted{name}, " is defined twice");
    return entry->second;
  }

  Graph copy_graph(const Graph& source, const Scope* outer, const FunctionCall* call, int depth) {
    Graph graph;
    Scope scope{outer};
    for (StoredTensor initializer : source.initializers) {
      charge(sizeof initializer + initializer.count * 4 + initializer.location.size());
      initializer.name = define(scope, initializer.name);
      initializers_.push_back(std::move(initializer));
    }
    std::vector<ValueInfo> with_default;
    const Scope initialized = scope;
    for (const ValueInfo& input : source.inputs) {
      if (!initialized.names.contains(input.name)) {
        copy_info(input, define(scope, input.name), graph.inputs);
      } else if (depth == 0 && model_.ir_version >= 4) {  // Older files have to list every initializer as an input.
        with_default.emplace_back(input).is_optional = true;
      }
    }
    graph.inputs.insert(graph.inputs.end(), with_default.begin(), with_default.end());
    copy_nodes(source.nodes, scope, call, depth, graph.nodes);
    for (const ValueInfo& output : source.outputs) {
      const std::string* name = scope.find(output.name);
      require(name != nullptr, ErrorKind::io, "no node computes the output ", Quoted{output.name});
      copy_info(output, *name, graph.outputs);
    }
    sort_nodes(graph.nodes);
    return graph;
  }

  void copy_info(const ValueInfo& info, const std::string& name, std::vector<ValueInfo>& to) {
    charge(sizeof info + name.size() + info.type.size());
    if (info.shape) {
      for (const Dimension& dimension : *info.shape) charge(sizeof dimension + dimension.name.size());
    }
    to.emplace_back(info).name = name;
  }

  /// `results` has the caller's names for the outputs of a function. Each one that a node defines is taken out.
  void copy_nodes(const std::vector<Node>& nodes, Scope& scope, const FunctionCall* call, int depth,
                  std::vector<Node>& to, std::unordered_multimap<std::string, std::string>* results = nullptr) {
    require(depth <= max_nesting, ErrorKind::io, "it nests subgraphs and functions more than ", max_nesting,
            " deep, which is wick's limit; a function must not call itself");
    // All names are defined first, since a node may come before those that it reads.
    for (const Node& node : nodes) {
      for (const std::string& output : node.outputs) {
        if (output.empty()) continue;
        define(scope, output);
        if (results == nullptr) continue;
        if (auto result = results->extract(output)) scope.names[output] = result.mapped();
      }
    }
    for (const Node& node : nodes) copy_node(node, {scope, call, depth}, to);
  }

  void copy_node(const Node& source, const Site& site, std::vector<Node>& to) {
    Node node{.op = source.op, .domain = source.domain, .name = name_at(source, site)};
    charge(sizeof node + node.op.size() + node.domain.size() + node.name.size() + source.overload.size());
    const auto renamed = [&](const std::string& name) {
      const std::string* unique = name.empty() ? &name : site.scope.find(name);
      require(unique != nullptr, ErrorKind::io, "the node ", Quoted{node.name}, " reads ", Quoted{name},
              ", which nothing defines");
      charge(sizeof(std::string) + name.size() + unique->size());
      return *unique;
    };
    for (const std::string& input : source.inputs) node.inputs.push_back(renamed(input));
    for (const std::string& output : source.outputs) node.outputs.push_back(renamed(output));

    if (const auto found = functions_.find({source.domain, source.op, source.overload}); found != functions_.end()) {
      return inline_call({*found->second, source, site.scope, site.call, node.name}, node, site.depth + 1, to);
    }
    node.opset = opset_of(node.domain, site.call);
    for (const Attribute& attribute : source.attributes) copy_attribute(attribute, attribute.name, site, node);
    const bool is_constant = node.op == "Constant" && node.domain.empty();
    if (std::optional<StoredTensor> literal = is_constant ? literal_of(node) : std::nullopt) {
      if (!literal->name.empty()) initializers_.push_back(std::move(*literal));
    } else {
      to.push_back(std::move(node));
    }
  }

  int64_t opset_of(const std::string& domain, const FunctionCall* call) const {
    if (call != nullptr && call->function.opsets.contains(domain)) return call->function.opsets.at(domain);
    return model_.opsets.contains(domain) ? model_.opsets.at(domain) : 0;
  }

  /// An attribute that refers to one which the call neither has nor has a default for is left out.
  void copy_attribute(const Attribute& source, const std::string& name, const Site& site, Node& to) {
    if (!source.reference.empty() && site.call != nullptr) {
      const FunctionCall& call = *site.call;
      charge(name.size() + call.node.attributes.size() + call.function.defaults.size());
      const size_t before = to.attributes.size();
      if (const Attribute* given = call.node.attribute(source.reference)) {
        // A subgraph that the caller gives reads the caller's names.
        copy_attribute(*given, name, {call.scope, call.outer, site.depth}, to);
      }
      const auto fallback = std::ranges::find(call.function.defaults, source.reference, &Attribute::name);
      if (to.attributes.size() == before && fallback != call.function.defaults.end() && fallback->reference.empty()) {
        copy_attribute(*fallback, name, site, to);
      }
      return;
    }
    charge(name.size() + bytes_of_copy(source));
    Attribute attribute{name,
                        source.reference.empty() ? source.kind : AttributeKind::unknown,
                        source.integers,
                        source.reals,
                        source.texts,
                        source.tensors};
    for (const Graph& graph : source.graphs) {
      attribute.graphs.push_back(copy_graph(graph, &site.scope, site.call, site.depth + 1));
    }
    to.attributes.push_back(std::move(attribute));
  }

  /// `renamed` has the unique names of the call's inputs and outputs.
  void inline_call(const FunctionCall& call, const Node& renamed, int depth, std::vector<Node>& to) {
    const Graph& body = call.function.body;
    require(renamed.inputs.size() <= body.inputs.size() && renamed.outputs.size() <= body.outputs.size(), ErrorKind::io,
            "the node ", Quoted{call.name}, " has more inputs or outputs than its function ", Quoted{renamed.op});
    ++open_calls_;
    Scope scope;
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      charge(2 * sizeof(std::string) + body.inputs[i].name.size());
      scope.names[body.inputs[i].name] = i < renamed.inputs.size() ? renamed.inputs[i] : "";
    }
    std::unordered_multimap<std::string, std::string> results;
    for (size_t i = 0; i < renamed.outputs.size(); ++i) {
      charge(body.outputs[i].name.size());
      if (!renamed.outputs[i].empty()) results.emplace(body.outputs[i].name, renamed.outputs[i]);
    }
    copy_nodes(body.nodes, scope, &call, depth, to, &results);
    // What is left is an input that the function returns, or a value that it returns twice.
    for (const auto& [inner, outer] : results) {
      const std::string* name = scope.find(inner);
      require(name != nullptr, ErrorKind::io, "the function ", Quoted{renamed.op}, " does not compute ", Quoted{inner});
      charge(sizeof(Node) + call.name.size() + name->size());
      to.push_back({.op = "Identity", .name = call.name, .inputs = {*name}, .outputs = {outer}, .opset = 1});
    }
    --open_calls_;
  }

  const ModelFile& model_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const Function*> functions_;
  std::unordered_set<std::string> taken_;
  std::vector<StoredTensor> initializers_;
  int64_t renamings_ = 0;
  int open_calls_ = 0;
  uint64_t inlined_bytes_ = 0;
};

/// PyTorch's older exporter stores weights with equal values once, such as biases that are all zero. Each of the others
/// becomes a node "Identity_N", whose output has that weight's name. Training must be able to make them differ again.
void restore_merged_weights(Graph& graph) {
  std::unordered_map<std::string, size_t> positions;
  for (size_t i = 0; i < graph.initializers.size(); ++i) positions[graph.initializers[i].name] = i;
  for (const ValueInfo& input : graph.inputs) positions.erase(input.name);
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    const bool is_stand_in = node.full_op() == "Identity" && node.name.starts_with("Identity_") &&
                             node.inputs.size() == 1 && node.outputs.size() == 1 && !node.outputs[0].empty() &&
                             positions.contains(node.inputs[0]);
    if (!is_stand_in || graph.initializers[positions[node.inputs[0]]].is_literal) {
      kept.push_back(std::move(node));
      continue;
    }
    StoredTensor weight = graph.initializers[positions[node.inputs[0]]];
    weight.name = node.outputs[0];
    weight.is_repeat = true;
    graph.initializers.push_back(std::move(weight));
  }
  graph.nodes = std::move(kept);
}

}  // namespace

const Attribute* Node::attribute(std::string_view attribute_name) const {
  const auto found = std::ranges::find(attributes, attribute_name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

void for_each_read(const Node& node, const std::function<void(const std::string& name)>& visit) {
  for (const std::string& input : node.inputs) {
    if (!input.empty()) visit(input);
  }
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& graph : attribute.graphs) {
      for (const Node& inner : graph.nodes) for_each_read(inner, visit);
      for (const ValueInfo& output : graph.outputs) visit(output.name);
    }
  }
}

Graph normalize(const ModelFile& model) {
  Graph graph = Normalizer(model).run();
  if (model.producer.starts_with("pytorch")) restore_merged_weights(graph);
  return graph;
}

}  // namespace wick::onnx
