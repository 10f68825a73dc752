#include "src/tensor/transfer.h"

#include <wick/detail/spoiled.h>

#include "src/backend/backend.h"
#include "src/core/layout.h"
#include "src/fusion/sweep.h"
#include "src/tensor/write.h"

namespace wick::detail {
namespace {

/// The same bytes, gaps included, under the same strides on `device`.
Tensor mirrored(const Tensor& source, Device device) {
  const TensorImpl& from = impl(source);
  const Region bytes = region_of(from);
  Ref<Storage> storage;
  fusion::take_memory(bytes.bytes, [&] {
    storage = cuda_backend().allocate_for_transfer(device, from.storage.get(), bytes.bytes, {from.shape, from.dtype});
  });
  if (bytes.bytes != 0) cuda_backend().copy_across({storage.get(), storage->data(), bytes.bytes}, bytes);
  return make_tensor(std::move(storage), from.dtype, from.shape, from.strides);
}

Shape result_strides(const TensorImpl& source) {
  return is_dense(source.shape, source.strides) ? source.strides : contiguous_strides(source.shape);
}

/// Whether to send `source` as it lies, and leave packing and converting to the other side.
bool crosses_as_it_is(const TensorImpl& source, Device device, DType dtype) {
  const size_t as_it_is = extent(source.shape, source.strides) * element_size(source.dtype);
  const size_t when_packed = checked_bytes(source.shape, dtype);
  // The CPU could only repack after waiting for the download, so that has to save bytes to be worth it.
  if (device.is_cpu()) {
    return is_dense(source.shape, source.strides) && (source.dtype == dtype || as_it_is < when_packed);
  }
  // A few gaps, such as a camera's row padding, cost less on the bus than a pass over host memory does.
  return as_it_is <= when_packed + when_packed / 2;
}

/// `source` on `device`, in whichever dtype and layout were cheapest to send.
Tensor sent(const Tensor& source, Device device, DType dtype) {
  const TensorImpl& from = impl(source);
  if (crosses_as_it_is(from, device, dtype)) return mirrored(source, device);
  const DType narrower = element_size(from.dtype) < element_size(dtype) ? from.dtype : dtype;
  return mirrored(copied(source, narrower, result_strides(from)), device);
}

bool same_layout(const TensorImpl& a, const TensorImpl& b) {
  return a.dtype == b.dtype && a.shape == b.shape && same_strides(a.shape, a.strides, b.strides);
}

}  // namespace

Region region_of(const TensorImpl& tensor, Access access) {
  return {tensor.storage.get(), tensor.data(access), extent(tensor.shape, tensor.strides) * element_size(tensor.dtype)};
}

Tensor transfer(const Tensor& source, Device device, DType dtype) {
  const TensorImpl& from = impl(source);
  if (from.numel == 0) return allocate(from.shape, dtype, device);
  const HoldScope scope;
  Tensor landed = sent(source, device, dtype);
  const TensorImpl& result = impl(landed);
  if (result.dtype == dtype && is_dense(result.shape, result.strides)) return landed;
  return copied(landed, dtype, result_strides(from));
}

void transfer_into(const Tensor& target, const Tensor& source) {
  const TensorImpl& to = impl(target);
  const TensorImpl& from = impl(source);
  if (to.numel == 0) return;
  const Region place = region_of(to, Access::write);
  // An upload into memory that kernels still use would hold up every upload behind it, so it lands elsewhere first.
  const bool direct = is_dense(to.shape, to.strides) && (from.device().is_cuda() || to.storage->ready());
  if (direct && same_layout(to, from)) return cuda_backend().copy_across(place, region_of(from));
  if (direct && to.device().is_cpu() && to.shape == from.shape && element_size(to.dtype) <= element_size(from.dtype)) {
    const Tensor arranged = copied(source, to.dtype, to.strides);
    return cuda_backend().copy_across(place, region_of(impl(arranged)));
  }
  write_elements(target, sent(source, to.device(), to.dtype));
}

Tensor allocate_pinned(const Shape& shape, DType dtype) {
  return make_tensor(cuda_backend().allocate_pinned(checked_bytes(shape, dtype), {shape, dtype}), dtype, shape,
                     contiguous_strides(shape));
}

bool is_spoiled(const Tensor& tensor) { return impl(tensor).storage->is_spoiled(); }

}  // namespace wick::detail
