// The route that each copy between devices takes.

#include <algorithm>
#include <cstring>

#include "src/backend/backend.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/memory/allocation.h"
#include "src/cuda/runtime.h"
#include "src/cuda/transfer/small_copy.h"
#include "src/cuda/transfer/staging.h"

namespace wick::detail {
namespace {

// Up to these sizes, crossing to a copy queue and back costs more than the copy, so it goes beside the kernels.
constexpr size_t inline_upload_limit = Driver::inline_limit;
constexpr size_t inline_download_limit = size_t{64} << 10;
// From this size, a copy is long enough to get marks of its own, so that nothing waits for it needlessly.
constexpr size_t long_copy = size_t{64} << 10;
// Few enough for a module to fit in a fragmented GPU, and many enough to keep the bus full.
constexpr size_t group_limit = size_t{256} << 20;

Context& context_of(const Region& region) { return Runtime::get().context(region.storage->device()); }

Queue& staging_queue(Context& context, size_t bytes) {
  return bytes <= inline_upload_limit ? context.current_queue() : context.upload_queue();
}

/// Runs `queue_copy` in a launch on `queue`. A long copy is fenced off from its neighbours.
void on_queue(Queue& queue, size_t bytes, FunctionRef<void(Launch&)> queue_copy) {
  if (bytes >= long_copy) queue.mark_short_copies();
  {
    Launch launch(queue);
    queue_copy(launch);
  }
  bytes >= long_copy ? queue.mark(queue.now()) : queue.note_short_copy();
}

void copy_directly(Queue& queue, const Region& to, const Region& from, Direction direction) {
  on_queue(queue, to.bytes, [&](Launch& launch) {
    launch.uses(from.storage, Access::read);
    launch.uses(to.storage, Access::write);
    launch.copy(to.data, from.data, to.bytes, direction);
  });
}

void download_by_kernel(Queue& queue, const Region& to, const Region& from) {
  TrackedStorage& target = TrackedStorage::of(*to.storage);
  uint32_t* landed = to.bytes <= flagged_copy_limit ? target.cleared_flag() : nullptr;
  on_queue(queue, to.bytes, [&](Launch& launch) {
    launch.uses(from.storage, Access::read);
    launch.uses(to.storage, Access::write);
    copy_small(launch, to.data, from.data, to.bytes, landed);
  });
  target.expect_flag(landed);
}

void upload_inline(Queue& queue, const Region& to, Filler fill) {
  std::byte bytes[Driver::inline_limit];  // The user's own buffer might be pinned, and would then be read later.
  fill(0, bytes, to.bytes);
  Launch launch(queue);
  launch.uses(to.storage, Access::write);
  launch.copy(to.data, bytes, to.bytes, Direction::upload);
}

/// A short download goes behind the work that it has to wait for anyway. All others go on the download queue.
Queue& download_queue(const Region& from) {
  Context& context = context_of(from);
  if (from.bytes <= inline_download_limit) {
    const Uses writes = TrackedStorage::of(*from.storage).conflicts(Access::read);
    const Use* only = writes.end() - writes.begin() == 1 ? writes.begin() : nullptr;
    if (only != nullptr && only->queue == &context.current_queue() && !only->queue->is_marked(only->epoch)) {
      return *only->queue;
    }
  }
  return context.download_queue();
}

void upload_group(Queue& queue, std::span<const Region> sources, std::vector<Ref<Storage>>& landed) {
  std::vector<size_t> sizes, offsets;
  size_t next = 0;
  for (const Region& source : sources) {
    source.storage->wait(Access::read);
    sizes.push_back(source.bytes);
    offsets.push_back(std::exchange(next, next + BlockCache::rounded(source.bytes)));
  }
  const size_t total = offsets.back() + sizes.back();
  const std::vector<Ref<Storage>> storages = allocate_adjacent(queue, sizes);

  const auto gather = [&](size_t offset, std::byte* to, size_t bytes) {
    auto i = static_cast<size_t>(std::upper_bound(offsets.begin(), offsets.end(), offset) - offsets.begin() - 1);
    for (; i < sources.size() && offsets[i] < offset + bytes; ++i) {
      const size_t begin = std::max(offset, offsets[i]), end = std::min(offset + bytes, offsets[i] + sizes[i]);
      if (begin < end) copy_uncached(to + (begin - offset), sources[i].data + (begin - offsets[i]), end - begin);
    }
  };
  on_queue(queue, total, [&](Launch& launch) {
    for (const Ref<Storage>& storage : storages) launch.uses(storage.get(), Access::write);
    staged_upload(queue, storages.front()->data(), total, gather);
  });
  landed.insert(landed.end(), storages.begin(), storages.end());
}

}  // namespace

Ref<Storage> CudaBackend::allocate_for_transfer(Device to, const Storage* from, size_t bytes, Purpose purpose) {
  Runtime& runtime = Runtime::get();
  if (to.is_cuda()) {
    Context& context = runtime.context(to);
    const bool is_staged = from == nullptr || (from->device().is_cpu() && !from->is_pinned());
    return allocate_on_queue(is_staged ? staging_queue(context, bytes) : context.upload_queue(), bytes, purpose);
  }
  Ref<Storage> pinned = try_allocate_pinned(runtime.context(from->device()).runtime(), bytes);
  return pinned ? pinned : cpu_backend().allocate(cpu, bytes, purpose);
}

void CudaBackend::copy_across(const Region& to, const Region& from) {
  note_host_access(*from.storage, Access::read);
  if (to.storage->device().is_cpu()) {
    note_host_access(*to.storage, Access::write);
    Queue& queue = download_queue(from);
    if (!to.storage->is_pinned()) return staged_download(queue, to.data, from);
    TrackedStorage& target = TrackedStorage::of(*to.storage);
    const bool by_kernel =
        to.bytes <= small_copy_limit && target.is_mapped() && &queue == &queue.context().current_queue();
    by_kernel ? download_by_kernel(queue, to, from) : copy_directly(queue, to, from, Direction::download);
    target.note_download();
  } else if (from.storage->device().is_cuda()) {
    context_of(from).enable_peer_access(context_of(to).index());
    copy_directly(context_of(from).download_queue(), to, from, Direction::between_devices);
  } else if (from.storage->is_pinned()) {
    copy_directly(context_of(to).upload_queue(), to, from, Direction::upload);
  } else {
    upload_from(to,
                [&](size_t offset, std::byte* out, size_t bytes) { copy_uncached(out, from.data + offset, bytes); });
  }
}

void CudaBackend::upload_from(const Region& to, Filler fill) {
  Queue& queue = staging_queue(context_of(to), to.bytes);
  if (to.bytes <= inline_upload_limit) return upload_inline(queue, to, fill);
  on_queue(queue, to.bytes, [&](Launch& launch) {
    launch.uses(to.storage, Access::write);
    staged_upload(queue, to.data, to.bytes, fill);
  });
}

std::vector<Ref<Storage>> CudaBackend::upload_together(Device device, std::span<const Region> sources) {
  std::vector<Ref<Storage>> landed;
  while (!sources.empty()) {
    size_t count = 1;
    for (size_t bytes = sources[0].bytes; count < sources.size(); ++count) {
      bytes += sources[count].bytes;
      if (bytes > group_limit) break;
    }
    upload_group(Runtime::get().context(device).upload_queue(), sources.first(count), landed);
    sources = sources.subspan(count);
  }
  return landed;
}

}  // namespace wick::detail
