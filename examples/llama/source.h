#pragma once

// A model's files, which are a folder from the Hugging Face hub or one GGUF file.

#include <optional>
#include <set>
#include <string>

#include "examples/llama/model.h"

namespace llama {

/// All that the files hold, but for the tokenizer. The weights have not been read yet.
struct Source {
  std::string path;
  wick::TensorFile weights;
  Config config = {};
  std::string chat_template = {};  ///< Empty if it has none.
  std::set<int64_t> stop_tokens = {};
  /// Gives each tensor of the file the name that `Model` has for it, or an empty one to leave it out.
  std::function<std::string(const std::string&)> rename = {};
  /// Whether each rotary pair of a head's query and key rows lies side by side, and not half a head apart.
  bool has_interleaved_heads = false;
};

/// Both throw for whatever `Model` would not compute as the files mean it.
Source read_folder(const std::string& folder);
Source read_gguf(const std::string& path);

/// Throws, with the source's path, unless its sizes are possible.
void check_sizes(const Source& source);

struct LoadSettings {
  wick::Device device = wick::cpu;
  wick::DType dtype = wick::float32;
  std::optional<wick::Quantization> quantization = {};  ///< For the matrices that are not quantised in the file.
  int64_t cached_tokens = 0;                            ///< The room to leave for a cache,
  int64_t tokens_at_once = 1;                           ///< and for the activations of one call.
};

/// If the weights leave too little room on a GPU, it says so and offloads them.
Model load(const Source& source, const LoadSettings& settings);

}  // namespace llama
