// Reading and writing along one dimension, at the positions that another tensor gives.

#include "src/ops/index.h"

#include <algorithm>

#include <wick/ops/index.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/quantized_storage.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// The corner of `view` that `index` spans in every dimension but `dim`.
View cropped(View view, int dim, const Tensor& index) {
  const int64_t size = view.shape[dim];
  view.shape = index.shape();
  view.shape[dim] = size;
  return view;
}

void check_is_list(const Tensor& index) {
  WICK_CHECK(index.dim() <= 1, shape, "the indices have shape ", index.shape(),
             ", but they must be a list; flatten() them");
}

/// As in PyTorch, an empty index of `gather` or `scatter` may have any dtype.
Tensor as_positions(const Tensor& index) {
  return index.numel() == 0 ? allocate(index.shape(), int64, index.device()) : as_int64(with_a_dim(index));
}

/// Whether `index` has the rank of `other`, and is no larger in any dimension but `free_dim`.
bool lies_within(const Tensor& index, const Tensor& other, int free_dim = -1) {
  const Shape inner = index.dim() == 0 ? 1 : index.shape(), outer = other.dim() == 0 ? 1 : other.shape();
  bool fits = inner.size() == outer.size();
  for (int dim = 0; fits && dim < inner.size(); ++dim) fits = dim == free_dim || inner[dim] <= outer[dim];
  return fits || index.numel() == 0;
}

void check_index_fits(const Tensor& index, const Tensor& input, int dim) {
  WICK_CHECK(lies_within(index, input, dim), shape, "indices of shape ", index.shape(), " do not fit shape ",
             input.shape(), "; they must have its rank, and be no larger in any dimension but ", dim);
}

/// Scatters into a gradient that the backward pass owns. Under `create_graph`, that is recorded.
void scatter_gradient(ScatterOp op, const Tensor& total, int dim, const Tensor& index, const Tensor& values) {
  scatter_in_place(op, total, dim, index.to(total.device()), values.to(total.device(), total.dtype()),
                   tracks_write(total, tracks(values)));
}

}  // namespace

Tensor Scatter::on_copy_of(const Tensor& input) const {
  Tensor result = input.clone();
  scatter_in_place(op, with_a_dim(result), dim, index, values, tracks(input, values));
  return result;
}

const Tensor& Scatter::in_place(const Tensor& target) const {
  check_writable(target);
  scatter_in_place(op, with_a_dim(target), dim, index, values, tracks_write(target, tracks(values)));
  return target;
}

Scatter detail::by_element(ScatterOp op, const Tensor& input, int64_t dim, const Tensor& index, const Operand& src) {
  const int along = wrap_dim(dim, input.shape());
  check_same_device(impl(input), impl(index));
  const Tensor positions = as_positions(index);
  check_index_fits(index, input, along);
  if (src.tensor() == nullptr) {
    check_fits(src.scalar(), input.dtype());
    return {op, along, positions, filled({}, src.scalar(), input.dtype(), input.device())};
  }
  Tensor values = with_a_dim(*src.tensor());
  check_same_device(impl(input), impl(values));
  check_same_dtype(impl(input), impl(values));
  WICK_CHECK(lies_within(index, values), shape, "indices of shape ", index.shape(), " do not fit the source's shape ",
             src.tensor()->shape(), "; they must have its rank, and be no larger in any dimension");
  if (index.numel() == 0) return {op, along, positions, values.flatten().slice(0, 0, 0).view(positions.shape())};
  for (int d = 0; d < values.dim(); ++d) {
    if (values.size(d) != positions.size(d)) values = values.narrow(d, 0, positions.size(d));
  }
  return {op, along, positions, values};
}

Scatter detail::by_slice(ScatterOp op, const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source) {
  const int along = wrap_dim(dim, input.shape());
  check_is_list(index);
  check_same_device(impl(input), impl(index));
  check_same_device(impl(input), impl(source));
  check_same_dtype(impl(input), impl(source));
  Shape shape = with_a_dim(input).shape();
  shape[along] = index.numel();
  const Tensor values = with_a_dim(source);
  WICK_CHECK(values.shape() == shape, shape, "the source has shape ", source.shape(), ", but ", index.numel(),
             " indices along dim ", along, " of shape ", input.shape(), " need shape ", shape);
  return {op, along, spread_over(as_int64(index), shape, along), values};
}

Tensor detail::as_int64(const Tensor& index) {
  WICK_CHECK(index.dtype() == int64 || index.dtype() == int32, dtype, "the indices are ", index.dtype(), index.shape(),
             ", but they must be int64 or int32; convert them with to(int64)");
  return index.to(int64);
}

Tensor detail::spread_over(const Tensor& list, const Shape& shape, int dim) {
  const TensorImpl& self = impl(list);
  Shape strides = zero_per_dim(shape);
  strides[dim] = self.shape.empty() ? 0 : self.strides[0];
  return make_tensor(self.storage, int64, shape, strides, self.offset);
}

Tensor detail::gathered_values(const Tensor& input, int dim, const Tensor& index, bool wraps) {
  Tensor result = allocate(index.shape(), input.dtype(), input.device());
  if (result.numel() != 0) {
    backend(input.device()).gather(view_of(result), cropped(reading(input), dim, index), dim, reading(index), wraps);
  }
  return result;
}

Tensor detail::gathered(const Tensor& input, int dim, const Tensor& index, ScatterOp reverse) {
  Tensor result = gathered_values(input, dim, index);
  record_gather(result, input, dim, index, reverse);
  return result;
}

void detail::record_gather(const Tensor& result, const Tensor& input, int dim, const Tensor& index, ScatterOp reverse) {
  if (!tracks(input)) return;
  Backward backward = [=, shape = input.shape(), positions = Saved(index)](const Tensor& g, InputGradients in) {
    Tensor& total = in[0].value;
    if (!total.defined()) total = filled(shape, 0, g.dtype(), g.device());
    scatter_gradient(reverse, total, dim, *positions, g);
  };
  attach_differentiable(result, {&input}, std::move(backward)).is_sparse = reverse == ScatterOp::add;
}

void detail::scatter_into(ScatterOp op, const Tensor& target, int dim, const Tensor& index, const Tensor& values,
                          bool wraps) {
  if (index.numel() == 0) return;
  // A GPU would report this only at a later read of some other tensor.
  WICK_CHECK(target.numel() != 0, index, "dim ", dim, " of shape ", target.shape(),
             " has size 0, so no index is in its range [0, 0)");
  const auto apart = [&](const Tensor& operand) {
    return overlap(impl(target), impl(operand)) == Overlap::none ? operand : copied(operand, operand.dtype());
  };
  const Tensor positions = apart(index), source = apart(values);
  backend(target.device())
      .scatter(op, cropped(writing(target), dim, index), broadcast_to(reading(source), index.shape()), dim,
               reading(positions), wraps);
}

void detail::scatter_in_place(ScatterOp op, const Tensor& target, int dim, const Tensor& index, const Tensor& values,
                              bool tracked) {
  scatter_into(op, target, dim, index, values);
  note_written(target);
  if (!tracked) return;
  UndoWrite undo = [op, dim, positions = Saved(index)](const Tensor& g, InputGradient& source) {
    if (source.wanted) source.value = gathered(g, dim, *positions);
    if (op == ScatterOp::assign) scatter_gradient(op, g, dim, *positions, filled({}, 0, g.dtype(), g.device()));
  };
  record_partial_write(target, &values, std::move(undo)).is_differentiable = true;
}

Tensor index_select(const Tensor& input, Integer dim, const Tensor& index) {
  const Call call("index_select");
  Shape shape = input.shape();
  const int along = wrap_dim(dim, shape);
  check_is_list(index);
  check_same_device(impl(input), impl(index));
  if (shape.empty()) {
    WICK_CHECK(index.numel() == 1, shape, "a tensor with no dimensions takes one index, but got ", index.numel());
    return index_select(input.view(1), 0, index).view({});
  }
  shape[along] = index.numel();
  checked_bytes(shape, input.dtype());
  return gathered(input, along, spread_over(as_int64(index), shape, along));
}

Tensor gather(const Tensor& input, Integer dim, const Tensor& index) {
  const Call call("gather");
  const int along = wrap_dim(dim, input.shape());
  check_same_device(impl(input), impl(index));
  const Tensor source = with_a_dim(input);
  const Tensor positions = as_positions(index);
  check_index_fits(index, input, along);
  const Tensor result = gathered(source, along, positions);
  return index.dim() == 0 ? result.view({}) : result;
}

Tensor scatter(const Tensor& input, Integer dim, const Tensor& index, const Operand& src) {
  const Call call("scatter");
  return by_element(ScatterOp::assign, input, dim, index, src).on_copy_of(input);
}

Tensor scatter_add(const Tensor& input, Integer dim, const Tensor& index, const Tensor& src) {
  const Call call("scatter_add");
  if (autocasts(call) && input.dtype() != src.dtype())
    return scatter_add(to_float32(input), dim, index, to_float32(src));
  return by_element(ScatterOp::add, input, dim, index, src).on_copy_of(input);
}

Tensor index_add(const Tensor& input, Integer dim, const Tensor& index, const Tensor& source) {
  const Call call("index_add");
  return by_slice(ScatterOp::add, input, dim, index, source).on_copy_of(input);
}

const Tensor& Tensor::scatter_(Integer dim, const Tensor& index, const Operand& src) const {
  const Call call("scatter_");
  return by_element(ScatterOp::assign, *this, dim, index, src).in_place(*this);
}

const Tensor& Tensor::scatter_add_(Integer dim, const Tensor& index, const Tensor& src) const {
  const Call call("scatter_add_");
  return by_element(ScatterOp::add, *this, dim, index, src).in_place(*this);
}

const Tensor& Tensor::index_add_(Integer dim, const Tensor& index, const Tensor& source) const {
  const Call call("index_add_");
  return by_slice(ScatterOp::add, *this, dim, index, source).in_place(*this);
}

Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<Integer> padding_idx) {
  const Call call("embedding");
  const Shape table = weight.shape();
  WICK_CHECK(table.size() == 2, shape, "the weight has shape ", table, ", but it must be [rows, features]");
  WICK_CHECK(!padding_idx || (*padding_idx >= -table[0] && *padding_idx < table[0]), index, "padding_idx ",
             *padding_idx, " is out of range for a weight of shape ", table, "; it must be in [", -table[0], ", ",
             table[0], ")");
  if (const QuantizedTensor* quantized = quantized_operand("embedding", weight))
    return embedding(input, *quantized, weight.dtype());
  check_same_device(impl(weight), impl(input));
  const Shape shape = concatenated(input.shape(), table[1]);
  checked_bytes(shape, weight.dtype());
  const Tensor index = spread_over(as_int64(input).flatten(), {input.numel(), table[1]}, 0);
  const Tensor rows = gathered_values(weight, 0, index);
  Tensor result = make_tensor(impl(rows).storage, rows.dtype(), shape, contiguous_strides(shape));
  if (!tracks(weight)) return result;
  Backward backward = [padding_idx, positions = Saved(index)](const Tensor& g, InputGradients in) {
    const Tensor& total = in[0].value;
    const Tensor padding_row = padding_idx ? total[*padding_idx].clone() : Tensor();
    scatter_gradient(ScatterOp::add, total, 0, *positions, g.reshape((*positions).shape()));
    if (padding_idx) total[*padding_idx].copy_(padding_row);
  };
  attach_differentiable(result, {&weight}, std::move(backward)).is_sparse = true;
  return result;
}

Tensor one_hot(const Tensor& input, Integer num_classes, Place place) {
  const Call call("one_hot", place);
  const Tensor labels = as_int64(input);
  WICK_CHECK(num_classes > 0 || (num_classes == -1 && input.numel() != 0), value, "num_classes is ", num_classes,
             " for labels of shape ", input.shape(), "; it must be positive, or -1 if there are labels to count from");
  if (num_classes == -1) num_classes = std::clamp<int64_t>(amax(labels).item<int64_t>(), 0, INT64_MAX - 1) + 1;
  Tensor result = filled(concatenated(input.shape(), num_classes), 0, int64, input.device());
  scatter_into(ScatterOp::assign, result, input.dim(), labels.unsqueeze(-1), filled({}, 1, int64, input.device()));
  return result;
}

}  // namespace wick
