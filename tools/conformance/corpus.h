#pragma once

// Reading a conformance corpus: a folder with one `OP.safetensors` per op, whose metadata lists cases. docs/ops.md
// describes the format.

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <wick/tensor.h>

namespace wick::conformance {

/// A fault in the corpus. It is no `Error`, so it cannot pass for the error that a case expects.
class BadCase : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One argument of a case. At most one field is set, and none for `null`.
struct Value {
  Tensor tensor = {};
  std::optional<Scalar> number = {};
  std::optional<std::string> text = {};
  std::optional<std::vector<Value>> list = {};
};

enum class Layout { contiguous, strided, transposed };

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// The tensors are on the CPU, and cases share them.
struct Case {
  std::string id;
  std::string defect;  ///< Why the case cannot be run, or nothing.
  Layout layout = Layout::contiguous;
  std::map<std::string, Value> arguments;
  bool raises = false;
  std::vector<Tensor> outputs;
  Tolerance tolerance;
  std::vector<Tensor> output_gradients;           ///< Undefined for an output that takes no part.
  std::map<std::string, Tensor> input_gradients;  ///< By argument, as in "input" or "tensors.1".
  Tolerance gradient_tolerance;
  /// What each of `input_gradients` is multiplied by, in the sum that is then differentiated again.
  std::map<std::string, Tensor> gradient_weights;
  std::map<std::string, Tensor> second_gradients;  ///< By argument, or as "grad_out.0" for one of `output_gradients`.
  Tolerance second_tolerance;
};

/// Throws if the file is unreadable or has no cases.
std::vector<Case> read_cases(const std::string& path);

}  // namespace wick::conformance
