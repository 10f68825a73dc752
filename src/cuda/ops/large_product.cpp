// Large products, and the passes around them.

#include "kernels/activation.h"
#include "src/backend/temporary.h"
#include "src/backend/view.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/products.h"
#include "src/cuda/ops/streaming.h"
#include "src/cuda/plans/loop_plans.h"
#include "src/cuda/vendor/blas.h"

namespace wick::detail {
namespace {

bool run_on_blas(const Gemm& product) {
  Launch launch(product.out.device());
  launch.writes(product.out);
  for (const View* view : {&product.a, &product.b, &product.bias}) launch.reads(*view);
  return launch.driver().has_vendor_libraries() && blas_gemm(launch, product);
}

void multiply(const Gemm& product) {
  if (!run_on_blas(product)) run_own_product(product);
}

/// The fast tensor-core kernels need the lines of 16-bit matrices to start and end on multiples of this many elements.
constexpr int64_t line_unit = 8;

/// The dimension along which the lines of a [1, rows, columns] matrix run.
int line_dim(const View& matrix) { return matrix.strides[2] == 1 ? 2 : 1; }

bool has_aligned_lines(const View& matrix) {
  const int along = line_dim(matrix);
  const int64_t lengths = matrix.shape[along] | (matrix.shape[3 - along] > 1 ? matrix.strides[3 - along] : 0);
  return (address_of(matrix.data) | lengths * element_size(matrix.dtype)) % kernels::vector_bytes == 0;
}

/// Whether aligned copies cost less than the kernels for misaligned lines, which are several times slower.
bool is_worth_padding(const Gemm& product) {
  const Shape& out = product.out.shape;
  return element_size(product.a.dtype) == 2 && out[0] == 1 && std::min({out[1], out[2], product.a.shape[2]}) >= 256 &&
         !(has_aligned_lines(product.a) && has_aligned_lines(product.b) && has_aligned_lines(product.out));
}

/// A size that must grow goes on to whole cache lines.
int64_t padded(int64_t size) { return size % line_unit == 0 ? size : divide_up(size, 64) * 64; }

/// A matrix with aligned lines and at least its own shape: itself if it will do, and else a stand-in.
class Padded {
 public:
  Padded(const View& matrix, const Shape& shape) : original_(matrix), view_(matrix) {
    if (!matrix || (matrix.shape == shape && has_aligned_lines(matrix))) return;
    const bool by_rows = line_dim(matrix) == 2;
    memory_ = Temporary(by_rows ? shape : Shape{1, shape[2], shape[1]}, matrix.dtype, matrix.device());
    view_ = by_rows ? memory_.view() : transposed(memory_.view());
  }

  const View& view() const { return view_; }

  /// Copies the matrix in, with zeros around it.
  const View& filled() const {
    if (!memory_.view()) return view_;
    cuda_backend().copy(corner(), original_);
    for (const int dim : {1, 2}) {
      const int64_t size = original_.shape[dim];
      if (size < view_.shape[dim]) cuda_backend().fill(narrowed(view_, dim, size, view_.shape[dim] - size), 0);
    }
    return view_;
  }

  void write_back() const {
    if (memory_.view()) cuda_backend().copy(original_, corner());
  }

 private:
  View corner() const { return {view_.data, view_.storage, view_.dtype, original_.shape, view_.strides}; }

  View original_, view_;
  Temporary memory_;
};

/// Goes through `a` and `out` in bands of rows, which bounds the memory for their stand-ins.
void multiply_padded(const Gemm& product) {
  constexpr int64_t band_elements = 1 << 27, tile = 256;
  const bool a_along_k = line_dim(product.a) == 2, b_along_k = line_dim(product.b) == 1;
  const int64_t m = product.out.shape[1], n = padded(product.out.shape[2]);
  const int64_t k = a_along_k || b_along_k ? padded(product.a.shape[2]) : product.a.shape[2];
  const Padded b(product.b, {1, k, n}), bias(reshaped(product.bias, {1, 1, product.out.shape[2]}), {1, 1, n});
  Gemm piece{.out = {}, .a = {}, .b = b.filled(), .bias = reshaped(bias.filled(), n), .accumulate = product.accumulate};

  const int64_t band = std::max<int64_t>(1, band_elements / std::max(n, k) / tile) * tile;
  for (int64_t first = 0; first < m; first += band) {
    const int64_t rows = std::min(band, m - first), room = a_along_k ? rows : padded(rows);
    const Padded a(narrowed(product.a, 1, first, rows), {1, room, k});
    const Padded out(narrowed(product.out, 1, first, rows), {1, room, n});
    piece.a = a.filled();
    piece.out = product.accumulate ? out.filled() : out.view();
    multiply(piece);
    out.write_back();
  }
}

}  // namespace

void run_large_product(const Gemm& product) {
  // cuBLASLt's sums would be a slower pass of their own.
  if (product.row_sums) sum_columns(product.row_sums, transposed(product.a));
  if (product.column_sums) sum_columns(product.column_sums, product.b);
  const Gemm plain{
      .out = product.out, .a = product.a, .b = product.b, .bias = product.bias, .accumulate = product.accumulate};
  is_worth_padding(product) ? multiply_padded(plain) : multiply(plain);
  const Input inputs[] = {{product.out}, {product.addend}};
  if (product.addend) cuda_backend().map(kernels::map_op<kernels::Add>, product.out, inputs);
  if (product.activation != Activation::none)
    cuda_backend().map(kernels::op_of(product.activation), product.out, {inputs, 1});
}

}  // namespace wick::detail
