#pragma once

#include <span>
#include <vector>

#include "src/onnx/graph.h"

namespace wick::onnx {

/// Reads tensors from their files straight into new memory on `device`. It first checks that all their bytes are there,
/// and that no external file lies outside the model's folder.
std::vector<Tensor> read_weights(std::span<const StoredTensor> stored, Device device);

}  // namespace wick::onnx
