// Gathering and scattering.

#include "src/cuda/launch.h"
#include "src/cuda/ops/cuda_backend.h"
#include "src/cuda/ops/plans.h"

namespace wick::detail {
namespace {

void run_indexed(Launch& launch, const Kernel& kernel, IndexPlan& plan, const View& listed, const View& indexed,
                 const View& index) {
  launch.reads(index);
  plan.arguments.listed = listed.data;
  plan.arguments.indexed = indexed.data;
  plan.arguments.index = static_cast<const int64_t*>(index.data);
  plan.arguments.fault = launch.index_fault();
  plan.arguments.op = reported_name(kernel.name);
  launch.run(kernel, plan.grid, plan.arguments);
}

}  // namespace

void CudaBackend::gather(const View& out, const View& in, int dim, const View& index) {
  IndexPlan plan = plan_index(out, in, dim, index, /*join=*/true);
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  run_indexed(launch, launch.kernels().gather(plan.item_bytes), plan, out, in, index);
}

void CudaBackend::scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index) {
  const bool assign = op == ScatterOp::assign;
  IndexPlan plan = plan_index(in, out, dim, index, /*join=*/assign);
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  const Kernel& kernel = assign ? launch.kernels().scatter(plan.item_bytes) : launch.kernels().scatter_add(in.dtype);
  run_indexed(launch, kernel, plan, in, out, index);
}

}  // namespace wick::detail
