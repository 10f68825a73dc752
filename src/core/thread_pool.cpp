#include "src/core/thread_pool.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "src/core/denormals.h"

namespace wick::detail {
namespace {

// Long enough to bridge the gap between two ops or two copies of a loop, since waking a thread takes about 50 µs.
constexpr std::chrono::microseconds spin_time{300};

std::atomic<unsigned> fork_count{0};

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

int cgroup_quota() {
  long quota = 0, period = 0;
  if (std::FILE* file = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    if (std::fscanf(file, "%ld %ld", &quota, &period) != 2) quota = 0;
    std::fclose(file);
  }
  return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : INT_MAX;
}

}  // namespace

int usable_cores() {
  static const int cores = [] {
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    const int count = known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
    return std::clamp(count, 1, cgroup_quota());
  }();
  return cores;
}

void stay_loaded() {
  Dl_info self;
  if (dladdr(&fork_count, &self) != 0) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

ThreadPool& ThreadPool::create(const char* name) {
  static const int watching = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
  (void)watching;
  return *new ThreadPool(name);
}

void ThreadPool::share(int helpers, FunctionRef<void(bool)> body) {
  // A fork in the middle of another thread's job leaves `busy_` set, so that child works alone.
  if (helpers <= 0 || busy_.exchange(true, std::memory_order_acquire)) return body(true);
  if (forks_ != fork_count) {
    forks_ = fork_count;
    threads_ = inside_ = sleepers_ = 0;
  }

  body_ = &body;
  wanted_ = helpers;
  ++job_;
  if (sleepers_ > 0) futex(job_, FUTEX_WAKE_PRIVATE, INT_MAX);
  if (threads_ < helpers) start_threads(helpers);

  std::exception_ptr error;
  try {
    body(true);
  } catch (...) {
    error = std::current_exception();
  }

  wanted_ = 0;
  for (int spins = 0; inside_ > 0; ++spins) spins < 4096 ? spin_pause() : std::this_thread::yield();
  if (failed_.exchange(false)) {
    if (!error) error = error_;
    error_ = nullptr;
  }
  busy_.store(false, std::memory_order_release);
  if (error) std::rethrow_exception(error);
}

void ThreadPool::start_threads(int count) {
  stay_loaded();
  // The user's signal handlers should run on the user's threads.
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  try {
    for (; threads_ < count; ++threads_) std::thread(&ThreadPool::serve, this, threads_).detach();
  } catch (const std::exception&) {
    // The system has no more threads to give, and the work gets done by those that there are.
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void ThreadPool::serve(int index) {
  pthread_setname_np(pthread_self(), name_);
  while (true) {
    const uint32_t job = job_;
    help(index);
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    for (int spins = 1; job_.load(std::memory_order_relaxed) == job; ++spins) {
      spin_pause();
      if (spins % 64 != 0) continue;
      if (std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
        continue;
      }
      ++sleepers_;
      futex(job_, FUTEX_WAIT_PRIVATE, job);
      --sleepers_;
    }
  }
}

void ThreadPool::help(int index) {
  if (index >= wanted_) return;
  ++inside_;
  // Asked again from inside: either the caller sees this thread and waits, or this thread sees the closed door.
  if (index < wanted_) {
    try {
      const DenormalScope mode;
      (*body_)(false);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }
  --inside_;
}

}  // namespace wick::detail
