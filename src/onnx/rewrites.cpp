// The rewrites that look at a whole graph: repeated nodes, unused nodes and the layout of images.

#include "src/onnx/rewrites.h"

#include <algorithm>

#include "src/onnx/limits.h"

namespace wick::onnx {
namespace {

using NameSet = std::unordered_set<std::string>;
using NameMap = std::unordered_map<std::string, std::string>;

template <class Visit>
void for_each_subgraph(Node& node, const Visit& visit) {
  for (Attribute& attribute : node.attributes) {
    for (Graph& subgraph : attribute.graphs) visit(subgraph);
  }
}

NameSet names_in(const std::vector<ValueInfo>& values) {
  NameSet names;
  for (const ValueInfo& value : values) names.insert(value.name);
  return names;
}

template <class Number>
void add_to_key(std::string& key, const std::vector<Number>& numbers) {
  key += std::to_string(numbers.size()) + ':';
  if (!numbers.empty()) key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number));
}

void add_to_key(std::string& key, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) key += std::to_string(text.size()) + ':' + text;
  key += ';';
}

/// A text that only equal tensors share. It is empty for a large one, or one that cannot be read yet.
std::string key_of(const StoredTensor& tensor) {
  constexpr int64_t most_elements = 16;
  if (tensor.count > most_elements || !tensor.problem.empty() || !tensor.location.empty()) return {};
  std::string key = std::to_string(tensor.element_type) + wick::to_string(tensor.shape);
  const Tensor elements = tensor.read();
  elements.is_floating_point() ? add_to_key(key, elements.to_vector<double>())
                               : add_to_key(key, elements.to_vector<int64_t>());
  return key;
}

/// Whether the node's only effect is its results, and those depend only on its inputs.
bool is_pure(const Node& node) {
  // An unsupported node must stay, so that it can be named.
  const Operator* row = find_operator(node);
  const bool updates_statistics =
      node.op == "BatchNormalization" && (node.outputs.size() > 1 || node.attribute("training_mode") != nullptr);
  const auto has_no_graph = [](const Attribute& attribute) { return attribute.graphs.empty(); };
  return row != nullptr && row->nature != Nature::random && !updates_statistics &&
         std::ranges::all_of(node.attributes, has_no_graph);
}

/// A text that only nodes with the same results share. It is empty for a node that must not be merged.
std::string key_of(const Node& node) {
  if (!is_pure(node)) return {};
  std::string key = std::to_string(node.opset);
  add_to_key(key, std::vector{node.full_op()});
  add_to_key(key, node.inputs);
  for (const std::string& output : node.outputs) key += output.empty() ? '-' : '+';
  for (const Attribute& attribute : node.attributes) {
    std::vector<std::string> texts = attribute.texts;
    for (const StoredTensor& tensor : attribute.tensors) {
      if (texts.emplace_back(key_of(tensor)).empty()) return {};
    }
    add_to_key(key, std::vector{attribute.name, std::to_string(static_cast<int>(attribute.kind))});
    add_to_key(key, attribute.integers);
    add_to_key(key, attribute.reals);
    add_to_key(key, texts);
  }
  return key;
}

/// Has the readers of a repeated value read its first copy. `firsts` maps the names of the repeats to that one's.
void merge_repeats(Graph& graph, NameMap& firsts) {
  NameMap literals;
  for (const StoredTensor& tensor : graph.initializers) {
    const std::string key = tensor.is_literal ? key_of(tensor) : std::string();
    if (key.empty()) continue;
    if (const auto [first, is_new] = literals.emplace(key, tensor.name); !is_new) firsts[tensor.name] = first->second;
  }
  std::unordered_map<std::string, const Node*> nodes;
  for (Node& node : graph.nodes) {
    for (std::string& input : node.inputs) {
      if (const auto first = firsts.find(input); first != firsts.end()) input = first->second;
    }
    for_each_subgraph(node, [&](Graph& subgraph) { merge_repeats(subgraph, firsts); });
    const bool is_identity = node.full_op() == "Identity" && node.attributes.empty() && node.inputs.size() == 1 &&
                             node.outputs.size() == 1 && !node.inputs[0].empty();
    const std::string key = is_identity ? std::string() : key_of(node);
    const Node* first = key.empty() ? &node : nodes.emplace(key, &node).first->second;
    for (size_t i = 0; i < node.outputs.size() && (is_identity || first != &node); ++i) {
      if (!node.outputs[i].empty()) firsts[node.outputs[i]] = is_identity ? node.inputs[0] : first->outputs[i];
    }
  }
}

void survey(Graph& graph, Wiring& wiring) {
  wiring.inputs.merge(names_in(graph.inputs));
  for (const StoredTensor& tensor : graph.initializers) {
    if (tensor.problem.empty()) wiring.stored[tensor.name] = &tensor;
  }
  for (const ValueInfo& output : graph.outputs) ++wiring.readers[output.name];
  for (Node& node : graph.nodes) {
    for (const std::string& input : node.inputs) ++wiring.readers[input];
    for_each_subgraph(node, [&](Graph& subgraph) { survey(subgraph, wiring); });
  }
}

/// Removes the nodes whose results nothing reads.
void remove_unused(Graph& graph, Wiring& wiring) {
  const auto is_read = [&](const std::string& name) { return !name.empty() && wiring.readers[name] > 0; };
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for_each_subgraph(*node, [&](Graph& subgraph) { remove_unused(subgraph, wiring); });
    if (std::ranges::any_of(node->outputs, is_read) || !is_pure(*node)) {
      kept.push_back(std::move(*node));
      continue;
    }
    for (const std::string& input : node->inputs) --wiring.readers[input];
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

Wiring pruned_wiring(Graph& graph) {
  Wiring wiring;
  survey(graph, wiring);
  remove_unused(graph, wiring);
  return wiring;
}

void replace_all_patterns(Graph& graph, const Wiring& wiring) {
  for (Node& node : graph.nodes) {
    for_each_subgraph(node, [&](Graph& subgraph) { replace_all_patterns(subgraph, wiring); });
  }
  replace_patterns(graph, wiring);
}

void collect_names(Graph& graph, NameSet& names) {
  names.merge(names_in(graph.inputs));
  for (const StoredTensor& tensor : graph.initializers) names.insert(tensor.name);
  for (Node& node : graph.nodes) {
    names.insert(node.outputs.begin(), node.outputs.end());
    for_each_subgraph(node, [&](Graph& subgraph) { collect_names(subgraph, names); });
  }
}

/// A rewrite may put any value's name in the place of any other. So one very long name could be copied without end.
bool names_are_short_enough(Graph& graph) {
  NameSet names;
  collect_names(graph, names);
  uint64_t longest = 0, reads = 0;
  for (const std::string& name : names) longest = std::max<uint64_t>(longest, name.size());
  for (const Node& node : graph.nodes) for_each_read(node, [&](const std::string& /*name*/) { ++reads; });
  return longest * reads <= max_rewritten_name_bytes;
}

/// Convolutions are fastest on channels-last images, and the ops between two of them keep that layout. So most of the
/// nodes that this adds find nothing to do.
class ChannelsLast {
 public:
  ChannelsLast(Graph& graph, const Wiring& wiring) : wiring_(wiring) { collect_names(graph, taken_); }

  void convert_images(Graph& graph) {
    NameMap converted;
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      for_each_subgraph(node, [&](Graph& subgraph) { convert_images(subgraph); });
      if (convolves_images(node)) {
        std::string& image = converted[node.inputs[0]];
        if (image.empty()) {
          Node& conversion = nodes.emplace_back(rewritten_node("ChannelsLast", {node.inputs[0]}));
          conversion.name = node.name;
          conversion.outputs = {image = new_name()};
        }
        node.inputs[0] = image;
      }
      nodes.push_back(std::move(node));
    }
    graph.nodes = std::move(nodes);
  }

 private:
  bool convolves_images(const Node& node) const {
    if (node.full_op() != "Conv" || node.inputs.size() < 2 || node.inputs[0].empty()) return false;
    const StoredTensor* weight = wiring_.stored_as(node.inputs[1]);
    const Attribute* kernel = node.attribute("kernel_shape");
    return weight != nullptr ? weight->shape.size() == 4 : kernel != nullptr && kernel->integers.size() == 2;
  }

  std::string new_name() {
    std::string name;
    do {
      name = "channels-last " + std::to_string(count_++);
    } while (taken_.contains(name));
    return name;
  }

  const Wiring& wiring_;
  NameSet taken_;
  int64_t count_ = 0;
};

}  // namespace

const StoredTensor* Wiring::stored_as(const std::string& name) const {
  const auto found = stored.find(name);
  return found != stored.end() ? found->second : nullptr;
}

Node rewritten_node(const char* op, std::vector<std::string> inputs, std::vector<Attribute> attributes) {
  return {.op = op, .domain = "wick", .inputs = std::move(inputs), .attributes = std::move(attributes), .opset = 1};
}

void rewrite(Graph& graph) {
  if (!names_are_short_enough(graph)) return;
  NameMap firsts;
  merge_repeats(graph, firsts);
  replace_all_patterns(graph, pruned_wiring(graph));
  ChannelsLast(graph, pruned_wiring(graph)).convert_images(graph);
}

}  // namespace wick::onnx
