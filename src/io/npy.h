#pragma once

// NumPy's formats. An npy file holds a magic string, a version, a Python dict with the dtype, order and shape, and then
// the elements. An npz file is a zip archive of npy files.

#include "src/io/stored.h"
#include "src/io/zip.h"

namespace wick::io {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::string_view npy_suffix = ".npy";

/// `extent` is the whole file, gzipped or not. Arrays that were saved one after another are "arr_0", "arr_1" and so on.
Listing list_npy(const InputFile& file, Extent extent);
Listing list_npz(const InputFile& file, const std::vector<ZipMember>& members);

/// All that precedes the elements, as NumPy writes it.
std::string npy_header(const Entry& entry);

}  // namespace wick::io
