#include "tools/conformance/call_table.h"

namespace wick::conformance {
namespace {

Call padding_with(PadMode mode) {
  return [mode](In a) { return pad(a.input(), a.integers("pad"), mode); };
}

Tensors call_unique(In a) {
  const UniqueResult result = unique(a.input(), {.return_inverse = true, .return_counts = true});
  return {result.values, result.inverse_indices, result.counts};
}

Tensors call_median(In a) {
  const bool keepdim = a.flag("keepdim");
  if (a.optional_integer("dim")) return both(median(a.input(), a.dim(), keepdim));
  if (keepdim) throw BadCase("keepdim needs a dim");
  return {median(a.input())};
}

Tensor call_quantile(In a) {
  const int interpolation = a.choice("interpolation", {"linear", "lower", "higher", "midpoint", "nearest"});
  return quantile(a.input(), a.operand("q"), a.optional_integer("dim"), a.flag("keepdim"),
                  QuantileInterpolation(interpolation));
}

Tensor call_scatter_reduce(In a) {
  return scatter_reduce(a.input(), a.dim(), a.tensor("index"), a.tensor("src"),
                        Reduce(a.choice("reduce", {"sum", "prod", "mean", "amax", "amin"})), a.flag("include_self"));
}

}  // namespace

Calls arrays_calls() {
  return {
      {"unique", call_unique},
      {"trace", unary(trace)},
      {"dot", on_tensors(dot)},
      {"kron", on_tensors(kron)},
      {"outer", [](In a) { return outer(a.input(), a.tensor("vec2")); }},
      {"cross", [](In a) { return cross(a.input(), a.tensor("other"), a.dim()); }},
      {"cdist", [](In a) { return cdist(a.tensor("x1"), a.tensor("x2"), a.real("p")); }},
      {"einsum", [](In a) { return einsum(a.text("equation"), a.tensors("operands")); }},
      {"cumprod", [](In a) { return cumprod(a.input(), a.dim()); }},
      {"cummax", [](In a) { return both(cummax(a.input(), a.dim())); }},
      {"logcumsumexp", [](In a) { return logcumsumexp(a.input(), a.dim()); }},
      {"median", call_median},
      {"kthvalue", [](In a) { return both(kthvalue(a.input(), a.integer("k"), a.dim(), a.flag("keepdim"))); }},
      {"quantile", call_quantile},
      {"searchsorted", [](In a) { return searchsorted(a.tensor("sorted_sequence"), a.input(), a.flag("right")); }},
      {"bucketize", [](In a) { return bucketize(a.input(), a.tensor("boundaries"), a.flag("right")); }},
      {"bincount", [](In a) { return bincount(a.input(), a.optional_tensor("weights"), a.integer("minlength")); }},
      {"histc", [](In a) { return histc(a.input(), a.integer("bins"), a.real("min"), a.real("max")); }},
      {"diag", [](In a) { return diag(a.input(), a.integer("diagonal")); }},
      {"diagonal", [](In a) { return diagonal(a.input(), a.integer("offset"), a.integer("dim1"), a.integer("dim2")); }},
      {"diag_embed",
       [](In a) { return diag_embed(a.input(), a.integer("offset"), a.integer("dim1"), a.integer("dim2")); }},
      {"meshgrid",
       [](In a) {
         return meshgrid(a.tensors("tensors"), Indexing(a.choice("indexing", {"ij", "xy"})));
       }},
      {"repeat_interleave",
       [](In a) { return repeat_interleave(a.input(), a.operand("repeats"), a.optional_integer("dim")); }},
      {"movedim", [](In a) { return movedim(a.input(), a.integers("source"), a.integers("destination")); }},
      {"unfold", [](In a) { return unfold(a.input(), a.integer("dimension"), a.integer("size"), a.integer("step")); }},
      {"take_along_dim",
       [](In a) { return take_along_dim(a.input(), a.tensor("indices"), a.optional_integer("dim")); }},
      {"index_copy", [](In a) { return index_copy(a.input(), a.dim(), a.tensor("index"), a.tensor("source")); }},
      {"index_fill", [](In a) { return index_fill(a.input(), a.dim(), a.tensor("index"), a.scalar("value")); }},
      {"scatter_reduce", call_scatter_reduce},
      {"masked_scatter", [](In a) { return masked_scatter(a.input(), a.tensor("mask"), a.tensor("source")); }},
      {"pad_reflect", padding_with(PadMode::reflect)},
      {"pad_replicate", padding_with(PadMode::replicate)},
      {"pad_circular", padding_with(PadMode::circular)},
  };
}

}  // namespace wick::conformance
