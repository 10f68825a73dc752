#pragma once

// Runs and trains models from ONNX files. Link `wick::onnx`.
//
//     onnx::Model model = onnx::load("resnet50.onnx", cuda);
//     NoGrad no_grad;
//     Tensor logits = model({{"images", batch}}).at("logits");
//
// Each node of the file becomes calls of wick's ordinary ops. So fusion, autocast, capture, offloading and gradients
// apply to an imported model as they do to one that you wrote.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <wick/nn/module.h>

namespace WICK_API wick {

namespace detail {
struct OnnxProgram;
}  // namespace detail

namespace onnx {

/// One dimension of an input or an output.
struct Dimension {
  int64_t size = -1;      ///< -1 if the file does not fix it.
  std::string name = {};  ///< Such as "batch", if the file names it.
};

/// What a file declares about one of its inputs or outputs.
struct ValueInfo {
  std::string name;
  std::string type = {};  ///< In words, such as "float32", "uint16" or "sequence of int64". Empty if not declared.
  std::optional<DType> dtype = {};                   ///< Unset if the file declares none, or one that wick lacks.
  std::optional<std::vector<Dimension>> shape = {};  ///< Unset if the file does not declare even the rank.
  bool is_sequence = false;                          ///< If so, its tensors are passed as "name.0", "name.1" and so on.
  bool is_optional = false;  ///< Whether a call may leave this input out, or this output may be missing.
};

/// The type and the shape, such as "float32 [batch, 3, 224, 224]". A dimension with neither size nor name is "?".
std::string to_string(const ValueInfo& value);

/// A part of a file that wick cannot run.
struct Unsupported {
  std::string op;      ///< Such as "StringConcat" or "com.microsoft.Attention". Or "input", "output" or "initializer".
  std::string node;    ///< The name of the node or the value. A node with no name is called after its first output.
  std::string reason;  ///< Such as "wick does not support this operator".
};

/// What a file holds. Its strings are the file's own bytes, so escape them before you print them.
struct Description {
  std::vector<ValueInfo> inputs;  ///< Those that have an initializer as their default come last, and are optional.
  std::vector<ValueInfo> outputs;
  int64_t opset = 0;                            ///< The version of the standard operators that it uses.
  std::string producer;                         ///< The program that wrote it, such as "pytorch 2.11.0".
  std::map<std::string, std::string> metadata;  ///< The notes that the file carries, such as the names of classes.
  std::map<std::string, int64_t> operators;     ///< How many nodes use each operator, in all subgraphs and functions.
  int64_t weight_count = 0;                     ///< The elements of all initializers.
  int64_t weight_bytes = 0;
  std::vector<Unsupported> unsupported;  ///< `load` succeeds only if this is empty.
};

/// Reads a file's graph, but not its weights. It throws if the file is damaged, and not if wick lacks its operators.
Description describe(const std::string& path);

class Model;

/// Reads a model, and puts its weights on `device`. If wick cannot run some of the nodes, it names them all in one
/// error, before it reads any weight. It returns once the file has been read.
[[nodiscard]] Model load(const std::string& path, Device device = cpu);

/// A model from an ONNX file. Its parameters and buffers are the file's weights, under the file's names.
class Model : public nn::Module {
 public:
  /// Runs the model. The inputs may be on the model's device or on the CPU, and the outputs are on the model's device.
  /// It waits for the GPU only where a size or a branch depends on the elements of a tensor.
  std::map<std::string, Tensor> operator()(const std::map<std::string, Tensor>& inputs) const;

  /// The inputs, outputs and operators of its file. The reference lasts as long as any copy of the model.
  const Description& description() const;

 private:
  friend Model load(const std::string& path, Device device);
  Model(std::shared_ptr<const detail::OnnxProgram> program, const std::vector<Tensor>& weights, Device device);

  std::shared_ptr<const detail::OnnxProgram> program_;
  std::vector<Tensor> weights_;  ///< The members that `param` and `buffer` returned, in the program's order.
};

}  // namespace onnx
}  // namespace wick
