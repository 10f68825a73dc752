// Matrix products, cut into tiles of the output. No sum is split between tasks.

#include "src/tensor/cpu/cpu_backend.h"
#include "src/tensor/cpu/tiles.h"

namespace wick::detail::host {
namespace {

/// Multiply-adds that are worth a task.
constexpr int64_t packed_grain = 1 << 19;

struct Matrix : Plane {
  DType dtype;

  Plane from(int64_t row, int64_t column) const {
    return {element_at(data, dtype, row * row_stride + column * column_stride), row_stride, column_stride};
  }
  Matrix transposed() const { return {{data, column_stride, row_stride}, dtype}; }
};

Matrix matrix_of(const View& batch, int64_t index) {
  return {{element_at(batch.data, batch.dtype, index * batch.strides[0]), batch.strides[1], batch.strides[2]},
          batch.dtype};
}

/// A rectangle of the output.
struct Tile {
  int64_t row, column;
  Extent extent;
};

/// One product of the batch.
struct Product {
  Matrix out, a, b;
  Matrix bias;  ///< Repeated to the shape of `out`; zero if there is none.
  int64_t m, n, k;
  const simd::GemmKernels& kernels;

  void run() const {
    if (n == 1 && m > 1) {
      // A matrix times a vector is read best as a vector times the transpose.
      const Matrix row{{out.data, m, 1}, out.dtype};
      return Product{row, b.transposed(), a.transposed(), bias.transposed(), 1, m, k, kernels}.run_direct();
    }
    // Packing b costs about as much as using it for three rows.
    if (kernels.multiply == nullptr || m <= 3) return run_direct();
    run_packed();
  }

 private:
  /// Over the rows from `top` to `bottom`, with `grain` tiles to a task.
  template <class Body>
  void for_each_tile(int64_t top, int64_t bottom, Extent size, int64_t grain, const Body& body) const {
    const int64_t across = ceil_div(n, size.columns);
    parallel_for(ceil_div(bottom - top, size.rows) * across, grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = top + index / across * size.rows, column = index % across * size.columns;
        body(Tile{row, column, {std::min(size.rows, bottom - row), std::min(size.columns, n - column)}});
      }
    });
  }

  void start(const Tile& tile) const {
    table().copy.move[out.dtype](out.from(tile.row, tile.column), bias.from(tile.row, tile.column), tile.extent);
  }

  void run_direct() const {
    const int64_t columns = std::min<int64_t>(n, b.row_stride == 1 ? items_per_task(cheap_grain, k) : 256);
    const Extent size{std::min<int64_t>(m, 4), columns};
    for_each_tile(0, m, size, items_per_task(2 * cheap_grain / size.rows / columns, k), [&](const Tile& tile) {
      start(tile);
      kernels.direct(out.from(tile.row, tile.column), a.from(tile.row, 0), b.from(0, tile.column), tile.extent, k);
    });
  }

  /// Each tile packs its own columns of b, so tiles are tall; they shrink only to give many threads something to do.
  Extent packed_tile() const {
    constexpr int64_t tallest = 256, enough_tiles = 32;
    const int64_t strips = ceil_div(n, kernels.strip), bands = ceil_div(m, tallest);
    const int64_t wanted_bands = std::clamp(ceil_div(enough_tiles, strips), bands, ceil_div(m, tallest / 2));
    return {round_up(ceil_div(m, wanted_bands), 16),
            kernels.strip * std::clamp<int64_t>(strips * bands / (2 * enough_tiles), 1, 4)};
  }

  /// A slab of a is packed once for all threads, in pieces of a tile's rows and a kernel call's depth.
  void run_packed() const {
    const Extent size = packed_tile();
    const int64_t step = ceil_div(k, ceil_div(k, kernels.depth));
    const int64_t slab_rows = std::min(round_up(m, size.rows), 8 * size.rows), slab_depth = std::min(k, 8 * step);
    const int64_t steps = ceil_div(slab_depth, step);
    const Temporary packed({slab_rows / size.rows, steps, size.rows * step}, a.dtype);
    const auto piece = [&](int64_t index) { return element_at(packed.view().data, a.dtype, index * size.rows * step); };
    const int64_t grain = items_per_task(packed_grain, std::min(m, size.rows) * std::min(n, size.columns) * slab_depth);

    for (int64_t top = 0; top < m; top += slab_rows) {
      const int64_t bottom = std::min(m, top + slab_rows), pieces = ceil_div(bottom - top, size.rows) * steps;
      for (int64_t front = 0; front < k; front += slab_depth) {
        const int64_t back = std::min(k, front + slab_depth);
        parallel_for(pieces, items_per_task(cheap_grain, size.rows * step), [&](int64_t begin, int64_t end) {
          for (int64_t index = begin; index < end; ++index) {
            const int64_t row = top + index / steps * size.rows, at = front + index % steps * step;
            if (at >= back) continue;
            kernels.pack(piece(index), a.from(row, at), std::min(size.rows, bottom - row), std::min(step, back - at));
          }
        });
        for_each_tile(top, bottom, size, grain, [&](const Tile& tile) {
          if (front == 0) start(tile);
          for (int64_t at = front, index = (tile.row - top) / size.rows * steps; at < back; at += step, ++index) {
            kernels.multiply(out.from(tile.row, tile.column), piece(index), b.from(at, tile.column), tile.extent,
                             std::min(step, back - at));
          }
        });
      }
    }
  }
};

/// A batch that repeats one matrix, as that matrix alone, so that it is widened only once.
View without_repeats(View batch) {
  if (batch.strides[0] == 0) batch.shape[0] = 1;
  return batch;
}

}  // namespace

void CpuBackend::gemm(const Gemm& product) {
  wait_for(product.out, {&product.a, &product.b, &product.bias});
  const int64_t batch = product.out.shape[0], m = product.out.shape[1], n = product.out.shape[2];
  const int64_t k = product.a.shape[2];
  if (product.row_sums) {
    View sums = product.row_sums;
    sums.shape = {1, m, 1};
    sums.strides = {m, 1, 1};
    reduce(ReduceOp::sum, sums, product.a);
  }

  const View distinct_a = without_repeats(product.a), distinct_b = without_repeats(product.b);
  const Widened out(product.out, Access::write), bias(product.bias, Access::read);
  const Widened a(distinct_a, Access::read), b(distinct_b, Access::read);
  const DType dtype = out.view().dtype;
  alignas(double) std::byte zero[sizeof(double)] = {};
  const Matrix offsets{product.bias ? Plane{bias.data(), 0, 1} : Plane{zero, 0, 0}, dtype};
  const simd::GemmKernels& kernels = table().gemm[dtype];

  // Threads share out a batch of many or of small products, and else each product. The results are the same.
  const int64_t per_task = items_per_task(packed_grain / 4 / (m * n), k);
  const bool shares_batch = 16 * packed_grain / (m * n) > k || batch >= 4 * int64_t{num_threads()};
  parallel_for(batch, shares_batch ? per_task : batch, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto operand = [i](const Widened& all) { return matrix_of(all.view(), all.view().shape[0] > 1 ? i : 0); };
      const Matrix result{{matrix_of(out.view(), i).data, n, 1}, dtype};
      Product{result, operand(a), operand(b), offsets, m, n, k, kernels}.run();
    }
  });
  out.write_back();
}

}  // namespace wick::detail::host
