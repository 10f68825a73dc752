#include "src/cuda/graph/segment.h"

#include <algorithm>
#include <cstring>
#include <string_view>

namespace wick::detail {
namespace {

bool conflict(const MemoryUse& a, const MemoryUse& b) {
  return (a.access == Access::write || b.access == Access::write) && a.begin < b.end && b.begin < a.end;
}

bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return std::memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

// It compares addresses rather than storages, since an operand may have been freed and its memory given out again.
int Segment::latest_conflict(std::span<const MemoryUse> uses) {
  const auto conflicts = [&](const std::pair<int, MemoryUse>& aside) {
    return std::ranges::any_of(uses, [&](const MemoryUse& use) { return conflict(use, aside.second); });
  };
  const auto found = std::find_if(used_aside_.rbegin(), used_aside_.rend(), conflicts);
  if (found == used_aside_.rend()) return -1;
  const int latest = found->first;
  std::erase_if(used_aside_, [latest](const auto& aside) { return aside.first <= latest; });
  return latest;
}

void Segment::add(Entry entry, std::span<const std::byte> arguments, std::span<const MemoryUse> uses,
                  std::function<void(StreamHandle)> call) {
  const auto position = static_cast<int>(entries_.size());
  if (entry.is_aside) {
    for (const MemoryUse& use : uses) used_aside_.emplace_back(position, use);
  } else {
    entry.follows = latest_conflict(uses);
  }
  entry.offset = arguments_.size();
  entry.bytes = arguments.size();
  arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());

  const auto kernel = reinterpret_cast<uintptr_t>(entry.kernel);
  digest.work = hashed(digest.work, (entry.plan != 0 ? entry.plan : kernel) * 2 + entry.is_aside);
  digest.wiring = hashed(hashed(digest.wiring, kernel), entry.follows);
  digest.grids = hashed(digest.grids, uint64_t{entry.grid.blocks_x} << 32 | entry.grid.blocks_y);
  if (call != nullptr) {
    const std::string_view addresses(reinterpret_cast<const char*>(arguments.data()), arguments.size());
    digest.vendor_addresses = hashed(digest.vendor_addresses, std::hash<std::string_view>()(addresses));
    calls_.resize(position);
    calls_.push_back(std::move(call));
  }
  entries_.push_back(entry);
}

void Segment::clear() {
  entries_.clear();
  arguments_.clear();
  calls_.clear();
  used_aside_.clear();
  digest = {};
}

void Segment::launch(size_t position, Driver& driver, StreamHandle stream) const {
  const Entry& entry = entries_[position];
  if (entry.kernel == nullptr) return calls_[position](stream);
  driver.launch(*entry.kernel, entry.grid, &arguments_[entry.offset], entry.bytes, stream);
}

bool Segment::has_work_of(const Segment& other) const {
  const auto same_work = [](const Entry& a, const Entry& b) {
    return a.kernel == b.kernel && a.plan == b.plan && a.bytes == b.bytes && a.is_aside == b.is_aside &&
           a.follows == b.follows;
  };
  return digest.work == other.digest.work && std::ranges::equal(entries_, other.entries_, same_work);
}

bool Segment::is_rewiring_of(const Segment& other) const {
  return digest.work == other.digest.work && digest.grids == other.digest.grids && digest.wiring != other.digest.wiring;
}

bool Segment::has_vendor_addresses_of(const Segment& other) const {
  return std::ranges::all_of(entries_, [&](const Entry& entry) {
    return entry.kernel != nullptr || same_bytes(arguments(entry), other.arguments(entry));
  });
}

bool Segment::take_arguments(size_t position, const Segment& other) {
  Entry& entry = entries_[position];
  const Entry& wanted = other.entries_[position];
  const bool same_grid = std::memcmp(&entry.grid, &wanted.grid, sizeof(Grid)) == 0;
  if (same_grid && same_bytes(arguments(entry), other.arguments(wanted))) return false;
  entry.grid = wanted.grid;
  std::ranges::copy(other.arguments(wanted), &arguments_[entry.offset]);
  return true;
}

}  // namespace wick::detail
