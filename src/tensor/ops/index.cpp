// Reading and writing at the positions that another tensor gives.

#include <wick/create.h>
#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

Tensor as_int64(const Tensor& index) {
  WICK_CHECK(index.dtype() == int64 || index.dtype() == int32, dtype, "the indices are ", index.dtype(), index.shape(),
             ", but they must be int64 or int32; convert them with to(int64)");
  return index.to(int64);
}

/// A list of positions along `dim`, repeated over the other dimensions of `shape`.
Tensor spread_over(const Tensor& list, const Shape& shape, int dim) {
  const TensorImpl& self = impl(list);
  Shape strides = broadcast_strides({}, {}, shape);
  strides[dim] = self.shape.empty() ? 0 : self.strides[0];
  return make_tensor(self.storage, int64, shape, strides, self.offset);
}

/// The corner of `view` that `index` spans in every dimension but `dim`.
View cropped(View view, int dim, const Tensor& index) {
  const int64_t size = view.shape[dim];
  view.shape = index.shape();
  view.shape[dim] = size;
  return view;
}

void scatter_into(ScatterOp op, const Tensor& target, int dim, const Tensor& index, const Tensor& values) {
  if (index.numel() == 0 || target.numel() == 0) return;
  backend(target.device())
      .scatter(op, cropped(writing(target), dim, index), broadcast_to(reading(values), index.shape()), dim,
               reading(index));
}

/// `index` is int64 and has the rank of `input`, which is not 0.
Tensor gathered(const Tensor& input, int dim, const Tensor& index) {
  Tensor result = allocate(index.shape(), input.dtype(), input.device());
  if (result.numel() != 0) {
    backend(input.device()).gather(view_of(result), cropped(reading(input), dim, index), dim, reading(index));
  }
  if (!tracks(input)) return result;
  attach(result, {&input}, [shape = input.shape(), dim, positions = Saved(index)](const Tensor& g, InputGradients in) {
    in[0].value = filled(shape, 0, g.dtype(), g.device());
    scatter_into(ScatterOp::add, in[0].value, dim, *positions, g);
  });
  return result;
}

/// The row-major positions at which `mask` is true. On a GPU it waits for their count.
Tensor true_positions(const Tensor& mask) {
  const Tensor flags = mask.flatten();
  if (flags.numel() == 0) return allocate(0, int64, mask.device());
  const Tensor ranks = cumsum(flags, 0);
  const auto count = ranks[-1].item<int64_t>();
  // The false ones all land in slot 0, which is then cut off.
  const Tensor slots = allocate(count + 1, int64, mask.device());
  scatter_into(ScatterOp::assign, slots, 0, where(flags, ranks, 0), arange(flags.numel(), mask.device()));
  return slots.slice(0, 1);
}

/// What `origin[indices]` picks: rows of `origin`, once the dimensions that a mask covers are merged into one.
struct Rows {
  Rows(const Tensor& origin, const Tensor& indices) {
    const Shape whole = origin.shape();
    const bool is_mask = indices.dtype() == boolean;
    const int covered = is_mask ? indices.dim() : 1;
    WICK_CHECK(covered <= whole.size() && (!is_mask || indices.shape() == sub_shape(whole, 0, covered)), shape,
               is_mask ? "a mask" : "indices", " of shape ", indices.shape(), " cannot index shape ", whole,
               "; a mask must match the leading sizes, and indices need a dimension to choose from");
    if (!indices.device().is_cpu()) check_same_device(impl(origin), impl(indices));
    const int64_t count = product(sub_shape(whole, 0, covered));
    positions = (is_mask ? true_positions(indices) : wrapped(as_int64(indices).flatten(), count)).to(origin.device());
    const Shape row = sub_shape(whole, covered, whole.size());
    table = concatenated(count, row);
    picked = concatenated(positions.numel(), row);
    result = is_mask ? picked : concatenated(indices.shape(), row);
  }

  /// Negative indices count from the end. One that is out of range stays as it is, for the error to quote.
  static Tensor wrapped(const Tensor& indices, int64_t count) {
    return indices + where(logical_and(indices < 0, indices >= -count), count, 0);
  }

  Tensor positions;
  Shape table;   ///< [all rows, ...]
  Shape picked;  ///< [positions, ...]
  Shape result;
};

void put(const Tensor& origin, const Tensor& indices, const Tensor& source) {
  check_write_is_seen(origin);
  check_writable(origin);
  const Rows rows(origin, indices);
  const Tensor trimmed = without_leading_ones(source, rows.result.size());
  WICK_CHECK(broadcasts_to(trimmed.shape(), rows.result), shape, "shape ", source.shape(),
             " does not broadcast to the selection's shape ", rows.result);
  const bool tracked = tracks_write(origin, tracks(source));
  Tensor values = trimmed.to(origin.device(), origin.dtype());
  if (overlap(impl(origin), impl(values)) != Overlap::none) values = values.clone();
  values = values.expand(rows.result).reshape(rows.picked);
  const Tensor index = spread_over(rows.positions, rows.picked, 0);

  if (!tracked && reshaped_strides(origin.shape(), origin.strides(), rows.table)) {
    scatter_into(ScatterOp::assign, origin.view(rows.table), 0, index, values);
    return note_written(origin);
  }
  const Tensor old = origin.reshape(rows.table);
  const Tensor table = copied(old, old.dtype());
  scatter_into(ScatterOp::assign, table, 0, index, values);
  if (tracked) {
    attach(table, {&old, &values}, [positions = Saved(index)](const Tensor& g, InputGradients in) {
      if (in[1].wanted) in[1].value = gathered(g, 0, *positions);
      if (!in[0].wanted) return;
      in[0].value = g.clone();
      scatter_into(ScatterOp::assign, in[0].value, 0, *positions, filled({}, 0, g.dtype(), g.device()));
    });
  }
  origin.copy_(table.view(origin.shape()));
}

}  // namespace

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  const Call call("index_select");
  Shape shape = input.shape();
  const int along = wrap_dim(dim, shape);
  WICK_CHECK(index.dim() <= 1, shape, "the indices have shape ", index.shape(),
             ", but they must be a list; flatten() them");
  check_same_device(impl(input), impl(index));
  if (shape.empty()) {
    WICK_CHECK(index.numel() == 1, shape, "a tensor with no dimensions takes one index, but got ", index.numel());
    return index_select(input.view(1), 0, index).view({});
  }
  shape[along] = index.numel();
  checked_bytes(shape, input.dtype());
  return gathered(input, along, spread_over(as_int64(index), shape, along));
}

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index) {
  const Call call("gather");
  const int along = wrap_dim(dim, input.shape());
  check_same_device(impl(input), impl(index));
  const Tensor source = input.dim() == 0 ? input.view(1) : input;
  const Tensor positions = as_int64(index.dim() == 0 ? index.view(1) : index);
  bool fits = source.dim() == positions.dim();
  for (int d = 0; fits && d < source.dim(); ++d) fits = d == along || positions.size(d) <= source.size(d);
  WICK_CHECK(fits || index.numel() == 0, shape, "indices of shape ", index.shape(), " do not fit shape ", input.shape(),
             "; they must have its rank, and be no larger in any dimension but ", along);
  const Tensor result = gathered(source, along, positions);
  return index.dim() == 0 ? result.view({}) : result;
}

Selection Tensor::operator[](const Tensor& indices) && {
  const Tensor source = std::move(*this);
  return source[indices];
}

Selection Tensor::operator[](const Tensor& indices) const& {
  const Call call("operator[]");
  const Rows rows(*this, indices);
  const Tensor table = shape() == rows.table ? *this : reshape(rows.table);
  const Tensor picked = index_select(table, 0, rows.positions);
  return {rows.result == rows.picked ? picked : picked.view(rows.result), *this, {indices}};
}

Selection::Selection(Tensor values, Tensor origin, std::vector<Tensor> indices)
    : Tensor(std::move(values)), origin_(std::move(origin)), indices_(std::move(indices)) {}

void Selection::operator=(const Selection& source) && { std::move(*this) = static_cast<const Tensor&>(source); }

void Selection::operator=(const Tensor& source) && {
  const Call call("operator=");
  put(origin_, indices_[0], source);
}

void Selection::operator=(Scalar value) && {
  const Call call("operator=");
  check_fits(value, origin_.dtype());
  if (indices_[0].dtype() != boolean)
    return put(origin_, indices_[0], filled({}, value, origin_.dtype(), origin_.device()));
  check_write_is_seen(origin_);
  Shape shape = indices_[0].shape();
  while (shape.size() < origin_.dim()) shape.push_back(1);
  origin_.masked_fill_(indices_[0].to(origin_.device()).view(shape), value);
}

void Selection::operator+=(const Operand& other) && {
  const Call call("add_");
  put(origin_, indices_[0], add_(other));
}

void Selection::operator-=(const Operand& other) && {
  const Call call("sub_");
  put(origin_, indices_[0], sub_(other));
}

void Selection::operator*=(const Operand& other) && {
  const Call call("mul_");
  put(origin_, indices_[0], mul_(other));
}

void Selection::operator/=(const Operand& other) && {
  const Call call("div_");
  put(origin_, indices_[0], div_(other));
}

}  // namespace wick
