#pragma once

#include <string>
#include <string_view>
#include <unordered_set>

#include "src/onnx/graph.h"

namespace wick::onnx {

/// Whether it is one of the operators that exporters compute sizes with. Their results are small if their inputs are.
bool is_shape_arithmetic(const Node& node);

/// How a normalized graph uses its values. The names point into that graph.
struct Usage {
  using Names = std::unordered_set<std::string_view>;

  explicit Usage(const Graph& graph);

  Names used;     ///< Those that are read at all.
  Names trained;  ///< Those that some node reads as an input which it can be trained through.
  Names varying;  ///< Those that depend on the elements of the model's inputs, and not only on their shapes.
  Names on_host;  ///< Those that a node reads as numbers, and all that those derive from unless they vary.
  Names sizes;    ///< Those that a node reads as numbers, at once or after shape arithmetic, even if they vary.
};

}  // namespace wick::onnx
