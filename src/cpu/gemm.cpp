// Matrix products, cut into tiles of the output.

#include <cstdlib>

#include "kernels/ops.h"
#include "src/core/check.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/packed_product.h"

namespace wick::detail::host {
namespace {

Matrix matrix_of(const View& batch, int64_t index) {
  return {{element_at(batch.data, batch.dtype, index * batch.strides[0]), batch.strides[1], batch.strides[2]},
          batch.dtype};
}

/// Calls `body` with each tile as a product of its own, `grain` tiles to a task.
void for_each_tile(const Product& whole, Extent size, int64_t grain, FunctionRef<void(const Product&)> body) {
  const int64_t across = divide_up(whole.n, size.columns), tiles = divide_up(whole.m, size.rows) * across;
  parallel_for(tiles, whole.threads > 1 ? grain : tiles, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / across * size.rows, column = index % across * size.columns;
      body({whole.out.from(row, column), whole.start.from(row, column), whole.a.from(row, 0), whole.b.from(0, column),
            std::min(size.rows, whole.m - row), std::min(size.columns, whole.n - column), whole.k, 1});
    }
  });
}

/// Packing b costs about as much as using it for three rows. It costs four times that if it transposes long lines, or
/// waits for memory, since it reads b in short pieces.
constexpr int64_t most_direct_rows = 12;
bool is_worth_packing(const Product& whole) {
  const bool packs_slowly = whole.k >= 256 && (whole.b.row_stride == 1 || whole.n * whole.k >= 1 << 21);
  return whole.m > (packs_slowly ? most_direct_rows : 3);
}

void run_direct(const Product& whole) {
  // Along k, a tile of b stays in the cache for further rows. Otherwise its rows are as long as the threads leave them.
  const int64_t columns = whole.b.row_stride == 1
                              ? round_up(items_per_task(cheap_grain, whole.k), 4)
                              : std::clamp<int64_t>(round_up(divide_up(whole.n, whole.threads), 64), 256, 2048);
  const Extent size{std::min(whole.m, most_direct_rows), std::min(whole.n, columns)};
  const int64_t grain = items_per_task(2 * cheap_grain / size.rows / size.columns, whole.k);
  for_each_tile(whole, size, grain, [](const Product& tile) {
    if (tile.start.data != tile.out.data) table().copy.move[tile.out.dtype](tile.out, tile.start, {tile.m, tile.n});
    table().gemm[tile.b.dtype].direct(tile.out, tile.a, tile.b, {tile.m, tile.n}, tile.k);
  });
}

/// A matrix times a vector is read best as a vector times the transpose.
Product turned(const Product& whole) {
  const Matrix row{{whole.out.data, whole.m, 1}, whole.out.dtype};
  return {row,          whole.start.transposed(), whole.b.transposed(), whole.a.transposed(), 1, whole.m, whole.k,
          whole.threads};
}

/// Each tile packs for itself, so threads neither wait for each other nor read each other's caches. That favours few
/// tiles: one a thread, and up to four where that costs less than waiting for a slow core.
Extent packed_tile(const Product& whole, Extent patch) {
  const double work = static_cast<double>(whole.m * whole.n) * static_cast<double>(whole.k);
  const double rounds = std::clamp(work / whole.threads / (16 * product_grain), 1.0, 4.0);
  const auto tiles =
      static_cast<int64_t>(std::clamp<double>(work / product_grain, 1, whole.threads * static_cast<int>(rounds)));
  if (whole.threads == 1 || tiles == 1) return {whole.m, whole.n};
  // Packing b costs about as much as this many more rows, and fetching a as this many more columns.
  const auto cost = [](Extent size) { return (size.rows + 32) * (size.columns + 24); };
  Extent best{whole.m, whole.n};
  for (int64_t across = 1; across <= std::min(tiles, divide_up(whole.n, patch.columns)); ++across) {
    const Extent size{round_up(divide_up(whole.m, tiles / across), patch.rows),
                      round_up(divide_up(whole.n, across), patch.columns)};
    if (cost(size) < cost(best)) best = size;
  }
  return best;
}

/// A batch that repeats one matrix, as that matrix alone, so that it is widened only once.
View without_repeats(View batch) {
  if (batch.strides[0] == 0) batch.shape[0] = 1;
  return batch;
}

/// Reduces `factor` to `shape`, into the contiguous `sums`.
void sum_into(const View& sums, const Shape& shape, const View& factor) {
  const View kept{sums.data, sums.storage, sums.dtype, shape, {sums.numel(), shape[2], 1}};
  const Widened wide(kept, Access::write);
  cpu_backend().reduce(ReduceOp::sum, wide.view(), factor);
  wide.write_back();
}

// A plain pointer, so that a product in a destructor that runs after `WorkspaceOwner`'s still works.
constinit thread_local std::byte* workspace = nullptr;

struct WorkspaceOwner {
  ~WorkspaceOwner() { std::free(std::exchange(workspace, nullptr)); }
};

}  // namespace

void* thread_workspace(Workspace use) {
  if (workspace == nullptr) {
    constexpr size_t bytes = 2 * simd::gemm_workspace_bytes;
    workspace = static_cast<std::byte*>(std::aligned_alloc(simd::line_bytes, bytes));
    WICK_CHECK(workspace != nullptr, out_of_memory, "the host has no room for ", Bytes{bytes}, " of working memory");
    thread_local const WorkspaceOwner owner;
  }
  return workspace + static_cast<size_t>(use) * simd::gemm_workspace_bytes;
}

void Product::run() const {
  if (n == 1 && m > 1 && out.row_stride == 1 && b.dtype == out.dtype) return run_direct(turned(*this));
  const simd::GemmKernels& kernels = table().gemm[b.dtype];
  if (kernels.multiply == nullptr || !is_worth_packing(*this)) return run_direct(*this);
  for_each_tile(*this, packed_tile(*this, kernels.patch), 1, [&](const Product& tile) {
    kernels.multiply(tile.out, tile.start, tile.a, tile.b, {tile.m, tile.n}, tile.k,
                     thread_workspace(Workspace::packing));
  });
}

Packing CpuBackend::packing_for(const Gemm& product) {
  // Fewer rows are multiplied by the weight where it lies, and a small weight is packed in no time.
  constexpr int64_t fewest_elements = 1 << 14;
  const View &a = product.a, &b = product.b;
  const bool suits = a.dtype == float32 && a.shape[0] == 1 && a.shape[1] > most_direct_rows && a.strides[2] == 1 &&
                     b.shape[2] >= Strips::width() && b.shape[1] * b.shape[2] >= fewest_elements;
  return suits ? Packing::strips : Packing::none;
}

void CpuBackend::gemm(const Gemm& product) {
  wait_for(product.out, {&product.a, &product.b, &product.bias});
  const int64_t batch = product.out.shape[0], m = product.out.shape[1], n = product.out.shape[2];
  const int64_t k = product.a.shape[2];
  if (product.packed_b) {
    const auto floats = [](const View& view) { return static_cast<float*>(view.data); };
    const RowsInMemory rows{{floats(product.a), product.a.strides[1]}, n};
    return multiply_packed({floats(product.out), n, floats(product.bias)}, m, rows, {floats(product.packed_b), n, k});
  }

  const View distinct_a = without_repeats(product.a), distinct_b = without_repeats(product.b);
  const Widened out(product.out, product.accumulate ? Access::read : Access::write), bias(product.bias, Access::read);
  if (product.row_sums) sum_into(product.row_sums, {1, m, 1}, distinct_a);
  if (product.column_sums) sum_into(product.column_sums, {1, 1, n}, distinct_b);
  // The kernels widen b as they read it, and a matrix times a vector makes a their b.
  const bool turns = n == 1 && m > 1;
  const Widened widened(turns ? distinct_b : distinct_a, Access::read);
  const View &a = turns ? distinct_a : widened.view(), &b = turns ? widened.view() : distinct_b;
  const DType dtype = out.view().dtype;
  const Matrix start = product.bias ? Matrix{{bias.data(), 0, 1}, dtype} : Matrix::zeros(dtype);

  // Threads share out a batch of many or of small products, and else each product. The results are the same.
  const int64_t per_task = items_per_task(product_grain / 4 / (m * n), k);
  const int threads = get_num_threads();
  const bool shares_batch =
      batch >= 4 * int64_t{threads} || batch % threads == 0 || batch * product_grain / (m * n) > k;
  parallel_for(batch, shares_batch ? per_task : batch, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto operand = [i](const View& all) { return matrix_of(all, all.shape[0] > 1 ? i : 0); };
      const Matrix result{{matrix_of(out.view(), i).data, n, 1}, dtype};
      Product{result, product.accumulate ? result : start, operand(a), operand(b), m, n, k, shares_batch ? 1 : threads}
          .run();
    }
  });
  out.write_back();
}

}  // namespace wick::detail::host
