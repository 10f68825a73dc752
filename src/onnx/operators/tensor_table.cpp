// The operators on elements, shapes, indices and sequences.

#include "src/onnx/operator.h"

namespace wick::onnx {

void add_tensor_operators(std::vector<Operator>& /*table*/) {}

}  // namespace wick::onnx
