// The ops that copy a tensor: to another device or dtype, into another layout, or into pinned memory.

#include "src/autograd/node.h"
#include "src/ops/image.h"
#include "src/ops/map.h"
#include "src/tensor/transfer.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

Tensor recorded_as_copy(Tensor copy, const Tensor& source) {
  if (tracks(source) && is_floating_point(impl(copy).dtype))
    attach_differentiable(copy, {&source}, pass_through).reusable = true;
  return copy;
}

}  // namespace

Tensor Tensor::to(Device device, Place place) const {
  const Call call("to", place);
  return to(device, impl(*this).dtype, place);
}

Tensor Tensor::to(DType dtype) const {
  const Call call("to");
  return to(impl(*this).device(), dtype, {});
}

Tensor Tensor::to(Device device, DType dtype, Place place) const {
  const Call call("to", place);
  const TensorImpl& self = impl(*this);
  if (self.device() != device) return recorded_as_copy(transfer(*this, device, dtype), *this);
  if (self.dtype != dtype) {
    Tensor converted = copied_in_order(*this, dtype);
    const bool is_half = self.dtype == float16 || self.dtype == bfloat16;
    if (dtype == float32 && is_half) impl(converted).storage->note_widened_from(self.dtype);
    return recorded_as_copy(std::move(converted), *this);
  }
  self.storage->note_named();  // Whether `a[indices].to(device).div_(255)` is allowed must not depend on the device.
  return *this;
}

Tensor Tensor::to(const Tensor& other, Place place) const {
  const Call call("to", place);
  return to(other.device(), other.dtype(), place);
}

Tensor Tensor::type_as(const Tensor& other, Place place) const {
  const Call call("type_as", place);
  return to(other, place);
}

Tensor Tensor::cpu(Place place) const {
  const Call call("cpu", place);
  return to(wick::cpu, place);
}

Tensor Tensor::cuda(Place place) const {
  const Call call("cuda", place);
  return to(is_cuda() ? device() : wick::cuda, place);
}

Tensor Tensor::clone() const {
  const Call call("clone");
  return recorded_as_copy(copied(*this, dtype()), *this);
}

Tensor Tensor::contiguous() const {
  const Call call("contiguous");
  return is_contiguous() ? *this : clone();
}

Tensor to_channels_last(const Tensor& input) {
  const Call call("to_channels_last");
  WICK_CHECK(input.dim() == 4, shape, "the input must be [batch, channels, height, width], not ", input.shape(),
             input.dim() == 3 ? "; for a single image, call unsqueeze(0) first" : "; use permute for another order");
  if (input.permute({0, 2, 3, 1}).is_contiguous()) return input;
  return recorded_as_copy(laid_out(input, /*channels_last=*/true), input);
}

Tensor Tensor::pin_memory(Place place) const {
  const Call call("pin_memory", place);
  if (is_pinned()) return *this;
  Tensor pinned = allocate_pinned(shape(), dtype());
  write_elements(pinned, *this);
  return recorded_as_copy(std::move(pinned), *this);
}

}  // namespace wick
