#include "src/nn/checks.h"

#include <charconv>
#include <iterator>

namespace wick::detail {

std::string number_text(double number) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number).ptr};
}

std::string summary_of(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  return to_string(tensor.dtype()) + " " + to_string(tensor.shape()) + " on " + to_string(tensor.device());
}

void check_option(bool holds, const char* op, const char* name, double value, const char* rule) {
  if (holds) return;
  throw Error(ErrorKind::value,
              std::string(op) + ": " + name + " is " + number_text(value) + ", but must be " + rule + ".");
}

bool Mismatches::check_shape(const std::string& name, const Tensor& given, const Shape& wanted) {
  if (!given.defined()) {
    add("\"" + name + "\" is an undefined tensor");
    return false;
  }
  if (given.shape() == wanted) return true;
  add("\"" + name + "\" has shape " + to_string(given.shape()) + ", not " + to_string(wanted));
  kind_ = ErrorKind::shape;
  return false;
}

void Mismatches::throw_if_any(const char* target) const {
  if (list_.empty()) return;
  throw Error(kind_, std::string("load_state_dict: the state does not fit this ") + target +
                         ", so nothing was changed:" + list_);
}

}  // namespace wick::detail
