#pragma once

// What the decoders of the image formats share.

#include <csetjmp>
#include <cstdint>
#include <span>
#include <string>

#include <wick/image.h>

namespace wick::image {

/// The bytes of an image file, and what was asked for.
struct Encoded {
  std::span<const uint8_t> bytes;
  const ImageOptions& options;
  std::string subject;  ///< How messages start, such as `load_image: "cat.jpg"`.

  /// Throws "SUBJECT PROBLEM.", so `problem` starts with a verb.
  [[noreturn]] void refuse(const std::string& problem) const;
  void check_size(int64_t height, int64_t width) const;
};

/// Pixels as the file has them.
struct Decoded {
  Tensor rows;  ///< uint8 [height, width, channels, bytes]: gray or RGB, then any alpha, with the high byte first.
  int orientation;
};

Decoded decode_jpeg(const Encoded& file);
Decoded decode_png(const Encoded& file);

/// Turns the `longjmp` by which libjpeg and libpng fail into an exception.
struct Trap {
  std::jmp_buf jump;
  char reason[256] = "";
  bool ran_out = false;  ///< The library asked for bytes past the end.

  /// The jump leaves `calls` without unwinding, so nothing in there may have a destructor.
  template <class Calls>
  void run(const Encoded& file, const char* format, const Calls& calls) {
    if (setjmp(jump) != 0) refuse(file, format);
    calls();
  }
  [[noreturn]] void spring() { std::longjmp(jump, 1); }
  [[noreturn]] void refuse(const Encoded& file, const char* format) const;
};

}  // namespace wick::image
