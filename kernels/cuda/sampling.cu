// Sampling images, suppressing boxes and aligning sequences.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/sampling.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A thread takes a run of jobs, which is a single one unless sums must repeat.
template <class Sampler>
struct Sample {
  using Arguments = SamplingArguments;
  static constexpr const char* name = Sampler::name;
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t first = global_thread() * args.run_length, end = lesser(first + args.run_length, args.jobs);
    WICK_NO_UNROLL
    for (uint64_t index = first; index < end; ++index) {
      const uint64_t line = args.columns.divide(index), plane = args.rows.divide(line),
                     outer = args.inner.divide(plane);
      const SamplingJob job{static_cast<int64_t>(outer), static_cast<int64_t>(plane - outer * args.inner.value),
                            static_cast<int64_t>(line - plane * args.rows.value),
                            static_cast<int64_t>(index - line * args.columns.value)};
      Sampler::run(args.task, job, [](auto* address, auto value) { atomic_add(address, value); });
    }
  }
};

const Kernel& sample_kernel(const SamplingTask& task, DType dtype) {
  return *with_sampler(task, dtype, []<class Sampler>() { return &kernel<Sample<Sampler>>(); });
}

// Whether a box is kept depends on all earlier ones. So the boxes are settled one band after another, and the boxes
// that a band keeps then drop those of all later bands at once. That needs a word of memory for each box and each 32 of
// its own band, where comparing all pairs first would need the square of the count.

/// A thread compares one box with the 32 of its band that the y block names.
template <class T>
struct FindClashes {
  using Arguments = SuppressionArguments;
  static constexpr const char* name = "nms_clashes";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const SuppressionTask& task = args.task;
    const auto index = static_cast<int64_t>(global_thread());
    if (index >= task.count) return;
    const auto box = ScoredBox<T>::at(task, index);
    const int64_t first = index - index % suppression_band + block_y() * warp_size;
    uint32_t clashes = 0;
    WICK_NO_UNROLL
    for (int bit = 0; bit < warp_size && first + bit < index; ++bit) {
      if (ScoredBox<T>::at(task, first + bit).clashes_with(box, static_cast<T>(task.threshold))) clashes |= 1u << bit;
    }
    args.clashes[block_y() * task.count + index] = clashes;
  }
};

/// One block, with a thread for each box. In each round, a box is kept unless it clashes with one that the last round
/// kept. The first n boxes are right after n rounds, and as a rule all are after a few.
struct SettleBand {
  using Arguments = SuppressionArguments;
  static constexpr const char* name = "nms_settle";
  static constexpr int max_threads = suppression_band;

  WICK_DEVICE static void run(const Arguments& args) {
    const SuppressionTask& task = args.task;
    const int64_t index = args.first + thread_index();
    const bool is_candidate = index < task.count && task.kept[index] != 0;
    uint32_t clashes[suppression_words];
    WICK_UNROLL
    for (int word = 0; word < suppression_words; ++word)
      clashes[word] = is_candidate ? args.clashes[word * task.count + index] : 0;

    uint32_t* kept = shared_array<uint32_t, suppression_words>();
    bool is_kept = is_candidate, was_kept = false;
    do {
      const uint32_t of_warp = ballot(is_kept);
      if (thread_index() % warp_size == 0) kept[thread_index() / warp_size] = of_warp;
      barrier();
      uint32_t droppers = 0;
      WICK_UNROLL
      for (int word = 0; word < suppression_words; ++word) droppers |= clashes[word] & kept[word];
      was_kept = is_kept;
      is_kept = is_candidate && droppers == 0;
    } while (barrier_any(is_kept != was_kept));
    if (is_candidate && !is_kept) task.kept[index] = 0;
  }
};

/// A thread compares one box after the band with the 32 of the band that the y block names.
template <class T>
struct DropLater {
  using Arguments = SuppressionArguments;
  static constexpr const char* name = "nms_drop";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const SuppressionTask& task = args.task;
    const int64_t index = args.first + suppression_band + static_cast<int64_t>(global_thread());
    const int64_t first = args.first + block_y() * warp_size;
    const uint32_t kept = ballot(task.kept[first + thread_index() % warp_size] != 0);
    if (index >= task.count || task.kept[index] == 0) return;
    const auto box = ScoredBox<T>::at(task, index);
    bool is_dropped = false;
    WICK_NO_UNROLL
    for (int bit = 0; bit < warp_size && !is_dropped; ++bit) {
      if ((kept >> bit & 1) != 0)
        is_dropped = ScoredBox<T>::at(task, first + bit).clashes_with(box, static_cast<T>(task.threshold));
    }
    if (is_dropped) task.kept[index] = 0;
  }
};

/// An x block walks one sequence, and the y block says in which direction.
template <class T>
struct Align {
  using Arguments = AlignmentArguments;
  static constexpr const char* name = "ctc_loss";
  static constexpr int max_threads = alignment_threads;

  WICK_DEVICE static void run(const Arguments& args) {
    const int64_t block = int64_t{block_y()} * blocks_x() + block_x();
    T* rows = args.rows != nullptr ? static_cast<T*>(args.rows) + block * 2 * args.task.states
                                   : static_cast<T*>(dynamic_shared());
    walk_alignments(args.task, block_x(), block_y() == 1, rows, static_cast<int32_t>(thread_index()),
                    static_cast<int32_t>(thread_count()), [] { barrier(); });
  }
};

template <template <class> class Body>
const Kernel& lookup(DType dtype) {
  return dtype == float64 ? kernel<Body<double>>() : kernel<Body<float>>();
}

}  // namespace

const SamplingKernels& sampling_kernels() {
  static constexpr SamplingKernels lookups{.sample = sample_kernel,
                                           .find_clashes = lookup<FindClashes>,
                                           .settle_band = kernel<SettleBand>,
                                           .drop_later = lookup<DropLater>,
                                           .align = lookup<Align>};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
