// Turns the protobuf messages of onnx.proto into the structs of graph.h. The number in each `case` is that of the field
// which its comment names. As protobuf does, it skips the fields that it does not know.

#include "src/onnx/parser.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include <wick/detail/loading.h>

#include "src/io/foreign.h"
#include "src/onnx/errors.h"
#include "src/onnx/limits.h"
#include "src/onnx/wire.h"

namespace wick::onnx {
namespace {

using namespace wire;

static_assert(std::endian::native == std::endian::little, "raw data is little-endian, and is read as it is");

/// Gives `take` each number of a repeated field, which a file may list one at a time or packed.
template <class Take>
void read_integers(Message& field, const Take& take) {
  if (field.wire_type() == Wire::varint) return take(field.get_int64());
  for (const int64_t number : field.get_packed_int64()) take(number);
}

/// Appends the bytes of a repeated field of floats or doubles.
void read_reals(Message& field, std::string& bytes) {
  const auto append = [&](auto bits) { bytes.append(reinterpret_cast<const char*>(&bits), sizeof bits); };
  if (field.wire_type() == Wire::fixed32) return append(field.get_fixed32());
  if (field.wire_type() == Wire::fixed64) return append(field.get_fixed64());
  const protozero::data_view packed = field.get_view();
  bytes.append(packed.data(), packed.size());
}

std::pair<std::string, std::string> read_entry(Message entry) {
  std::pair<std::string, std::string> key_and_value;
  while (entry.next()) {
    if (entry.tag_and_type() == nested(1)) {
      key_and_value.first = entry.get_string();
    } else if (entry.tag_and_type() == nested(2)) {
      key_and_value.second = entry.get_string();
    } else {
      entry.skip();
    }
  }
  return key_and_value;
}

std::string read_domain(Message& field) {
  std::string domain = field.get_string();
  return domain == "ai.onnx" ? "" : domain;
}

/// The fields of a TensorProto that can hold its elements.
struct Elements {
  std::optional<protozero::data_view> raw;
  std::string reals;
  std::vector<int64_t> integers;
  bool has_doubles = false, is_external = false;
  std::map<std::string, std::string> external;
};

class Parser {
 public:
  explicit Parser(std::shared_ptr<const io::InputFile> file) : file_(std::move(file)), image_(*file_) {}

  /// Nothing if the file has no graph.
  std::optional<ModelFile> read_model() {
    image_.fill();
    ModelFile model;
    std::string version;
    bool has_graph = false;
    for (Message field(image_.data(), file_->size()); field.next();) {
      switch (field.tag_and_type()) {
        case varint(1):
          model.ir_version = field.get_int64();
          break;
        case nested(2):
          model.producer = field.get_string();
          break;
        case nested(3):
          version = field.get_string();
          break;
        case nested(7):
          model.graph = read_graph(field.get_message(), 0);
          has_graph = true;
          break;
        case nested(8):
          read_opset(field.get_message(), model.opsets);
          break;
        case nested(14):  // metadata_props
          count_part();
          model.metadata.insert(read_entry(field.get_message()));
          break;
        case nested(25):
          add(model.functions, read_function(field.get_message()));
          break;
        default:
          field.skip();
      }
    }
    if (!version.empty()) model.producer += " " + version;
    return has_graph ? std::optional(std::move(model)) : std::nullopt;
  }

 private:
  void count_part() {
    if (++parts_ <= max_parts) return;
    file_->refuse(message("has more than ", max_parts, " nodes, attributes, tensors and names, which is wick's limit"));
  }

  template <class T>
  void add(std::vector<T>& list, T part) {
    count_part();
    list.push_back(std::move(part));
  }

  void check_nesting(int depth) const {
    if (depth <= max_nesting) return;
    file_->refuse(message("nests subgraphs or types more than ", max_nesting, " deep, which is wick's limit"));
  }

  void read_opset(Message field, Opsets& opsets) {
    count_part();
    std::string domain;
    int64_t version = 0;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          domain = read_domain(field);
          break;
        case varint(2):
          version = field.get_int64();
          break;
        default:
          field.skip();
      }
    }
    opsets[domain] = std::max(opsets[domain], version);
  }

  Function read_function(Message field) {
    Function function;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          function.name = field.get_string();
          break;
        case nested(4):
          add(function.body.inputs, {.name = field.get_string()});
          break;
        case nested(5):
          add(function.body.outputs, {.name = field.get_string()});
          break;
        case nested(7):
          add(function.body.nodes, read_node(field.get_message(), 0));
          break;
        case nested(9):
          read_opset(field.get_message(), function.opsets);
          break;
        case nested(10):
          function.domain = read_domain(field);
          break;
        case nested(11):
          add(function.defaults, read_attribute(field.get_message(), 0));
          break;
        case nested(13):
          function.overload = field.get_string();
          break;
        default:
          field.skip();
      }
    }
    return function;
  }

  Graph read_graph(Message field, int depth) {
    check_nesting(depth);
    Graph graph;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          add(graph.nodes, read_node(field.get_message(), depth));
          break;
        case nested(5):
          add(graph.initializers, read_tensor(field.get_message()));
          break;
        case nested(11):
          add(graph.inputs, read_value_info(field.get_message()));
          break;
        case nested(12):
          add(graph.outputs, read_value_info(field.get_message()));
          break;
        case nested(15):
          add(graph.initializers, read_sparse_tensor(field.get_message()));
          break;
        default:
          field.skip();
      }
    }
    return graph;
  }

  Node read_node(Message field, int depth) {
    Node node;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          add(node.inputs, field.get_string());
          break;
        case nested(2):
          add(node.outputs, field.get_string());
          break;
        case nested(3):
          node.name = field.get_string();
          break;
        case nested(4):
          node.op = field.get_string();
          break;
        case nested(5):
          add(node.attributes, read_attribute(field.get_message(), depth));
          break;
        case nested(7):
          node.domain = read_domain(field);
          break;
        case nested(8):
          node.overload = field.get_string();
          break;
        default:
          field.skip();
      }
    }
    return node;
  }

  Attribute read_attribute(Message field, int depth) {
    Attribute attribute;
    std::string reals;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          attribute.name = field.get_string();
          break;
        case fixed32(2):  // f
        case fixed32(7):  // floats
        case nested(7):
          read_reals(field, reals);
          break;
        case varint(3):  // i
        case varint(8):  // ints
        case nested(8):
          read_integers(field, [&](int64_t number) { attribute.integers.push_back(number); });
          break;
        case nested(4):  // s
        case nested(9):
          add(attribute.texts, field.get_string());
          break;
        case nested(5):
          add(attribute.tensors, read_tensor(field.get_message()));
          break;
        case nested(6):
          add(attribute.graphs, read_graph(field.get_message(), depth + 1));
          break;
        case varint(20):
          attribute.kind = static_cast<AttributeKind>(field.get_int32());
          break;
        case nested(21):
          attribute.reference = field.get_string();
          break;
        case nested(22):
          add(attribute.tensors, read_sparse_tensor(field.get_message()));
          break;
        default:
          field.skip();
      }
    }
    attribute.reals.resize(reals.size() / sizeof(float));
    std::copy_n(reals.data(), attribute.reals.size() * sizeof(float), reinterpret_cast<char*>(attribute.reals.data()));

    // A writer may leave out a value that is zero or empty.
    if (attribute.kind == AttributeKind::real) attribute.reals.resize(1);
    if (attribute.kind == AttributeKind::integer) attribute.integers.resize(1);
    if (attribute.kind == AttributeKind::text) attribute.texts.resize(1);
    const bool lacks_value = attribute.tensors.size() != (attribute.kind == AttributeKind::tensor ? 1U : 0U) ||
                             attribute.graphs.size() != (attribute.kind == AttributeKind::graph ? 1U : 0U);
    if (lacks_value) attribute.kind = AttributeKind::unknown;
    return attribute;
  }

  ValueInfo read_value_info(Message field) {
    ValueInfo value;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          value.name = field.get_string();
          break;
        case nested(2):
          read_type(field.get_message(), value, 0);
          break;
        default:
          field.skip();
      }
    }
    return value;
  }

  /// Adds a TypeProto to the words in `value.type`. It leaves `value.dtype` unset for all that wick cannot hold.
  void read_type(Message field, ValueInfo& value, int depth) {
    check_nesting(depth);
    const auto read_element_type = [&](Message container) {
      if (container.next(1, Wire::length_delimited)) read_type(container.get_message(), value, depth + 1);
    };
    while (field.next()) {
      switch (field.tag_and_type()) {
        case nested(1):
          return read_tensor_type(field.get_message(), value);
        case nested(4): {  // sequence_type
          const bool is_nested = std::exchange(value.is_sequence, true);
          value.type += "sequence of ";
          read_element_type(field.get_message());
          if (is_nested) value.dtype.reset();
          return;
        }
        case nested(9):  // optional_type
          value.is_optional = true;
          return read_element_type(field.get_message());
        case nested(5):
          value.type += "map";
          return;
        case nested(8):
          value.type += "sparse tensor";
          return;
        default:
          field.skip();
      }
    }
  }

  void read_tensor_type(Message field, ValueInfo& value) {
    int64_t element_type = 0;
    while (field.next()) {
      if (field.tag_and_type() == varint(1)) {
        element_type = field.get_int32();
      } else if (field.tag_and_type() == nested(2)) {
        value.shape.emplace();
        for (Message shape = field.get_message(); shape.next(1, Wire::length_delimited);) {
          add(*value.shape, read_dimension(shape.get_message()));
        }
      } else {
        field.skip();
      }
    }
    value.dtype = dtype_for(element_type);
    if (element_type != 0) value.type += element_type_name(element_type);
  }

  static Dimension read_dimension(Message field) {
    Dimension dimension;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case varint(1):
          dimension.size = std::max<int64_t>(field.get_int64(), -1);
          break;
        case nested(2):
          dimension.name = field.get_string();
          break;
        default:
          field.skip();
      }
    }
    return dimension;
  }

  StoredTensor read_sparse_tensor(Message field) {
    StoredTensor tensor;
    if (field.next(1, Wire::length_delimited)) tensor = read_tensor(field.get_message());  // Its values have its name.
    tensor.problem = "wick does not support sparse tensors; save it as a dense one";
    return tensor;
  }

  StoredTensor read_tensor(Message field) {
    StoredTensor tensor;
    tensor.file = file_;
    std::vector<int64_t> sizes;
    Elements elements;
    while (field.next()) {
      switch (field.tag_and_type()) {
        case varint(1):  // dims
        case nested(1):
          read_integers(field, [&](int64_t size) { add(sizes, size); });
          break;
        case varint(2):
          tensor.element_type = field.get_int32();
          break;
        case nested(3):
          tensor.problem = "wick does not support tensors that are stored in segments";
          field.skip();
          break;
        case fixed64(10):  // double_data
        case nested(10):
          elements.has_doubles = true;
          [[fallthrough]];
        case fixed32(4):  // float_data
        case nested(4):
          read_reals(field, elements.reals);
          break;
        case varint(5):  // int32_data
        case nested(5):
        case varint(7):  // int64_data
        case nested(7):
          read_integers(field, [&](int64_t number) { elements.integers.push_back(number); });
          break;
        case nested(8):
          tensor.name = field.get_string();
          break;
        case nested(9):
          elements.raw = field.get_view();
          break;
        case nested(13):  // external_data
          count_part();
          elements.external.insert(read_entry(field.get_message()));
          break;
        case varint(14):
          elements.is_external = field.get_int32() == 1;
          break;
        default:
          field.skip();
      }
    }
    set_shape(tensor, sizes);
    if (!dtype_for(tensor.element_type)) {
      tensor.problem = "wick does not support the dtype " + element_type_name(tensor.element_type);
    }
    if (tensor.problem.empty()) set_elements(tensor, elements);
    return tensor;
  }

  void set_shape(StoredTensor& tensor, const std::vector<int64_t>& sizes) const {
    int64_t bound = 1;  // Unlike the count, it is not hidden by a size of 0.
    for (const int64_t size : sizes) {
      if (size < 0) file_->refuse_as_corrupt(message("the tensor ", Quoted{tensor.name}, " has a size of ", size));
      if (size > max_elements / bound) {
        file_->refuse(message("has a tensor ", Quoted{tensor.name}, " with more than ", max_elements,
                              " elements, which is wick's limit"));
      }
      bound *= std::max<int64_t>(size, 1);
      tensor.count *= size;
    }
    if (sizes.size() <= max_rank) {
      tensor.shape = sizes;
    } else {
      tensor.problem = message("wick does not support tensors of more than ", max_rank, " dimensions");
    }
  }

  void set_elements(StoredTensor& tensor, Elements& elements) const {
    const DType dtype = tensor.dtype();
    const auto check_bytes = [&](uint64_t found) {
      if (found == tensor.bytes()) return;
      file_->refuse_as_corrupt(message("the ", dtype, " tensor ", Quoted{tensor.name}, " of shape ", tensor.shape,
                                       " needs ", tensor.bytes(), " bytes, but has ", found));
    };
    if (elements.is_external) {
      tensor.location = elements.external["location"];
      if (tensor.location.empty()) {
        file_->refuse_as_corrupt(message("the external tensor ", Quoted{tensor.name}, " names no file"));
      }
      if (tensor.location.size() > max_location_bytes) {
        file_->refuse(message("keeps the tensor ", Quoted{tensor.name}, " in a file whose path is longer than ",
                              max_location_bytes, " bytes, which is wick's limit"));
      }
      tensor.offset = external_number(tensor, elements.external["offset"]);
      if (const uint64_t length = external_number(tensor, elements.external["length"])) check_bytes(length);
    } else if (elements.raw && !elements.raw->empty()) {
      check_bytes(elements.raw->size());
      tensor.offset = static_cast<uint64_t>(elements.raw->data() - image_.data());
    } else if (dtype == float32 || dtype == float64) {
      check_bytes(elements.has_doubles == (dtype == float64) ? elements.reals.size() : 0);
      tensor.decoded = empty(tensor.shape, dtype);
      if (tensor.count != 0)
        std::memcpy(detail::bytes_to_overwrite(tensor.decoded), elements.reals.data(), tensor.bytes());
    } else {
      // Each number holds one element in its low bytes. That goes for the bits of a 16-bit float too.
      const size_t size = element_size(dtype);
      check_bytes(elements.integers.size() * size);
      tensor.decoded = empty(tensor.shape, dtype);
      std::byte* next = tensor.count != 0 ? detail::bytes_to_overwrite(tensor.decoded) : nullptr;
      for (int64_t number : elements.integers) {
        if (dtype == boolean) number = number != 0 ? 1 : 0;
        std::memcpy(std::exchange(next, next + size), &number, size);
      }
    }
  }

  /// 0 for an empty text.
  uint64_t external_number(const StoredTensor& tensor, const std::string& text) const {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (text.empty() || (error == std::errc() && end == text.data() + text.size())) return number;
    file_->refuse_as_corrupt(message("the external tensor ", Quoted{tensor.name}, " has the position ", Quoted{text}));
  }

  std::shared_ptr<const io::InputFile> file_;
  SparseImage image_;
  int64_t parts_ = 0;
};

/// Names what a file is, if not an ONNX model.
[[noreturn]] void refuse_other_format(const io::InputFile& file, std::string_view start) {
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02")) {
    file.refuse(
        "is a zip archive or a pickle, as PyTorch's files are, and not an ONNX model; export the model with "
        "torch.onnx.export, as docs/onnx.md shows");
  }
  if (start.size() > 9 && start.substr(4, 4) == "ORTM") {
    file.refuse("is in onnxruntime's own format, and not an ONNX model; use the .onnx file that it was made from");
  }
  if (start.size() > 9 && start.substr(7, 3) == std::string_view("\0{\"", 3)) {
    file.refuse("is a safetensors file, which holds weights but no graph; read it with load_tensors");
  }
  io::refuse_foreign(file, "an ONNX model");
}

}  // namespace

ModelFile parse(const std::shared_ptr<const io::InputFile>& file) {
  // Every known writer starts with the field ir_version. The format does not demand that, so it only picks the message.
  const std::string start = file->read_text(0, std::min<uint64_t>(file->size(), 16));
  const bool looks_right = start.size() >= 2 && start[0] == varint(1) && start[1] > 0 && start[1] < 32;
  std::optional<ModelFile> model;
  try {
    if (file->size() <= max_file_bytes) model = Parser(file).read_model();
  } catch (const protozero::end_of_buffer_exception&) {
    if (looks_right) file->refuse_as_cut_off(message("a part of it reaches past its end, at byte ", file->size()));
  } catch (const protozero::exception&) {
    if (looks_right) file->refuse_as_corrupt("it is not valid protobuf");
  }
  if (!model && !looks_right) refuse_other_format(*file, start);
  if (file->size() > max_file_bytes) {
    file->refuse("is larger than 2 GiB, which is the format's limit; save its weights as external data");
  }
  if (!model) file->refuse_as_cut_off("it has no graph");
  if (model->opsets.empty()) file->refuse_as_cut_off("it names no opset");
  return std::move(*model);
}

}  // namespace wick::onnx
