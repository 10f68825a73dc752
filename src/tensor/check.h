#pragma once

// Errors and notices. Messages are built out of line and only on failure.

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include <wick/device.h>
#include <wick/dtype.h>
#include <wick/error.h>
#include <wick/shape.h>

#include "src/tensor/call.h"

/// Unless `condition` holds, throws an error of that `ErrorKind` whose text is the current call's name and the parts.
#define WICK_CHECK(condition, kind, ...)                                                               \
  do {                                                                                                 \
    if (__builtin_expect(!(condition), 0)) ::wick::detail::fail(::wick::ErrorKind::kind, __VA_ARGS__); \
  } while (false)

namespace wick::detail {

/// A size to print for people, as in "1.50 GiB".
struct Bytes {
  size_t count;
};

/// One part of a message.
struct Text {
  std::string text;

  Text(const char* part) : text(part) {}
  Text(std::string_view part) : text(part) {}
  Text(std::string part) : text(std::move(part)) {}
  Text(const Shape& shape) : text(to_string(shape)) {}
  Text(DType dtype) : text(to_string(dtype)) {}
  Text(Device device) : text(to_string(device)) {}
  Text(Scalar number);
  Text(Bytes bytes);
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Text(T number) : Text(Scalar(number)) {}
};

std::string join(std::initializer_list<Text> parts);

template <class... Parts>
std::string message(const Parts&... parts) {
  return join({Text(parts)...});
}

/// `text` behind the current call's name, as in "matmul: ...".
std::string in_current_call(const std::string& text);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, in_current_call(message(parts...)));
}

/// The one wording of a bad index, whichever device met it. `op` is given because a GPU reports it during a later call.
Error index_error(const char* op, int64_t index, int64_t size);

/// Tells the user something that is no error, behind "wick: ". It is the library's only way to print.
void notice(const std::string& text) noexcept;

}  // namespace wick::detail
