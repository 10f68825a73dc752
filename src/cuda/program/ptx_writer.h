#pragma once

// Writes the text of one PTX kernel. It knows the syntax, and nothing of formulas.
//
//     const Register sum = writer.compute("add.u32", {a, b});
//
// Asking for the same computation twice gives the same register and writes nothing. So a value that all of a thread's
// elements share, or that an earlier pass had, is computed once with no further thought.

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace wick::detail {

/// A register's name, or an immediate number.
using Register = std::string;

class PtxWriter {
 public:
  enum class Type : uint8_t { word, address, predicate };

  /// `library` is the PTX that has the functions to call; see kernels/cuda/formulas.cuh.
  explicit PtxWriter(std::string_view library) : library_(library) {}

  Register fresh(Type type = Type::word);
  /// Writes one line as it is.
  void line(const std::string& text);
  std::string label() { return "$L" + std::to_string(labels_++); }

  Register compute(std::string_view instruction, const std::vector<Register>& operands, Type type = Type::word);
  /// What the kernel's one parameter has at that offset.
  Register parameter(size_t offset, Type type = Type::word);
  /// Loads `count` words, or one narrower element, with `instruction`. They are 0 unless `guard` is empty or true.
  std::vector<Register> load(std::string_view instruction, const std::string& address, int count,
                             const Register& guard);
  bool has_function(const std::string& name) const { return library_.find(name) != std::string_view::npos; }
  /// Inlines the library's one function whose name contains `name`. It must depend on nothing but its arguments.
  std::vector<Register> call(const std::string& name, const std::vector<Register>& arguments, int results = 1);

  /// Says that `result` is what that computation gives.
  void remember(std::string_view instruction, const std::vector<Register>& operands, const Register& result);

  /// What is computed in a loop is forgotten at its end, since the loop may not have run.
  using Known = std::unordered_map<std::string, std::vector<Register>>;
  Known known() const { return known_; }
  void restore(Known known) { known_ = std::move(known); }

  /// The whole module. Its kernel is called `fused`.
  std::string finish(int capability, size_t parameter_bytes, int most_threads, int least_blocks) const;

 private:
  std::string_view body_of(const std::string& name);

  std::string_view library_;
  std::string body_;
  Known known_;
  std::unordered_map<std::string, std::string_view> bodies_;
  int registers_[3] = {};
  int labels_ = 0;
};

/// `{a, b}`, or the one register alone.
std::string vector_of(const std::vector<Register>& registers);

}  // namespace wick::detail
