#pragma once

// Errors that modules, optimizers and the data loader have in common.

#include <map>
#include <string>

#include <wick/tensor.h>

namespace wick::detail {

/// The shortest text that reads back as `number`.
std::string number_text(double number);

/// Such as "float32 [2, 3] on cpu", or "undefined".
std::string summary_of(const Tensor& tensor);

/// With control characters, those of U+0080 to U+009F too, written as "\x1b", so that a terminal shows them.
std::string printable(const std::string& text);

/// Throws "OP: NAME is VALUE, but must be RULE." unless `holds`.
void check_option(bool holds, const char* op, const char* name, double value, const char* rule);
void check_non_negative(const char* op, const char* name, double value);
void check_fraction(const char* op, const char* name, double value);

/// Throws "LAYER: NAME is GIVEN, but its shape must be WANTED."
[[noreturn]] void refuse_shape(const char* layer, const char* name, const Tensor& given, const std::string& wanted);

/// Throws for an object that was moved from.
void check_alive(bool alive, const char* type);

/// Whether the two are the same elements of the same memory.
bool is_exact_alias(const Tensor& a, const Tensor& b);

/// All that is wrong with a state dict, gathered so that one error can list it.
class Mismatches {
 public:
  void missing(const std::string& name) { add("\"" + name + "\" is missing"); }
  void unexpected(const std::string& name) { add("\"" + name + "\" is not expected"); }
  /// Names come from files, so control characters are shown as escapes.
  void add(const std::string& problem) { list_ += "\n  " + printable(problem); }
  /// Whether `given` is defined and has that shape. If not, that is noted.
  bool check_shape(const std::string& name, const Tensor& given, const Shape& wanted);
  /// Notes if `given` is an alias whose values, at the time that it was made, are gone. `target` is what it would be
  /// loaded into, if that exists yet.
  void check_not_overtaken(const std::string& name, const Tensor& given, const Tensor& target = {});
  void throw_if_any(const char* target) const;

 private:
  std::string list_;
  ErrorKind kind_ = ErrorKind::value;
  std::vector<std::string> overtaken_;
};

/// Takes entries from a state dict, and gathers all that is wrong with it.
class StateReader {
 public:
  StateReader(std::map<std::string, Tensor> state, Place place) : unread_(std::move(state)), place_(place) {}

  /// Undefined if the entry is missing or has another shape.
  Tensor take(const std::string& key, const Shape& shape);
  /// Numbers from `least` to `most`; meaningless if the entry is not that.
  std::vector<double> take_numbers(const std::string& key, const Shape& shape, double least = 0, double most = 0x1p53);
  double take_number(const std::string& key, double least = 0, double most = 0x1p53) {
    return take_numbers(key, {}, least, most)[0];
  }
  bool has(const std::string& key) const { return unread_.contains(key); }
  void refuse(const std::string& problem) { mismatches_.add(problem); }
  /// Throws if anything was wrong, or is left.
  void finish(const char* target);

 private:
  std::map<std::string, Tensor> unread_;
  Place place_;
  Mismatches mismatches_;
};

}  // namespace wick::detail
