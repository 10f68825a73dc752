#pragma once

// The kernels of variances and normalisations, for float32 and float64.

#include "kernels/cpu/table.h"

namespace wick::kernels::simd {

/// For each result, the running sums of a factor, and of its products with `in - pivot`. The factor is the gradient or,
/// if that has no data, `in - pivot` itself.
struct TwoSums {
  const double* pivots;
  double* plain;
  double* products;
};

/// Contiguous rows; see `Normalization`. All but `in` may be null.
struct NormRows {
  void* out;
  const void* in;
  const void* gradient;
  const void* weight;
  const void* bias;
  void* saved;
  void* sums;  ///< Backward: receives the column sums of the gradient, then those of its products.
  Extent extent;
  double eps;
  bool centred;
};

/// `out = (in - centre) * scale + shift + gradient * gradient_scale` over contiguous rows. Those four terms are the
/// rows of `terms`. `gradient` may be null.
struct AffineRows {
  void* out;
  const void* in;
  const void* gradient;
  Plane terms;
  Extent extent;
  int64_t pitch;  ///< Between rows.
};

struct NormKernels {
  struct OfType {
    /// The planes' columns are adjacent, and their rows equally far apart.
    using Fold = void (*)(const TwoSums& sums, const Plane& in, const void* gradient, Extent extent);
    Fold sum_each_row;
    Fold sum_each_column;
    void (*rows)(const NormRows&);
    void (*rows_backward)(const NormRows&);
    void (*affine_by_row)(const AffineRows&);
    void (*affine_by_column)(const AffineRows&);
  };
  ByDType<OfType> of;
};

}  // namespace wick::kernels::simd
