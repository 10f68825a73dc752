#include "src/cuda/memory/block_cache.h"

#include <algorithm>
#include <bit>

#include "src/cuda/streams/host_wait.h"

namespace wick::detail {
namespace {

constexpr size_t driver_page = size_t{2} << 20;
// A segment serves requests down to between a quarter and an eighth of its size.
constexpr int tiers_above = 2;
// Smaller blocks are parked with no event of their own: recording one would cost more than the memory held meanwhile.
constexpr size_t worth_a_mark = size_t{64} << 10;

int tier_of(size_t bytes) { return static_cast<int>(std::bit_width(bytes)); }

/// Whether all later work on `queue` starts after `use`.
bool follows(Queue& queue, Use use) {
  const Uses followed = queue.followed();
  return std::any_of(followed.begin(), followed.end(),
                     [&](Use earlier) { return earlier.queue == use.queue && earlier.epoch >= use.epoch; });
}

}  // namespace

BlockCache::BlockCache(Settings settings) : settings_(std::move(settings)) { stats_.limit = settings_.limit; }

BlockCache::Block* BlockCache::allocate(size_t bytes, Queue* queue) {
  const size_t size = rounded(bytes);
  Lock lock(mutex_);
  Pool& pool = pool_of(queue);
  if (Block* block = take_near_size(pool, size)) return block;

  const size_t segment = segment_for(size);
  while (true) {
    unpark_finished(pool);
    if (Block* block = take_near_size(pool, size)) return block;
    // Two parked blocks are allowed whatever their size, or huge transfers could not overlap.
    const bool too_far_ahead = pool.parked_bytes > settings_.parked_limit && pool.parked.size() > 2;
    if (pool.parked.empty() || (!too_far_ahead && reserved_ + segment <= stats_.limit)) break;
    const Uses oldest = pool.parked.front().uses;
    lock.unlock();
    wait_on_host(oldest, Certainty::may_be_done, "back-pressure: they hold freed memory");
    lock.lock();
  }
  if (Block* block = grow(lock, pool, size, segment)) return block;

  lock.unlock();
  release_unused();
  lock.lock();
  if (Block* block = take_near_size(pool, size)) return block;
  if (Block* block = grow(lock, pool, size, segment)) return block;
  if (Block* block = take(find(pool, size, size <= small_limit ? 0 : 1, tier_of(SIZE_MAX)), size)) return block;
  return size < segment ? grow(lock, pool, size, size) : nullptr;
}

BlockCache::Block* BlockCache::split(Block* block, size_t bytes) {
  const Lock lock(mutex_);
  return cut(block, rounded(bytes));
}

void BlockCache::release(Block* block, const Uses& uses) noexcept {
  Uses elsewhere;
  for (const Use use : uses) {
    if (use.queue == block->pool->queue || use.queue->is_known_done(use.epoch)) continue;
    if (block->pool->queue != nullptr && follows(*block->pool->queue, use)) continue;
    elsewhere.push_back(use);
    try {
      if (block->size > worth_a_mark) use.queue->mark(use.epoch);
    } catch (const Error&) {
      // Whoever next asks about the block makes the mark, or gets the error.
    }
  }

  const Lock lock(mutex_);
  stats_.live -= block->size;
  if (block->pool->lender != nullptr && (block->pool->is_closed || !elsewhere.empty())) hand_to_lender(block);
  if (elsewhere.empty()) return put_back(block);
  block->pool->parked.push_back({block, std::move(elsewhere)});
  block->pool->parked_bytes += block->size;
}

BlockCache::Pool& BlockCache::open_pool(Queue& queue) {
  const Lock lock(mutex_);
  const auto closed =
      std::ranges::find_if(borrowers_, [&](Pool& pool) { return pool.is_closed && pool.queue == &queue; });
  Pool& pool = closed != borrowers_.end() ? *closed : borrowers_.emplace_back(&queue, &nodes_);
  pool.lender = &pool_of(&queue);
  pool.is_closed = false;
  return pool;
}

BlockCache::Block* BlockCache::take_from(Pool& pool, size_t bytes) {
  const Lock lock(mutex_);
  return take_near_size(pool, rounded(bytes));
}

BlockCache::Block* BlockCache::borrow(Pool& pool, size_t bytes) {
  Block* block = allocate(bytes, pool.queue);
  if (block == nullptr) return nullptr;
  const Lock lock(mutex_);
  block->pool = &pool;
  pool.borrowed_bytes += block->size;
  return block;
}

bool BlockCache::has_cached(size_t bytes, Queue& queue) {
  const Lock lock(mutex_);
  return find_near_size(pool_of(&queue), rounded(bytes)) != nullptr;
}

size_t BlockCache::size_of(const Pool& pool) {
  const Lock lock(mutex_);
  return pool.borrowed_bytes;
}

void BlockCache::hand_to_lender(Block* block) {
  block->pool->borrowed_bytes -= block->size;
  block->pool = block->pool->lender;
}

size_t BlockCache::return_free_blocks(Pool& pool) {
  const size_t before = pool.borrowed_bytes;
  while (!pool.free.empty()) {
    Block* block = pool.free.extract(pool.free.begin()).value();
    hand_to_lender(block);
    put_back(block);
  }
  return before - pool.borrowed_bytes;
}

size_t BlockCache::return_to_lender(Pool& pool) noexcept {
  const Lock lock(mutex_);
  return return_free_blocks(pool);
}

void BlockCache::close_pool(Pool& pool) noexcept {
  const Lock lock(mutex_);
  return_free_blocks(pool);
  pool.is_closed = true;
}

void BlockCache::release_unused() {
  Lock lock(mutex_);
  Uses parked;
  for (const Pool& pool : pools_) {
    for (const Parked& entry : pool.parked) {
      for (const Use use : entry.uses) parked.push_back(use);
    }
  }
  lock.unlock();
  wait_on_host(parked, Certainty::may_be_done, "to free their memory");
  lock.lock();

  // An idle segment may still be in use by its own queue, and freeing it is no fence.
  std::vector<Block*> idle;
  Uses own_queues;
  for (Pool& pool : borrowers_) return_free_blocks(pool);
  for (Pool& pool : pools_) unpark_finished(pool);
  for (Pool& pool : pools_) {
    const size_t before = idle.size();
    std::erase_if(pool.free, [&](Block* block) {
      return block->previous == nullptr && block->next == nullptr && (idle.push_back(block), true);
    });
    if (idle.size() > before && pool.queue != nullptr) own_queues.push_back({pool.queue, pool.queue->now()});
  }
  if (idle.empty()) return;

  lock.unlock();
  try {
    wait_on_host(own_queues, Certainty::may_be_done, "to free their memory");
    host_wait("the driver to take memory back", [&] {
      for (const Block* block : idle) settings_.free(block->data, block->size);
    });
  } catch (...) {
    lock.lock();
    for (Block* block : idle) put_back(block);
    throw;
  }
  lock.lock();
  for (Block* block : idle) {
    reserved_ -= block->size;
    blocks_.delete_object(block);
  }
}

void BlockCache::set_limit(size_t bytes) {
  Lock lock(mutex_);
  stats_.limit = bytes;
  if (reserved_ <= bytes) return;
  lock.unlock();
  release_unused();
}

bool BlockCache::could_hold(size_t bytes) {
  const Lock lock(mutex_);
  return stats_.live + rounded(bytes) <= stats_.limit;
}

gpu::CacheStats BlockCache::stats() {
  const Lock lock(mutex_);
  gpu::CacheStats stats = stats_;
  for (Pool& pool : pools_) {
    unpark_finished(pool);
    stats.parked += pool.parked_bytes;
  }
  for (const Pool& pool : borrowers_) {
    for (const Block* block : pool.free) stats.captured += block->size;
  }
  stats.cached = reserved_ - stats.live - stats.parked - stats.captured;
  return stats;
}

void BlockCache::reset_peak() {
  const Lock lock(mutex_);
  stats_.peak_live = stats_.live;
}

BlockCache::Pool& BlockCache::pool_of(Queue* queue) {
  for (Pool& pool : pools_) {
    if (pool.queue == queue) return pool;
  }
  return pools_.emplace_back(queue, &nodes_);
}

BlockCache::Block* BlockCache::find_near_size(Pool& pool, size_t size) const {
  if (size <= small_limit) return find(pool, size, 0, 0);
  return find(pool, size, tier_of(size), std::max(tier_of(size) + tiers_above, tier_of(settings_.shared_segment)));
}

BlockCache::Block* BlockCache::find(Pool& pool, size_t size, int lowest_tier, int highest_tier) {
  for (int tier = lowest_tier; tier <= highest_tier; ++tier) {
    Block wanted{.data = nullptr, .size = size, .pool = &pool, .tier = tier};
    const auto fit = pool.free.lower_bound(&wanted);
    if (fit != pool.free.end() && (*fit)->tier == tier) return *fit;
  }
  return nullptr;
}

BlockCache::Block* BlockCache::take(Block* found, size_t size) {
  if (found == nullptr) return nullptr;
  found->pool->free.erase(found);
  return mark_allocated(found, size);
}

BlockCache::Block* BlockCache::mark_allocated(Block* block, size_t size) {
  block->is_free = false;
  if (block->size > size) put_back(cut(block, size));
  stats_.live += size;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  return block;
}

BlockCache::Block* BlockCache::cut(Block* block, size_t size) {
  Block* rest = blocks_.new_object<Block>(*block);
  rest->data += size;
  rest->size -= size;
  rest->previous = block;
  if (rest->next != nullptr) rest->next->previous = rest;
  block->size = size;
  block->next = rest;
  return rest;
}

void BlockCache::put_back(Block* block) {
  auto& free = block->pool->free;
  // `release_unused` holds whole segments outside the set, but those have no neighbours to be found by.
  const auto absorb_next = [&](Block* first) {
    Block* second = first->next;
    first->size += second->size;
    first->next = second->next;
    if (first->next != nullptr) first->next->previous = first;
    blocks_.delete_object(second);
  };
  const auto can_join = [&](const Block* other) {
    return other != nullptr && other->is_free && other->pool == block->pool;
  };
  if (can_join(block->next)) {
    free.erase(block->next);
    absorb_next(block);
  }
  if (can_join(block->previous)) {
    block = block->previous;
    free.erase(block);
    absorb_next(block);
  }
  block->is_free = true;
  free.insert(block);
}

void BlockCache::unpark_finished(Pool& pool) {
  Uses running;  // A queue that is still in one epoch need not be asked about later ones.
  const auto is_done = [&](Use use) {
    for (const Use known : running) {
      if (known.queue == use.queue && known.epoch <= use.epoch) return false;
    }
    return use.queue->is_done(use.epoch) || (running.push_back(use), false);
  };
  for (auto entry = pool.parked.begin(); entry != pool.parked.end();) {
    if (!std::all_of(entry->uses.begin(), entry->uses.end(), is_done)) {
      ++entry;
      continue;
    }
    pool.parked_bytes -= entry->block->size;
    put_back(entry->block);
    entry = pool.parked.erase(entry);
  }
}

BlockCache::Block* BlockCache::grow(Lock& lock, Pool& pool, size_t size, size_t segment) {
  if (segment > stats_.limit || reserved_ > stats_.limit - segment) return nullptr;
  reserved_ += segment;  // Before the lock is dropped, so that threads cannot pass the limit together.
  void* data = nullptr;
  lock.unlock();
  try {
    host_wait(settings_.wait_cause, [&] { data = settings_.allocate(segment); });
  } catch (...) {
    lock.lock();
    reserved_ -= segment;
    throw;
  }
  lock.lock();
  if (data == nullptr) {
    reserved_ -= segment;
    return nullptr;
  }
  ++stats_.driver_allocations;
  const Block whole{static_cast<std::byte*>(data), segment, &pool, size <= small_limit ? 0 : tier_of(segment)};
  return mark_allocated(blocks_.new_object<Block>(whole), size);
}

size_t BlockCache::segment_for(size_t size) const {
  if (size <= small_limit) return Driver::mapped_limit;
  return size <= settings_.shared_segment / 2 ? settings_.shared_segment : rounded(size, driver_page);
}

}  // namespace wick::detail
