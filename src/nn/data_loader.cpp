// Workers claim batch numbers in order, and leave each batch, or the exception that took its place, in a ring that the
// loop empties in order. So nothing that the loop sees depends on the number of workers or on their timing.

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <numeric>
#include <system_error>
#include <thread>

#include <wick/autograd.h>
#include <wick/data.h>

#include "src/nn/batch_source.h"
#include "src/nn/checks.h"

namespace wick::detail {
namespace {

constexpr int max_workers = 1024;

/// SplitMix64. The standard library's shuffle and distributions differ between its implementations.
uint64_t next_random(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

std::vector<int64_t> sample_order(int64_t samples, const DataLoaderOptions& options, int64_t epoch) {
  std::vector<int64_t> order;
  try {
    order.resize(static_cast<size_t>(samples));
  } catch (const std::exception&) {
    throw Error(ErrorKind::out_of_memory,
                "DataLoader: no memory for the order of " + std::to_string(samples) + " samples, at 8 bytes each.");
  }
  std::iota(order.begin(), order.end(), int64_t{0});
  if (!options.shuffle) return order;
  // The seed is mixed before the epoch joins it, or seed 1's first epoch would be seed 0's second.
  uint64_t state = options.seed;
  state = next_random(state) + static_cast<uint64_t>(epoch);
  state = next_random(state);
  for (size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[next_random(state) % left]);
  return order;
}

const DataLoaderOptions& checked(const DataLoaderOptions& options) {
  const char* op = "DataLoader";
  check_option(options.batch_size >= 1, op, "batch_size", static_cast<double>(options.batch_size), "at least 1");
  check_option(options.num_workers >= 0 && options.num_workers <= max_workers, op, "num_workers", options.num_workers,
               "from 0 to 1024");
  check_option(options.prefetch_factor >= 1, op, "prefetch_factor", options.prefetch_factor, "at least 1");
  return options;
}

}  // namespace

class Epoch {
 public:
  Epoch(std::shared_ptr<const BatchSource> source, const DataLoaderOptions& options, int64_t epoch, int64_t batches)
      : source_(std::move(source)),
        options_(options),
        order_(sample_order(source_->samples(), options, epoch)),
        batches_(batches),
        window_(std::min(int64_t{options.num_workers} * options.prefetch_factor, batches)),
        ring_(static_cast<size_t>(window_)) {}

  ~Epoch() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    has_room_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  /// Not part of the constructor, so that the destructor joins the first workers if a later one cannot start.
  void start_workers() {
    try {
      for (int64_t i = 0; i < std::min<int64_t>(options_.num_workers, batches_); ++i) {
        workers_.emplace_back([this] { work(); });
      }
    } catch (const std::system_error& error) {
      throw Error(ErrorKind::out_of_memory, "DataLoader: cannot start " + std::to_string(options_.num_workers) +
                                                " workers (" + error.what() + "); lower num_workers.");
    }
  }

  /// The next batch; no fields once there are no more.
  std::vector<Tensor> next() {
    if (taken_ == batches_) return {};
    if (workers_.empty()) return make(taken_++);

    std::unique_lock lock(mutex_);
    Outcome& slot = ring_[taken_ % window_];
    has_batch_.wait(lock, [&] { return slot.is_done(); });
    Outcome outcome = std::exchange(slot, {});
    ++taken_;
    // Waking a thread costs the loop several microseconds, so let half of the ring empty first.
    const bool refill = claimed_ - taken_ <= window_ / 2;
    lock.unlock();
    if (refill) has_room_.notify_all();
    if (outcome.error) std::rethrow_exception(outcome.error);
    return std::move(outcome.fields);
  }

 private:
  struct Outcome {
    std::vector<Tensor> fields;
    std::exception_ptr error;

    bool is_done() const { return !fields.empty() || error; }
  };

  std::vector<Tensor> make(int64_t batch) const {
    const NoGrad no_grad;
    const auto rest = std::span(order_).subspan(static_cast<size_t>(batch * options_.batch_size));
    return source_->gather(rest.first(std::min(rest.size(), static_cast<size_t>(options_.batch_size))),
                           options_.device);
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_room_.wait(lock, [&] { return stopping_ || claimed_ == batches_ || claimed_ - taken_ < window_; });
      if (stopping_ || claimed_ == batches_) return;
      const int64_t batch = claimed_++;
      lock.unlock();
      Outcome outcome;
      try {
        outcome.fields = make(batch);
      } catch (...) {
        outcome.error = std::current_exception();
      }
      lock.lock();
      ring_[batch % window_] = std::move(outcome);
      if (batch == taken_) has_batch_.notify_one();
    }
  }

  const std::shared_ptr<const BatchSource> source_;
  const DataLoaderOptions options_;
  const std::vector<int64_t> order_;
  const int64_t batches_;
  const int64_t window_;  ///< The most batches that are claimed and not yet taken.
  std::vector<std::thread> workers_;

  std::mutex mutex_;  ///< Guards what follows. Only the loop's thread writes `taken_`.
  std::condition_variable has_room_, has_batch_;
  std::vector<Outcome> ring_;
  int64_t claimed_ = 0;
  int64_t taken_ = 0;
  bool stopping_ = false;
};

Loader::Loader(std::span<const Tensor> tensors, const DataLoaderOptions& options)
    : source_(rows_of(tensors)), options_(checked(options)) {}

Loader::Loader(int64_t samples, size_t fields, SampleReader read, const DataLoaderOptions& options)
    : source_(samples_of(samples, fields, std::move(read))), options_(checked(options)) {}

int64_t Loader::batches() const {
  const int64_t samples = source_->samples();
  const bool has_short_batch = !options_.drop_last && samples % options_.batch_size != 0;
  return samples / options_.batch_size + (has_short_batch ? 1 : 0);
}

std::shared_ptr<Epoch> Loader::start_epoch() {
  auto epoch = std::make_shared<Epoch>(source_, options_, epoch_++, batches());
  epoch->start_workers();
  return epoch;
}

bool Loader::next(Epoch& epoch, std::span<Tensor> fields) {
  for (Tensor& field : fields) field = Tensor();
  std::vector<Tensor> batch = epoch.next();
  std::move(batch.begin(), batch.end(), fields.begin());
  return !batch.empty();
}

}  // namespace wick::detail
