// Operators that measure a tensor, or give a view of it.

#include <algorithm>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

Compute prepare_shape(Setup& node) {
  return [start = node.integer("start", 0), end = node.integer("end", max_rank)](Run& run) {
    const Shape& shape = run.input(0).sizes();
    const auto place = [rank = shape.size()](int64_t bound) {
      return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
    };
    run.set(0, tensor(std::span(shape.begin() + place(start), shape.begin() + std::max(place(start), place(end)))));
  };
}

Compute prepare_size(Setup& /*node*/) {
  return [](Run& run) { run.set(0, tensor(run.input(0).numel())); };
}

/// Replaces each 0 in `shape` by the size that `from` has there.
Shape with_copied_sizes(Shape shape, const Shape& from) {
  Shape rest_before = from, rest_after = shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != 0) continue;
    require(dim < from.size(), ErrorKind::shape, "the new shape has 0 at axis ", dim,
            ", which copies a size that the shape ", from, " does not have");
    shape[dim] = from[dim];
    rest_before[dim] = rest_after[dim] = 1;
  }
  // With an empty batch, only the sizes that are not copied can tell what -1 stands for.
  int64_t* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end() && count_of(shape) == 0 && count_of(rest_after) < 0) {
    *unknown = -(count_of(rest_before) / count_of(rest_after));
  }
  return shape;
}

Compute prepare_reshape(Setup& node) {
  return [allows_zero = node.flag("allowzero")](Run& run) {
    const Tensor& x = run.input(0);
    const Shape shape = run.integers(1);
    run.set(0, x.reshape(allows_zero ? shape : with_copied_sizes(shape, x.sizes())));
  };
}

Compute prepare_flatten(Setup& node) {
  return [axis = node.integer("axis", 1)](Run& run) {
    const Shape& shape = run.input(0).sizes();
    const int cut = axis == shape.size() ? shape.size() : axis_in(axis, shape.size());
    run.set(0, run.input(0).reshape({count_of(part_of(shape, 0, cut)), count_of(part_of(shape, cut, shape.size()))}));
  };
}

Compute prepare_squeeze(Setup& node) {
  const bool has_input = node.opset() >= 13;
  return [has_input, axes = ListArgument(node, "axes", 1, 13)](Run& run) {
    Tensor x = run.input(0);
    const auto named = axes.read(run);
    if (!named || (named->empty() && !has_input)) return run.set(0, x.squeeze());
    Dims dims = axes_in(*named, x.dim());
    std::ranges::sort(dims, std::greater());
    for (const int64_t dim : dims) {
      require(x.size(dim) == 1, ErrorKind::shape, "the axis ", dim, " of the shape ", run.input(0).sizes(),
              " cannot be squeezed, since its size is not 1");
      x = x.squeeze(dim);
    }
    run.set(0, x);
  };
}

Compute prepare_unsqueeze(Setup& node) {
  return [axes = ListArgument(node, "axes", 1, 13)](Run& run) {
    Tensor x = run.input(0);
    const std::vector<int64_t> named = axes.required(run);
    Dims dims = axes_in(named, x.dim() + Dims(named).size());
    std::ranges::sort(dims);
    for (const int64_t dim : dims) x = x.unsqueeze(dim);
    run.set(0, x);
  };
}

Compute prepare_transpose(Setup& node) {
  return [order = Dims(node.integers("perm"))](Run& run) {
    const Tensor& x = run.input(0);
    if (!order.empty()) return run.set(0, x.permute(order));
    Dims reversed = all_axes(x.dim());
    std::ranges::reverse(reversed);
    run.set(0, x.permute(reversed));
  };
}

/// Unlike `Tensor::expand`, it broadcasts the shape too: a 1 there keeps the input's size.
Compute prepare_expand(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor& x = run.input(0);
    Shape shape = run.integers(1);
    require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), ErrorKind::shape, "the shape ", shape,
            " has a negative size");
    while (shape.size() < x.dim()) shape.insert(0, 1);
    for (int back = 1; back <= x.dim(); ++back) {
      if (shape[shape.size() - back] == 1) shape[shape.size() - back] = x.size(-back);
    }
    run.set(0, x.expand(shape));
  };
}

/// A view, unless the step is negative. Bounds and steps may be any int64.
Tensor sliced_along(const Tensor& x, int dim, int64_t start, int64_t end, int64_t step) {
  require(step != 0, ErrorKind::value, "the step along axis ", dim, " is 0");
  const int64_t size = x.size(dim);
  if (size == 0) return x;
  if (start < 0) start += size;
  if (end < 0) end += size;
  step = std::clamp(step, -size, size);
  if (step > 0) return x.slice(dim, std::clamp<int64_t>(start, 0, size), std::clamp<int64_t>(end, 0, size), step);
  start = std::clamp<int64_t>(start, 0, size - 1);
  end = std::clamp<int64_t>(end, -1, size - 1);
  if (start <= end) return x.narrow(dim, 0, 0);
  const int64_t last = start - (start - end - 1) / -step * -step;
  return flip(x.slice(dim, last, start + 1, -step), dim);
}

Compute prepare_slice(Setup& node) {
  const ListArgument starts(node, "starts", 1, 10), ends(node, "ends", 2, 10), axes(node, "axes", 3, 10),
      steps(node, "steps", 4, 10);
  return [=](Run& run) {
    Tensor x = run.input(0);
    const Shape from = starts.required(run), to = ends.required(run);
    const auto named = axes.read(run), strides = steps.read(run);
    const Dims dims = axes_in(named ? *named : all_axes(from.size()).vec(), x.dim());
    require(to.size() == from.size() && dims.size() == from.size() && (!strides || std::ssize(*strides) == from.size()),
            ErrorKind::shape, "it has ", from.size(), " starts, so it needs as many ends, axes and steps");
    for (int i = 0; i < dims.size(); ++i) x = sliced_along(x, dims[i], from[i], to[i], strides ? (*strides)[i] : 1);
    run.set(0, x);
  };
}

/// From opset 18 on, the last parts may be shorter than the others.
std::vector<int64_t> equal_parts(int64_t size, int count, bool may_be_uneven) {
  require(may_be_uneven || size % count == 0, ErrorKind::shape, "a size of ", size, " cannot be split into ", count,
          " equal parts");
  const int64_t longest = size / count + (size % count != 0 ? 1 : 0);
  std::vector<int64_t> parts(count);
  for (int64_t& part : parts) size -= part = std::min(longest, size);
  return parts;
}

Compute prepare_split(Setup& node) {
  const int count = node.output_count();
  require(node.integer("num_outputs", count) == count, ErrorKind::value, "it has ", count,
          " outputs, but \"num_outputs\" says otherwise");
  return [count, axis = node.integer("axis", 0), split = ListArgument(node, "split", 1, 13),
          may_be_uneven = node.opset() >= 18](Run& run) {
    const Tensor& x = run.input(0);
    const int dim = axis_in(axis, x.dim());
    auto sizes = split.read(run);
    if (!sizes || sizes->empty()) sizes = equal_parts(x.size(dim), count, may_be_uneven);
    require(std::ssize(*sizes) == count, ErrorKind::shape, "it has ", count, " outputs, but ", sizes->size(), " sizes");
    const std::vector<Tensor> parts = split_with_sizes(x, *sizes, dim);
    for (int i = 0; i < count; ++i) run.set(i, parts[i]);
  };
}

}  // namespace

Table shape_rows() {
  return {
      {.name = "Shape", .prepare = prepare_shape, .nature = Nature::measures},
      {.name = "Size", .prepare = prepare_size, .nature = Nature::measures},
      {.name = "Reshape", .prepare = prepare_reshape, .inputs = {2}, .host_inputs = {1}},
      {.name = "Flatten", .prepare = prepare_flatten},
      {.name = "Squeeze", .prepare = prepare_squeeze, .inputs = {1, 2}, .host_inputs = {1}},
      {.name = "Unsqueeze", .prepare = prepare_unsqueeze, .inputs = {1, 2}, .host_inputs = {1}},
      {.name = "Transpose", .prepare = prepare_transpose},
      {.name = "Expand", .prepare = prepare_expand, .inputs = {2}, .host_inputs = {1}, .nature = Nature::grows},
      {.name = "Slice", .prepare = prepare_slice, .inputs = {1, 5}, .host_inputs = {1, 2, 3, 4}},
      {.name = "Split", .prepare = prepare_split, .inputs = {1, 2}, .outputs = {1, unlimited}, .host_inputs = {1}},
  };
}

}  // namespace wick::onnx::tensor_operators
