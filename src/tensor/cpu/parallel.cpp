#include "src/tensor/cpu/parallel.h"

#include <atomic>
#include <cstdlib>

#include "src/tensor/check.h"
#include "src/tensor/thread_pool.h"

namespace wick {
namespace {

constexpr int max_threads = 1024;

constinit std::atomic<int> requested_threads{0};

int default_threads() {
  const int cores = std::min(detail::usable_cores(), max_threads);
  const char* text = std::getenv("WICK_NUM_THREADS");
  if (text == nullptr || *text == '\0') return cores;
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  if (*end == '\0' && count >= 1 && count <= max_threads) return static_cast<int>(count);
  detail::notice(detail::message("WICK_NUM_THREADS is \"", text, "\", not a whole number from 1 to ", max_threads,
                                 "; using ", cores));
  return cores;
}

}  // namespace

int num_threads() {
  if (const int count = requested_threads.load(std::memory_order_relaxed)) return count;
  static const int by_default = default_threads();
  return by_default;
}

void set_num_threads(int count) {
  const detail::Call call("set_num_threads");
  WICK_CHECK(count >= 1 && count <= max_threads, value, "the count must be from 1 to ", max_threads, ", not ", count);
  requested_threads.store(count, std::memory_order_relaxed);
}

void detail::host::share_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  static ThreadPool& pool = ThreadPool::create("wick-cpu");
  const int64_t ranges = ceil_div(count, grain);
  const auto threads = static_cast<int>(std::min<int64_t>(num_threads(), ranges));
  // The caller takes ranges from the front and the others from the back. Neighbouring ranges, and the same range in the
  // next op, then tend to stay in one core's cache.
  struct alignas(64) {
    std::atomic<int64_t> all{0}, from_back{0};
  } taken;
  pool.share(threads - 1, [&](bool is_caller) {
    for (int64_t from_front = 0; taken.all.fetch_add(1, std::memory_order_relaxed) < ranges;) {
      const int64_t range =
          is_caller ? from_front++ : ranges - 1 - taken.from_back.fetch_add(1, std::memory_order_relaxed);
      body(range * grain, std::min(count, (range + 1) * grain));
    }
  });
}

}  // namespace wick
