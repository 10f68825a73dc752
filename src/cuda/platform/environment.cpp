#include "src/cuda/platform/environment.h"

#include <glob.h>

#include <cstdlib>
#include <cstring>

namespace wick::detail {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

std::vector<std::string> find_paths(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char letter : folder) {
    if (std::strchr("*?[\\", letter) != nullptr) escaped += '\\';
    escaped += letter;
  }
  glob_t found{};
  std::vector<std::string> paths;
  if (glob((escaped + "/" + pattern).c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  return paths;
}

}  // namespace wick::detail
