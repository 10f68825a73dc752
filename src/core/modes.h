#pragma once

// The modes of one thread: all that changes what an op does without being one of its arguments. A guard such as
// `NoGrad` or `Autocast` sets a field, and puts the old value back when its scope ends. For example, an op records its
// gradient only if
//
//     thread_modes.grad_enabled
//
// A new thread starts with the defaults, whatever the thread that made it had.

#include <optional>

#include <wick/dtype.h>
#include <wick/error.h>

namespace WICK_API wick {
struct RngState;
namespace detail {
class Recomputation;
}  // namespace detail
}  // namespace wick

namespace wick::detail {

class Queue;
class Replay;
class SavedLinks;
struct LocalSeedCount;

inline constexpr int max_devices = 64;

struct CallSite {
  const char* name = nullptr;
  Place place;
};

/// The switches of <wick/numerics.h>.
struct Switches {
  bool allows_tf32 = false;
  bool allows_reduced_precision_reduction = false;
  bool is_deterministic = false;
};
Switches current_switches();

struct ThreadModes {
  CallSite call;  ///< The public call that the thread is in; see call.h.
  bool grad_enabled = true;
  std::optional<DType> autocast;  ///< The dtype of the innermost `Autocast`.
  bool allows_tf32 = false;  ///< An op that has widened 16-bit floats sets it, since TF32 loses none of their bits.
  Recomputation* recomputation = nullptr;  ///< The innermost `recompute`, in its first or its second run.
  SavedLinks* saved_links = nullptr;       ///< Set while a gradient function is being recorded.

  RngState* generator = nullptr;  ///< That of the innermost `LocalRng`; null for the one that all threads share.
  LocalSeedCount* seed_count = nullptr;

  bool is_evaluating = false;  ///< Whether the thread is computing a pending value.
  /// While it does: the switches as they were at that value's call. A `ComponentCall` sets them too.
  std::optional<Switches> switches;

  int holds = 0;           ///< How many storages it holds; see holds.h.
  bool is_paging = false;  ///< Whether it is inside a pager.

  int no_host_wait_guards = 0;
  bool is_waiting = false;           ///< Whether the thread is inside `host_wait`.
  Replay* captured_step = nullptr;   ///< The one whose lambda is running.
  bool in_parallel_branch = false;   ///< See `ParallelBranch`.
  Queue* streams[max_devices] = {};  ///< What a `StreamGuard` has chosen on each GPU; null for the default.
};

inline constinit thread_local ThreadModes thread_modes;

}  // namespace wick::detail
