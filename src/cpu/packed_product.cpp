// A task takes a block of rows and some of the strips. For each step of the depth, its rows stay in the second-level
// cache while the strips pass by. No sum is split between tasks, so the way of cutting changes no bit.

#include "src/cpu/packed_product.h"

#include <numeric>

#include "src/cpu/cpu_backend.h"

namespace wick::detail::host {
namespace {

/// Half of a small second-level cache holds a step of this many rows.
constexpr int64_t most_packed_rows = 204;
static_assert(most_packed_rows * gathered_pitch * sizeof(float) <= simd::gemm_workspace_bytes);

/// A small weight stays in the cache anyway. It gets short blocks, each of which fetches the next one's rows.
bool is_small(const Strips& weight) { return weight.size() <= cheap_grain; }

Extent packed_task(int64_t rows, const Strips& weight) {
  const Extent patch = table().gemm[float32].patch;
  int64_t blocks = divide_up(rows, is_small(weight) ? 8 * patch.rows : most_packed_rows);
  const bool is_shared = static_cast<double>(rows) * static_cast<double>(weight.size()) > product_grain;
  // Threads that share out the rows each read the whole weight, but keep their rows from one op to the next.
  if (is_shared && rows * (weight.columns + weight.depth) > weight.size()) {
    blocks = std::max(blocks, std::min(round_up(blocks, get_num_threads()), rows / (4 * patch.rows)));
  }
  const int64_t height = round_up(divide_up(rows, blocks), 2);
  return {height, round_up(divide_up(weight.columns, is_shared ? column_parts(blocks) : 1), patch.columns)};
}

}  // namespace

int64_t column_parts(int64_t blocks) {
  const int64_t threads = get_num_threads();
  return blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads);
}

RowBlock RowsInMemory::operator()(int64_t row, int64_t column, Extent extent, float* room) const {
  const float* first = matrix.data + row * matrix.pitch + column;
  // Rows that lie a large power of two apart push each other out of the cache.
  if (matrix.pitch % 256 != 0 || uses < 256) return {first, matrix.pitch};
  table().copy.move[float32]({room, gathered_pitch, 1}, {const_cast<float*>(first), matrix.pitch, 1}, extent);
  return {room, gathered_pitch};
}

void multiply_packed(const simd::Destination& to, int64_t rows, RowSource source, const Strips& weight) {
  const simd::PackedKernels& kernels = table().packed;
  const Extent size = packed_task(rows, weight);
  const int64_t down = divide_up(rows, size.rows), tasks = down * divide_up(weight.columns, size.columns);
  const int64_t depth = weight.depth, step = kernels.depth_step(depth);
  const int64_t grain = items_per_task(product_grain / 2 / size.rows / size.columns, depth);
  parallel_for(tasks, grain, [&](int64_t task, int64_t end) {
    auto* room = static_cast<float*>(thread_workspace(Workspace::patches));
    for (; task < end; ++task) {
      const int64_t row = task % down * size.rows, column = task / down * size.columns;
      const Extent extent{std::min(size.rows, rows - row), std::min(size.columns, weight.columns - column)};
      const simd::Destination last = to.from(row, column), earlier{last.out, last.pitch, last.bias};
      for (int64_t front = 0; front < depth; front += step) {
        const bool is_last = front + step >= depth;
        const int64_t length = std::min(step, depth - front);
        const RowBlock a = source(row, front, {extent.rows, length}, room);
        kernels.multiply(is_last ? last : earlier, {.a = a.data,
                                                    .a_pitch = a.pitch,
                                                    .strips = weight.at(column, front),
                                                    .strip_pitch = weight.pitch(),
                                                    .next_strip = weight.at(column, is_last ? 0 : front + step),
                                                    .extent = extent,
                                                    .depth = length,
                                                    .adds = front > 0,
                                                    .rows_ahead = is_small(weight) ? size.rows : 0});
      }
    }
  });
}

Ref<Storage> CpuBackend::pack(const View& weight, Packing packing) {
  wait_for({}, {&weight});
  // A channels-last weight is a matrix whose columns are its taps and channels.
  const Strips strips{nullptr, weight.shape[0], weight.numel() / weight.shape[0]};
  const bool is_matrix = weight.shape.size() == 2;
  const Matrix factor{{weight.data, is_matrix ? weight.strides[1] : 1, is_matrix ? weight.strides[0] : strips.depth},
                      float32};
  const int64_t width = Strips::width(), count = divide_up(strips.columns, width);
  Ref<Storage> packed = host::allocate(strips.size() * sizeof(float), {weight.shape, float32});
  auto* data = reinterpret_cast<float*>(packed->data());
  std::fill_n(data + (count - 1) * strips.pitch(), strips.pitch(), 0.0F);
  // A weight whose adjacent elements go to different columns is read several strips at a time, in whole lines.
  const int64_t grain = std::max<int64_t>(factor.row_stride == 1 ? 1 : 8, cheap_grain / strips.pitch());
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    const int64_t columns = std::min(end * width, strips.columns) - begin * width;
    table().gemm[float32].pack(data + begin * strips.pitch(), factor.from(0, begin * width), columns, strips.depth);
  });
  if (packing != Packing::winograd) return packed;

  const int64_t channels = weight.shape[1];
  Ref<Storage> matrices =
      host::allocate(simd::winograd_products * count * width * channels * sizeof(float), {weight.shape, float32});
  table().packed.transform_filters(reinterpret_cast<float*>(matrices->data()), data, count, channels);
  return matrices;
}

}  // namespace wick::detail::host
