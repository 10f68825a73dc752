#pragma once

#include <wick/tensor.h>

#include "src/io/stored.h"

namespace wick::io {

/// `save_tensors` to one safetensors file, whatever the extension.
void save_safetensors(const char* op, const std::string& path, const std::map<std::string, Tensor>& tensors,
                      const Metadata& metadata, Place place);

}  // namespace wick::io
