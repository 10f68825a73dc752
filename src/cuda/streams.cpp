// Users' streams and events, over the queues.

#include <wick/gpu.h>

#include "src/cuda/graph.h"
#include "src/cuda/host_wait.h"
#include "src/cuda/runtime.h"
#include "src/tensor/check.h"

namespace wick {

struct detail::TimedEvent {
  explicit TimedEvent(Queue& queue) : work{&queue, queue.close_epoch()}, handle(context().take_timed_event()) {}
  ~TimedEvent() { context().return_timed_event(handle); }
  TimedEvent(const TimedEvent&) = delete;
  TimedEvent& operator=(const TimedEvent&) = delete;

  Context& context() const { return work.queue->context(); }

  /// An event of a captured step is only an edge of its graph.
  void check_capture(uint64_t allowed) const {
    WICK_CHECK(capture == 0 || capture == allowed, capture,
               "the event was recorded in a captured step, where it only orders streams; record one outside the step");
  }

  Use work;  ///< What comes before it. In a captured step, the epoch is a branch's.
  EventHandle handle;
  uint64_t capture = capture_serial;
};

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

CUstream_st* Stream::native() const {
  const Call call("Stream::native");
  CudaGraph* graph = CudaGraph::recording();
  Queue& queue = named_by(queue_);
  return static_cast<CUstream_st*>((graph != nullptr ? graph->branch(queue).stream() : queue.stream()).native);
}

bool Stream::ready() const {
  const Call call("Stream::ready");
  refuse_under_capture("ask how far the GPU has come");
  return are_done(work_so_far(named_by(queue_)));
}

void Stream::synchronize(Place place) const {
  const Call call("Stream::synchronize", place);
  refuse_under_capture("wait for the GPU");
  wait_on_host(work_so_far(named_by(queue_)));
  queue_->context().runtime().settle();
}

Event Stream::record() const {
  const Call call("Stream::record");
  named_by(queue_).context().refuse_if_forked();
  auto event = std::make_shared<TimedEvent>(*queue_);
  if (CudaGraph* graph = CudaGraph::recording()) {
    event->work.epoch = graph->branch(*queue_).record(event->handle);
  } else {
    queue_->context().driver().record(event->handle, queue_->stream());
  }
  return Event(std::move(event));
}

void Stream::wait(const Event& event) const {
  const Call call("Stream::wait");
  named_by(queue_).context().refuse_if_forked();
  const TimedEvent& awaited = named_by(event.event_);
  awaited.check_capture(capture_serial);
  CudaGraph* graph = CudaGraph::recording();
  if (graph != nullptr && awaited.capture != 0) {
    return graph->branch(*queue_).wait(awaited.handle, graph->branch(*awaited.work.queue), awaited.work.epoch);
  }
  // A graph waits for an older event as a whole, and just once.
  const Queue& waiter = graph != nullptr ? graph->origin() : *queue_;
  waiter.context().driver().wait(waiter.stream(), awaited.handle);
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
      previous_(std::exchange(guarded_queue[stream_.device().index()], stream_.queue_.get())) {}

StreamGuard::~StreamGuard() { guarded_queue[stream_.queue_->context().index()] = previous_; }

bool Event::ready() const {
  const Call call("Event::ready");
  const TimedEvent& event = named_by(event_);
  refuse_under_capture("ask how far the GPU has come");
  event.check_capture(0);
  event.context().refuse_if_forked();
  if (!event.context().driver().is_done(event.handle)) return false;
  event.work.queue->note_done(event.work.epoch);
  return true;
}

void Event::synchronize(Place place) const {
  const Call call("Event::synchronize", place);
  refuse_under_capture("wait for the GPU");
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
  if (runtime.started(device) == nullptr) return;
  refuse_under_capture("wait for the GPU");
  wait_on_host(runtime.context(device).all_work());
  runtime.settle();
}

}  // namespace gpu
}  // namespace wick
