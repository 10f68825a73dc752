#pragma once

// `wick tokenize`.

#include <string>

namespace wick::cli {

struct TokenizeOptions {
  std::string tokenizer;
  bool decode = false;
  bool no_special = false;
};

/// Reads standard input, and returns the exit status. Any failure throws before anything is printed.
int run_tokenize(const TokenizeOptions& options);

}  // namespace wick::cli
