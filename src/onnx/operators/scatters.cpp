// Operators that write elements into a copy of a tensor, at the positions that another tensor gives.

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

/// Unset if an update replaces the element.
std::optional<Reduce> reduction_of(Setup& node) {
  constexpr std::optional<Reduce> reductions[] = {std::nullopt, Reduce::sum,  Reduce::prod,
                                                  Reduce::amax, Reduce::amin, Reduce::mean};
  return reductions[node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"})];
}

Tensor scattered(const Tensor& x, int dim, const Tensor& positions, const Tensor& updates,
                 std::optional<Reduce> reduction) {
  require_same_type(x, updates);
  const DType dtype = promote_types(x.dtype(), updates.dtype());
  if (!reduction) return scatter(x.to(dtype), dim, positions, updates.to(dtype));
  return scatter_reduce(x.to(dtype), dim, positions, updates.to(dtype), *reduction);
}

/// The indices counted from the front. One that is out of range stays as it is, so that the error shows it.
Tensor from_the_front(const Tensor& indices, int64_t size) {
  require_indices(indices);
  const Tensor wide = indices.to(int64);
  return where((wide < 0) & (wide >= -size), wide + size, wide);
}

Compute prepare_scatter_elements(Setup& node) {
  return [axis = node.integer("axis", 0), reduction = reduction_of(node)](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1), &updates = run.input(2);
    require(indices.sizes() == updates.sizes(), ErrorKind::shape, "the indices have the shape ", indices.sizes(),
            " and the updates ", updates.sizes(), ", but they must have one shape");
    const int dim = axis_in(axis, x.dim());
    run.set(0, scattered(x, dim, from_the_front(indices, x.size(dim)), updates, reduction));
  };
}

/// For each row of `tuples`, its row-major position in a tensor of the shape `sizes`.
Tensor flat_positions(const Tensor& tuples, const Shape& sizes) {
  if (sizes.empty()) return zeros(tuples.size(0), {.dtype = int64, .device = tuples.device()});
  if (sizes.size() == 1) return from_the_front(tuples.select(1, 0), sizes[0]);
  Tensor flat;
  for (int dim = 0; dim < sizes.size(); ++dim) {
    // Looking a position up among those of its own axis checks it, with no wait. The scatter sees only their sum.
    const Tensor checked = arange(sizes[dim], tuples.device())[tuples.select(1, dim)];
    flat = dim == 0 ? checked : flat * sizes[dim] + checked;
  }
  return flat;
}

Compute prepare_scatter_nd(Setup& node) {
  return [reduction = reduction_of(node)](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1), &updates = run.input(2);
    require_indices(indices);
    require(indices.dim() >= 1 && indices.size(-1) <= x.dim(), ErrorKind::shape, "indices of the shape ",
            indices.sizes(), " do not fit the shape ", x.sizes());
    const int indexed = static_cast<int>(indices.size(-1));
    const Shape listed = part_of(indices.sizes(), 0, indices.dim() - 1), outer = part_of(x.sizes(), 0, indexed),
                inner = part_of(x.sizes(), indexed, x.dim());
    require(updates.sizes() == joined(listed, inner), ErrorKind::shape, "the updates have the shape ", updates.sizes(),
            ", but they need ", joined(listed, inner));
    if (updates.numel() == 0) return run.set(0, x);
    const Shape rows{count_of(listed), count_of(inner)};
    const Tensor positions = flat_positions(indices.reshape({rows[0], indexed}), outer).unsqueeze(1).expand(rows);
    const Tensor table = x.reshape({count_of(outer), rows[1]});
    run.set(0, scattered(table, 0, positions, updates.reshape(rows), reduction).reshape_as(x));
  };
}

/// Writes new positions into a cache of keys or values, with a start for each entry of the batch.
Compute prepare_tensor_scatter(Setup& node) {
  return [axis = node.integer("axis", -2), is_circular = node.choice("mode", {"linear", "circular"}) == 1](Run& run) {
    const Tensor &cache = run.input(0), &update = run.input(1);
    const int rank = cache.dim(), dim = axis_in(axis, rank);
    require(dim != 0, ErrorKind::dim, "the axis is that of the batch");
    Shape fitting = cache.sizes();
    if (update.dim() == rank) fitting[dim] = std::min(update.size(dim), cache.size(dim));
    require(update.sizes() == fitting, ErrorKind::shape, "an update of the shape ", update.sizes(),
            " does not fit a cache of the shape ", cache.sizes());
    if (update.numel() == 0) return run.set(0, cache);
    Tensor positions = along_axis(arange(update.size(dim), cache.device()), dim, rank);
    if (run.has_input(2)) positions = positions + along_axis(run.input(2), 0, rank);
    if (is_circular) positions = positions % cache.size(dim);
    run.set(0, scattered(cache, dim, positions.expand_as(update), update, std::nullopt));
  };
}

}  // namespace

Table scatter_rows() {
  return {
      {.name = "Scatter", .prepare = prepare_scatter_elements, .inputs = {3}},
      {.name = "ScatterElements", .prepare = prepare_scatter_elements, .inputs = {3}},
      {.name = "ScatterND", .prepare = prepare_scatter_nd, .inputs = {3}},
      {.name = "TensorScatter", .prepare = prepare_tensor_scatter, .inputs = {2, 3}},
  };
}

}  // namespace wick::onnx::tensor_operators
