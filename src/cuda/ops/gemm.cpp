// Matrix products: large ones on cuBLASLt, and the rest, or all if it is missing, on wick's own kernel.

#include "kernels/cuda/gemv.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/gemv.h"
#include "src/cuda/ops/products.h"
#include "src/cuda/ops/streaming.h"
#include "src/cuda/plans/plans.h"

namespace wick::detail {
namespace {

void run_own(Launch& launch, const Gemm& product) {
  GemmPlan plan = plan_gemm(product, launch.limits());
  plan.arguments.out = product.out.data;
  plan.arguments.bias = product.bias.data;
  plan.arguments.row_sums = product.row_sums.data;
  plan.arguments.addend = addend_of(product);
  plan.arguments.activation = product.activation;
  plan.arguments.accumulate = product.accumulate;
  plan.arguments.float32_out = product.out.dtype != product.a.dtype;
  if (plan.partial_bytes > 0) {
    plan.arguments.partials = launch.scratch(plan.partial_bytes);
    plan.arguments.counters = launch.counters();
  }
  launch.run(launch.kernels().gemm(product.a.dtype, plan.variant), plan.grid, plan.arguments);
}

void run_own_in_pieces(Launch& launch, const Gemm& product) {
  const int64_t batch = product.out.shape[0];
  const int64_t most = gemm_batch_limit(product, index_limit.load(std::memory_order_relaxed));
  if (batch <= most) return run_own(launch, product);
  for (int64_t first = 0; first < batch; first += most) {
    Gemm piece = product;
    for (View* view : {&piece.out, &piece.a, &piece.b})
      *view = narrowed(*view, 0, first, std::min(most, batch - first));
    run_own(launch, piece);
  }
}

}  // namespace

void run_own_product(const Gemm& product) {
  if (product.column_sums) sum_columns(product.column_sums, product.b);
  Launch launch(product.out.device());
  for (const View* view : {&product.out, &product.row_sums}) launch.writes(*view);
  for (const View* view : {&product.a, &product.b, &product.bias, &product.addend}) launch.reads(*view);
  run_own_in_pieces(launch, product);
}

// cuBLASLt's epilogues do not round between their steps, so its products leave theirs to a fused kernel.
bool CudaBackend::has_gemm_epilogue(const Gemm& product) {
  const bool has_few_rows = product.out.shape[1] <= kernels::tensor_gemv_rows;
  return product.a.dtype != float64 && product.out.shape[0] == 1 && (has_few_rows || !is_large(product));
}

void CudaBackend::gemm(const Gemm& product) {
  if (run_few_rows(product)) return;
  is_large(product) ? run_large_product(product) : run_own_product(product);
}

}  // namespace wick::detail
