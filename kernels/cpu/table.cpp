#include "kernels/cpu/table.h"

namespace wick::kernels::simd {

// Everything in this folder is `constinit`: a static initialiser would run on processors that lack its instructions.
constinit const KernelTable WICK_KERNEL_TABLE{copy_kernels, map_kernels,       reduce_kernels, softmax_kernels,
                                              gemm_kernels, index_kernels,     random_kernel,  update_kernels,
                                              norm_kernels, conv_kernels,      pool_kernels,   mix_kernels,
                                              cell_kernels, quantized_kernels, packed_kernels};

}  // namespace wick::kernels::simd
