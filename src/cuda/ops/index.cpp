// Gathering and scattering.

#include <bit>

#include <wick/numerics.h>

#include "kernels/cuda/sort.h"
#include "src/backend/temporary.h"
#include "src/backend/view.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/sort.h"
#include "src/cuda/plans/loop_plans.h"
#include "src/cuda/plans/plans.h"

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

/// The indices in order along `dim`, and where each came from. Lines that are the same by their strides are sorted
/// once.
struct SortedIndices {
  SortedIndices(const View& index, int dim, int64_t size) : strides(index.strides) {
    View distinct = index;
    int64_t count = index.shape[dim];
    for (int other = strides.size() - 1; other >= 0; --other) {
      if (other == dim) continue;
      if (strides[other] == 0) {
        distinct.shape[other] = 1;
      } else {
        strides[other] = std::exchange(count, count * index.shape[other]);
      }
    }
    strides[dim] = 1;
    const Shape rows{count / index.shape[dim], index.shape[dim]};
    const Temporary lines(rows, int64, index.device());
    keys = Temporary(rows, int64, index.device());
    order = Temporary(rows, int64, index.device());
    const View packed = lines.view();
    cuda_backend().copy({packed.data, packed.storage, int64, distinct.shape, strides}, distinct);
    sort_on_gpu({keys.view(), order.view(), packed}, std::bit_width(static_cast<uint64_t>(size)));
  }

  Temporary keys, order;
  Shape strides;  ///< That give both the shape of the index.
};

/// For assignments, sums and products.
void scatter_sorted(ScatterOp op, const View& out, const View& in, int dim, const View& index) {
  const SortedIndices sorted(index, dim, out.shape[dim]);
  const View keys = sorted.keys.view(), order = sorted.order.view();
  Launch launch(out.device());
  launch.writes(out);
  for (const View* view : {&in, &keys, &order}) launch.reads(*view);
  const kernels::SortKernels& family = launch.kernels().sort();
  const bool combines = op != ScatterOp::assign;
  const Kernel& kernel = combines ? family.add_runs(in.dtype) : family.keep_last();

  Shape across = in.shape;
  across[dim] = 1;
  const int64_t lines = product(across);
  kernels::SortedScatterArguments args{};
  args.out = out.data;
  args.in = in.data;
  args.keys = static_cast<const int64_t*>(keys.data);
  args.order = static_cast<const int64_t*>(order.data);
  args.length = in.shape[dim];
  args.lines = kernels::Divisor<uint64_t>::of(lines);
  args.size = out.shape[dim];
  args.out_stride = out.strides[dim];
  args.in_stride = in.strides[dim];
  args.item_bytes = element_size(in.dtype);
  args.multiplies = op == ScatterOp::multiply;
  args.fault = launch.index_fault();
  args.op = reported_name(kernel.name);
  set_walk(args.walk, plan_loop<3>(across, {&in.strides, &out.strides, &sorted.strides}));
  do {
    const int64_t chunks = divide_up(args.length, combines ? kernels::run_chunk : 1);
    args.jobs = chunks * lines;
    args.given = std::exchange(args.left, {});
    if (combines && chunks > 1) {
      args.left = {static_cast<int64_t*>(launch.scratch(2 * args.jobs * sizeof(int64_t))),
                   launch.scratch(2 * args.jobs * kernels::key_bytes(args.item_bytes))};
    }
    launch.run(kernel, grid_for(args.jobs), args);
    args.length = 2 * chunks;
  } while (args.left.keys != nullptr);
}

/// Scatters by atomics into a 32-bit copy of the target.
void scatter_widened(ScatterOp op, const View& out, const View& in, int dim, const View& index) {
  const DType wide = is_floating_point(in.dtype) ? float32 : int32;
  const Temporary sums(out.shape, wide, out.device()), terms(in.shape, wide, out.device());
  cuda_backend().copy(sums.view(), out);
  cuda_backend().copy(terms.view(), in);
  cuda_backend().scatter(op, sums.view(), terms.view(), dim, index);
  cuda_backend().copy(out, sums.view());
}

/// Sorting is the cheaper where each index serves many elements, or few of the target's are touched.
bool is_worth_sorting(const View& out, const View& in, const View& index) {
  return extent(index.shape, index.strides) <= in.numel() / 32 || in.numel() <= out.numel() / 16;
}

/// Whether so many floats may meet in one place that atomics, which add one after another in float32, would lose
/// accuracy. Sorted terms are added in a tree instead. Atomics keep the lines with no more terms than places, up to the
/// length that a product's kernel too would add in one go.
bool may_have_long_sums(const View& out, const View& in, int dim) {
  constexpr int64_t longest_sparse_line = 1 << 14;
  return in.dtype == float32 &&
         in.shape[dim] > std::clamp<int64_t>(out.shape[dim], kernels::run_chunk, longest_sparse_line);
}

/// Goes through a very long line in stretches, which bounds the memory for sorting it.
void add_long_sums(const View& out, const View& in, int dim, const View& index) {
  const int64_t length = in.shape[dim], stretch = int64_t{1} << 26;
  for (int64_t first = 0; first < length; first += stretch) {
    const int64_t count = std::min(stretch, length - first);
    scatter_sorted(ScatterOp::add, out, narrowed(in, dim, first, count), dim, narrowed(index, dim, first, count));
  }
}

}  // namespace

void CudaBackend::gather(const View& out, const View& in, int dim, const View& index, bool wraps) {
  IndexPlan plan = plan_index(out, in, dim, index, /*join=*/true);
  plan.arguments.wraps = wraps;
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  run_indexed(launch, launch.kernels().gather(plan.item_bytes), plan, out, in, index);
}

void CudaBackend::scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index, bool wraps) {
  const bool assign = op == ScatterOp::assign;
  if (op == ScatterOp::add && may_have_long_sums(out, in, dim)) return add_long_sums(out, in, dim, index);
  const bool rounds = (op == ScatterOp::add || op == ScatterOp::multiply) && is_floating_point(in.dtype);
  const bool order_shows = in.shape[dim] > 1 && (assign || rounds);
  if (order_shows && are_deterministic_algorithms_enabled()) return scatter_sorted(op, out, in, dim, index);
  if (!assign && element_size(in.dtype) < 4 && in.dtype != boolean) {  // Atomics would round at each addition.
    return op == ScatterOp::add && is_worth_sorting(out, in, index) ? scatter_sorted(op, out, in, dim, index)
                                                                    : scatter_widened(op, out, in, dim, index);
  }
  IndexPlan plan = plan_index(in, out, dim, index, /*join=*/assign);
  plan.arguments.merge = op;
  plan.arguments.wraps = wraps;
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  const Kernel& kernel = assign ? launch.kernels().scatter(plan.item_bytes) : launch.kernels().scatter_add(in.dtype);
  run_indexed(launch, kernel, plan, in, out, index);
}

}  // namespace wick::detail
