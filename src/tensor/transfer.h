#pragma once

// Moves a tensor's elements between devices. These functions decide which side converts the dtype, and how a strided
// layout is packed for the copy. They record no gradient, and raise no version.

#include <wick/tensor.h>

#include "src/core/storage.h"

namespace wick::detail {

struct Region;

/// From the first element to the last, gaps included.
Region region_of(const TensorImpl& tensor, Access access = Access::read);

/// A copy of `source` on another device. A dense layout keeps its strides; any other becomes contiguous.
Tensor transfer(const Tensor& source, Device device, DType dtype);

/// Writes `source`, which broadcasts to its shape, into `target` on another device. Either may have any dtype and
/// layout, but `target` does not overlap itself.
void transfer_into(const Tensor& target, const Tensor& source);

/// A new contiguous tensor in pinned memory, with uninitialised elements.
Tensor allocate_pinned(const Shape& shape, DType dtype);

}  // namespace wick::detail
