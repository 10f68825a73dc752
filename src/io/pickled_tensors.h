#pragma once

// Finds the tensors in the pickle of a PyTorch file, and names each by the keys that lead to it.

#include "src/io/pickle.h"
#include "src/io/stored.h"

namespace wick::io {

/// Where a file keeps the bytes that its tensors view.
struct Storages {
  struct Storage {
    Extent extent;
    uint64_t bytes = 0;  ///< After any unpacking.
  };
  std::map<std::string, Storage> by_key;
  bool is_big_endian = false;
};

struct StorageType {
  std::string_view class_name, dtype;
  uint64_t bytes;
};

/// Whether `value` refers to a storage. The next two functions take such a value.
bool is_storage(const Pickled& value);
const std::string& storage_key(const InputFile& file, const Pickled& storage);
const StorageType& storage_type(const InputFile& file, const Pickled& storage);

/// A tensor that wick cannot represent becomes an entry with no type. Every other entry lies within its storage.
std::vector<Entry> find_pickled_tensors(const InputFile& file, const Pickle& pickle, const Storages& storages);

}  // namespace wick::io
