#include "src/cuda/memory/block_cache.h"

#include <algorithm>
#include <bit>

namespace wick::detail {
namespace {

// A plain segment serves requests down to between a quarter and an eighth of its size.
constexpr int tiers_above = 2;
// Smaller blocks are parked with no event of their own: recording one would cost more than the memory held meanwhile.
constexpr size_t worth_a_mark = size_t{64} << 10;
// These bound `Pool::recent`.
constexpr size_t most_recent = 16, largest_recent = size_t{64} << 10;
// A loop has far fewer sizes than this.
constexpr size_t remembered_sizes = size_t{1} << 14;

int tier_of(size_t bytes) { return static_cast<int>(std::bit_width(bytes)); }

}  // namespace

size_t BlockCache::Pool::idle_bytes() const {
  size_t bytes = 0;
  for (const Block* block : free) bytes += block->size;
  for (const Block* block : recent) bytes += block->size;
  return bytes;
}

BlockCache::BlockCache(Settings settings) : settings_(std::move(settings)) {
  stats_.limit = settings_.limit;
  if (settings_.idle_bytes) idle_budget_.emplace(*settings_.idle_bytes);
}

BlockCache::Block* BlockCache::allocate(size_t bytes, Queue* queue, Effort effort) {
  const size_t size = rounded(bytes);
  Lock lock(mutex_);
  Pool& pool = pool_of(queue);
  if (Block* block = take_near_size(pool, size)) return block;
  return allocate_slowly(lock, pool, size, effort);
}

BlockCache::Block* BlockCache::split(Block* block, size_t bytes) {
  const Lock lock(mutex_);
  Block* rest = cut(block, rounded(bytes));
  block->used = block->size;
  rest->used -= block->size;
  return rest;
}

void BlockCache::release(Block* block, const Uses& uses) noexcept {
  Queue* const own = block->pool->queue;
  Uses elsewhere;
  bool relies_on_own_queue = false;
  for (const Use use : uses) {
    if (use.queue == own) block->epoch = std::max(block->epoch, use.epoch);
    if (use.queue == own || use.queue->is_known_done(use.epoch)) continue;
    if (own != nullptr && own->follows(use)) {
      relies_on_own_queue = true;
      continue;
    }
    elsewhere.push_back(use);
    try {
      if (block->size > worth_a_mark) use.queue->mark(use.epoch);
    } catch (const Error&) {
      // Whoever next asks about the block makes the mark, or gets the error.
    }
  }
  // Scratch memory never leaves its queue, and so need not have noted its uses there.
  if (own != nullptr && (relies_on_own_queue || elsewhere.empty())) block->epoch = own->now();

  Lock lock(mutex_);
  note_release(*block);
  if (block->pool->lender != nullptr && (block->pool->is_closed || !elsewhere.empty())) hand_to_lender(block);
  if (Pool& pool = *block->pool;
      pool.lender != nullptr && block->size <= largest_recent && pool.recent.size() < most_recent) {
    pool.recent.push_back(block);
  } else {
    elsewhere.empty() ? put_back(block) : park(block, std::move(elsewhere));
  }
  lock.unlock();
  if (idle_budget_) trim();
}

void BlockCache::note_release(Block& block) {
  stats_.live -= block.used;
  block.freed_at = ++releases_;
  if (block.used > small_limit) {
    auto& sizes = (block.pool->lender != nullptr ? block.pool->lender : block.pool)->freed_sizes;
    if (sizes.size() == remembered_sizes) sizes.clear();
    sizes.insert(block.used);
  }
  if (!idle_budget_) return;
  const size_t idle = reserved_ - stats_.live;
  idle_budget_->note_idle(idle);
  // A tiny block seldom frees a segment, and a loop that reads numbers should not pay for a look at each one.
  if (idle <= idle_budget_->base() || (block.size <= worth_a_mark && releases_ % 64 != 0)) return;
  idle_budget_->review(idle, IdleBudget::Clock::now());
  trim_at_ = idle > idle_budget_->bytes() ? IdleBudget::Clock::time_point() : idle_budget_->next_review();
}

void BlockCache::park(Block* block, Uses uses) {
  block->state = State::parked;
  block->pool->parked.push_back({block, std::move(uses)});
  block->pool->parked_bytes += block->size;
}

BlockCache::Pool& BlockCache::open_pool(Queue& queue) {
  const Lock lock(mutex_);
  const auto closed =
      std::ranges::find_if(borrowers_, [&](Pool& pool) { return pool.is_closed && pool.queue == &queue; });
  Pool& pool = closed != borrowers_.end() ? *closed : borrowers_.emplace_back(&queue, &nodes_);
  pool.lender = &pool_of(&queue);
  pool.is_closed = false;
  pool.recent.reserve(most_recent);
  return pool;
}

BlockCache::Block* BlockCache::take_from(Pool& pool, size_t bytes) {
  const size_t size = rounded(bytes);
  const Lock lock(mutex_);
  if (const auto alike = std::ranges::find(pool.recent, size, &Block::size); alike != pool.recent.end()) {
    Block* block = std::exchange(*alike, pool.recent.back());
    pool.recent.pop_back();
    return mark_allocated(block, size, size);
  }
  if (Block* block = pool.recent.size() < most_recent ? take_near_size(pool, size) : nullptr) return block;
  put_back_recent(pool);
  return take_near_size(pool, size);
}

void BlockCache::put_back_recent(Pool& pool) {
  for (Block* block : pool.recent) put_back(block);
  pool.recent.clear();
}

void BlockCache::merge_recent(Pool& pool) noexcept {
  const Lock lock(mutex_);
  put_back_recent(pool);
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
  return find_near_size(pool_of(&queue), padded(rounded(bytes))) != nullptr;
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
  put_back_recent(pool);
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

void BlockCache::set_limit(size_t bytes) {
  Lock lock(mutex_);
  stats_.limit = bytes;
  if (reserved_ > bytes) release_unused(lock);
}

bool BlockCache::could_hold(size_t bytes) {
  const Lock lock(mutex_);
  return stats_.live + rounded(bytes) <= stats_.limit;
}

BlockCache::Usage BlockCache::usage() {
  const Lock lock(mutex_);
  return {stats_.live, stats_.limit};
}

gpu::CacheStats BlockCache::stats() {
  const Lock lock(mutex_);
  gpu::CacheStats stats = stats_;
  for (Pool& pool : pools_) {
    unpark_finished(pool);
    stats.parked += pool.parked_bytes;
  }
  for (const Pool& pool : borrowers_) stats.captured += pool.idle_bytes();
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

int BlockCache::highest_tier_for(size_t size) const {
  return std::max(tier_of(size) + tiers_above, tier_of(settings_.shared_segment));
}

BlockCache::Block* BlockCache::find_near_size(Pool& pool, size_t size) const {
  if (size <= small_limit) return find(pool, size, 0, 0);
  if (Block* block = find(pool, size, growable_tier, growable_tier)) return block;
  return find(pool, size, tier_of(size), highest_tier_for(size));
}

BlockCache::Block* BlockCache::find(Pool& pool, size_t size, int lowest_tier, int highest_tier) {
  for (int tier = lowest_tier; tier <= highest_tier; ++tier) {
    Block wanted{.data = nullptr, .size = size, .pool = &pool, .tier = tier};
    const auto fit = pool.free.lower_bound(&wanted);
    if (fit != pool.free.end() && (*fit)->tier == tier) return *fit;
  }
  return nullptr;
}

BlockCache::Block* BlockCache::take_near_size(Pool& pool, size_t size) {
  const size_t with_room = padded(size);
  Block* found = find_near_size(pool, with_room);
  if (found == nullptr) return nullptr;
  pool.free.erase(found);
  return mark_allocated(found, with_room, size);
}

BlockCache::Block* BlockCache::mark_allocated(Block* block, size_t size, size_t used) {
  block->state = State::live;
  block->used = used;
  if (block->size > size) put_back(cut(block, size));
  stats_.live += used;
  stats_.peak_live = std::max(stats_.peak_live, stats_.live);
  peak_ = std::max(peak_, stats_.live);
  if (idle_budget_) idle_budget_->note_idle(reserved_ - stats_.live);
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

void BlockCache::absorb_next(Block* block) {
  Block* next = block->next;
  block->size += next->size;
  block->epoch = std::max(block->epoch, next->epoch);
  block->freed_at = std::max(block->freed_at, next->freed_at);
  block->next = next->next;
  if (block->next != nullptr) block->next->previous = block;
  blocks_.delete_object(next);
}

void BlockCache::put_back(Block* block) {
  auto& free = block->pool->free;
  const auto can_join = [&](const Block* other) {
    return other != nullptr && other->state == State::free && other->pool == block->pool;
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
  block->state = State::free;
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

}  // namespace wick::detail
