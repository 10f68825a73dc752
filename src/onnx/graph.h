#pragma once

// An ONNX file in memory. The elements of its weights are not here: they stay in the file until they are loaded.
//
// The parser fills these structs in as the file has them. `normalize` then makes the graph simple to work on:
//
// - Every call of a local function is replaced by the function's nodes.
// - Every `Constant` node is replaced by an initializer, and all initializers belong to the main graph.
// - Every value has a name that no other has, even in another subgraph.
// - Each node comes after the nodes whose results it reads, or its subgraphs read.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <wick/onnx.h>

namespace wick::io {
class InputFile;
}  // namespace wick::io

namespace wick::onnx {

/// The dtype for one of the format's numbers for element types, such as 1 for float32. Unset if wick lacks that type.
std::optional<DType> dtype_for(int64_t element_type);
/// Such as "float32" or "uint16".
std::string element_type_name(int64_t element_type);

/// A tensor that the file holds.
struct StoredTensor {
  std::string name;
  Shape shape;
  int64_t count = 1;         ///< Of its elements.
  int64_t element_type = 0;  ///< See `dtype_for`.
  std::string problem;       ///< Why wick cannot read it, such as an element type that it lacks. Empty if it can.
  /// Whether it was written as a `Constant` node. If so, it is neither trained nor saved.
  bool is_literal = false;
  bool is_repeat = false;  ///< Whether it takes its elements from another initializer.

  Tensor decoded;  ///< The elements, on the CPU, if the file lists them as numbers. If not, they are bytes in a file.
  std::shared_ptr<const io::InputFile> file;  ///< The model's own.
  std::string location;  ///< The external file that has the bytes, or nothing if the model's own has them.
  uint64_t offset = 0;

  DType dtype() const { return *dtype_for(element_type); }
  uint64_t bytes() const { return static_cast<uint64_t>(count) * element_size(dtype()); }
  /// The elements, on the CPU. It throws if there is a `problem`.
  Tensor read() const;
};

struct Node;

struct Graph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<StoredTensor> initializers;
  std::vector<Node> nodes;
};

/// The values are those of the format.
enum class AttributeKind {
  unknown = 0,
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  graph = 5,
  reals = 6,
  integers = 7,
  texts = 8,
  type = 13
};

/// A single number, text, tensor or graph is the only element of its list.
struct Attribute {
  std::string name;
  AttributeKind kind = AttributeKind::unknown;
  std::vector<int64_t> integers = {};
  std::vector<float> reals = {};
  std::vector<std::string> texts = {};
  std::vector<StoredTensor> tensors = {};
  std::vector<Graph> graphs = {};
  std::string reference = {};  ///< In a function: the attribute of the call that gives this one its value.
};

struct Node {
  std::string op;
  std::string domain = {};  ///< Empty for the standard operators.
  std::string name = {};
  std::vector<std::string> inputs = {};   ///< An empty name stands for an input that is left out.
  std::vector<std::string> outputs = {};  ///< And here for an output that nobody wants.
  std::vector<Attribute> attributes = {};
  int64_t opset = 0;          ///< The version of its domain. `normalize` sets it.
  std::string overload = {};  ///< Chooses among local functions of one name.

  /// Such as "Conv" or "com.microsoft.Attention".
  std::string full_op() const { return domain.empty() ? op : domain + "." + op; }
  /// Null if it has none of that name.
  const Attribute* attribute(std::string_view attribute_name) const;
};

/// Visits each name that a node reads, or that anything in its subgraphs does.
void for_each_read(const Node& node, const std::function<void(const std::string& name)>& visit);

/// The version of each domain. The standard one has the empty name.
using Opsets = std::map<std::string, int64_t>;

/// An operator that the file defines by other operators.
struct Function {
  std::string domain, name, overload;
  Graph body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct ModelFile {
  Graph graph;
  std::vector<Function> functions;
  Opsets opsets;
  int64_t ir_version = 0;
  std::string producer;
  std::map<std::string, std::string> metadata;
};

}  // namespace wick::onnx
