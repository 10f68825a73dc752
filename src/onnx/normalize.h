#pragma once

#include "src/onnx/graph.h"

namespace wick::onnx {

/// The file's graph in the form that graph.h describes. It throws for a cycle, and for a name that is defined twice or
/// never.
Graph normalize(const ModelFile& model);

}  // namespace wick::onnx
