// What the caching allocator does when a pool has no free block that fits, and how it gives memory back.

#include <algorithm>
#include <bit>

#include "src/core/modes.h"
#include "src/cuda/memory/block_cache.h"
#include "src/cuda/streams/host_wait.h"

namespace wick::detail {
namespace {

/// Drops a lock while it lives.
class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<SpinLock>& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::unique_lock<SpinLock>& lock_;
};

void add_latest(Uses& uses, Use use) {
  if (use.queue == nullptr || use.queue->is_known_done(use.epoch)) return;
  for (Use& known : uses) {
    if (known.queue != use.queue) continue;
    known.epoch = std::max(known.epoch, use.epoch);
    return;
  }
  uses.push_back(use);
}

size_t excess_over(size_t bytes, size_t bound) { return bytes - std::min(bytes, bound); }

}  // namespace

/// Neighbouring blocks that one thread has taken out of their pools, so that it can work on them without the lock.
/// Those that it still has at the end go back. It is made and destroyed under the lock.
struct BlockCache::Claim {
  Claim(BlockCache& cache, Segment& segment, size_t offset, size_t size) : cache(cache), segment(segment) {
    std::byte* const start = segment.first->data + offset;
    Block* block = segment.first;
    while (block->data + block->size <= start) block = block->next;
    if (block->data < start) block = cache.cut_idle(block, start - block->data);
    for (size_t left = size; left != 0; block = block->next) {
      if (block->size > left) cache.cut_idle(block, left);
      left -= block->size;
      add(block);
    }
  }

  ~Claim() {
    for (Block* block : mapped) uses.empty() ? cache.put_back(block) : park(block, uses);
    for (Block* block : vacant) vacate(block);
  }

  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  void add(Block* block) {
    Pool& pool = *block->pool;
    (block->state == State::vacant ? vacant : mapped).push_back(block);
    if (block->state != State::vacant) add_latest(uses, {pool.queue, block->epoch});
    if (block->state == State::free) pool.free.erase(block);
    if (block->state == State::parked) {
      const auto entry = std::ranges::find(pool.parked, block, &Parked::block);
      for (const Use use : entry->uses) add_latest(uses, use);
      pool.parked_bytes -= block->size;
      pool.parked.erase(entry);
    }
    block->state = State::live;
  }

  /// Makes one block of them all, which is then the caller's.
  Block* join() {
    Block* first = *std::ranges::min_element(mapped, {}, &Block::data);
    for (size_t count = mapped.size(); count > 1; --count) cache.absorb_next(first);
    mapped.clear();
    return first;
  }

  void vacate(Block* block) {
    block->state = State::vacant;
    if (block->next != nullptr && block->next->state == State::vacant) cache.absorb_next(block);
    if (block->previous != nullptr && block->previous->state == State::vacant) cache.absorb_next(block->previous);
  }

  BlockCache& cache;
  Segment& segment;
  std::vector<Block*> mapped;
  std::vector<Block*> vacant;
  Uses uses;  ///< The work that may still touch them.
};

BlockCache::Block* BlockCache::allocate_slowly(Lock& lock, Pool& pool, size_t size, Effort effort) {
  while (true) {
    unpark_finished(pool);
    if (Block* block = take_near_size(pool, size)) return block;
    // Two parked blocks are allowed whatever their size, or huge transfers could not overlap.
    const bool too_far_ahead = pool.parked_bytes > settings_.parked_limit && pool.parked.size() > 2;
    if (!too_far_ahead || effort == Effort::at_hand || !has_room(growth_for(size))) break;
    const Uses oldest = pool.parked.front().uses;
    const Unlocked unlocked(lock);
    wait_on_host(oldest, Certainty::may_be_done, "back-pressure: they hold freed memory");
  }
  if (Block* block = grow_within_allowance(lock, pool, size, effort)) {
    return mark_allocated(block, std::min(padded(size), block->size), size);
  }

  leaves_room_to_grow_ = false;
  Block* block = make_room(lock, pool, size, effort);
  if (block == nullptr && effort == Effort::everything) {
    release_unused(lock);
    block = make_room(lock, pool, size, effort);
    // The last few bytes under a limit may be less than a page.
    if (block == nullptr && has_room(size)) block = add_plain_segment(lock, pool, size, size <= small_limit);
  }
  return block != nullptr ? mark_allocated(block, size, size) : nullptr;
}

BlockCache::Block* BlockCache::grow_within_allowance(Lock& lock, Pool& pool, size_t size, Effort effort) {
  if (size <= small_limit) return obtain(lock, pool, growth_for(size), /*is_small=*/true, Reach::own);

  // A size stays new until another comes, since one step may grow many tensors to it, and free some on the way.
  if (!pool.freed_sizes.contains(size)) pool.newest_size = size;
  size_t ceiling = SIZE_MAX;
  const std::optional<Site> own = find_site(pool, padded(size), /*is_small=*/false, Reach::own);
  const size_t allowance = allowance_for(std::max(peak_, stats_.live + size) + bytes_set_aside());
  if (reserved_ + (own ? own->window.missing : size) > allowance) {
    // A thread that may not wait for the driver can still have its queue wait for the last owner of a block.
    const bool must_not_grow = thread_modes.no_host_wait_guards > 0 && pool.queue != nullptr;
    const Reach reach = must_not_grow ? Reach::any : Reach::finished;
    for (Pool& each : pools_) unpark_finished(each);
    const std::optional<Site> site = find_site(pool, padded(size), /*is_small=*/false, reach);
    if (site && site->window.missing == 0) return obtain(lock, pool, padded(size), /*is_small=*/false, reach);
    if (effort != Effort::at_hand && size == pool.newest_size) {
      leaves_room_to_grow_ = true;
      ceiling = allowance;
    }
  }
  if (idle_budget_ && effort != Effort::at_hand) give_back_over_budget(lock);
  return obtain(lock, pool, growth_for(padded(size)), /*is_small=*/false, Reach::own, ceiling);
}

BlockCache::Block* BlockCache::make_room(Lock& lock, Pool& pool, size_t size, Effort effort) {
  const bool is_small = size <= small_limit;
  for (Pool& each : pools_) unpark_finished(each);
  // The host has no queue that could wait in its place.
  const Reach reach = pool.queue == nullptr && effort == Effort::at_hand ? Reach::finished : Reach::any;
  if (Block* block = obtain(lock, pool, size, is_small, reach)) return block;
  if (effort == Effort::at_hand || stats_.live + size > stats_.limit) return nullptr;
  if (reserved_ - stats_.live < size && has_room(rounded(size, driver_page))) return nullptr;
  // If the limit is not what stands in the way, the driver has no more, and so the cache must not grow.
  const size_t ceiling = has_room(rounded(size, driver_page)) ? reserved_ : stats_.limit;
  return obtain(lock, pool, size, is_small, reach, ceiling);
}

BlockCache::Block* BlockCache::obtain(Lock& lock, Pool& pool, size_t size, bool is_small, Reach reach, size_t ceiling) {
  // A new segment for small blocks is asked for only when the pool has none with room.
  std::optional<Site> site = is_small && reach == Reach::own ? std::nullopt : find_site(pool, size, is_small, reach);
  if (!site && !is_small && add_growable_segment(lock, pool, size)) site = find_site(pool, size, is_small, reach);
  const size_t missing = site ? site->window.missing : rounded(size, driver_page);
  if (ceiling == SIZE_MAX && !has_room(missing)) return nullptr;

  std::optional<Claim> claim;
  if (site) claim.emplace(*this, *site->segment, site->window.offset, site->window.size);
  if (missing != 0 && reserved_ + missing > ceiling) {
    give_back(lock, &pool, reach == Reach::own ? Reach::finished : reach, reserved_ + missing - ceiling,
              excess_over(reserved_ + missing, stats_.limit));
  }
  if (!has_room(missing)) return nullptr;
  if (!claim) return add_plain_segment(lock, pool, missing, is_small);
  if (!map_vacant_blocks(lock, pool, *claim)) return nullptr;

  if (!claim->uses.empty()) {
    const Unlocked unlocked(lock);
    if (pool.queue == nullptr) {
      wait_on_host(claim->uses, Certainty::may_be_done, "back-pressure: they hold freed memory");
    } else {
      for (const Use use : claim->uses) pool.queue->follow(use);
    }
  }
  Block* block = claim->join();
  block->pool = &pool;
  block->epoch = claim->uses.empty() || pool.queue == nullptr ? 0 : pool.queue->now();
  return block;
}

Stretch BlockCache::stretch_of(const Block& block, const Segment& segment, const Pool* pool, Reach reach) {
  const Stretch taken{block.size, Stretch::Kind::taken}, idle{block.size, Stretch::Kind::idle};
  if (block.state == State::vacant) {
    return reach != Reach::own || segment.owner == pool ? Stretch{block.size, Stretch::Kind::vacant} : taken;
  }
  if (block.state == State::live || block.pool->lender != nullptr) return taken;
  if (block.state == State::free) {
    if (block.pool == pool || block.pool->queue == nullptr) return idle;
    if (reach == Reach::own) return taken;
    Queue& queue = *block.pool->queue;
    if (reach == Reach::finished ? queue.is_done(block.epoch) : queue.is_known_done(block.epoch)) return idle;
  }
  return reach == Reach::any ? Stretch{block.size, Stretch::Kind::idle, block.freed_at} : taken;
}

std::optional<BlockCache::Site> BlockCache::find_site(Pool& pool, size_t size, bool is_small, Reach reach) {
  std::optional<Site> best;
  std::vector<Stretch> stretches;
  for (Segment& segment : segments_) {
    if ((segment.first->tier == 0) != is_small || segment.size < size) continue;
    // A plain segment serves sizes far below its own only when there is no room for another.
    if (!segment.is_growable() && reach != Reach::any && segment.first->tier > highest_tier_for(size)) continue;
    stretches.clear();
    for (const Block* block = segment.first; block != nullptr; block = block->next) {
      stretches.push_back(stretch_of(*block, segment, &pool, reach));
    }
    const std::optional<Window> window = best_window(stretches, size);
    if (window && (!best || window->is_better_than(best->window))) best = Site{&segment, *window};
  }
  return best;
}

BlockCache::Block* BlockCache::cut_idle(Block* block, size_t size) {
  Pool& pool = *block->pool;
  if (block->state == State::free) pool.free.erase(block);
  Block* rest = cut(block, size);
  if (block->state == State::free) pool.free.insert({block, rest});
  if (block->state == State::parked) {
    const auto entry = std::ranges::find(pool.parked, block, &Parked::block);
    pool.parked.insert(entry, {rest, entry->uses});
  }
  return rest;
}

bool BlockCache::fetch(Lock& lock, size_t bytes, FunctionRef<bool()> ask_driver) {
  if (!has_room(bytes)) return false;
  reserved_ += bytes;  // Before the lock is dropped, so that threads cannot pass the limit together.
  bool has_come = false;
  try {
    const Unlocked unlocked(lock);
    host_wait(settings_.wait_cause, [&] { has_come = ask_driver(); });
  } catch (...) {
    reserved_ -= bytes;
    throw;
  }
  if (!has_come) reserved_ -= bytes;
  stats_.driver_allocations += has_come ? 1 : 0;
  return has_come;
}

BlockCache::Block* BlockCache::add_plain_segment(Lock& lock, Pool& pool, size_t size, bool is_small) {
  void* data = nullptr;
  if (!fetch(lock, size, [&] { return (data = settings_.allocate(size)) != nullptr; })) return nullptr;
  if (idle_budget_) idle_budget_->note_fetched(size, std::max(peak_, stats_.live + size) + bytes_set_aside());
  const int tier = is_small ? 0 : static_cast<int>(std::bit_width(size));
  Block* block = blocks_.new_object<Block>(Block{static_cast<std::byte*>(data), size, &pool, tier});
  segments_.push_back({block, size, &pool});
  return block;
}

bool BlockCache::add_growable_segment(Lock& lock, Pool& pool, size_t size) {
  if (settings_.driver == nullptr || size > stats_.limit) return false;
  AddressRange range;
  {
    const Unlocked unlocked(lock);
    host_wait(settings_.wait_cause, [&] { range = settings_.driver->reserve_addresses(settings_.device, size); });
  }
  if (range.data == nullptr) return false;
  const Block vacant{static_cast<std::byte*>(range.data), range.bytes, &pool, growable_tier, State::vacant};
  segments_.push_back({blocks_.new_object<Block>(vacant), range.bytes, &pool});
  return true;
}

bool BlockCache::map_vacant_blocks(Lock& lock, Pool& pool, Claim& claim) {
  const size_t piece = piece_size_for(std::min(stats_.limit, claim.segment.size));
  for (; !claim.vacant.empty(); claim.vacant.pop_back()) {
    Block* block = claim.vacant.back();
    const auto map = [&] { return settings_.driver->map_memory(settings_.device, block->data, block->size, piece); };
    if (!fetch(lock, block->size, map)) return false;
    for (size_t done = 0; done < block->size; done += piece) {
      claim.segment.pieces[block->data + done] = std::min(piece, block->size - done);
    }
    block->pool = &pool;
    block->epoch = 0;
    claim.mapped.push_back(block);
  }
  return true;
}

std::vector<BlockCache::Spare> BlockCache::find_spares(const Pool* pool, Reach reach) {
  std::vector<Spare> spares;
  for (Segment& segment : segments_) {
    for (const Block* block = segment.first; block != nullptr;) {
      std::byte* const start = block->data;
      size_t size = 0;
      uint64_t freed_at = 0;
      for (; block != nullptr; block = block->next) {
        if (stretch_of(*block, segment, pool, reach).kind != Stretch::Kind::idle) break;
        size += block->size;
        freed_at = std::max(freed_at, block->freed_at);
      }
      if (!segment.is_growable()) {
        if (size == segment.size) spares.push_back({&segment, start, size, freed_at});
        break;
      }
      for (auto piece = segment.pieces.lower_bound(start);
           piece != segment.pieces.end() && piece->first + piece->second <= start + size; ++piece) {
        spares.push_back({&segment, piece->first, piece->second, freed_at});
      }
      if (block != nullptr) block = block->next;
    }
  }
  // Plain segments come last, because the driver may wait for the whole GPU before it frees one.
  std::ranges::sort(spares, {}, [](const Spare& spare) {
    return std::tuple(!spare.segment->is_growable(), spare.freed_at, spare.data);
  });
  return spares;
}

void BlockCache::give_back(Lock& lock, const Pool* pool, Reach reach, size_t wanted, size_t needed) {
  std::vector<Spare> spares = find_spares(pool, reach);
  size_t found = 0, count = 0;
  while (count < spares.size() && found < wanted) found += spares[count++].size;
  if (found == 0 || found < needed) return;
  spares.resize(count);

  std::list<Claim> claims;
  Uses uses;  // Freeing is no fence, so even the work on a block's own queue must be waited for.
  for (const Spare& spare : spares) {
    claims.emplace_back(*this, *spare.segment, spare.data - spare.segment->first->data, spare.size);
    for (const Use use : claims.back().uses) add_latest(uses, use);
  }
  const auto free_all = [&] {
    for (const Spare& spare : spares) {
      spare.segment->is_growable() ? settings_.driver->unmap_memory(settings_.device, spare.data, spare.size)
                                   : settings_.free(spare.data, spare.size);
    }
  };
  {
    const Unlocked unlocked(lock);
    wait_on_host(uses, Certainty::may_be_done, "to free their memory");
    host_wait("the driver to take memory back", free_all);
  }

  reserved_ -= found;
  for (Claim& claim : claims) {
    Block* block = claim.join();
    if (claim.segment.is_growable()) {
      claim.segment.pieces.erase(block->data);
      claim.vacant.push_back(block);
      continue;
    }
    // Without the room to grow, or a size that keeps growing would look like one that comes again.
    const bool was_padded = with_room_to_grow(block->used) == block->size && block->size > settings_.shared_segment;
    if (idle_budget_) idle_budget_->note_given_back(was_padded ? rounded(block->used, driver_page) : block->size);
    segments_.remove_if([&](const Segment& segment) { return segment.first == block; });
    blocks_.delete_object(block);
  }
}

void BlockCache::give_back_over_budget(Lock& lock) {
  idle_budget_->review(reserved_ - stats_.live, IdleBudget::Clock::now());
  if (reserved_ - stats_.live <= idle_budget_->bytes()) return;
  size_t idle = 0;
  for (const Spare& spare : find_spares(nullptr, Reach::finished)) idle += spare.size;
  give_back(lock, nullptr, Reach::finished, excess_over(idle, idle_budget_->bytes()), 0);
}

void BlockCache::trim() noexcept {
  const IdleBudget::Clock::time_point due = trim_at_.load(std::memory_order_relaxed);
  if (due == never || thread_modes.no_host_wait_guards > 0 || IdleBudget::Clock::now() < due) return;
  try {
    if (!settings_.frees_at_once()) return;
    Lock lock(mutex_);
    for (Pool& pool : pools_) unpark_finished(pool);
    give_back_over_budget(lock);
    trim_at_ = reserved_ - stats_.live > idle_budget_->base() ? idle_budget_->next_review() : never;
  } catch (const std::exception&) {
    // The memory stays in the cache. If the GPU has failed, its next user is told.
  }
}

void BlockCache::release_unused() {
  Lock lock(mutex_);
  release_unused(lock);
}

void BlockCache::release_unused(Lock& lock) {
  Uses parked;
  for (const Pool& pool : pools_) {
    for (const Parked& entry : pool.parked) {
      for (const Use use : entry.uses) add_latest(parked, use);
    }
  }
  {
    const Unlocked unlocked(lock);
    wait_on_host(parked, Certainty::may_be_done, "to free their memory");
  }
  for (Pool& pool : borrowers_) return_free_blocks(pool);
  for (Pool& pool : pools_) unpark_finished(pool);
  give_back(lock, nullptr, Reach::any, SIZE_MAX, 0);

  peak_ = stats_.live;
  leaves_room_to_grow_ = false;
  for (Pool& pool : pools_) pool.freed_sizes.clear();
  if (idle_budget_) idle_budget_->forget();

  std::vector<AddressRange> ranges;
  segments_.remove_if([&](const Segment& segment) {
    if (segment.first->state != State::vacant || segment.first->next != nullptr) return false;
    ranges.push_back({segment.first->data, segment.size});
    blocks_.delete_object(segment.first);
    return true;
  });
  const Unlocked unlocked(lock);
  for (const AddressRange range : ranges) settings_.driver->free_addresses(settings_.device, range);
}

size_t BlockCache::bytes_set_aside() const {
  size_t bytes = 0;
  for (const Pool& pool : pools_) bytes += pool.parked_bytes;
  for (const Pool& pool : borrowers_) bytes += pool.idle_bytes();
  return bytes;
}

size_t BlockCache::growth_for(size_t size) const {
  if (size <= small_limit) return Driver::mapped_limit;
  return size <= settings_.shared_segment / 2 ? settings_.shared_segment : size;
}

}  // namespace wick::detail
