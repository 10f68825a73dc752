#pragma once

// Error messages for a file in a format that wick does not read. They say what the file seems to be instead.

#include "src/io/file.h"

namespace wick::io {

inline constexpr std::string_view blanks = " \t\r\n";

/// `text` after any UTF-8 byte-order mark and blanks.
std::string_view without_lead(std::string_view text);

/// For a file that is not `wanted`, such as "a shard". Throws with what its leading bytes say that it is
/// instead: empty, a Git LFS pointer, a web page, a pickle, or another known format.
[[noreturn]] void refuse_foreign(const InputFile& file, const std::string& wanted);

}  // namespace wick::io
