#pragma once

#include <string>

namespace example {

enum class Encodings { unicode, unicode_or_windows };

/// A text file as UTF-8, with "\n" for line ends and no byte-order mark. It may be UTF-8, UTF-16 with its mark, or
/// else, if `encodings` allows that, Windows-1252. Throws, with the path, for a file that is missing, larger than
/// 1 GiB, no text or only in part UTF-8.
std::string read_text(const std::string& path, Encodings encodings = Encodings::unicode_or_windows);

}  // namespace example
