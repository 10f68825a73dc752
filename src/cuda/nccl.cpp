#include "src/cuda/nccl.h"

#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>

#include "src/cuda/host_wait.h"
#include "src/cuda/launch.h"
#include "src/cuda/runtime.h"
#include "src/tensor/check.h"

namespace wick::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

const nccl::Api& api() {
  static const nccl::Api functions;
  return functions;
}

std::string describe(nccl::Status status) {
  return message("NCCL reports \"", api().GetErrorString(status), "\" (NCCL_DEBUG=WARN shows more)");
}

void check(nccl::Status status) { WICK_CHECK(status == nccl::success, distributed, describe(status)); }

size_t bytes_of(const View& view) { return view.numel() * element_size(view.dtype); }

}  // namespace

struct Communicator::Shared {
  Context* context = nullptr;
  void* ring = nullptr;
  double timeout = 0;
  bool has_peers = false;
  bool is_in_a_graph = false;
  std::atomic<bool> is_in_a_call{false};
  std::timed_mutex in_use;  ///< Held during a call on `ring`.

  std::mutex mutex;  ///< Guards what follows.
  std::condition_variable changed;
  Clock::time_point last_work = {};
  std::string problem;
  bool is_closing = false;

  template <class Queue>
  void queue(const View& out, const View& in, const Queue& queue_work) {
    Launch launch(context->device());
    launch.reads(in);
    launch.writes(out);
    is_in_a_graph |= capture_serial != 0;
    const std::lock_guard use(in_use);
    {
      const std::lock_guard lock(mutex);
      WICK_CHECK(problem.empty(), distributed, problem);
      last_work = Clock::now();
    }
    launch.run_external([&](StreamHandle stream) {
      is_in_a_call = true;
      const nccl::Status status = queue_work(stream.native);
      is_in_a_call = false;
      check(status);
    });
  }

  /// Returns when there is a problem, or when the communicator closes.
  void watch() {
    // Aborting goes back to this thread's GPU afterwards, and would so start GPU 0.
    context->driver().activate(context->index());
    constexpr auto tick = 100ms;
    std::optional<Uses> watched;
    Clock::time_point since = Clock::now();
    std::unique_lock lock(mutex);
    while (!changed.wait_for(lock, tick, [&] { return is_closing || !problem.empty(); })) {
      // Work is queued some time after it is announced, so the GPU is watched for a little longer.
      const bool expects_work = last_work + 1s > since;
      // A first call of its kind connects to the peers, and so waits for them on the host.
      const bool is_stuck_in_a_call = has_peers && is_in_a_call && Clock::now() - last_work > Seconds(timeout);
      lock.unlock();
      std::string found;
      if (!watched && expects_work) {
        since = Clock::now();
        watched = context->all_work();
      }
      nccl::Status status = nccl::success;
      if (api().CommGetAsyncError(ring, &status) == nccl::success && status != nccl::success &&
          status != nccl::in_progress) {
        found = describe(status);
      } else if (is_stuck_in_a_call) {
        found = message("NCCL's connections timed out after ", timeout, " s");
      } else if (watched && are_done(*watched)) {
        watched.reset();
      } else if (watched && Clock::now() - since > Seconds(timeout)) {
        found = message("the GPU's work timed out after ", timeout, " s");
      }
      if (!found.empty()) notice(found + ", so the collectives are aborted, and what they computed is undefined");
      lock.lock();
      if (problem.empty()) problem = found;
    }
  }

  void watch_and_abort() noexcept {
    try {
      watch();
    } catch (const std::exception& error) {
      const std::lock_guard lock(mutex);
      problem = error.what();
    }
    if (const std::lock_guard lock(mutex); problem.empty()) return;
    // A call that does not return is waiting for a lost rank too, and aborting ends it.
    const std::unique_lock use(in_use, 1s);
    api().CommAbort(ring);
  }
};

Communicator::Id Communicator::make_id() {
  Id id{};
  check(api().GetUniqueId(&id));
  return id;
}

Communicator::Communicator(Device device, const Id& id, int rank, int size, double timeout_seconds)
    : shared_(std::make_shared<Shared>()) {
  Shared& own = *shared_;
  own.context = &Runtime::get().context(device);
  own.timeout = timeout_seconds;
  own.has_peers = size > 1;
  // NCCL can wait for good, as behind a firewall, so it does that on a thread which can be left behind.
  std::packaged_task<nccl::Status()> join([shared = shared_, id, rank, size] {
    shared->context->driver().activate(shared->context->index());
    return api().CommInitRank(&shared->ring, size, id, rank);
  });
  std::future<nccl::Status> status = join.get_future();
  host_wait("NCCL to connect the GPUs", [&] {
    std::thread(std::move(join)).detach();
    const auto is_late = [&] { return status.wait_for(Seconds(timeout_seconds)) != std::future_status::ready; };
    WICK_CHECK(!own.has_peers || !is_late(), distributed, "NCCL has not connected the GPUs after ", timeout_seconds,
               " s; NCCL_DEBUG=INFO shows how far it came, and NCCL_SOCKET_IFNAME chooses the network");
    check(status.get());
  });
  watcher_ = std::thread([shared = shared_] { shared->watch_and_abort(); });
}

// NCCL's own ending waits until no graph uses the ring. The graphs may outlive this, so such a ring is left to the
// exit.
Communicator::~Communicator() {
  std::unique_lock lock(shared_->mutex);
  shared_->is_closing = true;
  const bool is_aborted = !shared_->problem.empty();
  lock.unlock();
  shared_->changed.notify_all();
  if (is_aborted && shared_->is_in_a_graph) {
    watcher_.detach();
    return;
  }
  watcher_.join();
  if (shared_->problem.empty() && !shared_->is_in_a_graph) api().CommDestroy(shared_->ring);
}

void Communicator::all_reduce(const View& data, Op op) {
  shared_->queue(data, data, [&](void* stream) {
    return api().AllReduce(data.data, data.data, data.numel(), nccl::type_of(data.dtype), op, shared_->ring, stream);
  });
}

void Communicator::broadcast(const View& data, int source) {
  shared_->queue(data, data, [&](void* stream) {
    return api().Broadcast(data.data, data.data, bytes_of(data), nccl::Type::uint8, source, shared_->ring, stream);
  });
}

void Communicator::all_gather(const View& all, const View& own) {
  shared_->queue(all, own, [&](void* stream) {
    return api().AllGather(own.data, all.data, bytes_of(own), nccl::Type::uint8, shared_->ring, stream);
  });
}

void Communicator::reduce_scatter(const View& own, const View& all, Op op) {
  shared_->queue(own, all, [&](void* stream) {
    return api().ReduceScatter(all.data, own.data, own.numel(), nccl::type_of(own.dtype), op, shared_->ring, stream);
  });
}

void Communicator::expect_work() {
  const std::lock_guard lock(shared_->mutex);
  shared_->last_work = Clock::now();
}

std::string Communicator::problem() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->problem;
}

void Communicator::abort(const std::string& problem) {
  const std::lock_guard lock(shared_->mutex);
  if (shared_->problem.empty()) shared_->problem = problem;
  shared_->changed.notify_all();
}

}  // namespace wick::detail
