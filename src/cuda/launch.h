#pragma once

// How an op queues its work on a GPU.
//
//     Launch launch(device);
//     launch.reads(input);
//     launch.writes(out);
//     launch.run(kernel, grid, arguments);
//
// Name every operand before you run a kernel. That is how the kernel is ordered after conflicting work on other
// streams.

#include <functional>
#include <optional>
#include <type_traits>

#include "src/backend/backend.h"
#include "src/core/function_ref.h"
#include "src/core/inline_vector.h"
#include "src/cuda/driver/driver.h"
#include "src/cuda/graph/segment.h"
#include "src/cuda/streams/pending_checks.h"

namespace wick::detail {

class Context;
class Queue;
class Replay;
enum class WorkKind : uint8_t;

/// Work for a vendor's library, which a captured step may send later or put into a graph.
struct VendorCall {
  const char* library;
  uint64_t plan;  ///< From `new_plan_number`. With the addresses, it settles all that the call does.
  std::span<void* const> addresses;
};

uint64_t new_plan_number();

/// One op's work on this thread's current stream. Name the operands first, which orders the stream after whatever
/// they conflict with elsewhere; then run kernels. The destructor notes the use in each operand's storage.
/// In a captured step the kernels are deferred; see graph/replay.h.
class Launch {
 public:
  explicit Launch(Device device);
  explicit Launch(Queue& queue);
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  /// A null storage, as of an operand left out, is ignored.
  void uses(Storage* storage, Access access);
  void reads(const View& view) { uses(view.storage, Access::read); }
  void writes(const View& view) { uses(view.storage, Access::write); }
  /// For a result that is computed from only some of the operands, and so depends only on their `checks`.
  void writes_from(const View& view, const PendingChecks& checks);

  template <class Arguments>
  void run(const Kernel& kernel, const Grid& grid, const Arguments& arguments) {
    static_assert(std::is_trivially_copyable_v<Arguments> && sizeof(Arguments) <= 4096, "Pascal's limit");
#if __has_builtin(__builtin_clear_padding)
    if (can_defer_) {
      Arguments tidied = arguments;  // Or stray bytes between the fields would look like a change, and cost a patch.
      __builtin_clear_padding(&tidied);
      return run(kernel, grid, &tidied, sizeof tidied);
    }
#endif
    run(kernel, grid, &arguments, sizeof arguments);
  }
  /// As `run`. `plan` is the same for every kernel that computes this formula.
  void run_formula(const Kernel& kernel, const Grid& grid, std::span<const std::byte> arguments, uint64_t plan) {
    run(kernel, grid, arguments.data(), arguments.size(), plan);
  }
  /// Queues a copy, between device and pinned memory or two devices.
  void copy(void* to, const void* from, size_t bytes, Direction direction);
  /// Queues work by other means than `run`, at once, with the device current and the profile kept.
  void run_external(FunctionRef<void(StreamHandle)> queue_work);
  /// The same for work that may be deferred, so `queue_work` must own all that it refers to. It throws if
  /// the library fails.
  template <class Work>
  void run_vendor(const VendorCall& call, const Work& queue_work) {
    will_defer(call) ? defer(call, queue_work) : run_at_once(call, queue_work);
  }

  /// Runs a step that only a first use needs, such as loading a kernel, with the device current and as a wait for
  /// `cause`. The driver and the libraries take memory that the cache may be holding idle, so a step that runs out of
  /// it runs again once the cache has let go.
  void prepare(const char* cause, FunctionRef<void()> step) const;
  /// For a failure that `library` does not explain: throws if the GPU has faulted or is full.
  void check_gpu(const char* library) const;

  /// Uninitialised device memory, aligned to 256 bytes, that lasts for this op's kernels.
  void* scratch(size_t bytes);

  /// `counter_count` device words that are 0 when a kernel starts and that it must leave at 0. They let the last block
  /// to finish combine the others' results, with no second launch.
  uint32_t* counters();
  static constexpr int counter_count = 4096;

  /// Where kernels report bad input. The error goes with all that this launch writes; it is `error` if that is given,
  /// and else describes a bad index.
  kernels::IndexFault* index_fault(std::optional<Error> error = {});

  const DeviceLimits& limits() const;
  const KernelLibrary& kernels() const;
  Driver& driver() const;
  int device_index() const;

 private:
  struct Operand {
    Storage* storage;
    Access access;
    bool has_own_checks = false;
  };

  void run(const Kernel& kernel, const Grid& grid, const void* arguments, size_t bytes, uint64_t plan = 0);
  void submit(WorkKind kind, size_t bytes, FunctionRef<void(StreamHandle)> queue_work);
  bool will_defer(const VendorCall& call);
  void defer(const VendorCall& call, std::function<void(StreamHandle)> queue_work);
  void defer(Segment::Entry entry, std::span<const std::byte> arguments, std::function<void(StreamHandle)> call);
  void run_at_once(const VendorCall& call, FunctionRef<void(StreamHandle)> queue_work);
  void forbid_deferring(const char* reason);

  Queue& queue_;
  Context& context_;
  Replay* replay_;  ///< Null outside a captured step.
  bool can_defer_;
  const char* why_not_deferred_ = nullptr;
  InlineVector<Operand, 8> operands_;
  InlineVector<Ref<Storage>, 2> scratch_;
  PendingChecks checks_;
};

}  // namespace wick::detail
