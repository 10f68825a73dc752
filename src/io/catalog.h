#pragma once

#include <memory>

#include "src/io/stored.h"
#include "src/io/watched_file.h"

namespace wick::io {

/// The tensors at a path, whatever its format, and the open files that hold them. Only headers have been read. If a
/// save replaces a sharded model meanwhile, the shards are all the old ones or all the new.
class Catalog {
 public:
  Catalog(const char* op, const std::string& path);
  /// The entries of `whole` whose names start with `key` and a dot, under the rest of their names.
  Catalog(const Catalog& whole, const std::string& key);

  /// File by file, in the order of their bytes.
  const std::vector<Entry>& entries() const { return listing_.entries; }
  /// Positions in `entries()`, in the order of the names.
  const std::vector<uint32_t>& by_name() const { return by_name_; }
  const Metadata& metadata() const { return listing_.metadata; }
  const Fields& fields() const;
  /// Null if there is none.
  const Entry* find(const std::string& name) const;
  const Entry& at(const std::string& name) const;

  /// The file that the path names or was found to mean, which may be an index.
  const InputFile& main_file() const { return *main_file_; }
  std::shared_ptr<const InputFile> file_of(const Entry& entry) const { return sources_[entry.file]->open(); }
  /// Throws if another program has written into the file that holds `entry`. Call it after reading the entry.
  void check_unchanged(const Entry& entry) const { sources_[entry.file]->check_unchanged(); }
  /// The entry's bytes, if the file holds them just as a contiguous tensor of its dtype would.
  std::optional<FileRange> range_of(const Entry& entry) const;

 private:
  /// Returns whether the main file is an index of shards.
  bool read_headers();
  /// Adds the file to the sources and returns its entries. For an index it does neither.
  std::optional<Listing> add_source(const std::shared_ptr<const InputFile>& file);
  void add_shards();
  void add_gguf_part(const std::string& path);
  void sort_names();
  /// The first entry whose name is not before `name`, or else the last. Null if there are none.
  const Entry* nearest(const std::string& name) const;

  const char* op_;
  std::shared_ptr<const InputFile> main_file_;
  std::vector<std::shared_ptr<const WatchedFile>> sources_;  ///< The shards, or else the main file.
  Listing listing_;
  std::vector<uint32_t> by_name_;
};

}  // namespace wick::io
