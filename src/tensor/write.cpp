#include "src/tensor/write.h"

#include <cmath>

#include "src/core/layout.h"
#include "src/tensor/deferred.h"
#include "src/tensor/transfer.h"

namespace wick::detail {
namespace {

void forget_errors_if_whole(const TensorImpl& target) {
  fusion::settle(*target.storage, Access::write);
  if (target.numel * element_size(target.dtype) == target.storage->bytes()) target.storage->forget_errors();
}

/// Whether the copy turns a large array around. The kernels for that beat any that would read it inside a formula.
bool transposes(const TensorImpl& to, const TensorImpl& from) {
  constexpr int64_t large = 1 << 14, long_side = 16;
  if (to.numel < large || to.shape != from.shape || to.dtype != from.dtype) return false;
  for (int dim = 0; dim < to.shape.size(); ++dim) {
    if (to.shape[dim] >= long_side && to.strides[dim] == 1 && from.strides[dim] >= long_side) return true;
  }
  return false;
}

/// A copy of finished elements over old ones has nothing to fuse with.
bool defer_copy(const Tensor& target, const Tensor& source) {
  const TensorImpl &to = impl(target), &from = impl(source);
  const Operand operands[] = {source};
  return (is_blank(to) || is_pending(source)) && to.device() == from.device() && !transposes(to, from) &&
         defer(fusion::Kind::copy, target, operands);
}

}  // namespace

void write_elements(const Tensor& target, const Tensor& source) {
  const TensorImpl& to = impl(target);
  if (to.numel == 0 || defer_copy(target, source)) return;
  const HoldScope scope;
  forget_errors_if_whole(to);
  if (to.device() != impl(source).device()) return transfer_into(target, source);
  backend(to.device()).copy(writing(target), broadcast_to(reading(source), to.shape));
}

void fill_elements(const Tensor& target, Scalar value) {
  const TensorImpl& to = impl(target);
  if (to.numel == 0) return;
  forget_errors_if_whole(to);
  backend(to.device()).fill(writing(target), value);
}

Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device) {
  Tensor result = allocate(shape, dtype, device);
  fill_elements(result, value);
  return result;
}

Tensor copied(const Tensor& source, DType dtype) {
  const TensorImpl& from = impl(source);
  Tensor result = allocate_later(from.shape, dtype, from.device(), is_pending(source));
  write_elements(result, source);
  return result;
}

Tensor packed_as(const Tensor& source, DType dtype) {
  const TensorImpl& from = impl(source);
  return from.dtype == dtype && is_contiguous(from.shape, from.strides) ? source : copied(source, dtype);
}

Tensor copied(const Tensor& source, DType dtype, const Shape& strides) {
  const TensorImpl& from = impl(source);
  Tensor result = allocate_later(from.shape, dtype, from.device(), is_pending(source));
  impl(result).strides = strides;
  write_elements(result, source);
  return result;
}

Tensor with_strides(const Tensor& source, const Shape& strides) {
  const TensorImpl& from = impl(source);
  return same_strides(from.shape, from.strides, strides) ? source : copied(source, from.dtype, strides);
}

void check_fits(Scalar value, DType dtype) {
  if (is_floating_point(dtype) || dtype == boolean || (dtype == int64 && value.dtype() != float64)) return;
  // As in PyTorch, small negative numbers wrap into uint8, so that -1 sets every bit.
  const double end = dtype == uint8 ? 256 : std::ldexp(1.0, 8 * static_cast<int>(element_size(dtype)) - 1);
  const double whole = std::trunc(value.as<double>());
  WICK_CHECK(whole >= (dtype == uint8 ? -255 : -end) && whole < end, value, "the value ", value, " does not fit in ",
             dtype, "; use a wider dtype");
}

Tensor without_leading_ones(Tensor source, int rank) {
  while (source.dim() > rank && source.size(0) == 1) source = source.squeeze(0);
  return source;
}

void check_not_read_only(const Tensor& target) {
  const TensorImpl& self = impl(target);
  WICK_CHECK(!self.storage->is_read_only(), value, "the ", self.dtype, self.shape,
             " tensor was lent to wick as read-only; write to a clone(), or read it through a pointer to const");
}

void check_writable(const Tensor& target) {
  check_not_read_only(target);
  const TensorImpl& self = impl(target);
  WICK_CHECK(!self.storage->stands_for_view(), value, "the ", self.dtype, self.shape,
             " target is a copy, made by indexing with a tensor, so the write would not reach the tensor that was "
             "indexed; write a[index] = value, or clone() the copy first");
  WICK_CHECK(
      self.storage->unnamed_on() != &thread_modes, value, "the ", self.dtype, self.shape,
      " target is part of a temporary copy, made by indexing with a tensor, so the write would be lost; to "
      "change the tensor that was indexed, write a[index] = value, and to change the copy, give it a name first");
  WICK_CHECK(!overlaps_itself(self.shape, self.strides), value, "cannot write in place to shape ", self.shape,
             " with strides ", self.strides, ", whose elements overlap in memory, as after expand(); clone() it first");
}

}  // namespace wick::detail
