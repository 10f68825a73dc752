#pragma once

// The caching allocator, which serves both device and pinned memory.
//
// Memory comes from the driver in segments, which are split into blocks and merged again. Each segment belongs to one
// pool, and each pool belongs to one queue or to the host.
//
// Suppose that a tensor is freed while a kernel still reads it. If that kernel is on the pool's own queue, the block
// can be reused at once, because the queue runs its work in order. If any other queue may still use the block, it is
// set aside ("parked") until that work is done. Freeing never waits.
//
// A request is served only from segments near its own size. Otherwise a small, long-lived tensor could land in a huge
// segment, and keep that from being reused or returned to the driver.
//
// A captured step has a pool for its working memory, which borrows blocks from a queue's pool. So the step reuses the
// memory that its first call has just freed, and one segment may be divided among several pools.

#include <cstddef>
#include <functional>
#include <list>
#include <memory_resource>
#include <mutex>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include <wick/gpu.h>

#include "src/cuda/streams/queue.h"

namespace wick::detail {

class BlockCache {
 public:
  struct Pool;

  /// Blocks are sized and aligned in multiples of this.
  static constexpr size_t granule = 512;
  /// Requests up to this size share segments of `Driver::mapped_limit` bytes, apart from all larger ones.
  static constexpr size_t small_limit = size_t{1} << 20;

  static constexpr size_t rounded(size_t bytes, size_t unit = granule) { return (bytes + unit - 1) / unit * unit; }

  struct Settings {
    const char* wait_cause;  ///< What a profile calls the wait for a new segment.
    size_t shared_segment;   ///< The size of the segments that middling requests share.
    size_t parked_limit;     ///< Past this many parked bytes, a pool waits for the oldest rather than grow.
    size_t limit;            ///< The most that it may hold.
    std::function<void*(size_t bytes)> allocate;  ///< Null when there is no room.
    std::function<void(void* data, size_t bytes)> free;
  };

  struct Block {
    std::byte* data;
    size_t size;
    Pool* pool;
    int tier;  ///< Its segment's class: 0 for small requests, else the bit width of its size.
    bool is_free = false;
    Block* previous = nullptr;  ///< Neighbours in the segment.
    Block* next = nullptr;
  };

  explicit BlockCache(Settings settings);

  /// A block that `queue`, or if that is null anyone, can use at once. Null only after waiting for all parked blocks
  /// and returning all idle segments.
  Block* allocate(size_t bytes, Queue* queue);
  /// Cuts a live block after its first `bytes`, and returns the rest as a live block of its own.
  Block* split(Block* block, size_t bytes);
  void release(Block* block, const Uses& uses) noexcept;

  /// A pool whose free blocks serve no one else. They are safe for `queue`, from whose pool it borrows them.
  Pool& open_pool(Queue& queue);
  /// From what the pool has; null if nothing fits.
  Block* take_from(Pool& pool, size_t bytes);
  /// From its lender, as `allocate` would.
  Block* borrow(Pool& pool, size_t bytes);
  /// Whether `allocate` has a block at hand.
  bool has_cached(size_t bytes, Queue& queue);
  /// The bytes that it has borrowed, live or free.
  size_t size_of(const Pool& pool);
  /// Returns its free blocks to the lender, and says how many bytes they are.
  size_t return_to_lender(Pool& pool) noexcept;
  /// The same, and its live blocks follow when they are released.
  void close_pool(Pool& pool) noexcept;

  /// Waits for parked blocks, takes back what pools have borrowed but do not use, and gives idle segments to the
  /// driver.
  void release_unused();
  void set_limit(size_t bytes);
  /// Whether `bytes` more would fit under the limit, if all but the live blocks went.
  bool could_hold(size_t bytes);
  gpu::CacheStats stats();
  void reset_peak();

 private:
  struct BestFit {
    bool operator()(const Block* a, const Block* b) const {
      return std::tie(a->tier, a->size, a->data) < std::tie(b->tier, b->size, b->data);
    }
  };

  struct Parked {
    Block* block;
    Uses uses;
  };

  using Lock = std::unique_lock<SpinLock>;

  // These need `mutex_`; those that take the lock drop it while they wait.
  Pool& pool_of(Queue* queue);
  static Block* find(Pool& pool, size_t size, int lowest_tier, int highest_tier);
  Block* find_near_size(Pool& pool, size_t size) const;
  Block* take(Block* found, size_t size);
  Block* take_near_size(Pool& pool, size_t size) { return take(find_near_size(pool, size), size); }
  Block* mark_allocated(Block* block, size_t size);
  Block* cut(Block* block, size_t size);
  void put_back(Block* block);
  static void hand_to_lender(Block* block);
  size_t return_free_blocks(Pool& pool);
  void unpark_finished(Pool& pool);
  Block* grow(Lock& lock, Pool& pool, size_t size, size_t segment);

  size_t segment_for(size_t size) const;

  Settings settings_;
  SpinLock mutex_;
  std::pmr::unsynchronized_pool_resource nodes_;  ///< Recycles all bookkeeping, so the steady state needs no heap.
  std::pmr::polymorphic_allocator<> blocks_{&nodes_};
  std::list<Pool> pools_;
  std::list<Pool> borrowers_;
  size_t reserved_ = 0;
  gpu::CacheStats stats_;
};

struct BlockCache::Pool {
  Pool(Queue* queue, std::pmr::memory_resource* nodes) : queue(queue), free(nodes), parked(nodes) {}

  Queue* queue;
  Pool* lender = nullptr;
  size_t borrowed_bytes = 0;
  bool is_closed = false;  ///< It stays for the sake of its live blocks, and is opened again for the next step.
  std::pmr::set<Block*, BestFit> free;
  std::pmr::list<Parked> parked;  ///< Oldest first.
  size_t parked_bytes = 0;
};

}  // namespace wick::detail
