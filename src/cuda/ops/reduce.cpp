// The families that combine elements along a dimension.

#include <bit>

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

void run_row_scan(Launch& launch, const View& out, const View& in) {
  const int64_t rows = in.shape[0], length = in.shape[1], tiles = divide_up(length, kernels::scan_tile);
  const auto wanted =
      static_cast<uint64_t>(std::min<int64_t>(divide_up(length, kernels::scan_items), kernels::block_size));
  kernels::RowScanArguments arguments{};
  arguments.out = out.data;
  arguments.in = in.data;
  arguments.rows = rows;
  arguments.length = length;
  arguments.tiles = kernels::Divisor<uint32_t>::of(tiles);
  arguments.lanes.count_log2 = std::bit_width(wanted - 1);
  const Grid grid = grid_for(rows * tiles * arguments.lanes.count());
  if (tiles > 1) {
    const int64_t words = (rows * tiles + 1) * 2;
    arguments.sums = static_cast<kernels::TileSum*>(launch.scratch(words * sizeof(int64_t)));
    arguments.counter = reinterpret_cast<uint32_t*>(arguments.sums + rows * tiles);
    launch.run(launch.kernels().fill(), grid_for(words / 2),
               kernels::FillArguments{reinterpret_cast<std::byte*>(arguments.sums), words * sizeof(int64_t), 0});
  }
  launch.run(launch.kernels().row_scan(in.dtype), grid, arguments);
}

/// A long scan down columns takes three steps: the total of each segment, a scan of those in place, and the segments'
/// own scans.
void run_scan(Launch& launch, DType dtype, const Shape& shape, void* out, const void* in) {
  const int64_t segment = plan_scan_segment(shape, launch.limits());
  const Shape totals_shape{shape[0], divide_up(shape[1], segment), shape[2]};
  const int64_t jobs = totals_shape[0] * totals_shape[1] * totals_shape[2];
  kernels::ScanArguments arguments{};
  arguments.in = in;
  arguments.jobs = jobs;
  arguments.length = shape[1];
  arguments.segment_length = segment;
  arguments.inner = kernels::Divisor<uint64_t>::of(shape[2]);
  arguments.segments = kernels::Divisor<uint64_t>::of(totals_shape[1]);

  const Kernel& kernel = launch.kernels().scan(dtype);
  if (totals_shape[1] > 1) {
    const DType totals_dtype = is_floating_point(dtype) ? float64 : int64;
    arguments.totals = launch.scratch(jobs * element_size(totals_dtype));
    launch.run(kernel, grid_for(jobs), arguments);
    run_scan(launch, totals_dtype, totals_shape, arguments.totals, arguments.totals);
  }
  arguments.out = out;
  launch.run(kernel, grid_for(jobs), arguments);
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

void CudaBackend::scan(const View& out, const View& in) {
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  if (in.shape[2] == 1) return run_row_scan(launch, out, in);
  run_scan(launch, in.dtype, in.shape, out.data, in.data);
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
