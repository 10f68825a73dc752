#include "tests/onnx/builder.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include <protozero/pbf_writer.hpp>

namespace wick::test {
namespace {

std::string float_field(uint32_t tag, float number) {
  std::string field;
  protozero::pbf_writer(field).add_float(tag, number);
  return field;
}

std::string repeated_field(uint32_t tag, const Strings& values) {
  std::string fields;
  for (const std::string& value : values) fields += bytes_field(tag, value);
  return fields;
}

std::string attribute_head(const std::string& name, int kind) { return bytes_field(1, name) + number_field(20, kind); }

std::string opset_message(const std::string& domain, int version) {
  return bytes_field(1, domain) + number_field(2, version);
}

/// The domain and the name.
std::pair<std::string, std::string> split_op(const std::string& op) {
  const size_t dot = op.rfind('.');
  if (dot == std::string::npos) return {"", op};
  return {op.substr(0, dot), op.substr(dot + 1)};
}

}  // namespace

std::string number_field(uint32_t tag, int64_t number) {
  std::string field;
  protozero::pbf_writer(field).add_int64(tag, number);
  return field;
}

std::string bytes_field(uint32_t tag, const std::string& bytes) {
  std::string field;
  protozero::pbf_writer(field).add_bytes(tag, bytes);
  return field;
}

int64_t element_type_of(DType dtype) {
  constexpr int64_t in_order_of_dtypes[] = {9, 2, 3, 5, 6, 7, 10, 16, 1, 11};
  return in_order_of_dtypes[static_cast<int>(dtype)];
}

std::string tensor_message(const std::string& name, const Tensor& tensor) {
  std::string message;
  for (const int64_t size : tensor.shape()) message += number_field(1, size);
  const Tensor elements = tensor.detach().cpu().clone();
  std::string raw;
  if (elements.numel() != 0) {
    raw.assign(static_cast<const char*>(elements.data<const void>()), elements.numel() * elements.element_size());
  }
  return message + number_field(2, element_type_of(tensor.dtype())) + bytes_field(8, name) + bytes_field(9, raw);
}

OnnxAttribute::OnnxAttribute(const std::string& name, double value)
    : bytes(attribute_head(name, 1) + float_field(2, static_cast<float>(value))) {}
OnnxAttribute::OnnxAttribute(const std::string& name, int64_t value)
    : bytes(attribute_head(name, 2) + number_field(3, value)) {}
OnnxAttribute::OnnxAttribute(const std::string& name, const char* value)
    : bytes(attribute_head(name, 3) + bytes_field(4, value)) {}
OnnxAttribute::OnnxAttribute(const std::string& name, const Tensor& value)
    : bytes(attribute_head(name, 4) + bytes_field(5, tensor_message("", value))) {}
OnnxAttribute::OnnxAttribute(const std::string& name, const OnnxGraph& value)
    : bytes(attribute_head(name, 5) + bytes_field(6, value.graph_message())) {}
OnnxAttribute::OnnxAttribute(const std::string& name, const Floats& values) : bytes(attribute_head(name, 6)) {
  for (const float value : values) bytes += float_field(7, value);
}
OnnxAttribute::OnnxAttribute(const std::string& name, const Ints& values) : bytes(attribute_head(name, 7)) {
  for (const int64_t value : values) bytes += number_field(8, value);
}
OnnxAttribute::OnnxAttribute(const std::string& name, const Strings& values)
    : bytes(attribute_head(name, 8) + repeated_field(9, values)) {}

OnnxAttribute OnnxAttribute::reference(const std::string& name, const std::string& source) {
  OnnxAttribute attribute(name, 0);
  attribute.bytes = bytes_field(1, name) + bytes_field(21, source);
  return attribute;
}

OnnxFile::OnnxFile(const std::string& bytes) : folder_(std::filesystem::temp_directory_path() / "wick-onnx-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
  folder_ += '/';
  std::ofstream(path(), std::ios::binary) << bytes;
}

OnnxFile::~OnnxFile() { std::filesystem::remove_all(folder_); }

OnnxGraph& OnnxGraph::fields(const std::string& bytes) {
  fields_ += bytes;
  return *this;
}

OnnxGraph& OnnxGraph::input(const std::string& name) {
  inputs_.push_back(name);
  return fields(bytes_field(11, bytes_field(1, name)));
}

OnnxGraph& OnnxGraph::input(const std::string& name, DType dtype, const std::vector<OnnxDimension>& shape) {
  std::string dimensions;
  for (const OnnxDimension& dimension : shape) {
    dimensions +=
        bytes_field(1, dimension.name.empty() ? number_field(1, dimension.size) : bytes_field(2, dimension.name));
  }
  const std::string type = bytes_field(1, number_field(1, element_type_of(dtype)) + bytes_field(2, dimensions));
  inputs_.push_back(name);
  return fields(bytes_field(11, bytes_field(1, name) + bytes_field(2, type)));
}

OnnxGraph& OnnxGraph::output(const std::string& name) {
  outputs_.push_back(name);
  return fields(bytes_field(12, bytes_field(1, name)));
}

OnnxGraph& OnnxGraph::initializer(const std::string& name, const Tensor& value) {
  return fields(bytes_field(5, tensor_message(name, value)));
}

OnnxGraph& OnnxGraph::constant(const std::string& name, const Tensor& value) {
  return node("Constant", {}, {name}, {{"value", value}});
}

OnnxGraph& OnnxGraph::node(const std::string& op, const Strings& inputs, const Strings& outputs,
                           const std::vector<OnnxAttribute>& attributes) {
  const auto [domain, name] = split_op(op);
  if (!domain.empty()) domains_.push_back(domain);
  std::string message = repeated_field(1, inputs) + repeated_field(2, outputs) +
                        bytes_field(3, name + " of " + (outputs.empty() ? "" : outputs[0])) + bytes_field(4, name) +
                        bytes_field(7, domain);
  for (const OnnxAttribute& attribute : attributes) message += bytes_field(5, attribute.bytes);
  nodes_.push_back(message);
  return *this;
}

OnnxGraph& OnnxGraph::function(const std::string& op, const OnnxGraph& body,
                               const std::vector<OnnxAttribute>& defaults) {
  const auto [domain, name] = split_op(op);
  domains_.push_back(domain);
  std::string message = bytes_field(1, name) + repeated_field(4, body.inputs_) + repeated_field(5, body.outputs_) +
                        repeated_field(7, body.nodes_) + bytes_field(10, domain);
  for (const OnnxAttribute& attribute : defaults) message += bytes_field(11, attribute.bytes);
  functions_ += bytes_field(25, message);
  return *this;
}

std::string OnnxGraph::graph_message() const { return repeated_field(1, nodes_) + fields_; }

std::string OnnxGraph::model_message(int opset) const {
  std::string message = number_field(1, 10) + bytes_field(2, "test") + bytes_field(7, graph_message());
  message += bytes_field(8, opset_message("", opset));
  for (const std::string& domain : domains_) message += bytes_field(8, opset_message(domain, 1));
  return message + functions_;
}

onnx::Model OnnxGraph::load(Device device, int opset) const {
  return onnx::load(OnnxFile(model_message(opset)).path(), device);
}

std::vector<Tensor> run_node(const std::string& op, const std::vector<Tensor>& inputs,
                             const std::vector<OnnxAttribute>& attributes, const NodeOptions& options) {
  OnnxGraph graph;
  Strings input_names(inputs.size()), output_names(options.outputs);
  std::map<std::string, Tensor> given;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    graph.input(input_names[i] = "x" + std::to_string(i));
    given[input_names[i]] = inputs[i];
  }
  for (int i = 0; i < options.outputs; ++i) graph.output(output_names[i] = "y" + std::to_string(i));
  graph.node(op, input_names, output_names, attributes);
  const Device device = given.empty() ? cpu : given.begin()->second.device();
  const std::map<std::string, Tensor> outputs = graph.load(device, options.opset)(given);
  std::vector<Tensor> results;
  results.reserve(output_names.size());
  for (const std::string& name : output_names) results.push_back(outputs.at(name));
  return results;
}

}  // namespace wick::test
