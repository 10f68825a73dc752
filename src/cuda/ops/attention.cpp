// Fused attention: which problems its kernels take, and their launches.

#include "src/backend/problems/attention.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/attention.h"
#include "src/backend/view.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/tensor_cores.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

using namespace kernels;

static_assert(Attention::row_alignment == vector_bytes &&
              Attention::statistics_per_head(1) == statistic_count * attention_tile);

/// The heads that run together read about this much, which so stays in the cache that blocks share.
constexpr int64_t set_bytes = 12 << 20;
/// Merging blocks' results takes as long as one block needs for about this many keys.
constexpr int64_t most_unsplit_keys = 1024;
/// Once they are merged anyway, blocks are as many as fill the GPU, down to this many keys each.
constexpr int64_t least_keys_per_block = 256;
/// A block prefetches up to 128 KiB, all of which a mask may hide. This many cost a microsecond of the memory's time.
constexpr int64_t most_prefetching_blocks = 32;

int64_t rows_of(const View& view) { return view.shape[view.shape.size() - 2]; }
int64_t heads_of(const View& view) { return product(sub_shape(view.shape, 0, view.shape.size() - 2)); }
int64_t widest(const Attention& problem) { return std::max(problem.key.shape.back(), problem.value.shape.back()); }
int panels_of(const Attention& problem) { return static_cast<int>(divide_up(widest(problem), attention_tile)); }

/// Where heads share keys, the same problem with its heads as [groups, heads in a group]. Heads keep their numbers.
Attention in_groups(Attention problem) {
  if (problem.query.shape.size() != 4 || problem.key.shape[1] == problem.query.shape[1]) return problem;
  const int64_t groups = problem.key.shape[1], repeats = problem.query.shape[1] / groups;
  for (View* view : {&problem.query, &problem.key, &problem.value, &problem.out, &problem.mask, &problem.query_bias,
                     &problem.key_bias, &problem.out_gradient, &problem.query_gradient, &problem.key_gradient,
                     &problem.value_gradient}) {
    if (!*view) continue;
    const bool is_shared = view->shape[1] == groups;
    view->shape[1] = groups;
    view->shape.insert(2, repeats);
    view->strides.insert(2, is_shared ? 0 : view->strides[1]);
    if (!is_shared) view->strides[1] *= repeats;
  }
  return problem;
}

AttentionOperand operand_of(const View& view) {
  if (!view) return {};
  const int batch_rank = view.shape.size() - 2;
  AttentionOperand operand{view.data,
                           {},
                           static_cast<uint32_t>(rows_of(view) == 1 ? 0 : view.strides[batch_rank]),
                           static_cast<uint32_t>(rows_of(view)),
                           static_cast<uint32_t>(view.shape.back())};
  for (int dim = 0; dim < batch_rank; ++dim) operand.batch_strides[dim] = view.strides[batch_rank - 1 - dim];
  return operand;
}

AttentionArguments arguments_of(const Attention& problem) {
  AttentionArguments args{};
  args.query = operand_of(problem.query);
  args.key = operand_of(problem.key);
  args.value = operand_of(problem.value);
  args.out = operand_of(problem.out);
  args.mask = operand_of(problem.mask);
  args.query_bias = operand_of(problem.query_bias);
  args.key_bias = operand_of(problem.key_bias);
  args.query_gradient = operand_of(problem.query_gradient);
  args.key_gradient = operand_of(problem.key_gradient);
  args.value_gradient = operand_of(problem.value_gradient);
  args.out_gradient = operand_of(problem.out_gradient);
  const Shape& shape = problem.query.shape;
  for (int dim = 0, own = shape.size() - 3; dim < attention_batch_rank - 1; ++dim, --own) {
    args.batch_sizes[dim] = Divisor<uint32_t>::of(own < 0 ? 1 : shape[own]);
  }
  args.heads = heads_of(problem.query);
  args.mask_key_stride = problem.mask ? problem.mask.strides.back() : 0;
  args.mask_dtype = problem.mask.dtype;
  args.is_causal = problem.is_causal;
  args.scale = static_cast<float>(problem.scale);
  args.statistics = static_cast<float*>(problem.statistics.data);
  args.dropout_keys = static_cast<const uint64_t*>(problem.dropout_keys.data);
  args.drop_below = static_cast<uint32_t>(std::min(problem.dropout_p * 0x1p32, 0x1p32 - 1));
  args.kept_scale = problem.dropout_p == 1 ? 0 : static_cast<float>(1 / (1 - problem.dropout_p));
  return args;
}

void run_tiled(Launch& launch, const Attention& problem, TiledPass pass) {
  AttentionArguments args = arguments_of(problem);
  const int panels = panels_of(problem);
  const bool owns_keys = pass == TiledPass::key_gradients;
  const int64_t own_rows = owns_keys ? args.key.rows : args.query.rows;
  const int64_t passing_rows = owns_keys ? args.query.rows : args.key.rows;
  const int64_t head_bytes = 2 * divide_up(passing_rows, attention_tile) * panels * panel_bytes;
  const int64_t sets = std::min<int64_t>(divide_up(args.heads, divide_up(set_bytes, head_bytes)), 65535);
  args.heads_per_set = Divisor<uint32_t>::of(divide_up(args.heads, sets));
  launch.run(launch.kernels().attention().tiled(pass, problem.query.dtype, panels),
             {.blocks_x = static_cast<uint32_t>(args.heads_per_set.value * divide_up(own_rows, attention_tile)),
              .blocks_y = static_cast<uint32_t>(sets),
              .threads = group_size,
              .shared_bytes = tiled_shared_bytes(pass, panels)},
             args);
}

/// How many blocks share a query's keys.
int64_t decode_splits(const Attention& problem, int64_t multiprocessors) {
  const int64_t keys = rows_of(problem.key), queries = heads_of(problem.query) * rows_of(problem.query);
  if (keys <= most_unsplit_keys) return 1;
  return std::clamp<int64_t>(std::min(keys / least_keys_per_block, multiprocessors / queries), 1, decode_parts);
}

/// Between two tokens, the weights push a cache of keys out of the GPU's own.
bool is_worth_prefetching(const AttentionArguments& args, int64_t splits, int64_t multiprocessors) {
  const int64_t sharing_heads = args.key.batch_strides[0] == 0 ? args.batch_sizes[0].value : 1;
  return args.key.row_stride == args.key.width && args.value.row_stride == args.value.width && !args.is_causal &&
         args.heads / sharing_heads * splits <= most_prefetching_blocks &&
         int64_t{args.heads} * args.query.rows * splits <= multiprocessors;
}

void run_decode(Launch& launch, const Attention& problem, int64_t splits) {
  AttentionArguments args = arguments_of(problem);
  const size_t item_bytes = element_size(problem.query.dtype);
  const uint64_t lanes = std::bit_ceil(widest(problem) * item_bytes / vector_bytes);
  const int64_t queries = int64_t{args.heads} * args.query.rows;
  args.prefetches = is_worth_prefetching(args, splits, launch.limits().multiprocessors);
  args.key_lanes_log2 = std::countr_zero(lanes);
  args.keys_per_block = divide_up(args.key.rows, splits);
  if (splits > 1) {
    args.partials =
        static_cast<float*>(launch.scratch(queries * decode_parts * decode_partial(item_bytes) * sizeof(float)));
    args.counters = launch.counters();
  }
  // Each column of the result needs a thread.
  const int64_t threads = std::max<int64_t>(divide_up(args.keys_per_block, decode_batch) * lanes, args.value.width);
  launch.run(
      launch.kernels().attention().decode(problem.query.dtype),
      {.blocks_x = static_cast<uint32_t>(queries),
       .blocks_y = static_cast<uint32_t>(splits),
       .threads = static_cast<uint32_t>(std::min<int64_t>(divide_up(threads, warp_size) * warp_size, decode_threads))},
      args);
}

}  // namespace

bool CudaBackend::can_attend(const Attention& problem) {
  const View &query = problem.query, &key = problem.key;
  const auto item_bytes = static_cast<int64_t>(element_size(query.dtype));
  const int64_t vector_width = vector_bytes / item_bytes;
  bool fits = query.shape.size() - 2 <= attention_batch_rank && key.shape.back() % vector_width == 0 &&
              problem.value.shape.back() % vector_width == 0 &&
              heads_of(query) * std::max(rows_of(query), rows_of(key)) <= INT32_MAX / 2;
  if (const View& mask = problem.mask) {
    fits = fits && std::max(mask.strides.back(), mask.strides[mask.shape.size() - 2]) <= INT32_MAX;
  }
  if (problem.method == Attention::Method::decode) {
    return fits && query.dtype != float64 && widest(problem) <= warp_size * vector_width;
  }
  // The kernels find the highest score before they scale it.
  if (!fits || item_bytes != 2 || panels_of(problem) > 2 || !(static_cast<float>(problem.scale) > 0)) return false;
  const Launch launch(query.device());
  return has_tensor_core_code(launch,
                              launch.kernels().attention().tiled(TiledPass::forward, query.dtype, panels_of(problem)));
}

void CudaBackend::attend(const Attention& problem) {
  Launch launch(problem.query.device());
  for (const View* view : {&problem.query, &problem.key, &problem.value, &problem.mask, &problem.query_bias,
                           &problem.key_bias, &problem.dropout_keys, &problem.out_gradient}) {
    launch.reads(*view);
  }
  for (const View* view :
       {&problem.statistics, &problem.query_gradient, &problem.key_gradient, &problem.value_gradient}) {
    launch.writes(*view);
  }
  launch.uses(problem.out.storage, problem.out_gradient ? Access::read : Access::write);
  const Attention grouped = in_groups(problem);
  if (problem.method == Attention::Method::decode) {
    return run_decode(launch, grouped, decode_splits(grouped, launch.limits().multiprocessors));
  }
  if (!problem.out_gradient) return run_tiled(launch, grouped, TiledPass::forward);
  run_tiled(launch, grouped, TiledPass::query_gradient);
  run_tiled(launch, grouped, TiledPass::key_gradients);
}

}  // namespace wick::detail
