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

void Mismatches::add(const std::string& problem) {
  list_ += "\n  ";
  unsigned char previous = 0;
  for (const unsigned char byte : problem) {
    // In UTF-8, the second block of control characters follows 0xc2.
    const bool is_late_control = std::exchange(previous, byte) == 0xc2 && byte >= 0x80 && byte < 0xa0;
    if (is_late_control) list_.pop_back();
    if (is_late_control || byte < ' ' || byte == 0x7f) {
      list_ += {'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    } else {
      list_ += static_cast<char>(byte);
    }
  }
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
