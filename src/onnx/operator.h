#pragma once

// The interface that an operator is written against. An operator is a function that reads a node's attributes once,
// when the model is loaded, and returns a function that computes the node at each call:
//
//     Compute prepare_leaky_relu(Setup& node) {
//       const double alpha = node.real("alpha", 0.01);
//       return [alpha](Run& run) { run.set(0, leaky_relu(run.input(0), alpha)); };
//     }
//     ...
//     {.name = "LeakyRelu", .prepare = prepare_leaky_relu},  // Its row in a table.
//
// - Whatever `prepare` throws is listed among the model's unsupported nodes. So is an attribute that it did not read.
// - Many threads may run one `Compute` at once, so it changes nothing that it has captured.
// - It never writes to an input. It may return an input, or a view of one.
// - Floating-point inputs may differ in dtype, since autocast narrows only the results of some ops.
//
// A *host value* is one that derives only from shapes and small constants. It stays on the CPU and keeps the file's
// dtype, so shape arithmetic never waits for a GPU. A node runs on the CPU if all of its data inputs are host values.
// Otherwise the executor first brings them to the model's device and dtype. An operator need not know which it is.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <wick/tensor.h>

#include "src/onnx/errors.h"
#include "src/onnx/graph.h"

namespace wick::onnx {

class Constant;
class Frame;
struct Block;

/// The last version of the standard operators that wick knows.
inline constexpr int newest_opset = 29;

/// What flows between nodes: a tensor, a sequence of tensors, or nothing. An "optional" is its content or nothing.
struct Value {
  Tensor tensor = {};
  std::shared_ptr<std::vector<Tensor>> sequence = {};
  bool is_host = false;                ///< The executor sets this and the next.
  const Constant* constant = nullptr;  ///< If `tensor` is a constant: what keeps its copies on devices.

  bool is_absent() const { return !tensor.defined() && !sequence; }
};

/// A node while its model is being loaded. A getter throws if the attribute is of another kind. One with no `fallback`
/// also throws if the attribute is missing.
class Setup {
 public:
  /// `constants` and `is_buffer` have an entry for each input, and `bodies` has one for each attribute.
  Setup(const Node& node, std::vector<Tensor> constants, std::vector<bool> is_buffer,
        std::vector<std::shared_ptr<const Block>> bodies);

  const std::string& op() const { return node_.op; }
  int opset() const { return static_cast<int>(node_.opset); }

  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has_input(int i) const { return i < input_count() && !node_.inputs[i].empty(); }
  bool has_output(int i) const { return i < output_count() && !node_.outputs[i].empty(); }
  /// Input `i` on the CPU, if it is a small constant. Otherwise undefined. A parameter or buffer is never a constant.
  Tensor constant(int i) const { return i < input_count() ? constants_[i] : Tensor(); }
  /// Whether input `i` is one of the model's buffers, as running statistics are. Training may update such an input.
  bool is_buffer(int i) const { return i < input_count() && is_buffer_[i]; }

  bool has(std::string_view name) const { return node_.attribute(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string text(std::string_view name, const char* fallback = nullptr);
  /// The position of a text among `choices`, or 0 if it is missing. So put the default first. Any other text throws.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// An integer that names an element type, or nothing if it is missing or 0. A type that wick lacks throws.
  std::optional<DType> dtype(std::string_view name);
  /// On the CPU, or undefined if it is missing.
  Tensor tensor(std::string_view name);
  /// A subgraph, for `Run::call`.
  std::shared_ptr<const Block> graph(std::string_view name);
  // A list that is missing is empty.
  std::vector<int64_t> integers(std::string_view name);
  std::vector<float> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  /// Marks an attribute as read. Use it only for one that cannot change the result.
  void ignore(std::string_view name);

  /// Throws if the node has an attribute that nobody has read.
  void check_all_read() const;

 private:
  const Attribute* read(std::string_view name, AttributeKind kind, bool is_required);

  const Node& node_;
  std::vector<Tensor> constants_;
  std::vector<bool> is_buffer_;
  std::vector<std::shared_ptr<const Block>> bodies_;
  std::vector<bool> is_read_;
};

/// How the model is to run, which can change from call to call.
struct Conditions {
  Device device = cpu;
  std::optional<DType> dtype = {};  ///< What `Module::to` has converted the model to.
  bool is_training = true;

  DType dtype_for(DType in_file) const { return is_floating_point(in_file) ? dtype.value_or(in_file) : in_file; }
};

/// A node while it runs. A getter throws if the input is absent or of another kind, unless it says otherwise.
class Run {
 public:
  Run(std::span<Value> inputs, std::span<Value> outputs, const Conditions& conditions, Frame* frame = nullptr)
      : inputs_(inputs), outputs_(outputs), conditions_(conditions), frame_(frame) {}

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool has_input(int i) const { return i < input_count() && !inputs_[i].is_absent(); }

  const Tensor& input(int i) const {
    if (i >= input_count() || !inputs_[i].tensor.defined()) refuse_input(i, "a tensor");
    return inputs_[i].tensor;
  }
  /// Undefined if it is absent.
  Tensor optional_input(int i) const { return has_input(i) ? input(i) : Tensor(); }
  /// The tensors from input `first` to the last one.
  std::vector<Tensor> inputs(int first = 0) const;
  const std::vector<Tensor>& sequence(int i) const;
  /// A sequence to change and return. It is copied only if a later node still needs the input.
  std::vector<Tensor> take_sequence(int i);
  /// Whatever the input is, even absent.
  const Value& value(int i) const;
  /// The same, but this node no longer holds it.
  Value take(int i) { return std::exchange(inputs_[i], {}); }

  // These read an input's elements, so list it in `host_inputs`. They wait only if it was computed on a GPU.
  std::vector<int64_t> integers(int i) const;  ///< It must have an integer dtype.
  std::vector<double> reals(int i) const;
  int64_t integer(int i) const;  ///< It must have one element, and an integer or boolean dtype.
  double real(int i) const;      ///< It must have one element.

  // An output that the node does not have is dropped.
  void set(int i, Tensor tensor) { set(i, Value{.tensor = std::move(tensor)}); }
  void set(int i, std::vector<Tensor> sequence);
  void set(int i, Value value) {
    if (i < output_count()) outputs_[i] = std::move(value);
  }

  /// Where the data inputs are, and where to make new tensors.
  Device device() const { return conditions_.device; }
  /// What to make in place of a dtype that an attribute names. Floating-point ones follow the model's `to(dtype)`.
  DType dtype(DType in_file) const { return conditions_.dtype_for(in_file); }
  /// False after `eval()`. A node that the file has in training mode should then act as it does in inference.
  bool is_training() const { return conditions_.is_training; }

  // These two are for control flow, whose inputs and outputs may be host values or not.
  std::vector<Value> call(const Block& body, std::vector<Value> inputs) const;
  Value placed(Value value) const;  ///< On the model's device.

 private:
  [[noreturn]] void refuse_input(int i, const char* wanted) const;

  std::span<Value> inputs_, outputs_;
  const Conditions& conditions_;
  Frame* frame_;
};

using Compute = std::function<void(Run&)>;

/// Positions among a node's inputs, written as `{1, 2}`.
class Positions {
 public:
  constexpr Positions() = default;
  constexpr Positions(std::initializer_list<int> positions) {
    for (const int position : positions) bits_ |= uint32_t{1} << position;
  }
  constexpr bool contains(size_t position) const { return position < 32 && (bits_ >> position & 1) != 0; }

 private:
  uint32_t bits_ = 0;
};

/// The least and the most inputs or outputs that a node may have. The first `least` inputs may not be left out.
struct Arity {
  int least = 1, most = least;
};
inline constexpr int unlimited = std::numeric_limits<int>::max();

/// What the executor must know to choose where a node runs, and whether it can be computed once at load.
enum class Nature {
  /// Its results are about as large as its inputs.
  plain,
  /// It reads only the shape, length or presence of its input, which is left where it is. It gives a host value.
  measures,
  /// It makes a tensor of any size from a few numbers, as `Range` and `Expand` do. It runs on the model's device,
  /// unless its result is needed on the host.
  grows,
  /// As `grows`, but it gives another result at each call.
  random,
  /// It runs subgraphs. Its inputs are left where they are.
  controls,
};

/// A row of a table: one operator, for a range of opsets.
struct Operator {
  std::string_view name;  ///< With its domain in front unless that is the standard one: "com.microsoft.Gelu".
  Compute (*prepare)(Setup& node);
  Arity inputs = {};
  Arity outputs = {};
  /// The inputs that it reads as numbers, such as a shape or an axis. They are left as they are and where they are.
  /// All other inputs are its data inputs.
  Positions host_inputs = {};
  /// The data inputs whose initializers are buffers rather than parameters, such as running statistics.
  Positions untrained_inputs = {};
  Nature nature = Nature::plain;
  int since = 1, until = newest_opset;  ///< The first and the last opset that this row is for.
};

// The tables. Each adds its rows.
void add_control_operators(std::vector<Operator>& table);
void add_tensor_operators(std::vector<Operator>& table);
void add_network_operators(std::vector<Operator>& table);

/// The row for a node, or null.
const Operator* find_operator(const Node& node);
/// The same, but it throws if there is none.
const Operator& operator_for(const Node& node);

}  // namespace wick::onnx
