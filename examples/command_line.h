#pragma once

// The examples' flags, read with getopt_long.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace example {

struct Flag {
  const char* name;
  const char* placeholder;  ///< Stands for the value in the help. Null for a flag that takes none.
  const char* help;
};

/// The flags that were given. Asking for a value that is not allowed throws, with what is.
class Flags {
 public:
  explicit Flags(std::map<std::string, std::string> given) : given_(std::move(given)) {}

  bool has(const std::string& name) const { return given_.contains(name); }
  std::string text(const std::string& name, const std::string& fallback) const;
  int64_t integer(const std::string& name, int64_t fallback, int64_t least, int64_t most) const;
  /// The first of `choices` is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices) const;

 private:
  std::map<std::string, std::string> given_;
};

struct Program {
  const char* name;
  const char* summary;
  std::vector<Flag> flags;
  void (*body)(const Flags&);
};

/// Answers --help or runs the body, and returns the exit status: 2 for bad flags and 1 for any other exception.
int run(const Program& program, int argc, char** argv);

}  // namespace example
