// The folder where the driver keeps compiled PTX.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "src/core/check.h"
#include "src/cuda/diagnosis/facts.h"
#include "src/cuda/platform/environment.h"

namespace wick::detail {
namespace {

constexpr size_t default_limit = size_t{1} << 30;
constexpr size_t highest_limit = size_t{4} << 30;

/// The driver makes the folder if it is missing, so the nearest one that exists decides.
bool can_write_in(std::string path) {
  struct stat status {};
  while (stat(path.c_str(), &status) != 0) {
    if (path == "." || path == "/") return false;
    const size_t slash = path.rfind('/');
    path = slash == path.npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
  }
  return S_ISDIR(status.st_mode) && access(path.c_str(), W_OK | X_OK) == 0;
}

size_t bytes_under(const std::string& folder, int levels) {
  size_t bytes = 0;
  for (const std::string& path : find_paths(folder, "*")) {
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (S_ISREG(status.st_mode)) bytes += status.st_size;
    if (S_ISDIR(status.st_mode) && levels > 1) bytes += bytes_under(path, levels - 1);
  }
  return bytes;
}

}  // namespace

gpu::CompileCache compile_cache_settings() {
  gpu::CompileCache cache;
  cache.path = environment("CUDA_CACHE_PATH").value_or("");
  const std::string home = environment("HOME").value_or("");
  if (cache.path.empty() && !home.empty()) cache.path = home + "/.nv/ComputeCache";
  const std::string limit = environment("CUDA_CACHE_MAXSIZE").value_or("");
  cache.limit =
      limit.empty() ? default_limit : std::min<size_t>(std::strtoull(limit.c_str(), nullptr, 10), highest_limit);

  if (environment("CUDA_CACHE_DISABLE") == "1") {
    cache.problem = "CUDA_CACHE_DISABLE=1 turns it off";
  } else if (cache.limit == 0) {
    cache.problem = message("CUDA_CACHE_MAXSIZE=", limit, " leaves it no room");
  } else if (cache.path.empty()) {
    cache.problem = "neither HOME nor CUDA_CACHE_PATH is set";
  } else if (!can_write_in(cache.path)) {
    cache.problem = message(cache.path, " cannot be written; CUDA_CACHE_PATH chooses another folder");
  }
  return cache;
}

}  // namespace wick::detail

wick::gpu::CompileCache wick::gpu::compile_cache() {
  CompileCache cache = detail::compile_cache_settings();
  // The driver files its entries two folders down.
  if (!cache.path.empty()) cache.bytes = detail::bytes_under(cache.path, 3);
  return cache;
}
