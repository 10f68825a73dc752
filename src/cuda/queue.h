#pragma once

// A stream, and what is known of its progress.
//
// A queue's work is divided into numbered epochs. Whoever queues work notes `now()` *afterwards*, which costs one load.
// Only when another queue or the host must follow that work is the epoch closed, and an event recorded: a mark. An
// epoch is closed *before* its event is recorded, so a mark covers all work noted under its number or a lower one,
// however threads interleave.
//
// A queue has a stream of its own, and may move to one of the host program's for a while. Each move makes the new
// stream wait for the old, so the queue's work stays in one order, and nothing refers to the host's stream afterwards.

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "src/cuda/driver.h"
#include "src/cuda/inline_vector.h"
#include "src/cuda/spin_lock.h"

namespace wick::detail {

class Context;
class Queue;

/// Some queued work: all of one queue's up to the end of an epoch.
struct Use {
  Queue* queue = nullptr;
  uint64_t epoch = 0;
};

using Uses = InlineVector<Use, 3>;

/// A stream of the host program's.
struct HostStream {
  void* native = nullptr;       ///< Null for none.
  std::thread::id thread = {};  ///< Whose it is, for `per_thread_stream`.

  bool operator==(const HostStream&) const = default;
};

/// Never destroyed, so a `Use` never dangles.
class Queue {
 public:
  Queue(Context& context, std::string name);

  Context& context() const { return context_; }
  StreamHandle stream() const { return host_.native == nullptr ? own_stream_ : stream_for(host_); }
  const std::string& name() const { return name_; }

  /// Goes on in `host`, or for none in its own stream. No one may be queueing work meanwhile.
  void move_to(HostStream host);

  uint64_t now() const { return epoch_.load(); }
  /// Starts a new epoch, and returns the one that all work so far is in.
  uint64_t close_epoch() { return epoch_.fetch_add(1); }

  /// Whether the epoch has been seen to end. Asks the driver nothing.
  bool is_known_done(uint64_t epoch) const { return done_.load(std::memory_order_acquire) >= epoch; }
  void note_done(uint64_t epoch);
  /// Asks the driver, and does not wait.
  bool is_done(uint64_t epoch);
  /// Waits on the host. The caller reports it; see `wait_on_host`.
  void synchronize(uint64_t epoch);

  /// Makes sure of a mark for `epoch`, so that following it later does not mean following what is queued in between.
  void mark(uint64_t epoch);
  bool is_marked(uint64_t epoch);
  /// Short copies get no mark of their own, but one for them all before a long copy is queued behind them.
  void note_short_copy() { short_copies_ = now(); }
  void mark_short_copies() { mark(short_copies_); }

  /// Makes later work on this queue start after `use`.
  void follow(Use use);
  /// The latest work of each other queue that this one follows.
  Uses followed();

  /// See `Launch::counters`.
  uint32_t* counters();

 private:
  struct Mark {
    uint64_t epoch;
    EventHandle event;
  };

  StreamHandle stream_for(HostStream host) const;

  // These need `mutex_`.
  const Mark* find_mark(uint64_t epoch);
  const Mark& add_mark();

  Context& context_;
  Driver& driver_;
  const StreamHandle own_stream_;
  std::string name_;
  std::atomic<uint64_t> epoch_{1};
  std::atomic<uint64_t> done_{0};
  std::atomic<uint64_t> short_copies_{0};
  std::atomic<uint32_t*> counters_{nullptr};

  std::mutex mutex_;
  std::deque<Mark> marks_;  ///< By rising epoch. Finished ones stay at the front until their events are reused.

  std::mutex host_mutex_;  ///< For `follow`, which cannot take `mutex_` while it holds another queue's.
  HostStream host_;        ///< Changes under both mutexes.

  SpinLock followed_lock_;
  Uses followed_;
};

enum class Certainty : uint8_t {
  may_be_done,  ///< It counts as a wait only if the work is still running.
  just_queued,  ///< It always counts, so that a guard or a profile does not depend on a race with the GPU.
};

/// Waits for `uses` as one reported wait. `reason` says why, where it is not simply that the caller needs the result.
void wait_on_host(const Uses& uses, Certainty certainty = Certainty::may_be_done, const char* reason = nullptr);

/// The same for a destructor or an exit: it neither throws nor heeds `NoHostWait`.
void wait_regardless(const Uses& uses) noexcept;

/// Whether all of them are done. Asks the driver, and does not wait.
bool are_done(const Uses& uses);

}  // namespace wick::detail
