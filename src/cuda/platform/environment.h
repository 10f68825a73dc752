#pragma once

// Helpers that read environment variables and search folders.

#include <optional>
#include <string>
#include <vector>

namespace wick::detail {

/// An environment variable, unless it is unset.
std::optional<std::string> environment(const char* name);

/// The paths that match `pattern` under `folder`, sorted. Only `pattern` has wildcards.
std::vector<std::string> find_paths(const std::string& folder, const std::string& pattern);

}  // namespace wick::detail
