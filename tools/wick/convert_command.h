#pragma once

// `wick convert`.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace wick::cli {

struct ConvertOptions {
  std::string input, output;
  std::optional<std::string> under;  ///< See `TensorFile::under`.
  std::vector<std::string> only;     ///< The tensors to keep; all if empty.
  std::optional<std::string> name;
  std::optional<std::string> dtype;
  bool all = false;
  bool lossy = false;
  std::optional<uint64_t> max_shard_bytes;
};

/// Returns the exit status. Any failure throws, and leaves the output as it was.
int run_convert(const ConvertOptions& options);

}  // namespace wick::cli
