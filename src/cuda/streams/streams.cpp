// Users' streams and events, over the queues.

#include <wick/gpu.h>

#include "src/core/check.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/runtime.h"
#include "src/cuda/streams/host_wait.h"
#include "src/fusion/pending.h"

namespace wick {

struct detail::TimedEvent {
  explicit TimedEvent(Queue& queue) : work{&queue, queue.close_epoch()}, handle(context().take_timed_event()) {}
  ~TimedEvent() { context().return_timed_event(handle); }
  TimedEvent(const TimedEvent&) = delete;
  TimedEvent& operator=(const TimedEvent&) = delete;

  Context& context() const { return work.queue->context(); }

  Use work;  ///< What comes before it.
  EventHandle handle;
};

std::optional<std::shared_ptr<detail::Queue>> detail::CudaBackend::keep_for_later(Queue& queue) {
  if (!queue.can_defer()) return std::nullopt;
  return queue.context().lease_of(queue);
}

namespace gpu {
namespace {

using namespace detail;

/// For queues that the context owns.
std::shared_ptr<Queue> unowned(Queue& queue) { return {std::shared_ptr<Queue>(), &queue}; }

template <class T>
T& named_by(const std::shared_ptr<T>& handle) {
  WICK_CHECK(handle != nullptr, value, "the stream or event was moved from; assign it anew first");
  return *handle;
}

Uses work_so_far(Queue& queue) {
  fusion::evaluate_all();
  Uses uses;
  uses.push_back({&queue, queue.now()});
  return uses;
}

}  // namespace

Stream::Stream(Device device) {
  const Call call("Stream");
  queue_ = Runtime::get().context(device).lease_queue();
}

Stream Stream::from_native(CUstream_st* stream, Device device) {
  const Call call("Stream::from_native");
  HostStream host{stream != nullptr ? stream : legacy_stream};
  if (host.native == per_thread_stream) host.thread = std::this_thread::get_id();
  return Stream(Runtime::get().context(device).lease_queue_in(host));
}

Device Stream::device() const { return named_by(queue_).context().device(); }

CUstream_st* Stream::native(Place place) const {
  const Call call("Stream::native", place);
  fusion::evaluate_all();
  return static_cast<CUstream_st*>(named_by(queue_).stream().native);
}

bool Stream::ready(Place place) const {
  const Call call("Stream::ready", place);
  return are_ready(work_so_far(named_by(queue_)));
}

void Stream::synchronize(Place place) const {
  const Call call("Stream::synchronize", place);
  wait_on_host(work_so_far(named_by(queue_)));
  queue_->context().runtime().settle();
}

Event Stream::record(Place place) const {
  const Call call("Stream::record", place);
  named_by(queue_).context().refuse_if_forked();
  fusion::evaluate_all();
  auto event = std::make_shared<TimedEvent>(*queue_);
  queue_->context().driver().record(event->handle, queue_->stream());
  return Event(std::move(event));
}

void Stream::wait(const Event& event, Place place) const {
  const Call call("Stream::wait", place);
  named_by(queue_).context().refuse_if_forked();
  queue_->context().driver().wait(queue_->stream(), named_by(event.event_).handle);
}

Stream default_stream(Device device) {
  const Call call("default_stream");
  return Stream(unowned(Runtime::get().context(device).default_queue()));
}

Stream current_stream(Device device) {
  const Call call("current_stream");
  Queue& queue = Runtime::get().context(device).current_queue();
  std::shared_ptr<Queue> lease = queue.context().lease_of(queue);
  return Stream(lease != nullptr ? std::move(lease) : unowned(queue));
}

StreamGuard::StreamGuard(Stream stream)
    : stream_(std::move(stream)),
      previous_(std::exchange(thread_modes.streams[stream_.device().index()], stream_.queue_.get())) {}

StreamGuard::~StreamGuard() { thread_modes.streams[stream_.queue_->context().index()] = previous_; }

bool Event::ready() const {
  const Call call("Event::ready");
  const TimedEvent& event = named_by(event_);
  event.context().refuse_if_forked();
  if (!event.context().driver().is_done(event.handle)) return false;
  event.work.queue->note_done(event.work.epoch);
  return true;
}

void Event::synchronize(Place place) const {
  const Call call("Event::synchronize", place);
  const TimedEvent& event = named_by(event_);
  if (!ready()) {
    Uses before;
    before.push_back(event.work);
    host_wait([&] { return describe_unfinished(before); }, [&] { event.context().driver().synchronize(event.handle); });
    event.work.queue->note_done(event.work.epoch);
  }
  event.context().runtime().settle();
}

double Event::milliseconds_since(const Event& earlier, Place place) const {
  const Call call("Event::milliseconds_since", place);
  Context& context = named_by(event_).context();
  WICK_CHECK(&context == &named_by(earlier.event_).context(), device, "the events are on ", context.device(), " and ",
             earlier.event_->context().device(), ", whose clocks differ; record both on one GPU");
  earlier.synchronize();
  synchronize();
  return context.driver().milliseconds_between(earlier.event_->handle, event_->handle);
}

void synchronize(Device device, Place place) {
  const Call call("synchronize", place);
  Runtime& runtime = Runtime::get();
  fusion::evaluate_all();
  if (runtime.started(device) == nullptr) return;
  wait_on_host(runtime.context(device).all_work());
  runtime.settle();
}

}  // namespace gpu
}  // namespace wick
