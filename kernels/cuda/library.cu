// Gathers the kernel files' lookups. It holds no kernel itself.

#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

const Kernel& any_random_kernel(Distribution distribution, DType dtype) {
  const bool usual = distribution == Distribution::normal && dtype == float32;
  return usual ? normal_float32_kernel() : random_kernel(distribution, dtype);
}

const Kernel& map_kernel(MapOp op, DType dtype, Variant variant) {
  const Kernel* found = arithmetic_kernel(op, dtype, variant);
  if (found == nullptr) found = activation_kernel(op, dtype, variant);
  if (found == nullptr) found = compound_kernel(op, dtype, variant);
  if (found == nullptr) found = function_kernel(op, dtype, variant);
  if (found == nullptr) found = special_kernel(op, dtype, variant);
  return *found;  // NOLINT(clang-analyzer-core.uninitialized.UndefReturn): every op is in one of the lists
}

const Kernel& gemm_kernel(DType dtype, GemmVariant variant) {
  return variant.loads == Variant::vector ? gemm_vector_kernel(variant) : gemm_strided_kernel(dtype);
}

}  // namespace

const KernelLibrary& library() {
  static constexpr KernelLibrary lookups{.copy_small = copy_small_kernel,
                                         .fill = fill_kernel,
                                         .arange = arange_kernel,
                                         .random = any_random_kernel,
                                         .transpose = transpose_kernel,
                                         .copy = copy_kernel,
                                         .cast = cast_kernel,
                                         .where = where_kernel,
                                         .map = map_kernel,
                                         .program = program_kernel,
                                         .total = total_kernel,
                                         .sum = sum_kernel,
                                         .extreme = extreme_kernel,
                                         .product = product_kernel,
                                         .scan = scan_kernel,
                                         .row_scan = row_scan_kernel,
                                         .gemm = gemm_kernel,
                                         .gather = gather_kernel,
                                         .scatter = scatter_kernel,
                                         .scatter_add = scatter_add_kernel,
                                         .softmax = softmax_kernel,
                                         .softmax_backward = softmax_backward_kernel,
                                         .cross_entropy = cross_entropy_kernel,
                                         .cross_entropy_backward = cross_entropy_backward_kernel,
                                         .cell = cell_kernel,
                                         .update = update_kernels,
                                         .attention = attention_kernels,
                                         .gemv = gemv_kernels,
                                         .streaming = streaming_kernels,
                                         .norm = norm_kernels,
                                         .sort = sort_kernels,
                                         .resample = resample_kernels,
                                         .sampling = sampling_kernels,
                                         .conv = conv_kernels,
                                         .pool = pool_kernels,
                                         .quantized = quantized_kernels};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET

#ifdef __CUDACC__
const wick::kernels::KernelLibrary& wick::kernels::native_kernels() { return native::library(); }
#endif
