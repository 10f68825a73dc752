#pragma once

// `wick doctor` and `wick inspect`. Each prints its report and returns the exit status.

#include <optional>
#include <string>

namespace wick::cli {

int run_doctor(bool json);

struct InspectOptions {
  std::string path;
  std::optional<std::string> gpu;  ///< A capability or a model, to predict for in place of this machine's GPUs.
  bool json = false;
};

/// A file that cannot be read, or a GPU that is not known, throws.
int run_inspect(const InspectOptions& options);

}  // namespace wick::cli
