#pragma once

// Reads JSON as a sequence of events. Parsing it into a document tree would hide repeated keys, and would take many
// times as much memory as the text.

#include <functional>
#include <span>

#include "src/io/file.h"

namespace wick::io {

struct JsonEvent {
  /// `object` and `array` are their starts, and `end` the end of either. `size` is a whole number from 0 to 2^63 - 1.
  enum Kind { object, array, end, string, size, null, other };

  Kind kind;
  std::span<const std::string> keys;  ///< The way to it from the top, with an empty key for each array.
  std::string_view text = {};         ///< A string's content, or how an `other` value is spelled.
  int64_t number = 0;
};

/// Skips a byte-order mark. Text that is not JSON, or is nested too deeply, is refused as a malformed `what`.
void walk_json(const InputFile& file, const std::string& what, const std::string& text,
               const std::function<void(const JsonEvent&)>& visit);

/// In quotes. `text` is valid UTF-8.
std::string json_string(const std::string& text);

}  // namespace wick::io
