#pragma once

// PyTorch's files. Each holds a pickle, in which a tensor is a view of a storage that lies elsewhere in the file. Since
// PyTorch 1.6 the file is a zip archive with a member for each storage, as TorchScript's and libtorch's files are too.
// Before that it was five pickles in a row, followed by the storages.

#include "src/io/stored.h"
#include "src/io/zip.h"

namespace wick::io {

/// Nothing if the archive is not one of PyTorch's.
std::optional<Listing> list_torch_zip(const InputFile& file, const std::vector<ZipMember>& members);

bool starts_like_old_torch(std::string_view start);
Listing list_old_torch(const InputFile& file);

/// The first releases of PyTorch wrote tar archives, which wick does not read.
void refuse_if_torch_tar(const InputFile& file);

}  // namespace wick::io
