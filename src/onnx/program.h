#pragma once

// A graph that is ready to run. Names have become numbers, attributes have been read, constants have been folded, and
// each step knows which values it is the last to need. A program never changes, so threads and copies of a model share
// it. It holds no weights: those are the module's, and each call is given them.

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "src/onnx/operator.h"

namespace wick::onnx {

/// The most elements that count as small. A small integer initializer is a shape or the like, and no weight.
inline constexpr int64_t small_count = 64;

/// A small tensor that is known at load.
class Constant {
 public:
  explicit Constant(Tensor host) : host_(std::move(host)) {}

  const Tensor& host() const { return host_; }
  /// A copy on the model's device and in its dtype. It is made once.
  Tensor placed(const Conditions& conditions) const;

 private:
  Tensor host_;
  mutable std::mutex mutex_;
  mutable std::vector<Tensor> copies_;
};

/// Where a step finds a value.
struct Source {
  enum class Kind : uint8_t { absent, slot, constant, weight };

  Kind kind = Kind::absent;
  bool is_data = false;  ///< Whether it is brought to where the step runs.
  bool is_last = false;  ///< Whether nothing reads the slot afterwards.
  int index = 0;
};

/// Where a step runs.
enum class Placing : uint8_t {
  by_inputs,  ///< On the host if all its data inputs are host values.
  host,
  device,
  by_subgraphs,  ///< Each step of its subgraphs decides for itself.
};

struct Step {
  Compute compute;
  std::vector<Source> inputs;
  std::vector<int> outputs;   ///< Their slots, with -1 for one that nothing reads.
  std::vector<int> released;  ///< The slots that its subgraphs are the last to read.
  Placing placing = Placing::by_inputs;
  std::string op, name;
};

/// The main graph or a subgraph. All blocks number their slots together, so a subgraph reads outer values in place.
struct Block {
  std::vector<int> inputs;  ///< As `Step::outputs`.
  std::vector<Step> steps;
  std::vector<Source> outputs;
  std::vector<ValueInfo> declared_outputs;
};

struct WeightInfo {
  std::string name;
  bool is_trained = false;
  bool is_saved = true;
};

struct InputInfo {
  Source fallback;               ///< Its initializer, if it has one.
  bool is_read_on_host = false;  ///< Whether a node takes it as a size, a count or a condition.
};

}  // namespace wick::onnx

struct wick::detail::OnnxProgram {
  onnx::Description description;
  onnx::Block main;
  int slot_count = 0;
  std::vector<std::unique_ptr<onnx::Constant>> constants;
  std::vector<onnx::WeightInfo> weights;
  std::vector<onnx::InputInfo> inputs;
  /// For each output: whether it may be a view of a weight or a constant, which the caller must not be able to change.
  std::vector<bool> needs_copy;
};

namespace wick::onnx {

using Program = detail::OnnxProgram;

/// Prepares every node of a normalized graph, and lists those that it cannot in `program.description.unsupported`. It
/// returns the initializers that are to become the module's weights.
std::vector<StoredTensor> compile(const Graph& graph, Program& program);

/// One call of a model.
class Frame {
 public:
  Frame(const Program& program, std::span<const Tensor> weights, const Conditions& conditions);

  std::vector<Value> run(const Block& block, std::vector<Value> inputs);
  Value fetch(const Source& source);
  /// Brings a value to the model's device, and a host value to its dtype too.
  void place(Value& value) const;

 private:
  void run(const Step& step, std::vector<Value>& operands);

  const Program& program_;
  std::span<const Tensor> weights_;
  Conditions conditions_, on_host_;
  std::vector<Value> slots_;
};

}  // namespace wick::onnx
