#pragma once

#include <strings.h>

#include <string>
#include <string_view>

namespace wick::cli {

/// Whether `path` ends in `extension`, such as ".onnx", in capitals or not.
inline bool has_extension(const std::string& path, std::string_view extension) {
  return path.size() >= extension.size() &&
         strncasecmp(path.c_str() + path.size() - extension.size(), extension.data(), extension.size()) == 0;
}

}  // namespace wick::cli
