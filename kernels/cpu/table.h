#pragma once

// What one build of the CPU kernels exports. Only pointers, sizes and plain structs cross this boundary.
//
// A kernel runs on the calling thread, allocates nothing and cannot fail; src/cpu plans, threads and checks.
// Only `convert` and a product's `b` take 16-bit floats: the other kernels are handed blocks of float32. Likewise,
// those that compute are handed int32 for int8 and int16.

#include <cstddef>
#include <cstdint>

#include <wick/dtype.h>

#include "kernels/kinds.h"

namespace wick::kernels {
struct CellStep;
}

namespace wick::kernels::simd {

/// The widest vector of any build.
inline constexpr int line_bytes = 64;

/// Elements in rows and columns. Strides count elements.
struct Plane {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct Extent {
  int64_t rows;
  int64_t columns;
};

/// An entry for each dtype, which is null where there is no such kernel.
template <class Entry>
struct ByDType {
  Entry entries[static_cast<int>(float64) + 1];

  constexpr const Entry& operator[](DType dtype) const { return entries[static_cast<int>(dtype)]; }
  constexpr Entry& operator[](DType dtype) { return entries[static_cast<int>(dtype)]; }
};

/// For kernels that only move bits: `make.operator()<T>()` for an unsigned `T` of each dtype's size.
template <class Make>
constexpr auto by_element_size(Make make) {
  const auto one = make.template operator()<uint8_t>(), two = make.template operator()<uint16_t>();
  const auto four = make.template operator()<uint32_t>(), eight = make.template operator()<uint64_t>();
  return ByDType<std::remove_const_t<decltype(one)>>{{one, one, one, two, four, eight, two, two, four, eight}};
}

/// `make.operator()<T>()` for each of the types.
template <class First, class... Types, class Make>
constexpr auto by_type(Make make) {
  ByDType<decltype(make.template operator()<First>())> table{};
  table[dtype_of<First>] = make.template operator()<First>();
  ((table[dtype_of<Types>] = make.template operator()<Types>()), ...);
  return table;
}

template <class Make>
constexpr auto by_number_type(Make make) {
  return by_type<uint8_t, int32_t, int64_t, float, double>(make);
}

struct CopyKernels {
  /// Between any two layouts that do not overlap.
  ByDType<void (*)(const Plane& out, const Plane& in, Extent extent)> move;
  /// By the dtype of `out`, then of `in`.
  ByDType<ByDType<void (*)(void* out, const void* in, int64_t count)>> convert;
  ByDType<void (*)(void* out, const void* condition, const void* if_true, const void* if_false, int64_t count)> select;
};

/// Contiguous elements or, if `repeats`, one line that holds the same element throughout.
struct MapInput {
  const void* data;
  bool repeats;
};

struct MapKernel {
  /// `count` elements must fill whole lines of input. `out` may be one of the inputs.
  ByDType<void (*)(void* out, const MapInput* inputs, int64_t count)> run;
  bool is_costly;  ///< Bound by arithmetic rather than by memory.
};

/// The running results of a reduction: doubles for floats and else int64, and for argmax and argmin their positions.
struct Partials {
  void* values;
  int64_t* positions;
};

struct ReduceKernels {
  /// Folds `in`, whose columns are adjacent and whose first element has that position, into the partials.
  using Fold = void (*)(const Partials& partials, const Plane& in, Extent extent, int64_t position);
  Fold each_row;
  Fold each_column;
};

/// Adjacent columns, each of which is one softmax.
struct SoftmaxStrip {
  static constexpr int64_t widest = 256;
  void* out;
  const void* in;        ///< Backward: the forward result.
  const void* gradient;  ///< Backward only.
  Extent extent;
  int64_t pitch;
  bool log;
};

/// All but the last two take contiguous rows; `out` may be an input.
struct SoftmaxKernels {
  void (*forward)(void* out, const void* in, Extent extent, bool log);
  void (*backward)(void* out, const void* gradient, const void* result, Extent extent, bool log);
  /// One row's log-sum-exp in two parts, since their sum would round the second away beside large logits.
  void (*log_sum_exp)(double* largest, double* rest, const void* in, int64_t length);
  /// `scale * (softmax(in) - one_hot(label))`, for one row.
  void (*label_gradient)(void* out, const void* in, int64_t length, int64_t label, double scale);
  void (*forward_columns)(const SoftmaxStrip& strip);
  void (*backward_columns)(const SoftmaxStrip& strip);
};

inline constexpr size_t gemm_workspace_bytes = 768 << 10;
/// A product adds up at most this many terms in registers, before it adds their sum to the result.
inline constexpr int64_t longest_depth_step = 320;

/// By the dtype of `b`. The other operands have its compute type.
struct GemmKernels {
  /// `out += a b` with no packing, for adjacent columns of `out`; `b` has a stride of 1. For every type.
  void (*direct)(const Plane& out, const Plane& a, const Plane& b, Extent extent, int64_t depth);

  /// For floats, and much faster: `out = start + a b`. `start` may be `out`, and its column stride is 0 or 1.
  /// `workspace` has `gemm_workspace_bytes`, aligned to a line. No result depends on where in the extent it lies.
  void (*multiply)(const Plane& out, const Plane& start, const Plane& a, const Plane& b, Extent extent, int64_t depth,
                   void* workspace);
  Extent patch;  ///< What `multiply` works on at once.
  /// Lays `b` out as [strips, depth, patch.columns], as `multiply` does for a block of it at a time.
  void (*pack)(void* packed, const Plane& b, int64_t columns, int64_t depth);
};

struct IndexKernels {
  /// `pitch` times the index is added to the place in `in` for a gather, and in `out` for a scatter. Row by row.
  using Indexed = void (*)(const Plane& out, const Plane& in, const Plane& index, int64_t pitch, Extent extent);
  ByDType<Indexed> gather;
  ByDType<Indexed> scatter;
  ByDType<Indexed> scatter_add;
  /// The first index outside [0, size), or null.
  const int64_t* (*find_bad)(const Plane& index, Extent extent, int64_t size);
};

/// Elements `first` onward of a draw of that dtype, in its compute type. `first` is a multiple of 4.
using RandomKernel = void (*)(void* out, DType dtype, const Draw& draw, int64_t first, int64_t count);

/// `arrays` are the parameter, its gradient and the two moments, which are null if unused.
using UpdateKernel = void (*)(void* const* arrays, int64_t count, const UpdateSettings& settings);

/// `out` becomes the weighted sum of the rows of `in`, whose columns are adjacent; see kernels/resample.h.
using MixKernel = void (*)(void* out, const void* in, int64_t pitch, const void* weights, Extent extent);

/// One sequence's share of a step of a recurrent layer.
using CellKernel = void (*)(const CellStep& step, int64_t row);

// These families have headers of their own.
struct ConvKernels;
struct NormKernels;
struct PackedKernels;
struct PoolKernels;
struct QuantizedKernels;

struct KernelTable {
  const CopyKernels& copy;
  const MapKernel* const& map;                ///< By `MapOp`.
  const ByDType<ReduceKernels> (&reduce)[7];  ///< By `ReduceOp`. A mean is left as the sum.
  const ByDType<SoftmaxKernels>& softmax;
  const ByDType<GemmKernels>& gemm;
  const IndexKernels& index;
  const RandomKernel& random;
  const ByDType<UpdateKernel>& update;
  const NormKernels& norm;
  const ConvKernels& conv;
  const PoolKernels& pool;
  const ByDType<MixKernel>& mix;
  const ByDType<CellKernel>& cell;
  const QuantizedKernels& quantized;
  const PackedKernels& packed;
};

// Each family's file defines one of these, which are private to a build.
extern const CopyKernels copy_kernels;
extern const MapKernel* const map_kernels;
extern const ByDType<ReduceKernels> reduce_kernels[7];
extern const ByDType<SoftmaxKernels> softmax_kernels;
extern const ByDType<GemmKernels> gemm_kernels;
extern const IndexKernels index_kernels;
extern const RandomKernel random_kernel;
extern const ByDType<UpdateKernel> update_kernels;
extern const NormKernels norm_kernels;
extern const ConvKernels conv_kernels;
extern const PoolKernels pool_kernels;
extern const ByDType<MixKernel> mix_kernels;
extern const ByDType<CellKernel> cell_kernels;
extern const QuantizedKernels quantized_kernels;
extern const PackedKernels packed_kernels;

extern "C" const KernelTable wick_cpu_kernels_baseline, wick_cpu_kernels_avx2, wick_cpu_kernels_avx512;

}  // namespace wick::kernels::simd
