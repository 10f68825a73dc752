// The reductions and norms that are made of other ops.

#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/composed.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// The vectors along `dim` divided by their lengths. As in PyTorch, a length that is raised to `eps` keeps its
/// gradient.
Tensor unit_vectors(const Tensor& vectors, int64_t dim, double eps) {
  const Tensor lengths = vector_norm(vectors, 2, dim, true), raised = maximum(lengths.detach(), eps);
  if (tracks(lengths)) attach_differentiable(raised, {&lengths}, pass_through);
  return vectors / raised;
}

}  // namespace

Tensor nansum(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("nansum");
  return sum(is_floating_point(input.dtype()) ? where(isnan(input), 0, input) : input, dims, keepdim);
}

Tensor nanmean(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("nanmean");
  check_floating_point(impl(input));
  const Tensor is_number = ~isnan(input);
  return (sum(where(is_number, wide(input), 0), dims, keepdim) / sum(is_number, dims, keepdim)).to(input.dtype());
}

Tensor count_nonzero(const Tensor& input, const Dims& dims) {
  const Call call("count_nonzero");
  return sum(input.to(boolean), dims);
}

Tensor normalize(const Tensor& input, Real p, Integer dim, Real eps) {
  const Call call("normalize");
  if (autocasts(call)) return normalize(to_float32(input), p, dim, eps);
  check_floating_point(impl(input));
  const Tensor vectors = wide(input);
  return (vectors / clamp(vector_norm(vectors, p, dim, true), eps)).to(input.dtype());
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, Integer dim, Real eps) {
  const Call call("cosine_similarity");
  if (autocasts(call)) return cosine_similarity(to_float32(x1), to_float32(x2), dim, eps);
  const DType dtype = promote_types(x1.dtype(), x2.dtype());
  if (!is_floating_point(dtype)) check_floating_point(impl(x1));
  WICK_CHECK(eps >= 0, value, "eps is ", eps, ", but it must be 0 or more");
  const Shape both = broadcast_shapes(x1.shape(), x2.shape());
  const int along = wrap_dim(dim, both);
  // An operand is repeated only along `dim`, so that each of its vectors is measured once.
  const auto directions = [&](const Tensor& x) {
    Shape shape = x.shape();
    while (shape.size() < both.size()) shape.insert(0, 1);
    if (!both.empty()) shape[along] = both[along];
    return unit_vectors(x.to(wide_dtype(dtype)).expand(shape), along, eps);
  };
  return sum(directions(x1) * directions(x2), along).to(dtype);
}

}  // namespace wick
