// Resizing by a filter.

#include "kernels/cuda/resample.h"

#include "src/backend/problems/resampling.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {

void CudaBackend::resample(const Resampling& problem) {
  const View &out = problem.out, &in = problem.in;
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);

  const auto rows = static_cast<uint64_t>(problem.axis.rows()),
             width = static_cast<uint64_t>(problem.axis.widest_row());
  const kernels::ResampleArguments arguments{
      .out = out.data,
      .in = in.data,
      .spans = static_cast<kernels::Interval*>(launch.scratch(rows * sizeof(kernels::Interval))),
      .weights = launch.scratch(rows * width * (out.dtype == float64 ? sizeof(double) : sizeof(float))),
      .axis = problem.axis,
      .width = width,
      .count = static_cast<uint64_t>(out.numel()),
      .length = static_cast<uint64_t>(in.shape[1]),
      .rows = kernels::Divisor<uint64_t>::of(rows),
      .inner = kernels::Divisor<uint64_t>::of(out.shape[2])};
  const kernels::ResampleKernels& lookups = launch.kernels().resample();
  launch.run(lookups.weigh(out.dtype), grid_for(problem.axis.rows()), arguments);
  launch.run(lookups.mix(out.dtype), grid_for(out.numel()), arguments);
}

}  // namespace wick::detail
