#pragma once

#include <string>

#include <wick/error.h>

#include "src/io/text.h"

namespace wick::text::detail {

using io::quoted_text;

// The public function that was called puts its name before these problems, and the path if there is one.

[[noreturn]] inline void refuse_file(const std::string& problem) { throw Error(ErrorKind::io, problem); }
[[noreturn]] inline void refuse_text(const std::string& problem) { throw Error(ErrorKind::value, problem); }

}  // namespace wick::text::detail
