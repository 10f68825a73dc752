// Sorting and searching. Short rows are sorted in shared memory, a few of a long row are selected, and the rest goes
// through radix passes.

#include "src/cuda/ops/sort.h"

#include <bit>

#include "kernels/cuda/sort.h"
#include "src/core/check.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

using kernels::block_size;
using kernels::SortArguments;
using kernels::SortBuffers;

SortBuffers scratch_for(Launch& launch, const SortArguments& args, int64_t per_row) {
  return {launch.scratch(args.rows * per_row * args.item_bytes),
          args.out.positions != nullptr ? launch.scratch(args.rows * per_row * sizeof(uint32_t)) : nullptr};
}

Grid block_per_span(const SortArguments& args) { return grid_for(args.rows * args.spans * block_size); }

void run_network(Launch& launch, SortArguments args) {
  args.row_log2 = std::bit_width(args.length - 1);
  const uint64_t least = kernels::warp_size * kernels::network_items, padded = uint64_t{1} << args.row_log2;
  const uint64_t slots = std::max(padded, std::clamp(std::bit_ceil(args.rows) * padded, least, 4 * least));
  const Grid grid{.blocks_x = static_cast<uint32_t>(divide_up(args.rows * padded, slots)),
                  .threads = static_cast<uint32_t>(slots / kernels::network_items),
                  .shared_bytes = static_cast<uint32_t>(slots * (kernels::key_bytes(args.item_bytes) + 4))};
  launch.run(launch.kernels().sort().network(args.item_bytes), grid, args);
}

bool is_worth_selecting(const SortArguments& args) {
  return args.count <= block_size && args.length > std::max<uint32_t>(512, 8 * args.count);
}

/// Each level keeps `count` of each span, in order, so what is left of a row is still stable.
void run_selection(Launch& launch, SortArguments args) {
  const int64_t longest = kernels::sort_tile(args.item_bytes) / args.count * block_size;
  const int64_t to_fill_gpu = divide_up(4 * launch.limits().multiprocessors, args.rows);
  const int64_t worth_a_block = args.length / std::max<int64_t>(8192, 16 * args.count);
  args.spans = std::max(divide_up(args.length, longest), std::min(to_fill_gpu, worth_a_block));
  const Kernel& kernel = launch.kernels().sort().select(args.item_bytes);
  if (args.spans == 1) return launch.run(kernel, block_per_span(args), args);

  SortArguments rest = args;
  rest.length = args.spans * args.count;
  rest.in = args.out = scratch_for(launch, args, rest.length);
  args.is_last = false;
  launch.run(kernel, block_per_span(args), args);
  is_worth_selecting(rest) ? run_selection(launch, rest) : run_network(launch, rest);
}

void run_radix(Launch& launch, const SortArguments& whole, int key_bits) {
  SortArguments args = whole;
  const int64_t blocks = std::min(4 * launch.limits().multiprocessors, Launch::counter_count);
  args.tiles = divide_up(args.length, kernels::sort_tile(args.item_bytes));
  args.span_tiles = divide_up(args.tiles, divide_up(blocks, args.rows));
  args.spans = divide_up(args.tiles, args.span_tiles);
  const auto counts = [&](uint32_t per_row) {
    return static_cast<uint32_t*>(launch.scratch(args.rows * per_row * kernels::digit_values * sizeof(uint32_t)));
  };
  const uint32_t groups = divide_up(args.spans, kernels::DigitCounts::group_spans);
  args.before = {groups,
                 counts(1),
                 counts(groups),
                 counts(args.spans),
                 counts(args.tiles),
                 static_cast<uint32_t*>(launch.scratch(args.rows * sizeof(uint32_t))),
                 launch.counters()};

  const int64_t passes = std::max<int64_t>(1, divide_up(key_bits, kernels::digit_bits));
  SortBuffers turns[2] = {whole.out, {}};
  if (passes > 1) turns[1] = scratch_for(launch, args, args.length);
  if (passes > 2 && whole.count < whole.length) turns[0] = scratch_for(launch, args, args.length);
  for (int64_t left = passes - 1; left >= 0; --left, args.shift += kernels::digit_bits, args.in = args.out) {
    args.is_last = left == 0;
    args.out = args.is_last ? whole.out : turns[left % 2];
    args.count = args.is_last ? whole.count : whole.length;
    launch.run(launch.kernels().sort().count_digits(args.item_bytes), block_per_span(args), args);
    launch.run(launch.kernels().sort().place_digits(args.item_bytes), grid_for(args.rows * args.tiles * block_size),
               args);
  }
}

void solve(const RowSort& problem) { sort_on_gpu(problem, 8 * static_cast<int>(element_size(problem.in.dtype))); }

void solve(const FlagSearch& problem) {
  Launch launch(problem.flags.device());
  launch.reads(problem.flags);
  launch.uses(problem.counts.storage, problem.positions ? Access::read : Access::write);
  launch.writes(problem.positions);
  kernels::FlagArguments args{.flags = static_cast<const uint8_t*>(problem.flags.data),
                              .counts = static_cast<int64_t*>(problem.counts.data),
                              .positions = static_cast<int64_t*>(problem.positions.data),
                              .length = static_cast<uint64_t>(problem.flags.numel()),
                              .run = FlagSearch::run,
                              .rank = problem.flags.shape.size(),
                              .sizes = {}};
  for (int dim = 1; dim < args.rank; ++dim) args.sizes[dim] = kernels::Divisor<uint64_t>::of(problem.flags.shape[dim]);
  launch.run(launch.kernels().sort().find_flags(), grid_for(problem.counts.numel() * kernels::warp_size), args);
}

void solve(const IndexOffsets& problem) {
  Launch launch(problem.index.device());
  launch.writes(problem.offsets);
  launch.reads(problem.index);
  const Kernel& kernel = launch.kernels().sort().add_offsets();
  launch.run(kernel, grid_for(problem.index.numel()),
             kernels::OffsetArguments{.offsets = static_cast<int64_t*>(problem.offsets.data),
                                      .index = static_cast<const int64_t*>(problem.index.data),
                                      .count = static_cast<uint64_t>(problem.index.numel()),
                                      .size = problem.size,
                                      .step = problem.step,
                                      .is_first = problem.is_first,
                                      .fault = launch.index_fault(),
                                      .op = reported_name(kernel.name)});
}

void solve(const FlagCheck& problem) {
  Launch launch(problem.flags.device());
  launch.writes(problem.spoiled);
  launch.reads(problem.flags);
  launch.run(launch.kernels().sort().check_flags(), grid_for(problem.flags.numel()),
             kernels::FlagCheckArguments{.flags = static_cast<const uint8_t*>(problem.flags.data),
                                         .count = static_cast<uint64_t>(problem.flags.numel()),
                                         .fault = launch.index_fault(*problem.error)});
}

void solve(const WeightSearch& problem) {
  Launch launch(problem.sums.device());
  launch.writes(problem.indices);
  for (const View* view : {&problem.fractions, &problem.sums, &problem.lightest}) launch.reads(*view);
  const Kernel& kernel = launch.kernels().sort().draw();
  launch.run(kernel, grid_for(problem.indices.numel()),
             kernels::WeightArguments{.indices = static_cast<int64_t*>(problem.indices.data),
                                      .fractions = static_cast<const double*>(problem.fractions.data),
                                      .sums = static_cast<const double*>(problem.sums.data),
                                      .lightest = static_cast<const double*>(problem.lightest.data),
                                      .draws = static_cast<uint64_t>(problem.indices.numel()),
                                      .count = kernels::Divisor<uint64_t>::of(problem.indices.shape[1]),
                                      .length = problem.sums.shape[1],
                                      .fault = launch.index_fault(),
                                      .op = reported_name(kernel.name)});
}

template <class Problem>
void solve(const Problem& problem) {
  solve_on_gpu(problem);
}

}  // namespace

void* zeroed_scratch(Launch& launch, size_t bytes) {
  const int64_t vectors = divide_up(static_cast<int64_t>(bytes), kernels::vector_bytes);
  const size_t whole = vectors * kernels::vector_bytes;
  auto* memory = static_cast<std::byte*>(launch.scratch(whole));
  launch.run(launch.kernels().fill(), grid_for(vectors), kernels::FillArguments{memory, whole, 0});
  return memory;
}

void sort_on_gpu(const RowSort& problem, int key_bits) {
  const View& in = problem.in;
  WICK_CHECK(in.shape[1] <= RowSort::gpu_length_limit, shape, "a GPU sorts at most ", RowSort::gpu_length_limit,
             " elements along one dimension, but this has ", in.shape[1], "; split it, or use the CPU");
  Launch launch(in.device());
  launch.writes(problem.values);
  launch.writes(problem.indices);
  launch.reads(in);
  SortArguments args{};
  args.in.values = in.data;
  args.out = {problem.values.data, problem.indices.data};
  args.rule = kernels::KeyRule::of(in.dtype, problem.descending);
  args.rows = in.shape[0];
  args.length = in.shape[1];
  args.count = problem.values.shape[1];
  args.item_bytes = element_size(in.dtype);
  args.is_last = true;
  if (is_worth_selecting(args)) return run_selection(launch, args);
  if (in.shape[1] <= kernels::network_limit) return run_network(launch, args);
  run_radix(launch, args, key_bits);
}

void CudaBackend::sort(const Sorting& problem) {
  std::visit([](const auto& each) { solve(each); }, problem);
}

}  // namespace wick::detail
