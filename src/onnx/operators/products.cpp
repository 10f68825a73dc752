// Matrix products and determinants.

#include <algorithm>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

Compute prepare_mat_mul(Setup& /*node*/) {
  return [](Run& run) { run.set(0, matmul(run.input(0), run.input(1))); };
}

/// `factor * x`. Integers stay exact if the factor is 1.
Tensor times_factor(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return (x.is_floating_point() ? widened(x) : x.to(float64)) * factor;
}

Compute prepare_gemm(Setup& node) {
  const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  return [=, transposes_a = node.flag("transA"), transposes_b = node.flag("transB")](Run& run) {
    const Tensor &given = run.input(0), &b = run.input(1);
    require(given.dim() >= 1 && b.dim() == 2, ErrorKind::shape, "the inputs have the shapes ", given.sizes(), " and ",
            b.sizes(), ", but the first needs an axis and the second must be a matrix");
    const Tensor a = transposes_a && given.dim() > 1 ? given.mT() : given;
    const Tensor weight = transposes_b ? b : b.t();
    const Tensor c = beta != 0 ? run.optional_input(2) : Tensor();
    if (alpha == 1 && (!c.defined() || (beta == 1 && c.sizes() == Shape(weight.size(0))))) {
      return run.set(0, linear(a, weight, c));
    }
    const Tensor product = linear(a, weight);
    Tensor result = times_factor(product, alpha);
    if (c.defined()) result = result + times_factor(c, beta).expand_as(product);
    run.set(0, result.to(product.dtype()));
  };
}

Compute prepare_einsum(Setup& node) {
  std::string equation = node.text("equation");
  std::erase(equation, ' ');
  return [equation](Run& run) { run.set(0, keeping_integers(einsum(equation, run.inputs()), run.input(0))); };
}

/// Deals a list of choices out to tiles of one length, each of which holds choices of a single group. There is room for
/// the worst case, which is at most twice the choices, so no size depends on their values.
struct GroupTiles {
  GroupTiles(const Tensor& choices, int64_t group_count) {
    const Device device = choices.device();
    const int64_t count = choices.numel();
    length = (count + group_count - 1) / group_count;
    const ValuesAndIndices sorted = sort(choices.to(int64));
    const Tensor all_groups = arange(group_count, device), starts = searchsorted(sorted.values, all_groups);
    const Tensor needed = floor_divide(searchsorted(sorted.values, all_groups, true) - starts + (length - 1), length);
    const Tensor ends = cumsum(needed, 0);
    const Tensor shifts = index_select((ends - needed) * length - starts, 0, sorted.values);
    places = index_copy(zeros_like(shifts), 0, sorted.indices, shifts + arange(count, device));
    const int64_t tile_count = std::min(count, count / length + group_count);
    groups = minimum(searchsorted(ends, arange(tile_count, device), true), group_count - 1);
  }

  int64_t length;
  Tensor groups;  ///< The group of each tile.
  Tensor places;  ///< Where each choice is, counted through all the tiles.
};

/// Multiplies each row by the matrices that it chooses, as a mixture of experts does.
Compute prepare_grouped_mat_mul(Setup& node) {
  return [is_transposed = node.flag("transB")](Run& run) {
    const Tensor &x = run.input(0), &weights = run.input(1), &choices = run.input(2);
    require_indices(choices);
    require(x.dim() == 2 && weights.dim() == 3 && choices.dim() == 2 && choices.size(0) == x.size(0), ErrorKind::shape,
            "the inputs have the shapes ", x.sizes(), ", ", weights.sizes(), " and ", choices.sizes(),
            ", but they need [rows, inner], three axes and [rows, choices]");
    const Shape shape{choices.size(0), choices.size(1), weights.size(is_transposed ? 1 : 2)};
    if (count_of(shape) == 0) return run.set(0, zeros(shape, {.dtype = x.dtype(), .device = x.device()}));
    require(weights.size(0) > 0, ErrorKind::shape, "there is no matrix to choose");

    const GroupTiles tiles(choices.flatten(), weights.size(0));
    const Tensor row_of_choice = floor_divide(arange(choices.numel(), x.device()), choices.size(1));
    const Tensor first_rows = zeros(tiles.groups.numel() * tiles.length, {.dtype = int64, .device = x.device()});
    const Tensor rows = index_select(x, 0, index_copy(first_rows, 0, tiles.places, row_of_choice));
    const Tensor matrices = index_select(weights, 0, tiles.groups);
    const Tensor products =
        matmul(unflatten(rows, 0, {tiles.groups.numel(), tiles.length}), is_transposed ? matrices.mT() : matrices);
    const Tensor result = index_select(products.flatten(0, 1), 0, tiles.places).view(shape);
    run.set(0, run.has_input(3) ? result + embedding(choices, run.input(3)) : result);
  };
}

/// Gaussian elimination with partial pivoting, on [batch, n, n]. It is made of ops so that a model needs no linear
/// algebra library, and each step leaves matrices that are one row and one column smaller.
Tensor determinants(Tensor matrices) {
  Tensor result = ones(matrices.size(0), {.dtype = matrices.dtype(), .device = matrices.device()});
  while (matrices.numel() != 0) {
    const Tensor best = argmax(abs(matrices.select(2, 0)), 1, true);
    const Tensor rows = arange(matrices.size(1), matrices.device());
    const Tensor order = where(rows == 0, best, where(rows == best, 0, rows));
    const Tensor swapped = take_along_dim(matrices, order.unsqueeze(2), 1);
    const Tensor top = swapped.narrow(1, 0, 1), below = swapped.slice(1, 1), pivots = top.narrow(2, 0, 1);
    result = where(best.flatten() == 0, result, -result) * pivots.flatten();
    matrices = below.slice(2, 1) - below.narrow(2, 0, 1) / where(pivots == 0, 1, pivots) * top.slice(2, 1);
  }
  return result;
}

Compute prepare_det(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor& x = run.input(0);
    require_floats(x);
    require(x.dim() >= 2 && x.size(-1) == x.size(-2), ErrorKind::shape, "the input has the shape ", x.sizes(),
            ", but it must hold square matrices");
    const Shape batch = part_of(x.sizes(), 0, x.dim() - 2);
    const Tensor matrices = widened(x).reshape({count_of(batch), x.size(-1), x.size(-1)});
    run.set(0, determinants(matrices).reshape(batch).to(x.dtype()));
  };
}

}  // namespace

Table product_rows() {
  return {
      {.name = "MatMul", .prepare = prepare_mat_mul, .inputs = {2}},
      {.name = "Gemm", .prepare = prepare_gemm, .inputs = {2, 3}},
      {.name = "Einsum", .prepare = prepare_einsum, .inputs = {1, unlimited}},
      {.name = "GroupedMatMul", .prepare = prepare_grouped_mat_mul, .inputs = {3, 4}},
      {.name = "Det", .prepare = prepare_det},
  };
}

}  // namespace wick::onnx::tensor_operators
