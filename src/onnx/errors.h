#pragma once

// How this component reports errors. The loader and the executor put the file's or the node's name in front.
//
//     require(x.dim() == 4, ErrorKind::shape, "the input has the shape ", x.shape(), ", but it needs 4 dimensions");

#include <string>
#include <string_view>

#include <wick/device.h>
#include <wick/dtype.h>
#include <wick/error.h>
#include <wick/shape.h>

namespace wick::onnx {

/// Text from a file, which a message shows in quotes and with its control characters escaped.
struct Quoted {
  std::string_view text;
};

// What a message can be made of.
void append_part(std::string& text, const char* part);
void append_part(std::string& text, std::string_view part);
void append_part(std::string& text, Quoted part);
void append_part(std::string& text, Scalar number);
void append_part(std::string& text, DType dtype);
void append_part(std::string& text, Device device);
template <class T, std::enable_if_t<std::is_same_v<T, Shape>, int> = 0>
void append_part(std::string& text, const T& shape) {
  text += wick::to_string(shape);
}

/// The parts, one after another.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  (append_part(text, parts), ...);
  return text;
}

/// Throws an `Error` whose text is the parts. Write them as a sentence with no capital letter and no full stop.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, message(parts...));
}

template <class... Parts>
void require(bool condition, ErrorKind kind, const Parts&... parts) {
  if (!condition) refuse(kind, parts...);
}

/// For the `catch` block of an `Error`: throws it again with `context` in front, and with a full stop.
[[noreturn]] void rethrow_in(const std::string& context, const Error& error);

}  // namespace wick::onnx
