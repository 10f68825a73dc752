// Operators that read elements at the positions that another tensor gives. A negative position counts from the end.

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

/// `x` with the axis `dim` replaced by the axes of `indices`.
Tensor taken_along(const Tensor& x, int dim, const Tensor& indices) {
  require_indices(indices);
  std::vector<Tensor> subscript(dim + 1);
  // What a single position selects could not be written to, so it is given as a list of one.
  subscript.back() = indices.dim() == 0 ? indices.unsqueeze(0) : indices;
  const Tensor taken = x.index(subscript);
  return indices.dim() == 0 ? taken.squeeze(dim) : taken;
}

Compute prepare_gather(Setup& node) {
  const Tensor constant = node.constant(1);
  std::optional<int64_t> position;
  if (constant.defined() && constant.numel() == 1 && constant.dim() <= 1) {
    require_indices(constant);
    position = constant.item<int64_t>();
  }
  return [position, axis = node.integer("axis", 0)](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1);
    const int dim = axis_in(axis, x.dim());
    if (!position) return run.set(0, taken_along(x, dim, indices));
    const Tensor view = x.select(dim, *position);
    run.set(0, indices.dim() == 0 ? view : view.unsqueeze(dim));
  };
}

Compute prepare_gather_elements(Setup& node) {
  return [axis = node.integer("axis", 0)](Run& run) {
    Tensor x = run.input(0);
    const Tensor& indices = run.input(1);
    const int dim = axis_in(axis, x.dim());
    for (int other = 0; other < x.dim(); ++other) {
      require(indices.dim() == x.dim() && (other == dim || indices.size(other) <= x.size(other)), ErrorKind::shape,
              "indices of the shape ", indices.sizes(), " do not fit the shape ", run.input(0).sizes());
      if (other != dim && indices.size(other) != x.size(other)) x = x.narrow(other, 0, indices.size(other));
    }
    run.set(0, take_along_dim(x, indices, dim));
  };
}

Compute prepare_gather_nd(Setup& node) {
  return [batch_dims = node.integer("batch_dims", 0)](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1);
    require_indices(indices);
    require(batch_dims >= 0 && batch_dims < indices.dim() && indices.size(-1) >= 1 &&
                indices.size(-1) <= x.dim() - batch_dims &&
                part_of(x.sizes(), 0, batch_dims) == part_of(indices.sizes(), 0, batch_dims),
            ErrorKind::shape, "indices of the shape ", indices.sizes(), " do not fit the shape ", x.sizes(), " with ",
            batch_dims, " batch axes");
    const Tensor tuples = indices.dim() == 1 ? indices.unsqueeze(0) : indices;
    std::vector<Tensor> subscript;
    subscript.reserve(x.dim());
    for (int dim = 0; dim < batch_dims; ++dim) {
      subscript.push_back(along_axis(arange(x.size(dim), x.device()), dim, tuples.dim() - 1));
    }
    for (const Tensor& positions : unbind(tuples, -1)) subscript.push_back(positions);
    const Tensor taken = x.index(subscript);
    run.set(0, indices.dim() == 1 ? taken.squeeze(0) : taken);
  };
}

Compute prepare_array_feature_extractor(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor& x = run.input(0);
    run.set(0, index_select(x.dim() == 1 ? x.unsqueeze(0) : x, -1, run.input(1).flatten()));
  };
}

}  // namespace

Table gather_rows() {
  return {
      {.name = "Gather", .prepare = prepare_gather, .inputs = {2}},
      {.name = "GatherElements", .prepare = prepare_gather_elements, .inputs = {2}},
      {.name = "GatherND", .prepare = prepare_gather_nd, .inputs = {2}},
      {.name = "ai.onnx.ml.ArrayFeatureExtractor", .prepare = prepare_array_feature_extractor, .inputs = {2}},
  };
}

}  // namespace wick::onnx::tensor_operators
