#pragma once

// safetensors: the header's length in 8 bytes, a JSON header, then the tensors' bytes, which tile the rest of the file.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <wick/tensor.h>

#include "src/io/file.h"
#include "src/io/stored.h"

namespace wick::io {

/// The format's own limit.
inline constexpr uint64_t max_header_bytes = 100'000'000;

struct SafetensorsEntry {
  std::string name;
  StoredType type;
  Shape shape;
  uint64_t begin = 0;  ///< Both count from the start of the data.
  uint64_t end = 0;
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  ///< In the order of their bytes.
  uint64_t data_start = 0;
};

/// Reads the header, and checks all of it against the file's size.
SafetensorsHeader read_safetensors_header(const InputFile& file);

/// The header's bytes, length included, padded so that the data is aligned.
std::string safetensors_header_bytes(const std::vector<SafetensorsEntry>& entries);

std::map<std::string, Tensor> load_safetensors(const InputFile& file, const SafetensorsHeader& header, Device device);

void save_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors, Place place);

}  // namespace wick::io
