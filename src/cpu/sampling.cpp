// Sampling images, suppressing boxes and aligning sequences. These follow computed addresses, so they have no vector
// kernels.

#include "src/backend/problems/sampling.h"

#include <algorithm>
#include <vector>

#include "src/core/parallel.h"
#include "src/cpu/cpu_backend.h"

namespace wick::detail::host {
namespace {

template <class Sampler>
void run_sampling_jobs(const kernels::SamplingTask& given, int64_t begin, int64_t end) {
  const kernels::SamplingTask task = given;  // The compiler knows that no store changes a copy.
  const kernels::SamplingJob& counts = task.counts;
  const int64_t line = begin / counts.column, plane = line / counts.row;
  kernels::SamplingJob job{plane / counts.inner, plane % counts.inner, line % counts.row, begin % counts.column};
  for (; begin < end; ++begin) {
    Sampler::run(task, job, [](auto* address, auto value) { *address += value; });
    if (++job.column < counts.column) continue;
    job.column = 0;
    if (++job.row < counts.row) continue;
    job.row = 0;
    if (++job.inner < counts.inner) continue;
    job.inner = 0;
    ++job.outer;
  }
}

template <class T>
void suppress_in_order(const kernels::SuppressionTask& task) {
  using Box = kernels::ScoredBox<T>;
  const auto threshold = static_cast<T>(task.threshold);
  std::vector<Box> kept;
  for (int64_t index = 0; index < task.count; ++index) {
    const Box box = Box::at(task, index);
    if (std::any_of(kept.begin(), kept.end(), [&](const Box& other) { return other.clashes_with(box, threshold); })) {
      task.kept[index] = 0;
    } else {
      kept.push_back(box);
    }
  }
}

}  // namespace

void CpuBackend::sample(const Sampling& problem) {
  wait_for(problem.out, {&problem.source, &problem.gradient, &problem.places, &problem.owners});
  const kernels::SamplingTask& task = problem.task;
  const auto run =
      kernels::with_sampler(task, problem.out.dtype, []<class Sampler>() { return &run_sampling_jobs<Sampler>; });
  constexpr int64_t jobs_per_task = costly_grain / 8;  // A job moves about that many elements.
  parallel_for(task.counts.outer * task.counts.inner * task.pixels(), round_up(jobs_per_task, task.run_length()),
               [&](int64_t begin, int64_t end) { run(task, begin, end); });
}

void CpuBackend::suppress(const Suppression& problem) {
  wait_for(problem.kept, {&problem.boxes, &problem.classes});
  problem.boxes.dtype == float64 ? suppress_in_order<double>(problem.task) : suppress_in_order<float>(problem.task);
}

void CpuBackend::align(const Alignment& problem) {
  wait_for(problem.losses, {&problem.emissions, &problem.labels, &problem.input_lengths, &problem.target_lengths});
  const kernels::AlignmentTask& task = problem.task;
  const DType dtype = problem.losses.dtype;
  const int64_t walks_per_task = items_per_task(costly_grain, (task.steps + 1) * task.states);
  parallel_for(task.directions() * task.batch, walks_per_task, [&](int64_t begin, int64_t end) {
    const Temporary rows(2 * task.states, dtype);
    for (int64_t walk = begin; walk < end; ++walk) {
      const auto walk_with = [&](auto* typed_rows) {
        kernels::walk_alignments(task, walk % task.batch, walk >= task.batch, typed_rows, 0, 1, [] {});
      };
      dtype == float64 ? walk_with(rows.data<double>()) : walk_with(rows.data<float>());
    }
  });
}

}  // namespace wick::detail::host
