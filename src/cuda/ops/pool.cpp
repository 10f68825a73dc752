// Pooling and resizing.

#include "kernels/cuda/conv.h"
#include "src/backend/problems/conv.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

using Divisor64 = kernels::Divisor<uint64_t>;

/// About how many elements of `in` one of `out` reads along that axis.
int64_t reads_along(const PoolAxis& axis, bool backward) {
  if ((axis.kind == PoolKind::max || axis.kind == PoolKind::average) && !axis.is_adaptive) {
    return backward ? std::min<int64_t>(axis.out, divide_up(axis.span, axis.stride))
                    : divide_up(std::min(axis.span, axis.in), axis.dilation);
  }
  if (backward) return divide_up(axis.out, axis.in);
  return axis.is_adaptive ? divide_up(axis.in, axis.out) : 1;
}

/// Threads share a window that is large, as long as the GPU has room for more of them.
void share_windows(kernels::PoolArguments& arguments, int64_t jobs, const DeviceLimits& limits) {
  const int64_t room = int64_t{4} * limits.multiprocessors * limits.threads_per_multiprocessor;
  int64_t across = reads_along(arguments.columns, arguments.backward),
          down = reads_along(arguments.rows, arguments.backward);
  for (int lanes = 1; lanes < kernels::block_size && jobs * lanes < room && across * down > 32; lanes *= 2) {
    const bool sideways = across > 1 && (lanes < kernels::warp_size || across > down);
    (sideways ? across : down) /= 2;
    ++(sideways ? arguments.lanes_x_log2 : arguments.lanes_y_log2);
  }
}

/// Whether a thread would add up more of a window, along either axis, than a plain sum of floats keeps accurate.
bool has_long_sums(const kernels::PoolArguments& arguments) {
  constexpr int64_t longest_plain_sum = 256;
  return arguments.rows.kind != PoolKind::max &&
         std::max(reads_along(arguments.columns, arguments.backward) >> arguments.lanes_x_log2,
                  reads_along(arguments.rows, arguments.backward) >> arguments.lanes_y_log2) > longest_plain_sum;
}

/// Whether `UnpoolArguments` can describe the problem, with windows small enough for one thread.
bool is_unpooling(const Pooling& problem) {
  const auto is_tiled = [](const PoolAxis& axis) {
    return axis.kind == PoolKind::max && axis.span == axis.stride && axis.span <= 4 && axis.padding == 0 &&
           axis.in == int64_t{axis.out} * axis.span;
  };
  return problem.backward && problem.out.shape[3] == 1 && is_tiled(problem.rows) && is_tiled(problem.columns) &&
         problem.out.numel() <= index_limit.load(std::memory_order_relaxed);
}

/// Whether so few pixels get a gradient from a maximum that it is quicker to write zeros, and then only those pixels.
bool has_sparse_gradient(const Pooling& problem) {
  return problem.backward && problem.rows.kind == PoolKind::max && !is_unpooling(problem) &&
         problem.in.numel() <= problem.out.numel() / 16 && problem.out.shape[1] * problem.out.shape[2] <= INT32_MAX &&
         reads_along(problem.rows, true) * reads_along(problem.columns, true) <= 16;
}

/// Whether it is a nearest resize in which a thread has few pixels to add up.
bool is_short_nearest(const Pooling& problem) {
  return problem.rows.kind == PoolKind::nearest &&
         reads_along(problem.rows, problem.backward) * reads_along(problem.columns, problem.backward) <= 32;
}

void unpool(Launch& launch, const Pooling& problem) {
  const View& in = problem.in;
  launch.run(launch.kernels().pool().unpool(element_size(in.dtype)), grid_for(in.numel()),
             kernels::UnpoolArguments{.out = problem.out.data,
                                      .in = in.data,
                                      .winners = static_cast<const uint32_t*>(problem.winners.data),
                                      .windows = static_cast<uint32_t>(in.numel()),
                                      .window_height = static_cast<uint32_t>(problem.rows.span),
                                      .window_width = static_cast<uint32_t>(problem.columns.span),
                                      .width = kernels::Divisor<uint32_t>::of(in.shape[2]),
                                      .height = kernels::Divisor<uint32_t>::of(in.shape[1])});
}

}  // namespace

void CudaBackend::pool(const Pooling& problem) {
  const View &out = problem.out, &in = problem.in;
  const bool is_sparse = has_sparse_gradient(problem);
  if (is_sparse) fill(out, 0);
  Launch launch(out.device());
  launch.writes(out);
  launch.reads(in);
  launch.uses(problem.winners.storage, problem.backward ? Access::read : Access::write);
  if (is_unpooling(problem)) return unpool(launch, problem);

  const int64_t inner = out.shape[3], channels = inner == 1 ? out.shape[0] : inner;
  kernels::PoolArguments arguments{};
  arguments.out = out.data;
  arguments.in = in.data;
  arguments.winners = static_cast<uint32_t*>(problem.winners.data);
  arguments.rows = problem.rows;
  arguments.columns = problem.columns;
  arguments.backward = problem.backward;
  arguments.channels = channels;
  arguments.pixel_stride = inner;
  arguments.in_pixels = in.shape[1] * in.shape[2];
  arguments.out_pixels = out.shape[1] * out.shape[2];
  arguments.width = Divisor64::of((is_sparse ? in : out).shape[2]);
  arguments.height = Divisor64::of((is_sparse ? in : out).shape[1]);
  const kernels::PoolKernels& lookups = launch.kernels().pool();
  if (is_sparse) {
    arguments.bundles = Divisor64::of(inner);
    arguments.jobs = in.numel();
    return launch.run(lookups.sparse_max_backward(out.dtype), grid_for(in.numel()), arguments);
  }
  share_windows(arguments, divide_up(out.numel(), 4), launch.limits());

  const int lanes_log2 = arguments.lanes_x_log2 + arguments.lanes_y_log2;
  const size_t item_bytes = element_size(out.dtype);
  const bool is_aligned =
      (address_of(out.data) | address_of(in.data) | inner * item_bytes) % kernels::vector_bytes == 0;
  const bool is_long = has_long_sums(arguments);
  const Variant variant =
      is_aligned && out.dtype != float64 && lanes_log2 == 0 && !is_long ? Variant::vector : Variant::strided;
  const int64_t bundles = divide_up(channels, kernels::bundle_size(variant, item_bytes));
  const int64_t jobs = out.numel() / channels * bundles;
  arguments.bundles = Divisor64::of(inner == 1 ? 1 : bundles);
  arguments.jobs = jobs;

  const auto lookup = is_short_nearest(problem)            ? lookups.nearest
                      : problem.rows.kind != PoolKind::max ? lookups.blend
                      : problem.backward                   ? lookups.max_backward
                                                           : lookups.max;
  launch.run(is_long ? lookups.long_blend(out.dtype) : lookup(out.dtype, variant), grid_for(jobs << lanes_log2),
             arguments);
}

}  // namespace wick::detail
