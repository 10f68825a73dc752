#pragma once

// Writes ONNX files for tests.
//
//     OnnxGraph graph;
//     graph.input("x", float32, {"batch", 3}).initializer("w", ones({3}));
//     graph.node("Add", {"x", "w"}, {"sum"}).node("Softmax", {"sum"}, {"y"}, {{"axis", 1}}).output("y");
//     onnx::Model model = graph.load(cuda);
//
//     Tensor y = run_node("Softmax", {x}, {{"axis", 1}}, {.opset = 11})[0];

#include <string>
#include <utility>
#include <vector>

#include <wick/onnx.h>

namespace wick::test {

class OnnxGraph;

// One field of a protobuf message. A message is its fields joined, so a test can write what `OnnxGraph` cannot.
std::string number_field(uint32_t tag, int64_t number);
std::string bytes_field(uint32_t tag, const std::string& bytes);

/// The format's number for a dtype.
int64_t element_type_of(DType dtype);
/// A TensorProto with raw data.
std::string tensor_message(const std::string& name, const Tensor& tensor);

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

/// Written as `{"axis", 1}`, `{"alpha", 0.5}`, `{"mode", "linear"}`, `{"pads", Ints{1, 1}}` or `{"to", float16}`.
struct OnnxAttribute {
  OnnxAttribute(const std::string& name, int value) : OnnxAttribute(name, int64_t{value}) {}
  OnnxAttribute(const std::string& name, int64_t value);
  OnnxAttribute(const std::string& name, DType value) : OnnxAttribute(name, element_type_of(value)) {}
  OnnxAttribute(const std::string& name, double value);
  OnnxAttribute(const std::string& name, const char* value);
  OnnxAttribute(const std::string& name, const Tensor& value);
  OnnxAttribute(const std::string& name, const OnnxGraph& value);
  OnnxAttribute(const std::string& name, const Ints& values);
  OnnxAttribute(const std::string& name, const Floats& values);
  OnnxAttribute(const std::string& name, const Strings& values);
  /// For a node of a function: it takes its value from the call's attribute `source`.
  static OnnxAttribute reference(const std::string& name, const std::string& source);

  std::string bytes;
};

/// A size, or the name of one.
struct OnnxDimension {
  OnnxDimension(int size) : size(size) {}
  OnnxDimension(const char* name) : name(name) {}

  int size = -1;
  std::string name;
};

/// A file with these bytes, which is removed again.
class OnnxFile {
 public:
  explicit OnnxFile(const std::string& bytes);
  ~OnnxFile();
  OnnxFile(const OnnxFile&) = delete;
  OnnxFile& operator=(const OnnxFile&) = delete;

  /// A folder of its own, with a slash at the end.
  const std::string& folder() const { return folder_; }
  std::string path() const { return folder_ + "model.onnx"; }

 private:
  std::string folder_;
};

class OnnxGraph {
 public:
  /// An input that takes any tensor.
  OnnxGraph& input(const std::string& name);
  OnnxGraph& input(const std::string& name, DType dtype, const std::vector<OnnxDimension>& shape);
  OnnxGraph& output(const std::string& name);
  OnnxGraph& initializer(const std::string& name, const Tensor& value);
  /// A `Constant` node.
  OnnxGraph& constant(const std::string& name, const Tensor& value);
  /// `op` may have a domain in front, as "com.microsoft.Gelu" has. The node is called "OP of OUTPUT".
  OnnxGraph& node(const std::string& op, const Strings& inputs, const Strings& outputs,
                  const std::vector<OnnxAttribute>& attributes = {});
  /// Defines the operator `op`, which has a domain, by the inputs, outputs and nodes of `body`.
  OnnxGraph& function(const std::string& op, const OnnxGraph& body, const std::vector<OnnxAttribute>& defaults = {});
  /// Adds fields to the GraphProto as they are.
  OnnxGraph& fields(const std::string& bytes);

  std::string graph_message() const;
  /// The bytes of a file. It imports version 1 of every other domain that it uses.
  std::string model_message(int opset = 21) const;
  onnx::Model load(Device device = cpu, int opset = 21) const;

 private:
  std::string fields_, functions_;
  Strings inputs_, outputs_, nodes_, domains_;
};

struct NodeOptions {
  int opset = 21;
  int outputs = 1;
};

/// Runs a model of one node, on the device of its first input. An undefined tensor is an input that is left out.
std::vector<Tensor> run_node(const std::string& op, const std::vector<Tensor>& inputs,
                             const std::vector<OnnxAttribute>& attributes = {}, const NodeOptions& options = {});

}  // namespace wick::test
