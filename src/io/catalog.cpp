#include "src/io/catalog.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "src/io/foreign.h"
#include "src/io/idx.h"
#include "src/io/npy.h"
#include "src/io/safetensors.h"
#include "src/io/shards.h"

namespace wick::io {
namespace {

/// A process usually has 1024 descriptors.
constexpr size_t most_open_shards = 256;

/// Tells the format from the leading bytes. Nothing for a shard index.
std::optional<Listing> list_file(const InputFile& file) {
  constexpr size_t sniffed_bytes = 256;
  Extent whole = {0, file.size()};
  std::string start = Content(file, whole).read_text(sniffed_bytes);
  if (starts_like_safetensors(start)) return list_safetensors(file);
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) return list_npz(file);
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
  refuse_foreign(file, "a safetensors, npy, npz or IDX file");
}

}  // namespace

Catalog::Catalog(const char* op, const std::string& path)
    : op_(op), main_file_(std::make_shared<InputFile>(op, find_weights(op, path))) {
  std::optional<Listing> listing = list_file(*main_file_);
  if (!listing) {
    add_shards();
    return;
  }
  listing_ = std::move(*listing);
  sort_names();
}

/// The index decides between shards that have the same name in them. Tensors that it leaves out are loaded too, as
/// Transformers loads them.
void Catalog::add_shards() {
  const WeightMap weights = read_index(*main_file_);
  std::set<std::string_view> names;
  for (const auto& [name, shard] : weights) names.insert(shard);
  for (const std::string_view shard : names) {
    const auto file = std::make_shared<InputFile>(op_, folder_of(main_file_->path()).append(shard));
    std::optional<Listing> listing = list_file(*file);
    if (!listing) refuse_foreign(*file, "a shard");
    for (Entry& entry : listing->entries) {
      if (const auto listed = weights.find(entry.name); listed != weights.end() && listed->second != shard) continue;
      entry.file = static_cast<uint32_t>(shards_.size());
      listing_.entries.push_back(std::move(entry));
    }
    check_tensor_count(*main_file_, listing_.entries.size());
    listing_.metadata.merge(listing->metadata);
    shards_.push_back({shards_.size() < most_open_shards ? file : nullptr, file->path(), file->modified()});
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

std::shared_ptr<const InputFile> Catalog::file_of(const Entry& entry) const {
  if (shards_.empty()) return main_file_;
  const Shard& shard = shards_[entry.file];
  if (shard.file) return shard.file;
  auto file = std::make_shared<InputFile>(op_, shard.path);
  if (file->modified() != shard.modified) file->refuse("has changed since its index was opened; open that again");
  return file;
}

}  // namespace wick::io
