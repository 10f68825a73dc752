#pragma once

// The lookups that each kernel file exports, which library.cu gathers into one table. The driver loads a whole file at
// a time, and with PTX it also compiles the whole file. So each kernel that a program needs for its first result has a
// file to itself.

#include "kernels/cuda/device.cuh"

namespace wick::kernels::WICK_TARGET {

const Kernel& copy_small_kernel();
const Kernel& fill_kernel();
const Kernel& arange_kernel(DType dtype);
const Kernel& normal_float32_kernel();
const Kernel& random_kernel(Distribution distribution, DType dtype);
const Kernel& transpose_kernel(size_t item_bytes);
const Kernel& copy_kernel(size_t item_bytes, Variant variant);
const Kernel& cast_kernel(DType from, Variant variant);
const Kernel& where_kernel(size_t item_bytes, Variant variant);

// Each has some of the lists in kernels/ops.h. Null for an op of another list.
const Kernel* arithmetic_kernel(MapOp op, DType dtype, Variant variant);
const Kernel* compound_kernel(MapOp op, DType dtype, Variant variant);
const Kernel* function_kernel(MapOp op, DType dtype, Variant variant);
const Kernel* special_kernel(MapOp op, DType dtype, Variant variant);
const Kernel* activation_kernel(MapOp op, DType dtype, Variant variant);

const Kernel& program_kernel();
const Kernel& total_kernel();
const Kernel& sum_kernel(DType dtype, ReduceVariant variant);
const Kernel& extreme_kernel(DType dtype, ReduceVariant variant);
const Kernel& product_kernel(DType dtype, ReduceVariant variant);
const Kernel& scan_kernel(ScanOp op, DType dtype);
const Kernel& row_scan_kernel(ScanOp op, DType dtype);
const Kernel& gemm_vector_kernel(GemmVariant variant);
const Kernel& gemm_strided_kernel(DType dtype);
const Kernel& gather_kernel(size_t item_bytes);
const Kernel& scatter_kernel(size_t item_bytes);
const Kernel& scatter_add_kernel(DType dtype);
const Kernel& softmax_kernel(DType dtype, Variant variant);
const Kernel& softmax_backward_kernel(DType dtype, Variant variant);
const Kernel& cross_entropy_kernel(DType dtype, Variant variant);
const Kernel& cross_entropy_backward_kernel(DType dtype, Variant variant);
const Kernel& cell_kernel(DType dtype);

const UpdateKernels& update_kernels();
const AttentionKernels& attention_kernels();
const GemvKernels& gemv_kernels();
const StreamingKernels& streaming_kernels();
const NormKernels& norm_kernels();
const SortKernels& sort_kernels();
const ResampleKernels& resample_kernels();
const SamplingKernels& sampling_kernels();
const ConvKernels& conv_kernels();
const PoolKernels& pool_kernels();
const QuantizedKernels& quantized_kernels();

const KernelLibrary& library();

/// The type whose kernel serves a `T`. A bool is a uint8 that is 0 or 1, and the host converts int8 and int16 first.
template <class T>
using Served = std::conditional_t<std::is_same_v<T, bool>, uint8_t, std::conditional_t<is_short<T>, int32_t, T>>;

}  // namespace wick::kernels::WICK_TARGET
