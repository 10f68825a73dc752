// Sampling images, suppressing boxes and aligning sequences.

#include "kernels/cuda/sampling.h"

#include <wick/numerics.h>

#include "src/backend/problems/sampling.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {

void CudaBackend::sample(const Sampling& problem) {
  const kernels::SamplingTask& task = problem.task;
  Launch launch(problem.out.device());
  launch.writes(problem.out);
  for (const View* view : {&problem.source, &problem.gradient, &problem.places, &problem.owners}) launch.reads(*view);
  const int64_t jobs = task.counts.outer * task.counts.inner * task.pixels();
  const int64_t run_length = are_deterministic_algorithms_enabled() ? task.run_length() : 1;
  launch.run(launch.kernels().sampling().sample(task, problem.out.dtype), grid_for(jobs / run_length),
             kernels::SamplingArguments{.task = task,
                                        .jobs = static_cast<uint64_t>(jobs),
                                        .run_length = static_cast<uint64_t>(run_length),
                                        .inner = kernels::Divisor<uint64_t>::of(task.counts.inner),
                                        .rows = kernels::Divisor<uint64_t>::of(task.counts.row),
                                        .columns = kernels::Divisor<uint64_t>::of(task.counts.column)});
}

void CudaBackend::suppress(const Suppression& problem) {
  Launch launch(problem.kept.device());
  launch.writes(problem.kept);
  launch.reads(problem.boxes);
  launch.reads(problem.classes);
  const kernels::SamplingKernels& lookups = launch.kernels().sampling();
  const int64_t count = problem.task.count;
  const auto against_a_band = [](int64_t boxes) {
    kernels::Grid grid = grid_for(boxes);
    grid.blocks_y = kernels::suppression_words;
    return grid;
  };
  kernels::SuppressionArguments arguments{
      .task = problem.task,
      .clashes = static_cast<uint32_t*>(launch.scratch(count * kernels::suppression_words * sizeof(uint32_t))),
      .first = 0};
  launch.run(lookups.find_clashes(problem.boxes.dtype), against_a_band(count), arguments);
  for (; arguments.first < count; arguments.first += kernels::suppression_band) {
    launch.run(lookups.settle_band(), {.threads = kernels::suppression_band}, arguments);
    const int64_t later = count - arguments.first - kernels::suppression_band;
    if (later > 0) launch.run(lookups.drop_later(problem.boxes.dtype), against_a_band(later), arguments);
  }
}

void CudaBackend::align(const Alignment& problem) {
  const kernels::AlignmentTask& task = problem.task;
  Launch launch(problem.losses.device());
  launch.writes(problem.losses);
  launch.writes(problem.arrivals);
  for (const View* view : {&problem.emissions, &problem.labels, &problem.input_lengths, &problem.target_lengths})
    launch.reads(*view);
  constexpr size_t most_shared_bytes = 48 << 10;
  const size_t row_bytes = 2 * task.states * element_size(problem.losses.dtype);
  const bool is_shared = row_bytes <= most_shared_bytes;
  const int64_t warps = divide_up(std::min<int64_t>(task.states, kernels::alignment_threads), kernels::warp_size);
  launch.run(
      launch.kernels().sampling().align(problem.losses.dtype),
      {.blocks_x = static_cast<uint32_t>(task.batch),
       .blocks_y = static_cast<uint32_t>(task.directions()),
       .threads = static_cast<uint32_t>(warps * kernels::warp_size),
       .shared_bytes = is_shared ? static_cast<uint32_t>(row_bytes) : 0},
      kernels::AlignmentArguments{
          .task = task, .rows = is_shared ? nullptr : launch.scratch(task.directions() * task.batch * row_bytes)});
}

}  // namespace wick::detail
