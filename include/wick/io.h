#pragma once

// Tensor files. The format comes from the content on load, and from the extension on save.

#include <map>
#include <string>

#include <wick/tensor.h>

namespace WICK_API wick {

/// Every tensor in a safetensors file, with int8 and int16 widened to int32. For a GPU the bytes stream through pinned
/// staging memory, so the file is never in RAM as a whole.
std::map<std::string, Tensor> load_tensors(const std::string& path, Device device = cpu);

/// The tensor in an IDX file, gzipped or not, or in a safetensors file that holds just one.
Tensor load_tensor(const std::string& path, Device device = cpu);

/// Writes a `.safetensors` file from tensors on any device and in any layout, and waits for their elements. The file is
/// replaced as a whole or not at all.
void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors, Place place = Place::here());

}  // namespace wick
