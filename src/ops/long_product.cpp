#include "src/ops/long_product.h"

#include <algorithm>
#include <bit>

#include "kernels/ops.h"
#include "src/backend/temporary.h"
#include "src/backend/view.h"
#include "src/core/layout.h"

namespace wick::detail {
namespace {

/// A batch of `count` stretches of one entry of `factor`. They follow each other along `dim`, from `start` on.
View stretches(const View& factor, int64_t entry, int dim, int64_t start, int64_t length, int64_t count) {
  View batch = narrowed(narrowed(factor, 0, entry, 1), dim, start, length);
  batch.shape[0] = count;
  batch.strides[0] = length * factor.strides[dim];
  return batch;
}

void add_to(const View& sums, const View& terms) {
  const Input inputs[] = {{sums}, {broadcast_to(terms, sums.shape)}};
  backend(sums.device()).map(kernels::map_op<kernels::Add>, sums, inputs);
}

/// Does for the wide `sums` all that a product does after its multiplications.
void finish(const Gemm& product, const View& sums) {
  Backend& runner = backend(sums.device());
  if (product.bias) add_to(sums, product.bias);
  if (product.accumulate) add_to(sums, product.out);
  runner.copy(product.out, sums);
}

}  // namespace

void run_widened_product(const Gemm& product) {
  Backend& runner = backend(product.a.device());
  const Temporary a = Temporary::converted(product.a, int32), b = Temporary::converted(product.b, int32);
  const Temporary sums(product.out.shape, int32, product.a.device());
  runner.gemm({.out = sums.view(), .a = a.view(), .b = b.view()});
  finish(product, sums.view());
}

void run_long_product(const Gemm& product) {
  const Device device = product.a.device();
  Backend& runner = backend(device);
  const int64_t m = product.out.shape[1], n = product.out.shape[2], k = product.a.shape[2];
  // Stretches grow with the result, so that their results take little memory beside the factors.
  const auto length = static_cast<int64_t>(std::bit_ceil(std::clamp<uint64_t>(16 * std::min(m, n), 1 << 12, 1 << 16)));
  const int64_t whole = k / length, rest = k % length;
  const Temporary parts({whole + (rest > 0 ? 1 : 0), m, n}, float32, device), sums(product.out.shape, float32, device);
  for (int64_t entry = 0; entry < product.out.shape[0]; ++entry) {
    const auto multiply = [&](int64_t first, int64_t count, int64_t terms) {
      runner.gemm({.out = narrowed(parts.view(), 0, first, count),
                   .a = stretches(product.a, entry, 2, first * length, terms, count),
                   .b = stretches(product.b, entry, 1, first * length, terms, count)});
    };
    multiply(0, whole, length);
    if (rest > 0) multiply(whole, 1, rest);
    runner.reduce(ReduceOp::sum, narrowed(sums.view(), 0, entry, 1), parts.view());
  }
  finish(product, sums.view());
  if (product.row_sums) runner.reduce(ReduceOp::sum, reshaped(product.row_sums, {1, m, 1}), product.a);
  if (product.column_sums) runner.reduce(ReduceOp::sum, reshaped(product.column_sums, {1, 1, n}), product.b);
}

}  // namespace wick::detail
