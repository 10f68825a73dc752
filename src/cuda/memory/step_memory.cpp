#include "src/cuda/memory/step_memory.h"

#include <algorithm>
#include <utility>

#include "src/cuda/context.h"
#include "src/cuda/diagnosis/system.h"

namespace wick::detail {
namespace {

constexpr size_t most_slots = size_t{1} << 16;
// A result that is kept twice within this many calls counts as kept for as many more, so that it does not move about.
constexpr int64_t memory_of_keeping = 64;

}  // namespace

StepMemory::StepMemory(Queue& queue) : queue_(queue), cache_(queue.context().cache()), pool_(cache_.open_pool(queue)) {}

StepMemory::~StepMemory() {
  if (!is_forked_child()) cache_.close_pool(pool_);
}

bool StepMemory::is_likely_kept(size_t bytes, Ref<LifeSign>& life) {
  if (next_slot_ == most_slots) return true;
  if (next_slot_ == slots_.size()) slots_.emplace_back();
  Slot& slot = slots_[next_slot_++];
  has_new_shapes_ |= std::exchange(slot.bytes, bytes) != bytes;
  // What a step makes for the first time may well be lasting state, such as an optimizer's.
  const bool is_new = !slot.life, was_kept = !is_new && !slot.life->is_unique();
  if (was_kept) {
    if (slot.last_kept >= 0 && call_ - slot.last_kept <= memory_of_keeping) slot.kept_until = call_ + memory_of_keeping;
    slot.last_kept = call_;
  }
  if (is_new || was_kept) slot.life = Ref(new LifeSign);
  life = slot.life;
  return is_new || was_kept || call_ <= slot.kept_until;
}

BlockCache::Block* StepMemory::allocate(size_t bytes, Ref<LifeSign>& life) {
  if (next_slot_ == 0) cache_.merge_recent(pool_);
  if (is_likely_kept(bytes, life)) return cache_.allocate(bytes, &queue_);
  if (BlockCache::Block* block = cache_.take_from(pool_, bytes)) return block;

  // A call that repeats the last one only adds to the pool, so that its addresses settle.
  if (!is_fresh_ && !has_new_shapes_) return cache_.borrow(pool_, bytes);

  // New shapes would pile up blocks of ever new sizes, so the pool starts afresh before it grows by a quarter.
  if (!is_fresh_ && cache_.size_of(pool_) + bytes > largest_need_ + largest_need_ / 4) {
    cache_.return_to_lender(pool_);
    is_fresh_ = true;
  }
  // Before the driver is asked, the pool's free blocks may join their neighbours and make room, as in a plain call.
  if (!cache_.has_cached(bytes, queue_)) cache_.return_to_lender(pool_);
  BlockCache::Block* block = cache_.borrow(pool_, bytes);
  if (is_fresh_) largest_need_ = std::max(largest_need_, cache_.size_of(pool_));
  return block;
}

void StepMemory::end_call() {
  if (next_slot_ == 0) return;
  is_fresh_ = cache_.size_of(pool_) == 0;
  has_new_shapes_ = false;
  next_slot_ = 0;
  ++call_;
}

}  // namespace wick::detail
