#include "src/io/catalog.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <set>

#include "src/io/foreign.h"
#include "src/io/gguf.h"
#include "src/io/idx.h"
#include "src/io/npy.h"
#include "src/io/safetensors.h"
#include "src/io/shards.h"
#include "src/io/torch.h"
#include "src/io/zip.h"

namespace wick::io {
namespace {

/// A process usually has 1024 descriptors.
constexpr size_t most_open_shards = 256;

/// Tells the format from the leading bytes. Nothing for a shard index.
std::optional<Listing> list_file(const InputFile& file) {
  constexpr size_t sniffed_bytes = 256;
  Extent whole = {0, file.size()};
  std::string start = Content(file, whole).read_text(sniffed_bytes);
  if (start.starts_with(gguf_magic)) return list_gguf(file);
  if (starts_like_safetensors(start)) return list_safetensors(file);
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) {
    const std::vector<ZipMember> members = list_zip(file);
    if (std::optional<Listing> listing = list_torch_zip(file, members)) return listing;
    return list_npz(file, members);
  }
  if (starts_like_old_torch(start)) return list_old_torch(file);
  if (starts_like_index(start)) return std::nullopt;
  // A brace behind an impossible length: the safetensors reader says what is wrong with that.
  if (start.find("{\"") == 8) return list_safetensors(file);
  if (start.starts_with("\x1f\x8b")) {
    whole.packing = Packing::gzip;
    start = Content(file, whole).read_text(sniffed_bytes);
    if (starts_like_safetensors(start)) start.clear();
  }
  if (start.starts_with(npy_magic)) return list_npy(file, whole);
  if (starts_like_idx(start)) return list_idx(file, whole);
  refuse_if_torch_tar(file);
  refuse_foreign(file, "a safetensors, PyTorch, GGUF, npy, npz or IDX file");
}

}  // namespace

// A save removes no shard while the index that names it is in place. So if the index is still there once all shards are
// open, they are its own. If it is not, some may be missing or belong to a later save, and everything is opened again.
Catalog::Catalog(const char* op, const std::string& path) : op_(op) {
  while (true) {
    main_file_ = std::make_shared<InputFile>(op, find_weights(op, path));
    try {
      if (!read_headers() || !main_file_->is_replaced()) return;
    } catch (const Error&) {
      if (!main_file_->is_replaced()) throw;
    } catch (const std::bad_alloc&) {
      listing_ = {};
      throw Error(ErrorKind::out_of_memory, std::string(op) + ": " + quoted_path(path) +
                                                " has more headers than fit in this process's memory; free some.");
    }
    sources_.clear();
    listing_ = {};
  }
}

Catalog::Catalog(const Catalog& whole, const std::string& key)
    : op_(whole.op_),
      main_file_(whole.main_file_),
      sources_(whole.sources_),
      listing_{{}, whole.metadata(), whole.listing_.fields} {
  const std::string prefix = key + ".";
  for (const Entry& entry : whole.entries()) {
    if (!entry.name.starts_with(prefix)) continue;
    Entry& kept = listing_.entries.emplace_back(entry);
    kept.name.erase(0, prefix.size());
    kept.key_start -= std::min(kept.key_start, static_cast<uint32_t>(prefix.size()));
  }
  if (entries().empty()) {
    const Entry* other = whole.nearest(prefix);
    main_file_->refuse("has no tensor whose name starts with " + quoted_text(prefix) +
                       (other != nullptr ? "; it has names such as " + quoted_text(other->name) : ""));
  }
  sort_names();
}

bool Catalog::read_headers() {
  std::optional<Listing> listing = add_source(main_file_);
  if (!listing) {
    add_shards();
    return true;
  }
  listing_ = std::move(*listing);
  if (listing_.fields) {
    for (const std::string& path : later_gguf_parts(*main_file_, listing_)) add_gguf_part(path);
  }
  sort_names();
  return false;
}

void Catalog::add_gguf_part(const std::string& path) {
  const auto file = std::make_shared<InputFile>(op_, path);
  std::optional<Listing> listing = add_source(file);
  if (!listing || !listing->fields) refuse_foreign(*file, "a part of a GGUF file");
  for (Entry& entry : listing->entries) {
    entry.file = static_cast<uint32_t>(sources_.size() - 1);
    listing_.entries.push_back(std::move(entry));
  }
  check_tensor_count(*main_file_, listing_.entries.size());
}

const Fields& Catalog::fields() const {
  static const Fields none;
  return listing_.fields ? *listing_.fields : none;
}

std::optional<Listing> Catalog::add_source(const std::shared_ptr<const InputFile>& file) {
  auto source = std::make_shared<const WatchedFile>(op_, file, /*stays_open=*/sources_.size() < most_open_shards);
  std::optional<Listing> listing = list_file(*file);
  file->check_unchanged(file->status());
  if (listing) sources_.push_back(std::move(source));
  return listing;
}

/// The index decides between shards that have the same name in them. Tensors that it leaves out are loaded too, as
/// Transformers loads them.
void Catalog::add_shards() {
  const WeightMap weights = read_index(*main_file_);
  std::set<std::string_view> names;
  for (const auto& [name, shard] : weights) names.insert(shard);
  for (const std::string_view shard : names) {
    const auto file = std::make_shared<InputFile>(op_, folder_of(main_file_->path()).append(shard));
    std::optional<Listing> listing = add_source(file);
    if (!listing) refuse_foreign(*file, "a shard");
    for (Entry& entry : listing->entries) {
      if (const auto listed = weights.find(entry.name); listed != weights.end() && listed->second != shard) continue;
      entry.file = static_cast<uint32_t>(sources_.size() - 1);
      listing_.entries.push_back(std::move(entry));
    }
    check_tensor_count(*main_file_, listing_.entries.size());
    listing_.metadata.merge(listing->metadata);
  }
  sort_names();
  for (const auto& [name, shard] : weights) {
    if (find(name) != nullptr) continue;
    main_file_->refuse("places " + quoted_text(name) + " in " + quoted_text(shard) +
                       ", which does not have it; download the index and its shards again");
  }
}

void Catalog::sort_names() {
  const auto name = [&](uint32_t position) -> const std::string& { return entries()[position].name; };
  const auto is_before = [&](uint32_t a, uint32_t b) { return name(a) < name(b); };
  by_name_.resize(entries().size());
  std::iota(by_name_.begin(), by_name_.end(), 0);
  if (!std::is_sorted(by_name_.begin(), by_name_.end(), is_before)) {
    std::stable_sort(by_name_.begin(), by_name_.end(), is_before);
  }
  for (size_t i = 1; i < by_name_.size(); ++i) {
    if (name(by_name_[i - 1]) != name(by_name_[i])) continue;
    main_file_->refuse("is malformed: the name " + quoted_text(name(by_name_[i])) + " comes twice");
  }
}

const Entry* Catalog::nearest(const std::string& name) const {
  if (by_name_.empty()) return nullptr;
  const auto is_before = [&](uint32_t position) { return entries()[position].name < name; };
  return &entries()[*std::partition_point(by_name_.begin(), by_name_.end() - 1, is_before)];
}

const Entry* Catalog::find(const std::string& name) const {
  const Entry* entry = nearest(name);
  return entry != nullptr && entry->name == name ? entry : nullptr;
}

const Entry& Catalog::at(const std::string& name) const {
  const Entry* entry = nearest(name);
  if (entry != nullptr && entry->name == name) return *entry;
  main_file_->refuse("has no tensor " + quoted_text(name) + " among its " + std::to_string(entries().size()) +
                     (entry != nullptr ? ", such as " + quoted_text(entry->name) : ""));
}

std::optional<FileRange> Catalog::range_of(const Entry& entry) const {
  if (entry.type == nullptr || !entry.is_native() || !is_plain(entry) || !fills_extent(entry)) return std::nullopt;
  return FileRange{sources_[entry.file], entry.extent.offset + entry.header_bytes, entry.data_bytes().value_or(0)};
}

}  // namespace wick::io
