#pragma once

// GGUF, the format of llama.cpp: "GGUF", a version, typed metadata, a record for each tensor, and then their bytes.

#include "src/io/stored.h"

namespace wick::io {

inline constexpr std::string_view gguf_magic = "GGUF";

Listing list_gguf(const InputFile& file);

/// The paths of the other parts, if `file` is the first part of a split model. `listing` is that of `file`.
std::vector<std::string> later_gguf_parts(const InputFile& file, const Listing& listing);

}  // namespace wick::io
