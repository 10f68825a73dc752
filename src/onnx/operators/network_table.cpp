// The operators that neural networks are made of.

#include "src/onnx/operator.h"

namespace wick::onnx {

void add_network_operators(std::vector<Operator>& /*table*/) {}

}  // namespace wick::onnx
