#include "src/cuda/graph/replay.h"

#include <algorithm>

#include "src/core/check.h"
#include "src/core/override.h"
#include "src/cuda/context.h"
#include "src/cuda/driver/device_scope.h"
#include "src/cuda/profile/recording.h"
#include "src/fusion/pending.h"

namespace wick::detail {
namespace {

// The first segment is short, so that an idle GPU starts soon. Each later one is longer, since the GPU is busy by then
// and every graph costs it a few microseconds. Cuts count from the step's start, so one early end does not move them.
constexpr int64_t first_cut = 16, cut_growth = 2, longest_segment = 256;

// A vendor's call leaves the graphs once its addresses have changed this often, never more than `calm_calls` apart.
constexpr int moves_to_leave = 4;
constexpr int64_t calm_calls = 16;
constexpr size_t remembered_movements = size_t{1} << 14;

std::string describe_end(const char* reason, bool is_own_thread) {
  const std::string place = place_text(thread_modes.call.place);
  const std::string call = thread_modes.call.name != nullptr ? message(thread_modes.call.name, "()") : "a call";
  std::string cause = message(call, place.empty() ? "" : " at ", place);
  if (!is_own_thread) return cause + " on another thread";
  if (reason == nullptr) return cause;
  return reason[0] == ',' ? cause + reason : reason;
}

void timed(Queue& queue, const char* op, FunctionRef<void()> queue_work) {
  if (!is_profiling()) return queue_work();
  const Call named(Call::Nested{}, op);
  queue.context().stopwatch().time(queue, WorkKind::kernel, 0, queue_work);
}

}  // namespace

void Replay::run(const std::function<void()>& step) {
  fusion::evaluate_all();  // Otherwise the step's first kernels would depend on what came before it.
  const Override is_current(thread_modes.captured_step, this);
  ++calls_;
  launches_ = 0;
  next_cut_ = first_cut;
  graphs_.begin_call();
  if (is_profiling()) Recording::add_to_all(StepLaunches{.place = place_text(place_), .calls = 1});

  std::exception_ptr failure;
  try {
    step();
    const Call call("captured step");
    fusion::evaluate_all();
  } catch (...) {
    failure = std::current_exception();
  }
  for (StepMemory& memory : memory_) memory.end_call();
  try {
    const Call call("captured step");
    end_segment(failure ? "an exception" : "the end of the step");
  } catch (const Error&) {
    if (!failure) failure = std::current_exception();
  }
  if (const std::exception_ptr lost = std::exchange(failed_launch_, nullptr); !failure) failure = lost;
  if (failure) std::rethrow_exception(failure);
}

void Replay::end_segment(const char* reason) {
  if (queue_ != nullptr) std::exchange(queue_, nullptr)->send_deferred(reason);
}

void Replay::make_way(const char* reason) {
  // The reason is worth telling even if it has ended nothing, since it is why this launch is a plain one.
  const bool ends_nothing = queue_ == nullptr;
  end_segment(reason);
  if (!is_profiling()) return;
  StepLaunches sent{.place = place_text(place_), .plain = 1};
  if (ends_nothing && reason != nullptr) sent.segment_ends = {{describe_end(reason, true), 1}};
  Recording::add_to_all(sent);
}

void Replay::add(Queue& queue, const Segment::Entry& entry, std::span<const std::byte> arguments,
                 std::span<const MemoryUse> uses, std::function<void(StreamHandle)> call) {
  if (queue_ != &queue) end_segment(", which is on another stream");
  queue_ = &queue;
  queue.defer(*this, [&] {
    if (segment_.entries().empty()) segment_start_ = launches_;
    segment_.add(entry, arguments, uses, std::move(call));
  });
  if (++launches_ < next_cut_) return;
  next_cut_ = std::min(next_cut_ * cut_growth, next_cut_ + longest_segment);
  end_segment("its length");
}

bool Replay::keeps_moving(uint64_t plan, std::span<void* const> addresses) {
  uint64_t digest = 0;
  for (const void* address : addresses) digest = hashed(digest, reinterpret_cast<uintptr_t>(address));
  if (movements_.size() >= remembered_movements) movements_.clear();
  Movement& movement = movements_[hashed(hashed(0, plan), launches_)];
  if (calls_ - movement.moved_in > calm_calls) movement.moves = 0;
  if (movement.addresses != digest) movement = {digest, calls_, std::min(movement.moves + 1, moves_to_leave + 1)};
  // Its first addresses count as a move too.
  const bool leaves = movement.moves > moves_to_leave;
  launches_ += leaves ? 1 : 0;
  return leaves;
}

StepMemory& Replay::memory(Queue& queue) {
  const auto found = std::ranges::find(memory_, &queue, [](const StepMemory& memory) { return &memory.queue(); });
  return found != memory_.end() ? *found : memory_.emplace_back(queue);
}

void Replay::send(Queue& queue, const char* reason) {
  struct Clearing {
    Segment& segment;
    ~Clearing() { segment.clear(); }
  } const clearing{segment_};
  const int patched = send_as_graph(queue);
  if (patched < 0) send_plainly(queue);
  if (!is_profiling()) return;

  const int64_t count = std::ssize(segment_.entries());
  StepLaunches sent{.place = place_text(place_),
                    .segment_ends = {{describe_end(reason, thread_modes.captured_step == this), 1}}};
  (patched < 0 ? sent.plain : sent.replayed) = count - std::max(patched, 0);
  sent.patched = std::max(patched, 0);
  Recording::add_to_all(sent);
}

int Replay::send_as_graph(Queue& queue) {
  try {
    SegmentGraph* graph = graphs_.find(queue.context(), segment_start_, segment_);
    if (graph == nullptr) return -1;
    const int patched = graph->patch(segment_);
    timed(queue, "captured step", [&] { graph->launch(queue.stream_as_it_is()); });
    return patched;
  } catch (const Error&) {
    // A graph needs memory that launches do not. If the GPU itself has failed, the launches say so.
    graphs_.drop_latest();
    return -1;
  }
}

void Replay::send_plainly(Queue& queue) {
  Driver& driver = queue.context().driver();
  const DeviceScope scope(driver, queue.context().index());
  // The ops have returned, so the others must run even if one cannot.
  std::exception_ptr failure;
  for (size_t position = 0; position < segment_.entries().size(); ++position) {
    const char* op = segment_.entries()[position].op;
    try {
      const Call named(Call::Nested{}, op);
      timed(queue, op, [&] { segment_.launch(position, driver, queue.stream_as_it_is()); });
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failed_launch_ = failure);
}

}  // namespace wick::detail
