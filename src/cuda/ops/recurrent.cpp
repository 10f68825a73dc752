// Recurrent cells.

#include "src/backend/problems/recurrent.h"

#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {

void CudaBackend::recur(const RecurrentStep& problem) {
  const View& first = problem.written[0];
  Launch launch(first.device());
  for (const View& view : problem.written) launch.writes(view);
  for (const View& view : problem.read) launch.reads(view);
  launch.run(launch.kernels().cell(first.dtype), grid_for(problem.cell.batch * problem.cell.hidden), problem.cell);
}

}  // namespace wick::detail
