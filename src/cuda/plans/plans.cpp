#include "src/cuda/plans/plans.h"

#include "src/cuda/launch.h"

namespace wick::detail {
namespace {

using kernels::block_size;
using kernels::Divisor;
using kernels::Lanes;
using kernels::ReduceVariant;
using kernels::vector_bytes;
using kernels::warp_size;

/// Blocks that fill half of the GPU's thread slots. That many are resident at once whatever their registers, so none
/// runs late and alone, and with a batch of loads per thread they saturate memory.
int64_t one_wave(const DeviceLimits& limits) {
  return int64_t{limits.multiprocessors} * std::max(1, limits.threads_per_multiprocessor / (2 * block_size));
}

struct Sharing {
  Lanes lanes;
  Grid grid;
};

/// Gives each job up to `wanted` lanes. If a job's own elements are not `adjacent`, its neighbours' are, so a warp
/// spreads over as many jobs as it can, up to `spread`.
Sharing share_jobs(int64_t jobs, int64_t wanted, bool adjacent, int64_t most_threads, int64_t spread = warp_size) {
  const int64_t fewest_jobs = adjacent ? 1 : std::min<int64_t>(power_above(jobs), spread);
  const int64_t lanes = std::min(power_above(wanted), most_threads / fewest_jobs);
  // What fits in one block gets one, which then has no others to combine its results with.
  const int64_t all = power_above(jobs) * lanes;
  const int64_t threads =
      all <= most_threads ? std::max<int64_t>(all, warp_size) : std::max<int64_t>(lanes * fewest_jobs, block_size);
  const int64_t block_jobs = threads / lanes;
  return {{log2_of(lanes), adjacent ? uint8_t{0} : log2_of(block_jobs)},
          {.blocks_x = static_cast<uint32_t>(divide_up(jobs, block_jobs)), .threads = static_cast<uint32_t>(threads)}};
}

ReduceVariant reduce_variant(const Loop<2>& kept, const Loop<1>& reduced, Elements in) {
  const int row_width = width_of(ReduceVariant::rows, in.item_bytes);
  if (reduced.strides[0][0] == 1 && reduced.sizes[0] >= row_width) return ReduceVariant::rows;
  const int width = width_of(ReduceVariant::columns, in.item_bytes);
  const bool columns = kept.strides[0][0] == 1 && kept.sizes[0] % width == 0 && reduced.strides[0][0] % width == 0 &&
                       rows_are_aligned(kept, 0, in, width) && rows_are_aligned(reduced, 0, in, width);
  return columns ? ReduceVariant::columns : ReduceVariant::strided;
}

/// A product's operand, with the strides of its dimensions of size 1 made harmless.
struct Factor {
  kernels::GemmOperand layout;
  int64_t extent;  ///< m or n.
  int64_t k;

  Factor(const View& view, int extent_dim, int k_dim) : extent(view.shape[extent_dim]), k(view.shape[k_dim]) {
    const auto stride = [&](int dim) { return view.shape[dim] > 1 ? view.strides[dim] : 0; };
    layout = {view.data, stride(0), stride(extent_dim), stride(k_dim)};
  }

  /// Whether it can be loaded in aligned fours of float32 that lie along k, or else along the extent.
  bool has_vectors(bool along_k) const {
    const int64_t across = along_k ? layout.stride : layout.k_stride;
    return (along_k ? layout.k_stride : layout.stride) == 1 && address_of(layout.data) % vector_bytes == 0 &&
           ((along_k ? k : extent) | across | layout.batch_stride) % 4 == 0;
  }
};

int64_t tiles_per_entry(const Gemm& product, bool wide) {
  return divide_up(product.out.shape[1], kernels::gemm_tile_rows) *
         divide_up(product.out.shape[2], kernels::gemm_tile_columns(wide));
}

kernels::GemmVariant gemm_variant(const Gemm& product, const Factor& a, const Factor& b, const DeviceLimits& limits) {
  const bool a_along_k = a.has_vectors(true), b_along_k = b.has_vectors(true);
  if (product.a.dtype != float32 || !(a_along_k || a.has_vectors(false)) || !(b_along_k || b.has_vectors(false))) {
    return {};
  }
  // Wide tiles load a third less for each product, which pays once there are enough to go round.
  const bool wide = b.extent > kernels::gemm_tile_columns(false) &&
                    4 * product.out.shape[0] * tiles_per_entry(product, true) >= 3 * limits.multiprocessors;
  return {Variant::vector, a_along_k, b_along_k, wide};
}

std::optional<BlasMatrix> blas_matrix(const Factor& factor, size_t item_bytes) {
  const kernels::GemmOperand& layout = factor.layout;
  const bool along_k = layout.k_stride == 1 || (factor.k == 1 && layout.stride != 1);
  const int64_t length = along_k ? factor.k : factor.extent, lines = along_k ? factor.extent : factor.k;
  const int64_t leading = lines == 1 ? length : along_k ? layout.stride : layout.k_stride;
  if ((!along_k && length > 1 && layout.stride != 1) || leading < length || std::max(leading, lines) > INT32_MAX) {
    return std::nullopt;
  }
  const uintptr_t starts = address_of(layout.data) | (leading | layout.batch_stride) * item_bytes;
  return BlasMatrix{along_k, leading, layout.batch_stride, alignment_of(starts)};
}

}  // namespace

std::optional<TransposePlan> plan_transpose(const Loop<2>& loop) {
  constexpr int64_t shortest = kernels::transpose_tile / 4;
  if (loop.strides[0][0] != 1 || loop.strides[1][0] <= 1 || loop.sizes[0] < shortest) return std::nullopt;
  int turned = 1;
  while (turned < loop.rank && (loop.strides[1][turned] != 1 || loop.sizes[turned] < shortest)) ++turned;
  if (turned == loop.rank) return std::nullopt;

  Loop<2> batch{};
  for (int dim = 1; dim < loop.rank; ++dim) {
    if (dim == turned) continue;
    for (int side = 0; side < 2; ++side) batch.strides[side][batch.rank] = loop.strides[side][dim];
    batch.sizes[batch.rank++] = loop.sizes[dim];
  }
  if (batch.rank == 0) batch.sizes[batch.rank++] = 1;

  const int64_t row_tiles = divide_up(loop.sizes[turned], kernels::transpose_tile);
  const int64_t column_tiles = divide_up(loop.sizes[0], kernels::transpose_tile);
  TransposePlan plan{};
  plan.grid.blocks_x = batch.count() * row_tiles * column_tiles;
  plan.arguments.rows = loop.sizes[turned];
  plan.arguments.columns = loop.sizes[0];
  plan.arguments.out_pitch = loop.strides[0][turned];
  plan.arguments.in_pitch = loop.strides[1][0];
  plan.arguments.row_tiles = Divisor<uint32_t>::of(row_tiles);
  plan.arguments.column_tiles = Divisor<uint32_t>::of(column_tiles);
  set_walk(plan.arguments.batch, batch);
  return plan;
}

Grid plan_random(int64_t jobs, const DeviceLimits& limits) {
  // With this many waves the last, partly filled one hardly counts.
  return grid_for(std::min(jobs, 32 * one_wave(limits) * block_size));
}

std::optional<Grid> plan_total(ReduceOp op, const View& out, const View& in, const DeviceLimits& limits) {
  if (op != ReduceOp::sum && op != ReduceOp::mean) return std::nullopt;
  if (in.dtype != float32 || out.numel() != 1 || address_of(in.data) % vector_bytes != 0) return std::nullopt;
  const auto loop = plan_loop<1>(in.shape, {&in.strides});
  if (loop.rank != 1 || loop.strides[0][0] != 1) return std::nullopt;
  const int64_t threads = divide_up(loop.sizes[0], kernels::reduce_batch * width_of(Variant::vector, sizeof(float)));
  return grid_for(std::min(threads, one_wave(limits) * block_size));
}

ReducePlan plan_reduce(ReduceOp op, const View& out, const View& in, const DeviceLimits& limits, bool vectors,
                       int arrays) {
  const bool positions = op == ReduceOp::argmax || op == ReduceOp::argmin;
  Shape reduced_shape = in.shape;
  for (int dim = 0; dim < in.shape.size(); ++dim) {
    if (out.shape[dim] != 1) reduced_shape[dim] = 1;
  }
  const auto kept = plan_loop<2>(out.shape, {&in.strides, &out.strides});
  const auto reduced = plan_loop<1>(reduced_shape, {&in.strides}, positions ? LoopOrder::row_major : LoopOrder::memory);

  const size_t item_bytes = element_size(in.dtype);
  const ReduceVariant variant = vectors && kernels::has_vector_kernels(item_bytes)
                                    ? reduce_variant(kept, reduced, {address_of(in.data), item_bytes})
                                    : ReduceVariant::strided;
  const bool columns = variant == ReduceVariant::columns;
  const int width = width_of(variant, item_bytes);
  const int64_t jobs = kept.count() / (columns ? width : 1);
  const int64_t batch = kernels::batch_of(variant, item_bytes, arrays),
                along = variant == ReduceVariant::rows ? width : 1;
  const int64_t runs = reduced.count() / reduced.sizes[0], run_batches = divide_up(reduced.sizes[0] / along, batch);
  const int64_t batches = runs * run_batches;
  const bool adjacent =
      variant == ReduceVariant::rows || (!columns && (jobs == 1 || reduced.strides[0][0] < kept.strides[0][0]));

  // A few columns go to several blocks, a cache line to each, so that no one block has all their splits to merge.
  const bool narrow = columns && jobs <= 2 * warp_size;
  // Merging its lanes is a large part of a short row's work. So where rows are plenty, one warp takes a little more
  // than a batch, rather than share the row with a second.
  const bool suits_a_warp = variant == ReduceVariant::rows && reduced.count() <= along * warp_size * most_held_loads &&
                            jobs >= one_wave(limits) * block_size / warp_size;
  const int64_t wanted = suits_a_warp ? std::min<int64_t>(batches, warp_size) : batches;
  auto [lanes, grid] = share_jobs(jobs, wanted, adjacent, block_size, narrow ? 8 : warp_size);
  const int64_t count = lanes.count();
  // Teams shrink, down to a few sectors' worth, rather than be idle for more than a tenth of each run.
  int64_t team = std::min(count, power_above(run_batches));
  while (runs > 1 && team > 8 && 10 * (divide_up(run_batches, team) * team - run_batches) > run_batches) team /= 2;
  const int64_t run_tiles = divide_up(run_batches, team);

  // Too few jobs to fill the GPU are split, so long as each lane keeps two batches and merges at most 32 results.
  // With vectors, a second wave evens out the multiprocessors' shares. But columns that are split many ways leave much
  // to merge, so they get one only if each lane then still has four batches.
  const bool is_short =
      columns && grid.blocks_x <= one_wave(limits) / 8 && batches * grid.blocks_x < 2 * one_wave(limits) * 4 * count;
  const int64_t waves = variant == ReduceVariant::strided || narrow || is_short ? 1 : 2;
  const int64_t room = std::min<int64_t>(waves * one_wave(limits), Launch::counter_count) / grid.blocks_x;
  grid.blocks_y = std::max<int64_t>(1, std::min({room, batches / (2 * count), 32 * count}));

  ReducePlan plan{variant, grid, 0, {}};
  if (grid.blocks_y > 1) plan.partial_bytes = kept.count() * grid.blocks_y * kernels::reduce_partial_bytes;
  plan.arguments.jobs = jobs;
  plan.arguments.tiles = runs * run_tiles;
  plan.arguments.run_length = reduced.sizes[0];
  plan.arguments.run_stride = reduced.strides[0][0];
  plan.arguments.run_tiles = Divisor<uint64_t>::of(run_tiles);
  plan.arguments.team_log2 = log2_of(team);
  const int64_t divisor = op == ReduceOp::mean ? reduced.count() : 1;
  plan.arguments.scale = in.dtype == float64 ? 1 : 1 / static_cast<float>(power_above(divisor));
  plan.arguments.divisor = kernels::SumDivisor::of(static_cast<double>(divisor) * plan.arguments.scale);
  plan.arguments.float32_out = out.dtype == float32;
  plan.arguments.smallest = op == ReduceOp::min || op == ReduceOp::argmin;
  plan.arguments.positions = positions;
  plan.arguments.lanes = lanes;
  set_walk(plan.arguments.kept, kept);
  Loop<1> starts{};
  for (int dim = 1; dim < reduced.rank; ++dim, ++starts.rank) {
    starts.sizes[dim - 1] = reduced.sizes[dim];
    starts.strides[0][dim - 1] = reduced.strides[0][dim];
  }
  set_walk(plan.arguments.runs, starts);
  return plan;
}

int64_t plan_scan_segment(const Shape& shape, const DeviceLimits& limits) {
  constexpr int64_t segment = 64;
  const bool fills_gpu = shape[0] * shape[2] >= one_wave(limits) * block_size / 4;
  return fills_gpu || shape[1] <= 2 * segment ? shape[1] : segment;
}

RowPlan plan_rows(const Shape& shape, DType dtype, std::initializer_list<const void*> arrays, int inputs, bool ragged,
                  int block_limit) {
  const size_t item_bytes = element_size(dtype);
  const uintptr_t first = address_of(*arrays.begin());
  uintptr_t differences = 0;
  for (const void* array : arrays) differences |= array != nullptr ? address_of(array) ^ first : 0;
  const bool adjacent = shape[2] == 1, aligned = (first | shape[1] * item_bytes) % vector_bytes == 0;
  const int64_t width = width_of(Variant::vector, item_bytes);
  const bool vector = adjacent && kernels::has_vector_kernels(item_bytes) && differences % vector_bytes == 0 &&
                      (aligned || (ragged && shape[1] >= 2 * width * width));
  const Variant variant = vector ? Variant::vector : Variant::strided;

  // Lanes fill their caches, unless the problem is so small that only the length of a thread's work counts. A ragged
  // row needs a lane for each element at an end, and pairs of lanes read whole sectors.
  const int64_t jobs = shape[0] * shape[2], loads = shape[1] / (vector ? width : 1);
  const bool small = jobs * loads < (1 << 17);
  const bool tiny = vector && jobs * loads <= block_limit;
  const int64_t cached = tiny ? 1 : (small ? kernels::row_cache / 2 : kernels::row_cache) / inputs;
  const int64_t fewest = !vector ? 1 : aligned ? (loads > 2 ? 2 : 1) : width;
  // Several blocks to a multiprocessor hide each other's barriers, which is worth reading single elements again.
  const int64_t most_threads = vector || small ? block_limit : adjacent ? block_size : 2 * block_size;
  const auto [lanes, grid] = share_jobs(jobs, std::max(divide_up(loads, cached), fewest), adjacent, most_threads);
  return {variant, lanes, grid};
}

IndexPlan plan_index(const View& listed, const View& indexed, int dim, const View& index, bool join) {
  Shape other_strides = indexed.strides;
  other_strides[dim] = 0;
  auto loop = plan_loop<4>(listed.shape, {&listed.strides, &other_strides, &index.strides, nullptr});
  int64_t stride = indexed.strides[dim];
  size_t item_bytes = element_size(listed.dtype);

  join = join && loop.strides[0][0] == 1 && loop.strides[1][0] == 1 && loop.strides[2][0] == 0;
  while (join && item_bytes < vector_bytes && (loop.sizes[0] | stride) % 2 == 0 &&
         rows_are_aligned(loop, 0, {address_of(listed.data), item_bytes}, 2) &&
         rows_are_aligned(loop, 1, {address_of(indexed.data), item_bytes}, 2)) {
    item_bytes *= 2;
    stride /= 2;
    loop.sizes[0] /= 2;
    for (int outer = 1; outer < loop.rank; ++outer) {
      for (int side = 0; side < 2; ++side) loop.strides[side][outer] /= 2;
    }
  }

  const int64_t row_length = loop.sizes[0];
  if (row_length >= kernels::index_items * warp_size) {
    loop.sizes[0] = divide_up(row_length, kernels::index_items * 8) * 8;  // Whole sectors of 32-bit items.
  }
  loop.strides[3][0] = 1;
  IndexPlan plan{item_bytes, grid_for(loop.count()), {}};
  plan.arguments.count = loop.count();
  plan.arguments.row_length = row_length;
  plan.arguments.row_threads = loop.sizes[0];
  plan.arguments.size = indexed.shape[dim];
  plan.arguments.stride = stride;
  set_walk(plan.arguments.walk, loop);
  return plan;
}

GemmPlan plan_gemm(const Gemm& product, const DeviceLimits& limits) {
  const Factor a(product.a, 1, 2), b(product.b, 2, 1);
  GemmPlan plan{gemm_variant(product, a, b, limits), {}, 0, {}};
  const bool wide = plan.variant.wide;
  const int64_t tiles = product.out.shape[0] * tiles_per_entry(product, wide);
  const int64_t slices = divide_up(a.k, kernels::gemm_slice);
  const size_t sum_bytes = std::max<size_t>(element_size(product.a.dtype), 4);

  // Warps split k until each multiprocessor has about 16, and a few with no share of k still help to write. Eight-byte
  // sums leave shared memory for only half a block.
  int64_t warps = std::min<int64_t>(block_size / warp_size * 4 / sum_bytes, power_above(std::max<int64_t>(slices, 4)));
  while (warps > 1 && tiles * warps > 16 * limits.multiprocessors) warps /= 2;
  // Blocks split it too, but combining their results costs about as much as four slices.
  const int64_t room = std::min(limits.multiprocessors, Launch::counter_count) / tiles;
  const int64_t splits = std::max<int64_t>(1, std::min(room, slices / (4 * warps)));

  plan.grid.blocks_x = tiles;
  plan.grid.blocks_y = splits;
  plan.grid.threads = warps * warp_size;
  plan.grid.shared_bytes = warps * kernels::gemm_warp_area(wide) * sum_bytes;
  if (splits > 1) plan.partial_bytes = tiles * splits * kernels::gemm_results(wide) * sum_bytes;
  plan.arguments.a = a.layout;
  plan.arguments.b = b.layout;
  plan.arguments.m = a.extent;
  plan.arguments.n = b.extent;
  plan.arguments.k = a.k;
  plan.arguments.row_tiles = Divisor<uint32_t>::of(divide_up(a.extent, kernels::gemm_tile_rows));
  plan.arguments.column_tiles = Divisor<uint32_t>::of(divide_up(b.extent, kernels::gemm_tile_columns(wide)));
  return plan;
}

int64_t gemm_batch_limit(const Gemm& product, int64_t limit) {
  return std::max<int64_t>(1, limit / tiles_per_entry(product, false));
}

bool is_large(const Gemm& product) {
  if (!is_floating_point(product.a.dtype)) return false;
  // What wick's kernel would multiply, whole tiles and all. Only float32 has a tuned one, and no use for tensor cores.
  const double work = static_cast<double>(product.out.shape[0] * tiles_per_entry(product, false)) *
                      kernels::gemm_tile_rows * kernels::gemm_tile_columns(false) *
                      static_cast<double>(product.a.shape[2]);
  return work >= (product.a.dtype == float32 ? 0x1p30 : 0x1p27);
}

std::optional<BlasProblem> plan_blas(const Gemm& product) {
  const size_t item_bytes = element_size(product.a.dtype);
  const auto a = blas_matrix({product.a, 1, 2}, item_bytes), b = blas_matrix({product.b, 2, 1}, item_bytes);
  const int64_t batch = product.out.shape[0], m = product.out.shape[1], n = product.out.shape[2];
  if (!a || !b || batch > INT32_MAX) return std::nullopt;
  const BlasMatrix out{false, n, m * n,
                       alignment_of(address_of(product.out.data) | n * element_size(product.out.dtype))};
  const uint32_t bias_alignment = product.bias ? alignment_of(address_of(product.bias.data)) : 0;
  return BlasProblem{product.a.dtype, batch, m, n, product.a.shape[2], *a, *b, out, bias_alignment, product.out.dtype};
}

}  // namespace wick::detail
