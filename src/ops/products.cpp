// Small products of vectors and matrices. Each is a formula, which fusion turns into one kernel.

#include <algorithm>

#include <wick/create.h>
#include <wick/ops/arrange.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/matmul.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/composed.h"
#include "src/ops/matmul.h"

namespace wick {

using namespace detail;

namespace {

/// 16-bit floats as float32, so that a formula of several steps rounds only once.
Tensor with_full_precision(const Tensor& input) { return is_floating_point(input.dtype()) ? wide(input) : input; }

void check_are_lists(const Tensor& a, const Tensor& b, const char* remedy) {
  WICK_CHECK(a.dim() == 1 && b.dim() == 1, shape, "shapes ", a.shape(), " and ", b.shape(), " are not both lists; ",
             remedy);
}

}  // namespace

Tensor trace(const Tensor& input) {
  const Call call("trace");
  WICK_CHECK(input.dim() == 2, shape, "shape ", input.shape(),
             " is no matrix; for a batch, use sum(diagonal(input, 0, -2, -1), -1)");
  return sum(diagonal(input));
}

Tensor dot(const Tensor& input, const Tensor& other) {
  const Call call("dot");
  if (autocasts(call) && input.dtype() != other.dtype()) return dot(to_float32(input), to_float32(other));
  check_are_lists(input, other, "flatten() them, or use matmul");
  WICK_CHECK(input.numel() == other.numel(), shape, "shapes ", input.shape(), " and ", other.shape(),
             " differ; the lists must have one length");
  check_factors(impl(input), impl(other));
  const auto total = [](const Tensor& a, const Tensor& b) {
    return sum(with_full_precision(a) * with_full_precision(b));
  };
  // A sum takes in the products before it only if its length is whole vectors, so a long one leaves its end apart.
  constexpr int64_t vector = 8, long_list = 1 << 20;
  const int64_t rest = input.numel() % vector;
  if (rest == 0 || input.numel() < long_list) return total(input, other).to(input.dtype());
  const Tensor front = total(input.slice(0, 0, -rest), other.slice(0, 0, -rest));
  return (front + total(input.slice(0, -rest), other.slice(0, -rest))).to(input.dtype());
}

Tensor outer(const Tensor& input, const Tensor& vec2) {
  const Call call("outer");
  check_are_lists(input, vec2, "flatten() them");
  return input.unsqueeze(1) * vec2;
}

Tensor kron(const Tensor& input, const Tensor& other) {
  const Call call("kron");
  Shape outer_sizes = input.shape(), inner_sizes = other.shape();
  while (outer_sizes.size() < inner_sizes.size()) outer_sizes.insert(0, 1);
  while (inner_sizes.size() < outer_sizes.size()) inner_sizes.insert(0, 1);
  Shape shape = outer_sizes;
  int rank = 0;
  for (int dim = 0; dim < shape.size(); ++dim) {
    WICK_CHECK(!__builtin_mul_overflow(outer_sizes[dim], inner_sizes[dim], &shape[dim]), shape, "shapes ",
               input.shape(), " and ", other.shape(), " make a size that does not fit in 64 bits");
    rank += (outer_sizes[dim] != 1 ? 1 : 0) + (inner_sizes[dim] != 1 ? 1 : 0);
  }
  if (rank > max_rank) {
    Tensor blocks = input.reshape(outer_sizes);
    for (int dim = 0; dim < shape.size(); ++dim) blocks = repeat_interleave(blocks, inner_sizes[dim], dim);
    return blocks * repeat(other, outer_sizes);
  }
  // Each dimension of the result is one of `input` followed by one of `other`. Sizes of 1 are left out.
  Shape left, right;
  const auto append = [&](int64_t a, int64_t b) {
    if (a == 1 && b == 1) return;
    left.push_back(a);
    right.push_back(b);
  };
  for (int dim = 0; dim < shape.size(); ++dim) {
    append(outer_sizes[dim], 1);
    append(1, inner_sizes[dim]);
  }
  if (left.empty()) left = right = 1;  // A tensor with no dimensions would count for less in the promotion.
  return (input.reshape(left) * other.reshape(right)).reshape(shape);
}

Tensor cross(const Tensor& input, const Tensor& other, Integer dim) {
  const Call call("cross");
  if (autocasts(call) && input.dtype() != other.dtype()) return cross(to_float32(input), to_float32(other), dim);
  const int along = existing_dim(dim, input.shape());
  WICK_CHECK(input.dim() == other.dim() && input.size(along) == 3 && other.size(along) == 3, shape, "shapes ",
             input.shape(), " and ", other.shape(), " must have the same rank, and size 3 in dim ", along);
  broadcast_shapes(input.shape(), other.shape());
  check_factors(impl(input), impl(other));
  // Each element computes all three parts and keeps its own, since that costs a GPU less than finding its operands.
  const Tensor a = with_full_precision(input.detach()), b = with_full_precision(other.detach());
  const auto part = [&](int i, int j) {
    return a.narrow(along, i, 1) * b.narrow(along, j, 1) - a.narrow(along, j, 1) * b.narrow(along, i, 1);
  };
  Tensor axes = arange(3, {.dtype = a.dtype(), .device = a.device()});
  while (axes.dim() < a.dim() - along) axes = axes.unsqueeze(-1);
  Tensor result = where(axes == 0, part(1, 2), where(axes == 1, part(2, 0), part(0, 1))).to(input.dtype());
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {&input, &other},
                        [along, x = saved_if(tracks(other), input), y = saved_if(tracks(input), other)](
                            const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = cross(*y, g, along);
                          if (in[1].wanted) in[1].value = cross(g, *x, along);
                        });
  return result;
}

}  // namespace wick
