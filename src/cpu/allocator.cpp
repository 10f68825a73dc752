#include "src/cpu/allocator.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "src/core/check.h"
#include "src/core/host_memory.h"
#include "src/core/idle_budget.h"
#include "src/fusion/pending.h"
#include "src/fusion/sweep.h"

namespace wick::detail::host {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool keeps_blocks = false;  // Reuse and rounding would hide a use after free and an overrun.
#else
constexpr bool keeps_blocks = true;
#endif

constexpr size_t alignment = 64;
constexpr size_t huge_page = size_t{2} << 20;
/// Up to this much, in one block or idle, needs no look at the machine's memory.
constexpr size_t modest = size_t{64} << 20;

/// Memory and swap, or the cgroup's limit. The system may promise more, but kills the process that uses it.
size_t memory_limit() {
  static const size_t limit = [] {
    struct sysinfo machine {};
    size_t bytes = sysinfo(&machine) == 0 ? (machine.totalram + machine.totalswap) * machine.mem_unit : PTRDIFF_MAX;
    if (std::FILE* file = std::fopen("/sys/fs/cgroup/memory.max", "re")) {
      size_t quota = 0;
      if (std::fscanf(file, "%zu", &quota) == 1) bytes = std::min(bytes, quota + machine.totalswap * machine.mem_unit);
      std::fclose(file);
    }
    return bytes;
  }();
  return limit;
}

/// Sizes are rounded up to whole lines and to one of eight steps per doubling.
struct SizeClass {
  static constexpr int count = 8 * 64;
  int index;
  size_t bytes;

  explicit SizeClass(size_t wanted) {
    const size_t last_line = (std::max<size_t>(wanted, 1) - 1) / alignment;
    const int shift = std::max(0, static_cast<int>(std::bit_width(last_line)) - 4);
    index = 8 * shift + static_cast<int>(last_line >> shift);
    bytes = keeps_blocks ? (((last_line >> shift) + 1) << shift) * alignment : std::max<size_t>(wanted, 1);
  }
};

void* from_system(size_t bytes) {
  const bool is_huge = bytes >= 2 * huge_page;
  void* block = nullptr;
  if (posix_memalign(&block, is_huge ? huge_page : alignment, bytes) != 0) return nullptr;
  if (is_huge) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

/// `free` alone may keep the pages in the process, if the block lies between others in the heap.
void to_system(void* block, size_t bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (keeps_blocks && bytes >= 4 * page) {
    const size_t head = -reinterpret_cast<uintptr_t>(block) % page;
    madvise(static_cast<std::byte*>(block) + head, (bytes - head) / page * page, MADV_DONTNEED);
  }
  std::free(block);
}

/// Has no destructor, because a static tensor may be freed last of all.
class BlockCache {
 public:
  /// Null if there is no memory.
  void* take(SizeClass size) {
    {
      const std::lock_guard lock(mutex_);
      if (bins_[size.index].first != nullptr) {
        count_use(size.bytes);
        return pop(bins_[size.index]);
      }
    }
    watch_forks();
    void* block = from_system(size.bytes);
    if (block == nullptr) {
      trim(0);
      block = from_system(size.bytes);
    }
    const std::lock_guard lock(mutex_);
    if (block == nullptr) return nullptr;
    count_use(size.bytes);
    budget_.note_fetched(size.bytes, peak_);
    return block;
  }

  void give_back(void* block, SizeClass size) noexcept {
    std::unique_lock lock(mutex_);
    use_.in_use -= size.bytes;
    if (!keeps_blocks || (size.bytes > modest && size.bytes > idle_limit())) {
      budget_.note_given_back(size.bytes);
      lock.unlock();
      return to_system(block, size.bytes);
    }
    Bin& bin = bins_[size.index];
    bin = {::new (block) Idle{bin.first}, size.bytes, ++clock_};
    use_.idle += size.bytes;
    budget_.note_idle(use_.idle);
    if (use_.idle <= modest) return;
    // Reading the clock would be a large part of what a small block costs.
    if (size.bytes >= huge_page || clock_ % 64 == 0) budget_.review(use_.idle, IdleBudget::Clock::now());
    const size_t limit = idle_limit();
    if (use_.idle <= limit) return;
    lock.unlock();
    trim(limit);
  }

  void release_idle() {
    trim(0);
    const std::lock_guard lock(mutex_);
    budget_.forget();
    peak_ = use_.in_use;
  }

  MemoryUse use() {
    const std::lock_guard lock(mutex_);
    return use_;
  }

 private:
  struct Idle {
    Idle* next;
  };
  struct Bin {
    Idle* first = nullptr;
    size_t bytes = 0;
    uint64_t last_used = 0;
  };

  void watch_forks();

  size_t idle_limit() const { return std::max(modest, std::min(budget_.bytes(), memory_limit() / 8)); }

  void count_use(size_t bytes) {
    use_.in_use += bytes;
    peak_ = std::max(peak_, use_.in_use);
  }

  void* pop(Bin& bin) {
    use_.idle -= bin.bytes;
    budget_.note_idle(use_.idle);
    return std::exchange(bin.first, bin.first->next);
  }

  /// Frees blocks of the sizes that were used longest ago.
  void trim(size_t limit) noexcept {
    for (std::unique_lock lock(mutex_); use_.idle > limit; lock.lock()) {
      const auto age = [](const Bin& bin) { return bin.first != nullptr ? bin.last_used : UINT64_MAX; };
      Bin& bin = *std::min_element(bins_, std::end(bins_), [&](auto& a, auto& b) { return age(a) < age(b); });
      const size_t bytes = bin.bytes;
      void* block = pop(bin);
      budget_.note_given_back(bytes);
      lock.unlock();
      to_system(block, bytes);
    }
  }

  std::mutex mutex_;
  MemoryUse use_;
  size_t peak_ = 0;
  IdleBudget budget_{modest};
  uint64_t clock_ = 0;
  Bin bins_[SizeClass::count];
};

constinit BlockCache cache;

/// The child of a fork must not inherit the lock from a thread that it does not have.
void BlockCache::watch_forks() {
  constexpr auto unlock = [] { cache.mutex_.unlock(); };
  [[maybe_unused]] static const int watching = pthread_atfork([] { cache.mutex_.lock(); }, unlock, unlock);
}

[[noreturn]] void refuse(size_t bytes, Purpose purpose) {
  fail(ErrorKind::out_of_memory, "out of memory on cpu: ", Bytes{bytes}, " requested for ", purpose.dtype, " ",
       purpose.shape, ", with ", Bytes{cache.use().in_use}, " in use by tensors and ", Bytes{memory_limit()},
       " in all; use a smaller size or dtype, or free other tensors");
}

class HostStorage final : public Storage, public Recycled<HostStorage> {
 public:
  explicit HostStorage(size_t bytes) : Storage(nullptr, bytes, cpu) {}
  ~HostStorage() override {
    fusion::forget(*this);
    unlist_address();  // The list finds it by its address.
    HostStorage::release_memory();
  }

  bool has_movable_memory() const override { return true; }
  void provide_memory(Purpose purpose) override {
    fusion::take_memory(bytes(), [&] { take_block(purpose); });
  }
  void take_block(Purpose purpose) {
    if (data() == nullptr && (bytes() <= modest || bytes() <= memory_limit())) set_data(cache.take(SizeClass(bytes())));
    if (data() == nullptr) refuse(bytes(), purpose);
  }
  void release_memory() noexcept override {
    if (data() != nullptr) cache.give_back(data(), SizeClass(bytes()));
    set_data(nullptr);
  }
  void swap_memory(Storage& other) noexcept override { swap_data(other); }
};

}  // namespace

Ref<Storage> allocate(size_t bytes, Purpose purpose) {
  try {
    auto* storage = new HostStorage(bytes);
    Ref<Storage> owner(storage);
    storage->take_block(purpose);
    return owner;
  } catch (const std::bad_alloc&) {
    refuse(bytes, purpose);
  }
}

Ref<Storage> allocate_later(size_t bytes) { return Ref<Storage>(new HostStorage(bytes)); }

MemoryUse memory_use() { return cache.use(); }

bool has_spare_memory(size_t bytes) { return cache.use().in_use + bytes <= memory_limit() / 4; }

}  // namespace wick::detail::host

void wick::detail::release_idle_host_memory() {
  host::cache.release_idle();
#ifdef __GLIBC__
  malloc_trim(0);  // For the blocks that are too small to have pages of their own.
#endif
}
