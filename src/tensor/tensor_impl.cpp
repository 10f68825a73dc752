#include "src/tensor/tensor_impl.h"

#include "src/tensor/debugger.h"

namespace wick::detail {

TensorImpl::TensorImpl(Ref<Storage> storage, DType dtype, const Shape& shape, const Shape& strides, int64_t offset)
    : storage(std::move(storage)),
      shape(shape),
      strides(strides),
      offset(offset),
      numel(product(shape)),
      dtype(dtype),
      own_version(this->storage->possible_writes()) {}

// Only a debugger reads that interface, so a linker would drop it unless some code refers to it.
TensorImpl::~TensorImpl() { asm volatile("" : : "r"(&debugger_interface)); }

Overlap overlap(const TensorImpl& a, const TensorImpl& b) {
  // Only borrowed memory can be behind two storages.
  const bool may_share = a.storage.get() == b.storage.get() || a.storage->is_borrowed() || b.storage->is_borrowed();
  if (!may_share || a.device() != b.device() || a.numel == 0 || b.numel == 0) return Overlap::none;
  // Two views of one storage are compared by their offsets, so that a pending one need not be computed.
  const bool has_one_storage = a.storage.get() == b.storage.get();
  const auto has_no_address = [](const TensorImpl& t) { return t.storage->is_pending() || t.storage->is_paged(); };
  if (!has_one_storage && (has_no_address(a) || has_no_address(b))) return Overlap::none;
  const auto begin = [&](const TensorImpl& t) {
    return (has_one_storage ? 0 : reinterpret_cast<uintptr_t>(t.storage->data())) + t.offset * element_size(t.dtype);
  };
  const auto end = [&](const TensorImpl& t) { return begin(t) + extent(t.shape, t.strides) * element_size(t.dtype); };
  if (end(a) <= begin(b) || end(b) <= begin(a)) return Overlap::none;
  const bool exact = begin(a) == begin(b) && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
  return exact ? Overlap::exact : Overlap::partial;
}

void check_same_device(const TensorImpl& a, const TensorImpl& b) {
  WICK_CHECK(a.device() == b.device(), device, "the operands are on different devices: ", a.shape, " on ", a.device(),
             " and ", b.shape, " on ", b.device(), "; move one with to(device)");
}

void check_same_dtype(const TensorImpl& a, const TensorImpl& b) {
  WICK_CHECK(a.dtype == b.dtype, dtype, "the operands have different dtypes: ", a.dtype, a.shape, " and ", b.dtype,
             b.shape, "; convert one with to(dtype)");
}

void check_floating_point(const TensorImpl& input) {
  WICK_CHECK(is_floating_point(input.dtype), dtype, "expected a floating-point tensor, but got ", input.dtype,
             input.shape, "; convert it with to(float32)");
}

}  // namespace wick::detail
