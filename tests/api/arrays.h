#pragma once

// The ops that take diagonals and windows, pad, place, rank, count and scan.

#include "check.h"

namespace api {

[[gnu::used]] inline void use_further_arranging_ops() {
  are<Tensor>(diagonal(t), diagonal(t, n, n, n), diag(t), diag(t, n), diag_embed(t), diag_embed(t, n, n, n));
  are<Tensor>(movedim(t, n, n), movedim(t, {0, 1}, {1, 0}), unflatten(t, n, {n, -1}), unfold(t, n, n, n));
  are<Tensors>(meshgrid({t, t}), meshgrid(ts, Indexing::ij), meshgrid(ts, Indexing::xy));
  are<Tensor>(repeat_interleave(t, n), repeat_interleave(t, t, n), repeat_interleave(t, t, n, n, here));
  are<Tensor>(pad(t, {n, n}, PadMode::constant, x), pad(t, {n, n}, PadMode::reflect));
  are<PadMode>(PadMode::replicate, PadMode::circular);
}

[[gnu::used]] inline void use_placing_ops() {
  are<Tensor>(take_along_dim(t, t), take_along_dim(t, t, n), index_copy(t, n, t, t), index_fill(t, n, t, x));
  are<Tensor>(scatter_reduce(t, n, t, t, Reduce::sum), scatter_reduce(t, n, t, t, Reduce::prod, false));
  are<Reduce>(Reduce::mean, Reduce::amax, Reduce::amin);
  are<Tensor>(masked_scatter(t, t, t));
}

[[gnu::used]] inline void use_ranking_and_counting_ops() {
  are<Tensor>(max(t), min(t), max(t, t), min(t, t), median(t), cumprod(t, n), logcumsumexp(t, n));
  are<ValuesAndIndices>(kthvalue(t, n), kthvalue(t, n, n, true), median(t, n), median(t, n, true));
  are<ValuesAndIndices>(cummax(t, n), cummin(t, n));
  are<Tensor>(quantile(t, x), quantile(t, t, n, true, QuantileInterpolation::linear));
  are<QuantileInterpolation>(QuantileInterpolation::lower, QuantileInterpolation::higher,
                             QuantileInterpolation::midpoint, QuantileInterpolation::nearest);
  const UniqueResult found = unique(t, UniqueOptions{.return_inverse = true, .return_counts = true}, here);
  are<Tensor>(unique(t), unique(t, here), unique(t, {.return_counts = true}).counts, found.values,
              found.inverse_indices);
  are<Tensor>(bincount(t), bincount(t, t, n, here), histc(t), histc(t, n, x, x));
  are<Tensor>(searchsorted(t, t), searchsorted(t, t, true), bucketize(t, t), bucketize(t, t, true));
}

[[gnu::used]] inline void use_small_products() {
  are<Tensor>(trace(t), dot(t, t), outer(t, t), kron(t, t), cross(t, t), cross(t, t, n));
  are<Tensor>(cdist(t, t), cdist(t, t, x, false));
}

}  // namespace api
