// The launches that select a rank, search sorted lists, count into bins and move marked elements.

#include <algorithm>
#include <bit>

#include "kernels/cuda/sort.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/sort.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

/// Blocks that take all of the GPU's thread slots.
int64_t resident_blocks(const Launch& launch) {
  const DeviceLimits& limits = launch.limits();
  return int64_t{limits.multiprocessors} * std::max(1, limits.threads_per_multiprocessor / kernels::block_size);
}

}  // namespace

void solve_on_gpu(const RankSelection& problem) {
  const View& in = problem.in;
  const int64_t rows = in.shape[0], length = in.shape[1];
  Launch launch(in.device());
  launch.writes(problem.positions);
  launch.reads(in);

  // Sharing a row costs a launch for each digit, so it is only for a few long ones. A span counts in 31 bits.
  constexpr int64_t shortest_span = 1 << 14, longest_span = 1 << 30;
  const int64_t to_fill_gpu = std::min<int64_t>(resident_blocks(launch), Launch::counter_count) / rows;
  const int64_t wanted = std::max(divide_up(length, longest_span), std::min(to_fill_gpu, length / shortest_span));
  kernels::RankArguments args{};
  args.positions = static_cast<int64_t*>(problem.positions.data);
  args.in = in.data;
  args.rule = kernels::KeyRule::of(in.dtype, /*descending=*/false);
  args.length = length;
  args.rank = problem.rank;
  args.span_length = divide_up(length, wanted);
  args.spans = divide_up(length, args.span_length);
  args.item_bytes = element_size(in.dtype);
  args.shift = static_cast<int32_t>(8 * args.item_bytes) - kernels::digit_bits;
  args.nan_wins = problem.nan_wins;
  const Kernel& kernel = launch.kernels().sort().select_rank(args.item_bytes);
  const Grid grid = grid_for(rows * args.spans * kernels::block_size);
  if (args.spans == 1) return launch.run(kernel, grid, args);

  args.totals = static_cast<kernels::RankTotals*>(zeroed_scratch(launch, rows * sizeof(kernels::RankTotals)));
  args.counters = launch.counters();
  for (; args.shift >= 0; args.shift -= kernels::digit_bits) launch.run(kernel, grid, args);
}

void solve_on_gpu(const SortedSearch& problem) {
  Launch launch(problem.values.device());
  launch.writes(problem.places);
  launch.reads(problem.values);
  launch.reads(problem.sorted);
  const int64_t count = problem.values.numel();
  launch.run(launch.kernels().sort().search_sorted(problem.values.dtype),
             grid_for(divide_up(count, kernels::search_batch)),
             kernels::SearchArguments{.places = static_cast<int64_t*>(problem.places.data),
                                      .values = problem.values.data,
                                      .sorted = problem.sorted.data,
                                      .count = static_cast<uint64_t>(count),
                                      .length = problem.sorted.shape[1],
                                      .values_per_list = kernels::Divisor<uint64_t>::of(problem.values.shape[1]),
                                      .right = problem.right});
}

void solve_on_gpu(const Histogram& problem) {
  Launch launch(problem.values.device());
  launch.writes(problem.totals);
  for (const View* view : {&problem.values, &problem.weights, &problem.range}) launch.reads(*view);
  const int64_t count = problem.values.numel(), bins = problem.totals.numel();

  // Further copies of the bins must leave room for as many blocks as one copy does.
  constexpr int64_t most_shared_bytes = 48 << 10, most_bytes_for_copies = 16 << 10;
  const int64_t bytes = bins * (problem.weights ? 8 : 4);
  const auto room = static_cast<uint64_t>(std::clamp<int64_t>(most_bytes_for_copies / bytes, 1, kernels::warp_size));
  const auto copies = static_cast<uint32_t>(bytes <= most_shared_bytes && count >= bins ? std::bit_floor(room) : 0);
  // A block should count far more values than it has bins to pass on, but no more than fit in 32 bits.
  const int64_t least_share = std::max<int64_t>(kernels::histogram_tile, copies != 0 ? 8 * bins : 0);
  const int64_t blocks =
      std::max(std::min(divide_up(count, least_share), resident_blocks(launch)), divide_up(count, int64_t{1} << 31));

  const Kernel& kernel = launch.kernels().sort().count_bins(static_cast<bool>(problem.weights));
  Grid grid = grid_for(blocks * kernels::block_size);
  grid.shared_bytes = copies * bytes;
  launch.run(kernel, grid,
             kernels::HistogramArguments{.totals = problem.totals.data,
                                         .values = problem.values.data,
                                         .weights = problem.weights.data,
                                         .range = problem.range.data,
                                         .low = problem.low,
                                         .high = problem.high,
                                         .count = static_cast<uint64_t>(count),
                                         .bins = bins,
                                         .copies = copies,
                                         .dtype = problem.values.dtype,
                                         .weight_dtype = problem.weights.dtype,
                                         .fault = launch.index_fault(),
                                         .op = reported_name(kernel.name)});
}

void solve_on_gpu(const MaskedMove& problem) {
  Launch launch(problem.flags.device());
  launch.writes(problem.out);
  for (const View* view : {&problem.in, &problem.list, &problem.flags, &problem.counts}) launch.reads(*view);
  launch.run(launch.kernels().sort().move_masked(), grid_for(problem.counts.numel() * kernels::warp_size),
             kernels::MaskedMoveArguments{.out = problem.out.data,
                                          .in = problem.in.data,
                                          .list = problem.list.data,
                                          .flags = static_cast<const uint8_t*>(problem.flags.data),
                                          .counts = static_cast<const int64_t*>(problem.counts.data),
                                          .length = static_cast<uint64_t>(problem.flags.numel()),
                                          .list_length = static_cast<uint64_t>(problem.list_length()),
                                          .run = FlagSearch::run,
                                          .item_bytes = static_cast<uint32_t>(element_size(problem.in.dtype)),
                                          .packs = !problem.list});
}

}  // namespace wick::detail
