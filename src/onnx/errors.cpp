#include "src/onnx/errors.h"

#include <charconv>
#include <typeinfo>

#include "src/io/text.h"

namespace wick::onnx {

void append_part(std::string& text, const char* part) { text += part; }
void append_part(std::string& text, std::string_view part) { text += part; }
void append_part(std::string& text, Quoted part) { text += io::quoted_text(part.text); }
void append_part(std::string& text, DType dtype) { text += wick::to_string(dtype); }
void append_part(std::string& text, Device device) { text += wick::to_string(device); }

void append_part(std::string& text, Scalar number) {
  if (number.dtype() != float64) {
    text += std::to_string(number.as<int64_t>());
    return;
  }
  char digits[32];
  text.append(digits, std::to_chars(digits, std::end(digits), number.as<double>(), std::chars_format::general, 7).ptr);
}

void rethrow_in(const std::string& context, const Error& error) {
  // A class that derives from `Error` holds more than a text, such as the diagnosis of a GPU.
  if (typeid(error) != typeid(Error)) throw;
  const std::string_view text = error.what();
  throw Error(error.kind(), message(context, ": ", text, text.ends_with('.') ? "" : "."));
}

}  // namespace wick::onnx
