#include "src/cuda/memory/allocation.h"

#include "src/backend/backend.h"
#include "src/core/check.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/graph/replay.h"
#include "src/cuda/runtime.h"
#include "src/fusion/pending.h"
#include "src/fusion/sweep.h"

namespace wick::detail {
namespace {

std::string holdings(const gpu::CacheStats& stats) {
  const std::string limit = stats.limit == SIZE_MAX ? "" : message(", under a limit of ", Bytes{stats.limit});
  const std::string captured =
      stats.captured == 0 ? "" : message(", and ", Bytes{stats.captured}, " for captured steps");
  return message("wick holds ", Bytes{stats.live}, " live and ", Bytes{stats.cached + stats.parked},
                 " cached between live blocks", captured, limit);
}

[[noreturn]] void fail_on_device(Context& context, size_t bytes, Purpose purpose) {
  const gpu::CacheStats stats = context.cache().stats();
  const DeviceMemory memory = context.driver().memory(context.index());
  const size_t others = memory.total - std::min(memory.total, memory.free + stats.reserved());
  fail(ErrorKind::out_of_memory, "out of memory on ", context.device(), ": ", purpose.dtype, purpose.shape, " needs ",
       Bytes{bytes}, ". ", holdings(stats), "; ", Bytes{memory.free}, " of ", Bytes{memory.total}, " is free, and ",
       Bytes{others}, " is held by other programs and the driver. Use a smaller batch or dtype, or drop tensors",
       stats.limit == SIZE_MAX ? "" : ", or raise gpu::set_memory_limit");
}

/// In a captured step, and given `life`, the step chooses the block.
BlockCache::Block* device_block(Queue& queue, size_t bytes, Purpose purpose, Ref<LifeSign>* life = nullptr) {
  if (bytes == 0) return nullptr;
  Context& context = queue.context();
  context.runtime().pending_deleters().run_finished();
  Replay* replay = Replay::current();
  BlockCache::Block* block = replay != nullptr && life != nullptr && &queue == &context.current_queue()
                                 ? replay->memory(queue).allocate(bytes, *life)
                                 : context.cache().allocate(bytes, &queue);
  if (block == nullptr) fail_on_device(context, bytes, purpose);
  return block;
}

Ref<Storage> device_storage(Queue& queue, BlockCache::Block* block, size_t bytes, Ref<LifeSign> life = {}) {
  Context& context = queue.context();
  auto* storage = new CachedStorage(context.runtime(), context.cache(), block, bytes, context.device());
  storage->life = std::move(life);
  storage->note(queue, Access::write);  // The block's last owner may still have work there.
  return Ref<Storage>(storage);
}

Ref<Storage> host_storage(Runtime& runtime, BlockCache& cache, size_t bytes) {
  BlockCache::Block* block = bytes == 0 ? nullptr : cache.allocate(bytes, nullptr);
  if (block == nullptr && bytes != 0) return {};
  return Ref<Storage>(new CachedStorage(runtime, cache, block, bytes, cpu));
}

}  // namespace

CachedStorage::~CachedStorage() {
  fusion::forget(*this);
  CachedStorage::release_memory();
}

void CachedStorage::provide_memory(Purpose purpose) {
  if (block_ != nullptr || bytes() == 0) return;
  Queue& queue = runtime().context(device()).current_queue();
  fusion::take_memory(bytes(), [&] { block_ = device_block(queue, bytes(), purpose, &life); });
  set_data(block_->data);
  note(queue, Access::write);  // The block's last owner may still have work there.
}

void CachedStorage::release_memory() noexcept {
  if (block_ == nullptr) return;
  if (!is_forked_child()) cache_.release(block_, conflicts(Access::write));
  block_ = nullptr;
  life = {};
  if (!is_listed()) set_data(nullptr);
}

void CachedStorage::swap_memory(Storage& other) noexcept {
  auto& twin = static_cast<CachedStorage&>(other);
  std::swap(block_, twin.block_);
  std::swap(life, twin.life);
  swap_with(twin);
}

Ref<Storage> CudaBackend::allocate_later(Device device, size_t bytes) {
  Context& context = Runtime::get().context(device);
  return Ref<Storage>(new CachedStorage(context.runtime(), context.cache(), nullptr, bytes, context.device()));
}

Ref<Storage> allocate_on_gpu(Device device, size_t bytes, Purpose purpose) {
  return allocate_on_queue(Runtime::get().context(device).current_queue(), bytes, purpose);
}

Ref<Storage> allocate_on_queue(Queue& queue, size_t bytes, Purpose purpose) {
  Ref<LifeSign> life;
  BlockCache::Block* block = device_block(queue, bytes, purpose, &life);
  return device_storage(queue, block, bytes, std::move(life));
}

std::vector<Ref<Storage>> allocate_adjacent(Queue& queue, std::span<const size_t> sizes) {
  size_t total = 0;
  for (const size_t bytes : sizes) total += BlockCache::rounded(bytes);
  std::vector<Ref<Storage>> storages;
  storages.reserve(sizes.size());
  BlockCache::Block* rest = device_block(queue, total, {Shape{total}, uint8});
  for (const size_t bytes : sizes) {
    BlockCache::Block* block = rest;
    if (storages.size() + 1 < sizes.size()) rest = queue.context().cache().split(block, bytes);
    storages.push_back(device_storage(queue, block, bytes));
  }
  return storages;
}

Ref<Storage> try_allocate_pinned(Runtime& runtime, size_t bytes) {
  return runtime.pinned().could_hold(bytes) ? host_storage(runtime, runtime.pinned(), bytes) : Ref<Storage>();
}

Ref<Storage> CudaBackend::allocate_pinned(size_t bytes, Purpose purpose) {
  Runtime& runtime = Runtime::get().any_context().runtime();
  Ref<Storage> storage = try_allocate_pinned(runtime, bytes);
  WICK_CHECK(storage, out_of_memory, "out of pinned memory: ", purpose.dtype, purpose.shape, " needs ", Bytes{bytes},
             ". ", holdings(runtime.pinned().stats()),
             ". Drop pinned and downloaded tensors, use pageable memory, or raise gpu::set_pinned_memory_limit");
  return storage;
}

Ref<Storage> allocate_staging(Runtime& runtime, size_t bytes) {
  Ref<Storage> storage = host_storage(runtime, runtime.staging(), bytes);
  if (!storage) {
    runtime.pinned().release_unused();
    storage = host_storage(runtime, runtime.staging(), bytes);
  }
  WICK_CHECK(storage, out_of_memory, "out of pinned memory: the driver could not pin ", Bytes{bytes},
             " to stage a copy in. For pinned tensors, ", holdings(runtime.pinned().stats()),
             ". Drop some, or free host memory");
  return storage;
}

}  // namespace wick::detail
