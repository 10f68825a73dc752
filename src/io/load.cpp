// From a catalog's entries to tensors.

#include "src/io/load.h"

#include <wick/create.h>
#include <wick/io.h>

#include "src/io/pieces.h"

namespace wick {

struct detail::TensorCatalog : io::Catalog {
  using Catalog::Catalog;
  std::vector<TensorInfo> tensors;
};

namespace io {
namespace {

/// Below this size, queuing a copy costs more than its bytes do, so such tensors cross the bus in groups.
constexpr size_t small_tensor_bytes = 64 << 10;

/// For elements that must be unpacked, checked or reordered.
Tensor load_in_order(const InputFile& file, const Entry& entry, Device device) {
  Tensor result = empty(entry.shape, {.dtype = entry.type->dtype, .device = device});
  Dims reversed;
  for (int dim = result.dim() - 1; dim >= 0; --dim) reversed.push_back(dim);
  ElementReader reader(file, entry);
  for_each_piece(entry.is_column_major && result.dim() > 1 ? result.permute(reversed) : result,
                 [&](const Tensor& piece) {
                   const bool is_direct = device.is_cpu() && piece.is_contiguous();
                   const Tensor landing = is_direct ? piece : empty(piece.shape(), piece.dtype());
                   reader.read(static_cast<std::byte*>(landing.data<void>()), static_cast<size_t>(piece.numel()));
                   if (!is_direct) piece.copy_(landing);
                 });
  reader.finish();
  return result;
}

std::map<std::string, Tensor> load_entries(const Catalog& catalog, Device device) {
  for (const Entry& entry : catalog.entries()) {
    if (entry.type == nullptr) check_loadable(*catalog.file_of(entry), entry);
  }
  std::vector<Tensor> loaded, group;
  loaded.reserve(catalog.entries().size());
  size_t grouped_bytes = 0;
  for (const Entry& entry : catalog.entries()) {
    const bool joins_group = !device.is_cpu() && entry.data_bytes() < small_tensor_bytes;
    loaded.push_back(load_entry(catalog, entry, joins_group ? cpu : device));
    if (!joins_group) continue;
    group.push_back(loaded.back());
    grouped_bytes += bytes_of(loaded.back());
    if (grouped_bytes < piece_bytes) continue;
    move_to(group, device);
    group.clear();
    grouped_bytes = 0;
  }
  if (!group.empty()) move_to(group, device);

  std::map<std::string, Tensor> tensors;
  for (const uint32_t position : catalog.by_name()) {
    tensors.emplace_hint(tensors.end(), catalog.entries()[position].name, std::move(loaded[position]));
  }
  return tensors;
}

}  // namespace

Tensor load_entry(const Catalog& catalog, const Entry& entry, Device device) {
  const std::shared_ptr<const InputFile> file = catalog.file_of(entry);
  check_loadable(*file, entry);
  if (entry.extent.packing != Packing::none || entry.extent.crc || entry.is_column_major) {
    return load_in_order(*file, entry, device);
  }
  const auto read = [&](size_t offset, std::span<std::byte> piece) { read_piece(*file, entry, offset, piece); };
  return from_reader(entry.shape, read, {.dtype = entry.type->dtype, .device = device});
}

}  // namespace io

std::map<std::string, Tensor> load_tensors(const std::string& path, Device device) {
  return io::load_entries(io::Catalog("load_tensors", path), device);
}

Tensor load_tensor(const std::string& path, Device device) {
  const io::Catalog catalog("load_tensor", path);
  if (const size_t count = catalog.entries().size(); count != 1) {
    catalog.main_file().refuse("holds " + std::to_string(count) + " tensors, not one; use load_tensors or TensorFile");
  }
  return io::load_entry(catalog, catalog.entries()[0], device);
}

TensorFile::TensorFile(const std::string& path) {
  const auto catalog = std::make_shared<detail::TensorCatalog>("TensorFile", path);
  catalog->tensors.reserve(catalog->entries().size());
  for (const uint32_t position : catalog->by_name()) {
    const io::Entry& entry = catalog->entries()[position];
    TensorInfo& info = catalog->tensors.emplace_back(TensorInfo{entry.name, entry.shape, {}, entry.foreign_type});
    if (entry.type == nullptr) continue;
    info.dtype = entry.type->dtype;
    info.stored_dtype = entry.type->name;
  }
  catalog_ = catalog;
}

const std::vector<TensorInfo>& TensorFile::tensors() const { return catalog_->tensors; }

bool TensorFile::contains(const std::string& name) const { return catalog_->find(name) != nullptr; }

const std::map<std::string, std::string>& TensorFile::metadata() const { return catalog_->metadata(); }

Tensor TensorFile::load(const std::string& name, Device device) const {
  if (const io::Entry* entry = catalog_->find(name)) return io::load_entry(*catalog_, *entry, device);
  // The name that sorts next is often the one that was meant.
  const auto next = std::partition_point(tensors().begin(), tensors().end(),
                                         [&](const TensorInfo& info) { return info.name < name; });
  catalog_->main_file().refuse(
      "has no tensor " + io::quoted_text(name) + " among its " + std::to_string(tensors().size()) +
      (tensors().empty() ? "" : ", such as " + io::quoted_text((next == tensors().end() ? next - 1 : next)->name)));
}

std::map<std::string, Tensor> TensorFile::load_all(Device device) const { return io::load_entries(*catalog_, device); }

}  // namespace wick
