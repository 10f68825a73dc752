// The families that combine elements along a dimension.

#include "kernels/element.h"
#include "src/backend/temporary.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/plans.h"

namespace wick::detail {
namespace {

void run_total(Launch& launch, const Grid& grid, bool mean, const View& out, const View& in) {
  kernels::TotalArguments arguments{};
  arguments.out = static_cast<float*>(out.data);
  arguments.in = static_cast<const float*>(in.data);
  arguments.count = in.numel();
  arguments.scale = mean ? 1 / static_cast<float>(power_above(in.numel())) : 1;
  arguments.divisor = kernels::SumDivisor::of(mean ? static_cast<double>(arguments.count) * arguments.scale : 1);
  if (grid.blocks_x > 1) {
    arguments.partials = static_cast<kernels::FloatSum*>(launch.scratch(grid.blocks_x * sizeof(kernels::FloatSum)));
    arguments.counter = launch.counters();
  }
  launch.run(launch.kernels().total(), grid, arguments);
}

/// Forward if there is no `gradient`.
void run_softmax(const View& out, const View& in, const View& gradient, bool log) {
  const RowPlan plan = plan_rows(in.shape, in.dtype, {in.data, out.data, gradient.data}, gradient ? 2 : 1);
  const kernels::SoftmaxArguments arguments{.out = out.data,
                                            .in = in.data,
                                            .gradient = gradient.data,
                                            .jobs = static_cast<uint64_t>(in.shape[0] * in.shape[2]),
                                            .length = static_cast<uint64_t>(in.shape[1]),
                                            .inner = kernels::Divisor<uint64_t>::of(in.shape[2]),
                                            .lanes = plan.lanes,
                                            .log = log};
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  launch.reads(gradient);
  const auto lookup = gradient ? launch.kernels().softmax_backward : launch.kernels().softmax;
  launch.run(lookup(in.dtype, plan.variant), plan.grid, arguments);
}

void run_cross_entropy(const View& out, const View& gradient, const CrossEntropy& problem, bool backward) {
  const View& logits = problem.logits;
  // Each way is one pass, so many long rows need not fit in registers, and small blocks hide each other's waits.
  const int most_threads = logits.shape[0] >= 1024 ? kernels::block_size : kernels::row_block_limit;
  const RowPlan plan = plan_rows({logits.shape[0], logits.shape[1], 1}, logits.dtype,
                                 {logits.data, backward ? out.data : nullptr}, 1, /*ragged=*/true, most_threads);
  kernels::CrossEntropyArguments arguments{};
  arguments.out = out.data;
  arguments.logits = logits.data;
  arguments.labels = static_cast<const int64_t*>(problem.labels.data);
  arguments.weight = problem.weight.data;
  arguments.saved = problem.saved.data;
  arguments.gradient = gradient.data;
  arguments.rows = logits.shape[0];
  arguments.classes = logits.shape[1];
  arguments.ignore_index = problem.ignore_index;
  arguments.lanes = plan.lanes;
  arguments.reduce = problem.reduce;
  arguments.mean = problem.mean;
  const View& like_loss = backward ? gradient : out;
  arguments.float32_loss = like_loss.dtype == float32;

  Launch launch(out.device());
  launch.writes(out);
  for (const View* view : {&logits, &problem.labels, &problem.weight, &gradient}) launch.reads(*view);
  launch.uses(problem.saved.storage, backward ? Access::read : Access::write);
  if (backward) {
    return launch.run(launch.kernels().cross_entropy_backward(logits.dtype, plan.variant), plan.grid, arguments);
  }
  arguments.fault = launch.index_fault();
  arguments.op = reported_name("cross_entropy");
  if (problem.reduce && plan.grid.blocks_x > 1) {
    arguments.partials = launch.scratch(plan.grid.blocks_x * sizeof(kernels::LossTotals<double>));
    arguments.counter = launch.counters();
  }
  launch.run(launch.kernels().cross_entropy(logits.dtype, plan.variant), plan.grid, arguments);
}

}  // namespace

kernels::ReduceArguments ReducePlan::bound(Launch& launch, const View& in) const {
  kernels::ReduceArguments result = arguments;
  result.in = in.data;
  if (partial_bytes > 0) {
    result.partials = launch.scratch(partial_bytes);
    result.counters = launch.counters();
  }
  return result;
}

void CudaBackend::reduce(ReduceOp op, const View& out, const View& in) {
  if (kernels::is_short_integer(in.dtype)) {
    const Temporary wide = Temporary::converted(in, int32);
    if (out.dtype == int64) return reduce(op, out, wide.view());
    const Temporary results(out.shape, int32, out.device());
    reduce(op, results.view(), wide.view());
    return copy(out, results.view());
  }
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  if (const auto grid = plan_total(op, out, in, launch.limits())) {
    return run_total(launch, *grid, op == ReduceOp::mean, out, in);
  }

  const ReducePlan plan = plan_reduce(op, out, in, launch.limits());
  kernels::ReduceArguments arguments = plan.bound(launch, in);
  arguments.out = out.data;
  const KernelLibrary& library = launch.kernels();
  const bool sums = op == ReduceOp::sum || op == ReduceOp::mean;
  const auto lookup = sums ? library.sum : op == ReduceOp::prod ? library.product : library.extreme;
  launch.run(lookup(in.dtype, plan.variant), plan.grid, arguments);
}

void CudaBackend::softmax(const View& out, const View& in, bool log) { run_softmax(out, in, {}, log); }

void CudaBackend::softmax_backward(const View& out, const View& gradient, const View& result, bool log) {
  run_softmax(out, result, gradient, log);
}

void CudaBackend::cross_entropy(const View& loss, const CrossEntropy& problem) {
  run_cross_entropy(loss, {}, problem, /*backward=*/false);
}

void CudaBackend::cross_entropy_backward(const View& out, const View& gradient, const CrossEntropy& problem) {
  run_cross_entropy(out, gradient, problem, /*backward=*/true);
}

}  // namespace wick::detail
