#include "src/cuda/graph/graph_cache.h"

#include <algorithm>

#include "src/cuda/context.h"
#include "src/cuda/streams/host_wait.h"

namespace wick::detail {
namespace {

constexpr int sightings_to_record = 2;
constexpr int sightings_to_replace = 8;
constexpr int sightings_after_failure = 256;
constexpr size_t remembered_sightings = 4096;
// For a step that is cut into very many segments, or at ever new places.
constexpr size_t most_graphs = 512;
// A graph that has not been used in this many calls is dropped.
constexpr int64_t calls_between_sweeps = 1024;

}  // namespace

template <class Condition>
void GraphCache::drop_if(const Condition& condition) {
  size_t most = 0;
  for (auto& [part, variants] : parts_) {
    graphs_ -= std::erase_if(variants, condition);
    most = std::max(most, variants.size());
  }
  std::erase_if(parts_, [](const auto& part) { return part.second.empty(); });
  variants_ = static_cast<int>(most);
}

void GraphCache::drop_latest() {
  drop_if([this](const Variant& variant) { return variant.used_at == clock_; });
}

void GraphCache::begin_call() {
  if (++calls_ % calls_between_sweeps != 0) return;
  drop_if([this](const Variant& variant) { return variant.used_at <= swept_at_; });
  swept_at_ = clock_;
}

GraphCache::Sightings& GraphCache::sight(uint64_t key) {
  Sightings& sightings = sightings_[key];
  if (sightings.count++ == 0) sightings.since = clock_;
  return sightings;
}

SegmentGraph* GraphCache::use(Variant& variant) {
  variant.used_at = clock_;
  return variant.graph.get();
}

SegmentGraph* GraphCache::record(Context& context, std::vector<Variant>& variants, Variant* replaced,
                                 const Segment& segment) {
  std::unique_ptr<SegmentGraph> graph;
  const AllowHostWait allow;  // It takes time, but waits for no kernel, and the plain call would not throw.
  host_wait("a graph to be built", [&] { graph = std::make_unique<SegmentGraph>(context, segment); });
  if (replaced == nullptr) {
    replaced = &variants.emplace_back();
    ++graphs_;
    variants_ = std::max<int>(variants_, static_cast<int>(variants.size()));
  }
  replaced->graph = std::move(graph);
  return use(*replaced);
}

SegmentGraph* GraphCache::find(Context& context, int64_t start, const Segment& segment) {
  ++clock_;
  std::vector<Variant>& variants = parts_[{context.index(), start}];
  Variant *alike = nullptr, *moved = nullptr, *rewired = nullptr, *oldest = nullptr;
  for (Variant& variant : variants) {
    if (oldest == nullptr || variant.used_at < oldest->used_at) oldest = &variant;
    const Segment& recorded = variant.graph->segment();
    if (segment.is_rewiring_of(recorded) && (rewired == nullptr || variant.used_at < rewired->used_at)) {
      rewired = &variant;
    }
    if (!recorded.has_work_of(segment)) continue;
    const bool has_same_grids = recorded.digest.grids == segment.digest.grids;
    if (!recorded.has_vendor_addresses_of(segment)) {
      if (has_same_grids) moved = &variant;
    } else if (has_same_grids) {
      return use(variant);
    } else if (alike == nullptr || variant.used_at > alike->used_at) {
      alike = &variant;
    }
  }

  if (sightings_.size() >= remembered_sightings) sightings_.clear();
  const uint64_t work =
      hashed(hashed(hashed(start, segment.digest.work), segment.digest.wiring), segment.digest.vendor_addresses);
  // A shape that keeps coming back gets a graph of its own, to spare the patches.
  Sightings& of_shape = sight(hashed(work, segment.digest.grids));
  Sightings& of_work = sight(work);
  const bool has_room = variants.size() < max_variants_ && graphs_ < most_graphs;
  const bool is_due = (alike != nullptr ? of_shape : of_work).count >= sightings_to_record;
  const auto record_for = [&](Variant* replaced) {
    of_shape.count = of_work.count = -sightings_after_failure;  // These stay if it throws.
    SegmentGraph* graph = record(context, variants, replaced, segment);
    of_shape = of_work = {};
    return graph;
  };
  // One that is still in use is no earlier form of this segment, but takes turns with it.
  if (moved == nullptr && rewired != nullptr && rewired->used_at < of_shape.since) moved = rewired;
  if (is_due && (moved != nullptr || has_room)) return record_for(moved);
  if (alike != nullptr) return use(*alike);
  if (oldest == nullptr || of_work.count < sightings_to_replace) return nullptr;
  const bool is_outdone = oldest->used_at < std::exchange(of_work, {}).since;
  return is_outdone ? record_for(oldest) : nullptr;
}

}  // namespace wick::detail
