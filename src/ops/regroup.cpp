// Views that move, cut or repeat whole dimensions.

#include <algorithm>

#include <wick/create.h>
#include <wick/ops/arrange.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/index.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// `input` with zeros before and after it along `dim`, and for the dimension after that if `more` is given.
Tensor padded_along(const Tensor& input, int dim, int64_t before, int64_t after, int64_t more = 0) {
  std::vector<int64_t> amounts(2 * static_cast<size_t>(input.dim() - dim));
  amounts.rbegin()[1] = before;
  amounts.back() = after;
  if (more != 0) amounts.rbegin()[2] = more;
  return pad(input, amounts);
}

/// The gradient of `unfold`, which adds each window back to where it came from in a tensor of that `shape`.
Tensor overlap_added(const Tensor& gradient, const Shape& shape, int dim, int64_t step) {
  if (gradient.numel() == 0) return filled(shape, 0, gradient.dtype(), gradient.device());
  const Tensor windows = movedim(gradient, -1, dim + 1);
  const int64_t count = windows.size(dim), size = windows.size(dim + 1);
  if (count == 1) step = size;
  const int64_t layers = (size - 1) / step + 1;

  constexpr int64_t most_fused_layers = 8;
  if (layers > most_fused_layers) {
    const Tensor positions = unfold(arange(shape[dim], gradient.device()), 0, size, step).flatten();
    return index_add(filled(shape, 0, gradient.dtype(), gradient.device()), dim, positions,
                     windows.flatten(dim, dim + 1));
  }
  // A layer holds the same stretch of `step` elements from every window. Those never overlap, so it only needs a shift.
  Tensor total;
  for (int64_t layer = 0; layer < layers; ++layer) {
    Tensor part = windows.slice(dim + 1, layer * step, (layer + 1) * step);
    if (layers > 2) part = part.to(wide_dtype(part.dtype()));
    part = padded_along(part, dim, layer, layers - 1 - layer, step - part.size(dim + 1));
    total = layer == 0 ? part : total + part;
  }
  total = total.to(gradient.dtype()).flatten(dim, dim + 1);
  return total.size(dim) == shape[dim] ? total : padded_along(total, dim, 0, shape[dim] - total.size(dim));
}

}  // namespace

Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination) {
  const Call call("movedim");
  const Shape shape = input.shape();
  WICK_CHECK(source.size() == destination.size(), dim, "got source ", source, " and destination ", destination,
             "; give one destination for each source");
  const unsigned moved = dim_mask(source, shape), taken = dim_mask(destination, shape);
  Dims order = shape;
  for (int i = 0; i < source.size() && !shape.empty(); ++i) order[wrap_dim(destination[i], shape)] = source[i];
  for (int place = 0, dim = 0; place < shape.size(); ++place) {
    if ((taken >> place & 1) != 0) continue;
    while ((moved >> dim & 1) != 0) ++dim;
    order[place] = dim++;
  }
  return input.permute(order);
}

Tensor unflatten(const Tensor& input, Integer dim, const Shape& sizes) {
  const Call call("unflatten");
  const Shape shape = input.shape();
  const int along = existing_dim(dim, shape);
  Shape parts = sizes;
  int64_t* unknown = std::find(parts.begin(), parts.end(), -1);
  if (unknown != parts.end()) *unknown = 1;
  checked_bytes(parts, input.dtype());
  const bool is_ambiguous = unknown != parts.end() && product(parts) == 0;
  if (unknown != parts.end() && !is_ambiguous) *unknown = shape[along] / product(parts);
  WICK_CHECK(!parts.empty() && !is_ambiguous && product(parts) == shape[along], shape, "cannot cut dim ", along,
             " of shape ", shape, " into sizes ", sizes, "; their product must be ", shape[along],
             ", and a -1 must have only one possible value");
  return input.view(
      concatenated(concatenated(sub_shape(shape, 0, along), parts), sub_shape(shape, along + 1, shape.size())));
}

Tensor unfold(const Tensor& input, Integer dimension, Integer size, Integer step) {
  const Call call("unfold");
  const TensorImpl& self = impl(input);
  const int along = wrap_dim(dimension, self.shape);
  const int64_t length = self.shape.empty() ? 1 : self.shape[along];
  WICK_CHECK(size >= 0 && size <= length, shape, "the size is ", size, ", but dim ", along, " of shape ", self.shape,
             " allows windows of 0 to ", length);
  WICK_CHECK(step > 0, value, "the step is ", step, ", but it must be positive");
  if (self.shape.empty()) return with_a_dim(input).narrow(0, 0, size);

  Shape shape = self.shape, strides = self.strides;
  shape[along] = (length - size) / step + 1;
  shape.push_back(size);
  checked_bytes(shape, self.dtype);
  strides.push_back(strides[along]);
  if (shape[along] > 1) strides[along] *= step;
  Tensor view = make_view(input, shape, strides, self.offset);
  if (!tracks(input)) return view;
  Backward backward = [whole = self.shape, along, step](const Tensor& g, InputGradients in) {
    in[0].value = overlap_added(g, whole, along, step);
  };
  attach_view(view, input, std::move(backward)).is_differentiable = true;
  return view;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, Indexing indexing) {
  const Call call("meshgrid");
  WICK_CHECK(!tensors.empty(), value, "the list of tensors is empty; give at least one");
  Shape shape;
  for (const Tensor& list : tensors) {
    WICK_CHECK(list.dim() <= 1, shape, "tensor ", shape.size(), " has shape ", list.shape(),
               ", but it must be a list or a single number; flatten() it");
    check_same_device(impl(tensors[0]), impl(list));
    check_same_dtype(impl(tensors[0]), impl(list));
    shape.push_back(list.numel());
  }
  const bool swaps = indexing == Indexing::xy && shape.size() > 1;
  if (swaps) std::swap(shape[0], shape[1]);
  std::vector<Tensor> grids;
  grids.reserve(tensors.size());
  for (int i = 0; i < shape.size(); ++i) {
    Shape own = shape;
    std::fill(own.begin(), own.end(), 1);
    own[swaps && i < 2 ? 1 - i : i] = tensors[i].numel();
    grids.push_back(tensors[i].view(own).expand(shape));
  }
  return grids;
}

}  // namespace wick
