// In-place ops have no gradient formulas of their own. An untracked one writes straight into its target; a tracked one
// computes the value out of place, writes it, and records the write.

#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/ops/map.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

void check_source(const Tensor& target, const Tensor& source) {
  const Shape &to = impl(target).shape, &from = impl(source).shape;
  WICK_CHECK(broadcasts_to(from, to), shape, "shape ", from, " does not broadcast to the target's shape ", to);
}

/// `source`, or a copy of it if writing `target` could change an element before it is read.
Tensor apart_from(const Tensor& target, const Tensor& source) {
  return overlap(impl(target), impl(source)) == Overlap::partial ? copied(source, source.dtype()) : source;
}

void overwrite(const Tensor& target, const Tensor& source) {
  if (overlap(impl(target), impl(source)) != Overlap::exact) write_elements(target, apart_from(target, source));
  note_written(target);
}

void overwrite_tracked(const Tensor& target, const Tensor& new_value) {
  overwrite(target, new_value);
  record_write(target, &new_value, /*source_covers_old_value=*/true);
}

/// `target = op(target, other)`. `saves` says that the op's gradient reads its operands.
void update(const Tensor& target, const Operand& other, const Kernel& kernel, BinaryFunction op, bool saves) {
  const TensorImpl& self = impl(target);
  const Tensor* source = other.tensor();
  check_writable(target);
  if (source != nullptr) {
    check_source(target, *source);
    if (!stands_for_number(impl(*source))) check_same_device(self, impl(*source));
  }
  const DType dtype = compute_dtype(kernel, {target, other});
  WICK_CHECK(category(dtype) <= category(self.dtype), dtype, "the result is ", dtype, ", which the target ", self.dtype,
             self.shape, " cannot hold; convert the target with to(dtype), or compute a new tensor");

  if (tracks_write(target, tracks(other))) {
    if (!saves || source == nullptr) return overwrite_tracked(target, op(target, other));
    const bool shares_version = impl(*source).storage.get() == self.storage.get();
    return overwrite_tracked(target,
                             op(tracks(other) ? target.clone() : target, shares_version ? source->clone() : *source));
  }
  if (dtype != self.dtype) return overwrite(target, op(target, other));
  if (source != nullptr && overlap(self, impl(*source)) == Overlap::partial) {
    map_into(target, kernel, dtype, {target, copied(*source, source->dtype())});
  } else {
    map_into(target, kernel, dtype, {target, other});
  }
  note_written(target);
}

const Tensor& seen_from(const char* op, const Tensor& target) {
  const Call call(op);
  check_write_is_seen(target);
  return target;
}

}  // namespace

void Tensor::operator=(const Tensor& source) && {
  const Call call("operator=");
  check_write_is_seen(*this);
  copy_(without_leading_ones(source, dim()));
}

void Tensor::operator=(Scalar value) && {
  const Call call("operator=");
  check_write_is_seen(*this);
  fill_(value);
}

const Tensor& Tensor::copy_(const Tensor& source, Place place) const {
  const Call call("copy_", place);
  check_writable(*this);
  check_source(*this, source);
  const bool tracked = tracks_write(*this, tracks(source));
  overwrite(*this, source);
  if (tracked) record_write(*this, &source);
  return *this;
}

const Tensor& Tensor::fill_(Scalar value) const {
  const Call call("fill_");
  check_writable(*this);
  check_fits(value, dtype());
  const bool tracked = tracks_write(*this, false);
  fill_elements(*this, value);
  note_written(*this);
  if (tracked) record_write(*this, nullptr);
  return *this;
}

const Tensor& Tensor::zero_() const {
  const Call call("zero_");
  return fill_(0);
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, Scalar value) const {
  const Call call("masked_fill_");
  check_writable(*this);
  check_source(*this, mask);
  check_fits(value, dtype());
  if (!stands_for_number(impl(mask))) check_same_device(impl(*this), impl(mask));
  if (tracks_write(*this, false)) {
    overwrite_tracked(*this, masked_fill(*this, mask, value));
  } else {
    const bool is_apart = overlap(impl(*this), impl(mask)) == Overlap::none;
    where_into(*this, is_apart ? mask : copied(mask, mask.dtype()), value, *this);
    note_written(*this);
  }
  return *this;
}

const Tensor& Tensor::add_(const Operand& other) const {
  const Call call("add_");
  update(*this, other, kernel_of<kernels::Add>, add, /*saves=*/false);
  return *this;
}

const Tensor& Tensor::sub_(const Operand& other) const {
  const Call call("sub_");
  update(*this, other, kernel_of<kernels::Sub>, sub, /*saves=*/false);
  return *this;
}

const Tensor& Tensor::mul_(const Operand& other) const {
  const Call call("mul_");
  update(*this, other, kernel_of<kernels::Mul>, mul, /*saves=*/true);
  return *this;
}

const Tensor& Tensor::div_(const Operand& other) const {
  const Call call("div_");
  update(*this, other, kernel_of<kernels::Div>, div, /*saves=*/true);
  return *this;
}

Tensor& Tensor::operator+=(const Operand& other) & {
  add_(other);
  return *this;
}

Tensor& Tensor::operator-=(const Operand& other) & {
  sub_(other);
  return *this;
}

Tensor& Tensor::operator*=(const Operand& other) & {
  mul_(other);
  return *this;
}

Tensor& Tensor::operator/=(const Operand& other) & {
  div_(other);
  return *this;
}

void Tensor::operator+=(const Operand& other) && { seen_from("add_", *this).add_(other); }
void Tensor::operator-=(const Operand& other) && { seen_from("sub_", *this).sub_(other); }
void Tensor::operator*=(const Operand& other) && { seen_from("mul_", *this).mul_(other); }
void Tensor::operator/=(const Operand& other) && { seen_from("div_", *this).div_(other); }

}  // namespace wick
