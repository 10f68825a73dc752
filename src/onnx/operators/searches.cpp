// Operators that find or rank elements. All but `TopK` wait for the GPU, since their sizes depend on the elements.

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

std::optional<int64_t> axis_if_any(Setup& node) {
  return node.has("axis") ? std::optional(node.integer("axis")) : std::nullopt;
}

Compute prepare_top_k(Setup& node) {
  node.ignore("sorted");  // Without it, any order will do.
  const std::optional<int64_t> fixed = node.opset() < 10 ? std::optional(node.integer("k")) : std::nullopt;
  return [fixed, axis = node.integer("axis", -1), is_largest = node.flag("largest", true)](Run& run) {
    const Tensor& x = run.input(0);
    const ValuesAndIndices top = topk(x, fixed ? *fixed : run.integer(1), axis_in(axis, x.dim()), is_largest);
    run.set(0, top.values);
    run.set(1, top.indices);
  };
}

Compute prepare_non_zero(Setup& /*node*/) {
  return [](Run& run) { run.set(0, nonzero(run.input(0)).t()); };
}

Compute prepare_compress(Setup& node) {
  return [axis = axis_if_any(node)](Run& run) {
    const Tensor x = axis ? run.input(0) : run.input(0).flatten();
    const Tensor& condition = run.input(1);
    require(condition.dim() == 1, ErrorKind::shape, "the condition has the shape ", condition.sizes(),
            ", but it must be a list");
    run.set(0, index_select(x, axis_in(axis.value_or(0), x.dim()), nonzero(condition).flatten()));
  };
}

/// For each row of a matrix, its place among the different rows in lexicographic order. Each pass ranks pairs of
/// neighbouring columns, so their number halves.
Tensor ranks_of_rows(const Tensor& rows) {
  const auto ranks_of = [](const Tensor& x) { return unique(x, {.return_inverse = true}).inverse_indices; };
  if (rows.numel() == 0) return zeros(rows.size(0), {.dtype = int64, .device = rows.device()});
  require(rows.size(1) == 1 || rows.numel() <= INT32_MAX, ErrorKind::shape, "the input has ", rows.numel(),
          " elements, but wick supports at most ", INT32_MAX, " with an axis");
  Tensor ranks = ranks_of(rows);
  while (ranks.size(1) > 1) {
    const Tensor even = pad(ranks, {0, ranks.size(1) % 2});
    ranks = ranks_of(even.slice(1, 0, {}, 2) * ranks.numel() + even.slice(1, 1, {}, 2));
  }
  return ranks.squeeze(1);
}

Compute prepare_unique(Setup& node) {
  return [axis = axis_if_any(node), is_sorted = node.flag("sorted", true)](Run& run) {
    const Tensor x = axis ? run.input(0) : run.input(0).flatten();
    const int dim = axis_in(axis.value_or(0), x.dim());
    const Tensor slices = movedim(x.detach(), dim, 0);
    Tensor inverse = ranks_of_rows(slices.reshape({x.size(dim), count_of(part_of(slices.sizes(), 1, x.dim()))}));
    Tensor counts = bincount(inverse);
    Tensor firsts =
        scatter_reduce(zeros_like(counts), 0, inverse, arange(x.size(dim), x.device()), Reduce::amin, false);
    if (!is_sorted) {
      const ValuesAndIndices by_arrival = sort(firsts);
      firsts = by_arrival.values;
      counts = index_select(counts, 0, by_arrival.indices);
      inverse = index_select(argsort(by_arrival.indices), 0, inverse);
    }
    run.set(0, index_select(x, dim, firsts));
    run.set(1, firsts);
    run.set(2, inverse);
    run.set(3, counts);
  };
}

}  // namespace

Table search_rows() {
  return {
      {.name = "TopK", .prepare = prepare_top_k, .inputs = {1, 2}, .outputs = {1, 2}, .host_inputs = {1}},
      {.name = "NonZero", .prepare = prepare_non_zero},
      {.name = "Compress", .prepare = prepare_compress, .inputs = {2}},
      {.name = "Unique", .prepare = prepare_unique, .outputs = {1, 4}},
  };
}

}  // namespace wick::onnx::tensor_operators
