#pragma once

// The caching allocator, which serves both device and pinned memory.
//
// Memory comes from the driver in segments, which are split into blocks and merged again. Each block belongs to one
// pool, and each pool belongs to one queue or to the host.
//
// Device blocks of over 1 MiB lie in *growable* segments. Such a segment is a long range of addresses, and memory is
// mapped into it piece by piece. So freed neighbours always merge, whatever their sizes, and idle pieces can be given
// back from between live blocks. All other segments are *plain*: they have a fixed size, and go back only as a whole.
//
// Suppose that a tensor is freed while a kernel still reads it. If that kernel is on the pool's own queue, the block
// can be reused at once, because the queue runs its work in order. If any other queue may still use the block, it is
// set aside ("parked") until that work is done. Freeing never waits.
//
// A plain segment serves only requests near its own size. Otherwise a small, long-lived tensor could land in a huge
// segment, and keep that from being reused or returned to the driver.
//
// A pool with no block that fits grows, as long as the cache stays within an allowance a little above the peak that was
// live. Past the allowance, it first takes blocks that other queues have finished with. If there are none, and no block
// of this size has ever been freed, then sizes are changing and the idle blocks are probably too small for good. So the
// cache gives them back before it grows, and from then on rounds sizes up to leave them room to grow. A loop that
// repeats its sizes stops causing that after its first steps.
//
// When there is no room to grow, a request takes any idle neighbours, parked or not, and its queue waits for their last
// users on the GPU. Only if the idle bytes lie apart does the host wait, to unmap enough of them and map them together.
//
// Pinned memory is taken from the whole machine, so its cache also keeps the idle bytes within an `IdleBudget`.
//
// A captured step has a pool for its working memory, which borrows blocks from a queue's pool. So the step reuses the
// memory that its first call has just freed, and one segment may be divided among several pools.

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <unordered_set>
#include <vector>

#include <wick/gpu.h>

#include "src/core/idle_budget.h"
#include "src/cuda/memory/placement.h"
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
    Driver* driver = nullptr;  ///< If set, it is asked for growable segments on `device`.
    int device = 0;
    std::optional<size_t> idle_bytes = {};     ///< The base of its `IdleBudget`, if it has one.
    std::function<bool()> frees_at_once = {};  ///< With a budget: whether `free` would have no work to wait for now.
  };

  enum class State : uint8_t {
    live,
    free,
    parked,
    vacant,  ///< A part of a growable segment that has no memory.
  };

  struct Block {
    std::byte* data;
    size_t size;
    Pool* pool;
    int tier;  ///< Its segment's class: 0 for small requests, 1 if growable, else the bit width of its size.
    State state = State::live;
    size_t used = 0;            ///< What was asked for, which is all that counts as live.
    uint64_t epoch = 0;         ///< The last work on its pool's queue that its past owners needed.
    uint64_t freed_at = 0;      ///< Counts the cache's releases.
    Block* previous = nullptr;  ///< Neighbours in the segment.
    Block* next = nullptr;
  };

  /// How far `allocate` goes before it returns null.
  enum class Effort : uint8_t {
    at_hand,     ///< It may grow, or take other queues' idle blocks. It never waits for the GPU or gives memory back.
    rearrange,   ///< It may also wait for idle memory and give that back, but only as much as makes room.
    everything,  ///< It also takes back what captured steps do not use, and empties the cache.
  };

  explicit BlockCache(Settings settings);

  /// A block that `queue`, or if that is null anyone, can use at once. Null if there is no room.
  Block* allocate(size_t bytes, Queue* queue, Effort effort = Effort::everything);
  /// Cuts a live block after its first `bytes`, and returns the rest as a live block of its own.
  Block* split(Block* block, size_t bytes);
  void release(Block* block, const Uses& uses) noexcept;

  /// A pool whose free blocks serve no one else. They are safe for `queue`, from whose pool it borrows them.
  Pool& open_pool(Queue& queue);
  /// From what the pool has; null if nothing fits.
  Block* take_from(Pool& pool, size_t bytes);
  /// Makes the blocks that `take_from` gives next depend only on what is live, and not on the order of past releases.
  void merge_recent(Pool& pool) noexcept;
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

  /// Waits for parked blocks, takes back what pools have borrowed but do not use, and gives idle memory to the
  /// driver.
  void release_unused();
  /// Gives back what is over the idle budget, unless that would mean waiting for the GPU. It is cheap if nothing is.
  void trim() noexcept;
  void set_limit(size_t bytes);
  /// Whether `bytes` more would fit under the limit, if all but the live blocks went.
  bool could_hold(size_t bytes);
  struct Usage {
    size_t live, limit;
  };
  /// Unlike `stats`, it asks the driver nothing.
  Usage usage();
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

  struct Segment {
    Block* first;
    size_t size;
    Pool* owner;                               ///< The pool that grows into it while there is room.
    std::map<std::byte*, size_t> pieces = {};  ///< What is mapped into a growable one.

    bool is_growable() const { return first->tier == growable_tier; }
  };

  /// Where a new block could go.
  struct Site {
    Segment* segment;
    Window window;
  };

  /// An idle piece or plain segment, which the driver could take back.
  struct Spare {
    Segment* segment;
    std::byte* data;
    size_t size;
    uint64_t freed_at;
  };

  /// Whose idle blocks a pool may take.
  enum class Reach : uint8_t {
    own,
    finished,  ///< Also those of other pools that no work uses any more.
    any,
  };

  struct Claim;
  using Lock = std::unique_lock<SpinLock>;

  static constexpr int growable_tier = 1;
  static constexpr IdleBudget::Clock::time_point never = IdleBudget::Clock::time_point::max();

  // These need `mutex_`; those that take the lock drop it while they wait.
  Pool& pool_of(Queue* queue);
  size_t padded(size_t size) const {
    return leaves_room_to_grow_ && size > small_limit ? with_room_to_grow(size) : size;
  }
  int highest_tier_for(size_t size) const;
  static Block* find(Pool& pool, size_t size, int lowest_tier, int highest_tier);
  Block* find_near_size(Pool& pool, size_t size) const;
  Block* take_near_size(Pool& pool, size_t size);
  Block* mark_allocated(Block* block, size_t size, size_t used);
  Block* cut(Block* block, size_t size);
  void absorb_next(Block* block);
  void put_back(Block* block);
  static void park(Block* block, Uses uses);
  static void hand_to_lender(Block* block);
  void put_back_recent(Pool& pool);
  size_t return_free_blocks(Pool& pool);
  void unpark_finished(Pool& pool);
  void note_release(Block& block);

  // These need it too, and are in block_cache_growth.cpp.
  Block* allocate_slowly(Lock& lock, Pool& pool, size_t size, Effort effort);
  Block* grow_within_allowance(Lock& lock, Pool& pool, size_t size, Effort effort);
  Block* make_room(Lock& lock, Pool& pool, size_t size, Effort effort);
  /// Makes a block of at least `size` from idle and new memory. To stay under `ceiling`, it gives idle memory back.
  Block* obtain(Lock& lock, Pool& pool, size_t size, bool is_small, Reach reach, size_t ceiling = SIZE_MAX);
  static Stretch stretch_of(const Block& block, const Segment& segment, const Pool* pool, Reach reach);
  std::optional<Site> find_site(Pool& pool, size_t size, bool is_small, Reach reach);
  Block* cut_idle(Block* block, size_t size);
  bool fetch(Lock& lock, size_t bytes, FunctionRef<bool()> ask_driver);
  Block* add_plain_segment(Lock& lock, Pool& pool, size_t size, bool is_small);
  bool add_growable_segment(Lock& lock, Pool& pool, size_t size);
  bool map_vacant_blocks(Lock& lock, Pool& pool, Claim& claim);
  /// In the order in which they are given back.
  std::vector<Spare> find_spares(const Pool* pool, Reach reach);
  /// Gives the driver `wanted` bytes, or as many as are idle. If those are fewer than `needed`, it gives none.
  void give_back(Lock& lock, const Pool* pool, Reach reach, size_t wanted, size_t needed);
  void give_back_over_budget(Lock& lock);
  void release_unused(Lock& lock);
  bool has_room(size_t bytes) const {
    return bytes == 0 || (bytes <= stats_.limit && reserved_ <= stats_.limit - bytes);
  }
  /// The bytes that are parked, or that captured steps keep for their next calls.
  size_t bytes_set_aside() const;
  /// How much a pool grows by for one request.
  size_t growth_for(size_t size) const;

  Settings settings_;
  SpinLock mutex_;
  std::pmr::unsynchronized_pool_resource nodes_;  ///< Recycles all bookkeeping, so the steady state needs no heap.
  std::pmr::polymorphic_allocator<> blocks_{&nodes_};
  std::list<Pool> pools_;
  std::list<Pool> borrowers_;
  std::list<Segment> segments_;
  size_t reserved_ = 0;
  gpu::CacheStats stats_;

  size_t peak_ = 0;  ///< The most that has been live since the cache was last emptied.
  uint64_t releases_ = 0;
  bool leaves_room_to_grow_ = false;
  std::optional<IdleBudget> idle_budget_;
  std::atomic<IdleBudget::Clock::time_point> trim_at_{never};
};

struct BlockCache::Pool {
  Pool(Queue* queue, std::pmr::memory_resource* nodes)
      : queue(queue), recent(nodes), free(nodes), parked(nodes), freed_sizes(nodes) {}

  /// The bytes that a borrower has and does not use.
  size_t idle_bytes() const;

  Queue* queue;
  Pool* lender = nullptr;
  /// A borrower's newest small free blocks. A step soon asks for their sizes again, so they are not merged into `free`.
  std::pmr::vector<Block*> recent;
  size_t borrowed_bytes = 0;
  bool is_closed = false;  ///< It stays for the sake of its live blocks, and is opened again for the next step.
  std::pmr::set<Block*, BestFit> free;
  std::pmr::list<Parked> parked;  ///< Oldest first.
  size_t parked_bytes = 0;
  std::pmr::unordered_set<size_t> freed_sizes;  ///< Those of large blocks only.
  size_t newest_size = 0;                       ///< The last that it grew for before it had freed a block of that size.
};

}  // namespace wick::detail
