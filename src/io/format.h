#pragma once

#include "src/io/file.h"

namespace wick::io {

/// The formats that have a reader. To add one, move its row out of the table of refusals in format.cpp.
enum class Format { safetensors, idx };

/// The format, told from the leading bytes. Any other file throws, with what it seems to be.
Format identify(const InputFile& file);

}  // namespace wick::io
