#pragma once

// A `Tensor` is a counted handle to a `TensorImpl`, which says how its elements lie in a `Storage`. This header also
// has the steps that every op takes: allocating a result, and turning its operands into the views that a back end is
// given.

#include <memory>
#include <vector>

#include <wick/tensor.h>

#include "src/backend/backend.h"
#include "src/core/check.h"
#include "src/core/layout.h"
#include "src/core/storage.h"

namespace wick::detail {

struct AutogradState;

/// Defined in src/autograd, so that this layer need not know what the state holds.
struct AutogradStateDeleter {
  void operator()(AutogradState* state) const noexcept;
};

struct TensorImpl final : Counted, Recycled<TensorImpl> {
  TensorImpl(Ref<Storage> storage, DType dtype, const Shape& shape, const Shape& strides, int64_t offset);
  ~TensorImpl();

  Ref<Storage> storage;
  Shape shape;
  Shape strides;   ///< In elements.
  int64_t offset;  ///< In elements.
  int64_t numel;
  DType dtype;
  bool is_state_entry = false;  ///< Whether a `state_dict()` gave it out.
  /// The storage's `possible_writes()` if, since this tensor was made, nothing else had written it.
  std::atomic<uint64_t> own_version;
  /// Null until the tensor takes part in an autograd graph.
  std::unique_ptr<AutogradState, AutogradStateDeleter> autograd;
  std::vector<Tensor> moved_together;  ///< What `move_to` takes along, such as an optimizer's state for this tensor.

  Device device() const { return storage->device(); }
  std::byte* data() const { return storage->data() + offset * element_size(dtype); }
  /// Counts an in-place write through this tensor.
  void note_written();
  /// Counts a writable pointer that was taken through this tensor.
  void note_handed_out();
};

struct TensorAccess {
  static TensorImpl* pointer(const Tensor& tensor) { return tensor.target(); }
  /// Takes over one reference.
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
};

/// Throws for an undefined tensor.
inline TensorImpl& impl(const Tensor& tensor) {
  TensorImpl* pointer = TensorAccess::pointer(tensor);
  WICK_CHECK(pointer != nullptr, value, "the tensor is undefined: it was never assigned, was moved from, or is a ",
             "gradient that backward() has not produced; check defined() first");
  return *pointer;
}

/// A tensor over `storage`, with no history. The layout is not checked.
inline Tensor make_tensor(Ref<Storage> storage, DType dtype, const Shape& shape, const Shape& strides,
                          int64_t offset = 0) {
  return TensorAccess::adopt(new TensorImpl(std::move(storage), dtype, shape, strides, offset));
}

/// A new contiguous tensor with uninitialised elements.
inline Tensor allocate(const Shape& shape, DType dtype, Device device) {
  return make_tensor(backend(device).allocate(device, checked_bytes(shape, dtype), {shape, dtype}), dtype, shape,
                     contiguous_strides(shape));
}

/// The same in another order: `strides` are dense.
inline Tensor allocate_strided(const Shape& shape, const Shape& strides, DType dtype, Device device) {
  return make_tensor(backend(device).allocate(device, checked_bytes(shape, dtype), {shape, dtype}), dtype, shape,
                     strides);
}

/// The tensor as it is, without waiting for anything. Back ends are given `reading` or `writing` instead.
inline View view_of(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  return {self.data(), self.storage.get(), self.dtype, self.shape, self.strides};
}

/// The tensor as a back end's operand. Pinned memory first waits for copies in flight; a GPU orders its own launches.
inline View accessing(const Tensor& tensor, Access access) {
  View view = view_of(tensor);
  note_host_access(*view.storage, access);
  if (view.storage->is_pinned()) view.storage->wait(access);
  return view;
}
inline View reading(const Tensor& tensor) { return accessing(tensor, Access::read); }
/// Leaves the version alone: that is for in-place ops to bump.
inline View writing(const Tensor& tensor) { return accessing(tensor, Access::write); }

enum class Overlap { none, exact, partial };
/// Goes by address ranges, so interleaved views count as `partial`.
Overlap overlap(const TensorImpl& a, const TensorImpl& b);

void check_same_device(const TensorImpl& a, const TensorImpl& b);
void check_same_dtype(const TensorImpl& a, const TensorImpl& b);
void check_floating_point(const TensorImpl& input);

}  // namespace wick::detail
