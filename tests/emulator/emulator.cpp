// Runs a grid one block at a time, and a block one warp at a time.
//
// A fiber runs one thread after another, as a plain loop, until one stops at a barrier; that thread keeps the fiber and
// the next takes another. A warp runs as far ahead of the others as its barriers allow, and every other block runs its
// threads backwards, so that a missing barrier gives wrong results.

#include "tests/emulator/emulator.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "tests/emulator/device.h"
#include "tests/emulator/fiber.h"

#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::emulated {

Running running;

namespace {

using test::Fiber;

constexpr uint32_t thread_limit = 1024;
constexpr uint32_t shared_limit = 48 << 10;

enum class Stop { end, warp_barrier, block_barrier };

struct Scheduler {
  std::mutex mutex;
  const Kernel* kernel = nullptr;
  alignas(16) std::byte arguments[4096];

  // Threads are counted by turn, which is their index unless the block runs backwards.
  bool backwards = false;
  uint32_t next_turn = 0, end_turn = 0;  ///< The running warp's threads that have not started.
  Stop stop = Stop::end;                 ///< Why the last fiber yielded.
  Fiber* stopped[thread_limit] = {};
  std::vector<Fiber*> idle;

  bool any_raised = false, any_result = false;
  /// Rounds alternate, so that a thread can offer its next value before all have taken its last.
  uint32_t round = 0;
  std::byte offered[2][warp_size][shuffle_limit];

  uint32_t thread_of(uint32_t turn) const { return backwards ? running.grid.threads - 1 - turn : turn; }
  const Entry& entry() const { return *static_cast<const Entry*>(kernel->entry); }
};

/// Never destroyed, since static tensors may still queue work at exit.
Scheduler& scheduler() {
  static auto* instance = new Scheduler;
  return *instance;
}

void stop_at(Stop stop) {
  scheduler().stop = stop;
  Fiber::yield();
}

[[noreturn]] void run_new_threads() {
  Scheduler& state = scheduler();
  for (;;) {
    while (state.next_turn < state.end_turn) {
      running.thread = state.thread_of(state.next_turn++);
      state.entry().run(state.arguments);
    }
    stop_at(Stop::end);
  }
}

/// Takes each thread of a warp to its next stop, which must be the same for all.
Stop step_warp(Scheduler& state, uint32_t first, bool start) {
  uint32_t waiting = 0;
  Stop stop = Stop::end;
  const auto resume = [&](Fiber* fiber) {
    fiber->resume();
    if (state.stop == Stop::end) return state.idle.push_back(fiber);
    if (waiting++ > 0 && stop != state.stop) refuse("a warp's threads are at different barriers");
    stop = state.stop;
    state.stopped[running.thread] = fiber;
  };

  state.end_turn = first + warp_size;
  state.next_turn = start ? first : state.end_turn;
  while (state.next_turn < state.end_turn) {
    if (state.idle.empty()) state.idle.push_back(new Fiber(run_new_threads));
    Fiber* fiber = state.idle.back();
    state.idle.pop_back();
    resume(fiber);
  }
  for (uint32_t turn = first; !start && turn < state.end_turn; ++turn) {
    running.thread = state.thread_of(turn);
    resume(state.stopped[running.thread]);
  }
  if (waiting % warp_size != 0) refuse("only part of a warp reached a barrier or shuffle");
  ++state.round;
  return stop;
}

void run_block(Scheduler& state) {
  for (bool start = true;; start = false) {
    uint32_t waiting = 0;
    for (uint32_t first = 0; first < running.grid.threads; first += warp_size) {
      Stop stop = step_warp(state, first, start);
      while (stop == Stop::warp_barrier) stop = step_warp(state, first, false);
      if (stop == Stop::block_barrier) waiting += warp_size;
    }
    if (waiting == 0) return;
    if (waiting != running.grid.threads) refuse("only part of a block reached a barrier");
    state.any_result = state.any_raised;
    state.any_raised = false;
  }
}

void check(const Grid& grid, const Entry& entry) {
  if (grid.blocks_x == 0 || grid.blocks_x > INT32_MAX || grid.blocks_y == 0 || grid.blocks_y > 65535) {
    refuse("a bad number of blocks");
  }
  if (grid.threads == 0 || grid.threads % warp_size != 0 || grid.threads > entry.max_threads)
    refuse("a bad number of threads");
  if (grid.shared_bytes > std::max(shared_limit, scheduler().kernel->shared_limit)) refuse("too much shared memory");
}

void run_grid(const Kernel& kernel, const Grid& grid, const void* arguments) {
  Scheduler& state = scheduler();
  const std::lock_guard lock(state.mutex);
  state.kernel = &kernel;
  check(grid, state.entry());
  std::memcpy(state.arguments, arguments, state.entry().argument_bytes);
  std::vector<std::byte> shared(grid.shared_bytes);
  running.grid = grid;
  running.dynamic_shared = shared.data();
  for (running.block_y = 0; running.block_y < grid.blocks_y; ++running.block_y) {
    for (running.block_x = 0; running.block_x < grid.blocks_x; ++running.block_x) {
      ++running.block_serial;
      state.backwards = (running.block_x + running.block_y) % 2 == 1;
      if (!shared.empty()) std::memset(shared.data(), poison, shared.size());
      run_block(state);
    }
  }
}

}  // namespace

void refuse(const char* what) {
  std::fprintf(stderr, "emulated kernel %s, block (%u, %u), thread %u: %s\n", scheduler().kernel->name, running.block_x,
               running.block_y, running.thread, what);
  std::abort();
}

bool barrier_any(bool flag) {
  scheduler().any_raised |= flag;
  stop_at(Stop::block_barrier);
  return scheduler().any_result;
}

void warp_barrier() { stop_at(Stop::warp_barrier); }

Offers exchange_bytes(const void* value, size_t bytes) {
  auto& offered = scheduler().offered[scheduler().round % 2];
  std::memcpy(offered[running.thread % warp_size], value, bytes);
  warp_barrier();
  return offered;
}

void shuffle_bytes(void* value, size_t bytes, uint32_t distance) {
  if (distance >= warp_size) refuse("a shuffle beyond the warp");
  const Offers offered = exchange_bytes(value, bytes);
  std::memcpy(value, offered[(running.thread % warp_size) ^ distance], bytes);
}

uint32_t lanes_with_byte(uint32_t byte) {
  const auto own = static_cast<std::byte>(byte);
  const Offers offered = exchange_bytes(&own, 1);
  uint32_t same = 0;
  for (int lane = 0; lane < warp_size; ++lane) same |= uint32_t{offered[lane][0] == own} << lane;
  return same;
}

}  // namespace wick::kernels::emulated

namespace wick::test {

const kernels::KernelLibrary& emulated_kernels() { return kernels::emulated::library(); }

void emulate(const kernels::Kernel& kernel, const kernels::Grid& grid, const void* arguments) {
  kernels::emulated::run_grid(kernel, grid, arguments);
}

}  // namespace wick::test
