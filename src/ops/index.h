#pragma once

// Gathering and scattering with their gradients, for the ops that are built on them. Nothing here checks shapes:
// `index` is int64, has the rank of the indexed tensor, which is not 0, and is no larger in any dimension but `dim`.

#include "src/tensor/tensor_impl.h"

namespace wick::detail {

/// Throws unless `index` is int64 or int32.
Tensor as_int64(const Tensor& index);

/// A list of positions along `dim`, repeated over the other dimensions of `shape`.
Tensor spread_over(const Tensor& list, const Shape& shape, int dim);

/// `tensor` itself, or a view of one element in a list if it has no dimensions.
inline Tensor with_a_dim(const Tensor& tensor) { return tensor.dim() == 0 ? tensor.view(1) : tensor; }

/// The elements at `index`, with no record. For `wraps`, here and below, see `Backend::gather` and `Backend::scatter`.
Tensor gathered_values(const Tensor& input, int dim, const Tensor& index, bool wraps = false);
/// `reverse` scatters the gradient: `assign` is faster, for indices that never repeat.
Tensor gathered(const Tensor& input, int dim, const Tensor& index, ScatterOp reverse = ScatterOp::add);
/// Makes `result`, which holds what `gathered` would give, a function of `input`.
void record_gather(const Tensor& result, const Tensor& input, int dim, const Tensor& index, ScatterOp reverse);

/// Writes `values`, which broadcast to `index` and have the dtype and device of `target`, with no record. `index` and
/// `values` may overlap `target`.
void scatter_into(ScatterOp op, const Tensor& target, int dim, const Tensor& index, const Tensor& values,
                  bool wraps = false);
/// The same as an in-place op: it bumps the version, and records the write if it is `tracked`.
void scatter_in_place(ScatterOp op, const Tensor& target, int dim, const Tensor& index, const Tensor& values,
                      bool tracked);

/// The checked arguments of an op that assigns or adds, which can run on a copy or in place.
struct Scatter {
  ScatterOp op;
  int dim;
  Tensor index;
  Tensor values;

  Tensor on_copy_of(const Tensor& input) const;
  const Tensor& in_place(const Tensor& target) const;
};

// These three do check their arguments, which are those of `scatter`, `index_add` and `index_fill`.
Scatter by_element(ScatterOp op, const Tensor& input, int64_t dim, const Tensor& index, const Operand& src);
Scatter by_slice(ScatterOp op, const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source);
Scatter slices_to_fill(const Tensor& input, int64_t dim, const Tensor& index, Scalar value);

/// For each run of a `FlagSearch`, the count of true flags up to its end. `flags` is contiguous and not empty.
Tensor running_flag_counts(const Tensor& flags);

}  // namespace wick::detail
