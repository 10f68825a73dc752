// From a catalog's entries to tensors.

#include "src/io/load.h"

#include <sys/mman.h>
#include <unistd.h>

#include <wick/create.h>
#include <wick/detail/loading.h>
#include <wick/io.h>

#include "src/io/fill.h"
#include "src/io/pieces.h"

namespace wick {
namespace io {
namespace {

/// Below this size, a mapping of its own costs more than a tensor's bytes do.
constexpr size_t small_tensor_bytes = 64 << 10;

/// The tensor that `loader` will read `entry` into. On a GPU, it gets its memory together with the others.
Tensor add_new(EntryLoader& loader, const Entry& entry, Device device) {
  const DType dtype = entry.type->dtype;
  Tensor target = device.is_cuda() && entry.count() > 0 ? detail::unloaded_tensor(entry.shape, dtype, device)
                                                        : empty(entry.shape, {.dtype = dtype, .device = device});
  loader.add(entry, target);
  return target;
}

/// Returns what `load` makes of the catalog at `path`. A catalog cannot keep hundreds of shards open, so a save may
/// remove some from under it. The new model is then loaded.
template <class Load>
auto load_latest(const char* op, const std::string& path, const Load& load) {
  while (true) {
    const Catalog catalog(op, path);
    try {
      return load(catalog);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::io || !catalog.main_file().is_replaced()) throw;
    }
  }
}

/// Loads what it cannot map, also where the file system or the process's count of mappings is in the way.
Tensor map_entry(const Catalog& catalog, const Entry& entry) {
  const std::optional<FileRange> range = catalog.range_of(entry);
  if (!range || range->offset % element_size(entry.type->dtype) != 0) return load_entry(catalog, entry, cpu);
  catalog.check_unchanged(entry);
  const uint64_t lead = range->offset % static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const size_t bytes = range->size, length = lead + bytes;
  void* pages = bytes < small_tensor_bytes
                    ? MAP_FAILED
                    : mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                           catalog.file_of(entry)->descriptor(), static_cast<off_t>(range->offset - lead));
  if (pages == MAP_FAILED) return load_entry(catalog, entry, cpu);
  try {
    return from_blob(static_cast<std::byte*>(pages) + lead, entry.shape, entry.type->dtype,
                     {.deleter = [pages, length](void*) { munmap(pages, length); }});
  } catch (...) {
    munmap(pages, length);
    throw;
  }
}

std::shared_ptr<detail::TensorCatalog> with_infos(std::shared_ptr<detail::TensorCatalog> catalog) {
  catalog->tensors.reserve(catalog->entries().size());
  for (const uint32_t position : catalog->by_name()) {
    const Entry& entry = catalog->entries()[position];
    TensorInfo& info = catalog->tensors.emplace_back(TensorInfo{entry.name, entry.shape, {}, entry.foreign_type});
    if (entry.type == nullptr) continue;
    info.dtype = entry.type->dtype;
    info.stored_dtype = entry.type->name;
  }
  return catalog;
}

}  // namespace

Tensor load_entry(const Catalog& catalog, const Entry& entry, Device device) {
  check_loadable(*catalog.file_of(entry), entry);
  EntryLoader loader(catalog);
  Tensor result = add_new(loader, entry, device);
  loader.run();
  return result;
}

std::map<std::string, Tensor> load_entries(const Catalog& catalog, Device device, std::string_view prefix) {
  const std::vector<Entry>& entries = catalog.entries();
  for (const Entry& entry : entries) {
    if (entry.type == nullptr && entry.name.starts_with(prefix)) check_loadable(*catalog.file_of(entry), entry);
  }
  EntryLoader loader(catalog);
  std::vector<Tensor> loaded(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].name.starts_with(prefix)) loaded[i] = add_new(loader, entries[i], device);
  }
  loader.run();

  std::map<std::string, Tensor> tensors;
  for (const uint32_t i : catalog.by_name()) {
    if (!loaded[i].defined()) continue;
    tensors.emplace_hint(tensors.end(), entries[i].name.substr(prefix.size()), std::move(loaded[i]));
  }
  return tensors;
}

}  // namespace io

std::map<std::string, Tensor> load_tensors(const std::string& path, Device device) {
  return io::load_latest("load_tensors", path,
                         [&](const io::Catalog& catalog) { return io::load_entries(catalog, device); });
}

Tensor load_tensor(const std::string& path, Device device) {
  const io::Catalog catalog("load_tensor", path);
  if (const size_t count = catalog.entries().size(); count != 1) {
    catalog.main_file().refuse("holds " + std::to_string(count) + " tensors, not one; use load_tensors or TensorFile");
  }
  return io::load_entry(catalog, catalog.entries()[0], device);
}

TensorFile::TensorFile(const std::string& path)
    : catalog_(io::with_infos(std::make_shared<detail::TensorCatalog>("TensorFile", path))) {}

TensorFile TensorFile::under(const std::string& key) const {
  TensorFile part = *this;
  part.catalog_ = io::with_infos(std::make_shared<detail::TensorCatalog>(*catalog_, key));
  return part;
}

const std::vector<TensorInfo>& TensorFile::tensors() const { return catalog_->tensors; }

bool TensorFile::contains(const std::string& name) const { return catalog_->find(name) != nullptr; }

const std::map<std::string, std::string>& TensorFile::metadata() const { return catalog_->metadata(); }

const std::map<std::string, MetadataField>& TensorFile::fields() const { return catalog_->fields(); }

const MetadataField& TensorFile::field(const std::string& key) const {
  const auto found = fields().find(key);
  if (found == fields().end()) catalog_->main_file().refuse("has no GGUF metadata under " + io::quoted_text(key));
  return found->second;
}

Tensor TensorFile::load_blocks(const std::string& name, Device device) const {
  const io::Entry& entry = catalog_->at(name);
  return io::load_entry(*catalog_, io::as_blocks(*catalog_->file_of(entry), entry), device);
}

Tensor TensorFile::load(const std::string& name, Device device) const {
  return io::load_entry(*catalog_, catalog_->at(name), device);
}

Tensor TensorFile::map(const std::string& name) const { return io::map_entry(*catalog_, catalog_->at(name)); }

void TensorFile::for_each_piece(const std::string& name, const std::function<void(const Tensor&)>& visit) const {
  const io::Entry& entry = catalog_->at(name);
  const std::shared_ptr<const io::InputFile> file = catalog_->file_of(entry);
  io::check_loadable(*file, entry);
  const DType dtype = entry.type->dtype;
  int64_t left = entry.count();
  io::ElementReader reader(*file, entry);
  do {
    const Tensor piece = empty({std::min(left, static_cast<int64_t>(io::piece_bytes / element_size(dtype)))}, dtype);
    left -= piece.numel();
    reader.read(detail::bytes_to_overwrite(piece), static_cast<size_t>(piece.numel()));
    if (left == 0) reader.finish();
    catalog_->check_unchanged(entry);
    if (piece.numel() > 0) visit(piece);
  } while (left > 0);
}

std::map<std::string, Tensor> TensorFile::load_all(Device device) const { return io::load_entries(*catalog_, device); }

}  // namespace wick
