// Loads a module's parameters and buffers straight from a file.

#include "src/io/state.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <unordered_map>

#include <wick/create.h>
#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/detail/state_match.h>
#include <wick/io.h>

#include "src/core/call.h"
#include "src/core/parallel.h"
#include "src/io/fill.h"
#include "src/io/load.h"
#include "src/io/pieces.h"

namespace wick {
namespace io {
namespace {

/// How many bytes or elements of each of two entries are compared at a time.
constexpr int64_t compared_at_once = 256 << 10;

/// A quick test that settles the usual case, in which one tensor was saved under two names.
bool have_same_bytes(const Catalog& catalog, const Entry& a, const Entry& b) {
  const std::optional<FileRange> first = catalog.range_of(a), second = catalog.range_of(b);
  if (!first || !second || a.type != b.type) return false;
  std::atomic<bool> are_same = true;
  detail::host::parallel_for(static_cast<int64_t>(first->size), compared_at_once, [&](int64_t start, int64_t end) {
    std::vector<std::byte> left(end - start), right(end - start);
    first->read(start, left);
    second->read(start, right);
    if (std::memcmp(left.data(), right.data(), left.size()) != 0) are_same = false;
  });
  return are_same;
}

/// For two entries of one shape.
bool entries_agree(const Catalog& catalog, const Entry& a, const Entry& b, Place place) {
  const std::shared_ptr<const InputFile> file_a = catalog.file_of(a), file_b = catalog.file_of(b);
  check_loadable(*file_a, a);
  check_loadable(*file_b, b);
  if (a.data_bytes() == 0 || have_same_bytes(catalog, a, b)) return true;
  if (needs_reordering(a) != needs_reordering(b)) {
    return detail::have_same_values(load_entry(catalog, a, cpu), load_entry(catalog, b, cpu), place);
  }
  const auto next = [](ElementReader& reader, const Entry& entry, int64_t count) {
    Tensor piece = empty({count}, entry.type->dtype);
    reader.read(detail::bytes_to_overwrite(piece), static_cast<size_t>(count));
    return piece;
  };
  ElementReader reader_a(*file_a, a), reader_b(*file_b, b);
  for (int64_t left = a.count(); left > 0; left -= compared_at_once) {
    const int64_t count = std::min(left, compared_at_once);
    if (!detail::have_same_values(next(reader_a, a, count), next(reader_b, b, count), place)) return false;
  }
  return true;
}

/// The prefix of the state dict in a PyTorch checkpoint that has names of `module`. It is empty if such names are at
/// the top level, or nowhere.
std::string find_state_dict(const nn::Module& module, const Catalog& catalog) {
  if (std::ranges::none_of(catalog.entries(), [](const Entry& entry) { return entry.key_start > 0; })) return "";
  const std::map<std::string, Tensor> wanted = module.state_dict();
  std::string found, rival;
  for (const uint32_t position : catalog.by_name()) {
    const Entry& entry = catalog.entries()[position];
    if (wanted.contains(entry.name)) return "";
    if (!wanted.contains(entry.name.substr(entry.key_start))) continue;
    const std::string prefix = entry.name.substr(0, entry.key_start);
    (found.empty() || found == prefix ? found : rival) = prefix;
  }
  if (rival.empty()) return found;
  const auto key_of = [](const std::string& prefix) { return quoted_text(prefix.substr(0, prefix.size() - 1)); };
  refuse_path("load_state_dict", catalog.main_file().path(),
              "has several state dicts with this module's names, such as " + key_of(found) + " and " + key_of(rival) +
                  "; choose one, as in TensorFile(path).under(" + key_of(rival) + ")");
}

/// The way from one entry into its place in the module.
struct EntryRoute {
  Entry entry;  ///< A quantised one is given as its blocks if the member keeps those.
  std::string name;
  Tensor member;
  Tensor target;                        ///< `member`, or the blocks that it is to stand for.
  std::optional<Quantization> packing;  ///< Set if the entry has floats that must become those blocks.
  bool was_unloaded;
};

EntryRoute route_of(const Catalog& catalog, const detail::StateMatch::Pair& pair, const Entry& entry) {
  EntryRoute route{entry,       pair.name, pair.target,
                   pair.target, {},        detail::is_unloaded(detail::stored_form(pair.target))};
  std::optional<Quantization> format = detail::format_of_blocks(pair.source, pair.target.shape());
  if (pair.takes_blocks && entry.type != nullptr && entry.type->quantization) {
    format = entry.type->quantization;
    route.entry = as_blocks(*catalog.file_of(entry), entry);
  }
  if (const auto old = as_quantized(pair.target); old && !format) format = route.packing = old->format;
  if (format) route.target = detail::blocks_to_load(pair.target, *format);
  return route;
}

/// Quantises a few rows at a time as it reads them, so that no memory holds the whole matrix in floats.
void load_and_pack(const Catalog& catalog, const EntryRoute& route, Place place) {
  const Entry& entry = route.entry;
  const auto packed = [&](const Tensor& rows) {
    return detail::packed_blocks(rows, *route.packing, quoted_text(route.name), place);
  };
  const bool needs_room = detail::is_unloaded(route.target) || detail::has_home(route.target);
  const Tensor blocks = needs_room ? detail::room_for_elements(route.target) : route.target;
  if (needs_reordering(entry)) {
    blocks.copy_(packed(load_entry(catalog, entry, cpu)), place);
  } else {
    const std::shared_ptr<const InputFile> file = catalog.file_of(entry);
    const int64_t columns = entry.shape[1];
    const int64_t step = detail::host::items_per_task(piece_bytes / sizeof(float), columns);
    ElementReader reader(*file, entry);
    for (int64_t first = 0; first < entry.shape[0]; first += step) {
      const Tensor rows = empty({std::min(step, entry.shape[0] - first), columns}, entry.type->dtype);
      reader.read(detail::bytes_to_overwrite(rows), static_cast<size_t>(rows.numel()));
      blocks.narrow(0, first, rows.size(0)).copy_(packed(rows), place);
    }
    reader.finish();
    catalog.check_unchanged(entry);
  }
  if (needs_room) detail::give_elements(route.target, blocks);
}

}  // namespace

nn::LoadResult load_module(const nn::Module& module, const Catalog& catalog, const nn::LoadOptions& options,
                           Place place, std::string_view prefix) {
  // An unloaded tensor stands for each entry. An entry that cannot be loaded does no harm unless it is wanted.
  std::map<std::string, Tensor> state;
  std::unordered_map<const void*, const Entry*> entries;
  for (const Entry& entry : catalog.entries()) {
    if (!entry.name.starts_with(prefix)) continue;
    // Its dtype says only whether it could be a quantised weight's blocks.
    const Tensor stand_in = detail::unloaded_tensor(entry.shape, entry.type == &stored_type(uint8) ? uint8 : int8, cpu);
    state.emplace(entry.name.substr(prefix.size()), stand_in);
    entries.emplace(stand_in.id(), &entry);
  }
  auto match = detail::match_state(module, state, options, [&](const Tensor& a, const Tensor& b) {
    return entries_agree(catalog, *entries.at(a.id()), *entries.at(b.id()), place);
  });
  auto& pairs = match.pairs;
  std::ranges::sort(pairs, {}, [&](const auto& pair) { return entries.at(pair.source.id()); });  // As in the files.

  const detail::Call call("load_state_dict", place);
  std::vector<EntryRoute> routes;
  routes.reserve(pairs.size());
  for (const auto& pair : pairs) routes.push_back(route_of(catalog, pair, *entries.at(pair.source.id())));
  EntryLoader loader(catalog);
  bool has_replaced = false;
  const auto has_written = [&] { return has_replaced || loader.has_written(); };
  const auto take_back = [&] {
    for (const EntryRoute& route : routes) {
      if (!route.was_unloaded && !has_written()) continue;
      detail::unload(detail::stored_form(route.member),
                     quoted_text(route.name) + " has no elements, since loading it from " +
                         quoted_path(catalog.main_file().path()) + " failed; call load_state_dict() again");
    }
  };
  try {
    for (const EntryRoute& route : routes) {
      route.packing ? check_loadable(*catalog.file_of(route.entry), route.entry)
                    : loader.add(route.entry, route.target);
    }
    // A weight's old elements go before its blocks are read, so that a GPU need not have room for both.
    for (const EntryRoute& route : routes) {
      if (route.target.is_same(detail::stored_form(route.member))) continue;
      has_replaced = has_replaced || !route.was_unloaded;
      detail::give_blocks(route.member, route.target);
    }
    loader.run();
    for (const EntryRoute& route : routes) {
      if (route.packing) load_and_pack(catalog, route, place);
    }
  } catch (const Error& error) {
    take_back();
    if (!has_written()) throw;
    throw Error(error.kind(), std::string("load_state_dict: reading failed half-way, so the tensors that it was to "
                                          "load are now unloaded, and using one throws until a load succeeds. ") +
                                  error.what());
  } catch (...) {
    take_back();
    throw;
  }
  return std::move(match.result);
}

}  // namespace io

nn::LoadResult nn::Module::load_state_dict(const TensorFile& file, const LoadOptions& options, Place place) const {
  const std::string prefix = options.rename ? "" : io::find_state_dict(*this, *file.catalog_);
  return io::load_module(*this, *file.catalog_, options, place, prefix);
}

}  // namespace wick
