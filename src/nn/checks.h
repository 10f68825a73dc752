#pragma once

// Errors that modules, optimizers and the data loader have in common.

#include <string>

#include <wick/tensor.h>

namespace wick::detail {

/// The shortest text that reads back as `number`.
std::string number_text(double number);

/// Such as "float32 [2, 3] on cpu", or "undefined".
std::string summary_of(const Tensor& tensor);

/// Throws "OP: NAME is VALUE, but must be RULE." unless `holds`.
void check_option(bool holds, const char* op, const char* name, double value, const char* rule);

/// All that is wrong with a state dict, gathered so that one error can list it.
class Mismatches {
 public:
  void missing(const std::string& name) { add("\"" + name + "\" is missing"); }
  void unexpected(const std::string& name) { add("\"" + name + "\" is not expected"); }
  /// Names come from files, so control characters are shown as escapes.
  void add(const std::string& problem);
  /// Whether `given` is defined and has that shape. If not, that is noted.
  bool check_shape(const std::string& name, const Tensor& given, const Shape& wanted);
  void throw_if_any(const char* target) const;

 private:
  std::string list_;
  ErrorKind kind_ = ErrorKind::value;
};

}  // namespace wick::detail
