// Scans. Rows take one pass, and columns take three if they are too few to fill the GPU.

#include <algorithm>
#include <bit>

#include "kernels/cuda/reduce.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/sort.h"
#include "src/cuda/plans/plans.h"

namespace wick::detail {
namespace {

void run_row_scan(Launch& launch, const Kernel& kernel, const Shape& shape, const kernels::ScanArrays& arrays) {
  const int64_t rows = shape[0], length = shape[1], tiles = divide_up(length, kernels::scan_tile);
  const auto wanted =
      static_cast<uint64_t>(std::min<int64_t>(divide_up(length, kernels::scan_items), kernels::block_size));
  kernels::RowScanArguments arguments{};
  arguments.arrays = arrays;
  arguments.rows = rows;
  arguments.length = length;
  arguments.tiles = kernels::Divisor<uint32_t>::of(tiles);
  arguments.lanes.count_log2 = std::bit_width(wanted - 1);
  const Grid grid = grid_for(rows * tiles * arguments.lanes.count());
  if (tiles > 1) {
    const int64_t words = rows * tiles * kernels::scan_total_bytes / 4;
    arguments.totals = static_cast<uint64_t*>(zeroed_scratch(launch, (words + 1) * sizeof(uint64_t)));
    arguments.counter = reinterpret_cast<uint32_t*>(arguments.totals + words);
  }
  launch.run(kernel, grid, arguments);
}

/// A long scan down columns takes three steps: the total of each segment, a scan of those in place, and the segments'
/// own scans.
void run_column_scan(Launch& launch, const Kernel& kernel, const Shape& shape, const kernels::ScanArrays& arrays,
                     bool scans_totals = false) {
  const int64_t segment = plan_scan_segment(shape, launch.limits());
  const Shape totals_shape{shape[0], divide_up(shape[1], segment), shape[2]};
  const int64_t jobs = product(totals_shape);
  kernels::ScanArguments arguments{};
  arguments.arrays = arrays;
  arguments.jobs = jobs;
  arguments.length = shape[1];
  arguments.segment_length = segment;
  arguments.inner = kernels::Divisor<uint64_t>::of(shape[2]);
  arguments.segments = kernels::Divisor<uint64_t>::of(totals_shape[1]);
  arguments.scans_totals = scans_totals;

  if (totals_shape[1] > 1) {
    arguments.totals = launch.scratch(jobs * kernels::scan_total_bytes);
    arguments.arrays.out = nullptr;
    launch.run(kernel, grid_for(jobs), arguments);
    arguments.arrays.in = arguments.arrays.out = arguments.totals;
    run_column_scan(launch, kernel, totals_shape, arguments.arrays, /*scans_totals=*/true);
    arguments.arrays = arrays;
  }
  launch.run(kernel, grid_for(jobs), arguments);
}

}  // namespace

void CudaBackend::scan(const View& out, const View& in, ScanOp op, bool reversed) {
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  const auto start_of = [&](const View& view) {
    return static_cast<std::byte*>(view.data) + (reversed ? (view.numel() - 1) * element_size(view.dtype) : 0);
  };
  const kernels::ScanArrays arrays{.out = start_of(out),
                                   .in = start_of(in),
                                   .rule = kernels::KeyRule::of(in.dtype, /*descending=*/op == ScanOp::argmin),
                                   .direction = reversed ? -1 : 1,
                                   .dtype = in.dtype};
  if (in.shape[2] == 1) return run_row_scan(launch, launch.kernels().row_scan(op, in.dtype), in.shape, arrays);
  run_column_scan(launch, launch.kernels().scan(op, in.dtype), in.shape, arrays);
}

}  // namespace wick::detail
