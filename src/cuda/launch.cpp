#include "src/cuda/launch.h"

#include "src/cuda/allocation.h"
#include "src/cuda/host_wait.h"
#include "src/cuda/profile/recording.h"
#include "src/cuda/runtime.h"
#include "src/tensor/check.h"

namespace wick::detail {
namespace {

template <class QueueWork>
void timed_if_profiling(Queue& queue, WorkKind kind, size_t bytes, const QueueWork& queue_work) {
  if (is_profiling()) return queue.context().stopwatch().time(queue, kind, bytes, queue_work);
  queue_work();
}

}  // namespace

Launch::Launch(Device device) : Launch(Runtime::get().context(device).current_queue()) {}

Launch::Launch(Queue& queue) : queue_(queue), context_(queue.context()) {}

Launch::~Launch() {
  for (const Operand& operand : operands_) TrackedStorage::of(*operand.storage).note(queue_, operand.access);
}

void Launch::uses(Storage* storage, Access access) {
  if (storage == nullptr) return;
  TrackedStorage::of(*storage).order(queue_, access);
  operands_.push_back({storage, access});
}

void Launch::run(const Kernel& kernel, const Grid& grid, const void* arguments, size_t bytes) {
  const uint64_t this_device = uint64_t{1} << context_.index();
  const std::atomic_ref loaded_on(kernel.loaded_on);
  if ((loaded_on.load(std::memory_order_acquire) & this_device) == 0) {
    host_wait("a kernel to load", [&] { driver().load(kernel, context_.index()); });
    loaded_on |= this_device;
  }
  timed_if_profiling(queue_, WorkKind::kernel, 0,
                     [&] { driver().launch(kernel, grid, arguments, bytes, queue_.stream()); });
}

void Launch::copy(void* to, const void* from, size_t bytes, Direction direction) {
  const WorkKind kind = direction == Direction::upload     ? WorkKind::upload
                        : direction == Direction::download ? WorkKind::download
                                                           : WorkKind::peer_copy;
  timed_if_profiling(queue_, kind, bytes, [&] { driver().copy(to, from, bytes, direction, queue_.stream()); });
}

void Launch::run_external(FunctionRef<void(StreamHandle)> queue_work) {
  driver().activate(context_.index());
  timed_if_profiling(queue_, WorkKind::kernel, 0, [&] { queue_work(queue_.stream()); });
}

void* Launch::scratch(size_t bytes) {
  return scratch_.push_back(allocate_on_queue(queue_, bytes, {Shape{bytes}, uint8}))->data();
}

uint32_t* Launch::counters() { return queue_.counters(); }

kernels::IndexFault* Launch::index_fault() {
  Storage& slot = context_.runtime().index_faults().slot();
  uses(&slot, Access::read);  // As a read, so that it does not order this thread's streams after each other.
  return reinterpret_cast<kernels::IndexFault*>(slot.data());
}

const DeviceLimits& Launch::limits() const { return context_.limits(); }
const KernelLibrary& Launch::kernels() const { return driver().kernels(); }
Driver& Launch::driver() const { return context_.driver(); }
int Launch::device_index() const { return context_.index(); }

}  // namespace wick::detail
