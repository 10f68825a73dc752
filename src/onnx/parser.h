#pragma once

#include <memory>

#include "src/io/file.h"
#include "src/onnx/graph.h"

namespace wick::onnx {

/// Reads all of a file but the bytes of its large weights. It throws if that is no ONNX model, or a damaged one.
ModelFile parse(const std::shared_ptr<const io::InputFile>& file);

}  // namespace wick::onnx
