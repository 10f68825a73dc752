#pragma once

// Moving elements between devices: which side converts, and how a strided layout crosses. Nothing here records a
// gradient or bumps a version.

#include <wick/tensor.h>

namespace wick::detail {

struct Region;

/// From the first element to the last, gaps included.
Region region_of(const TensorImpl& tensor);

/// A copy of `source` on another device. A dense layout keeps its strides; any other becomes contiguous.
Tensor transfer(const Tensor& source, Device device, DType dtype);

/// Writes `source`, which broadcasts to its shape, into `target` on another device. Either may have any dtype and
/// layout, but `target` does not overlap itself.
void transfer_into(const Tensor& target, const Tensor& source);

/// A new contiguous tensor in pinned memory, with uninitialised elements.
Tensor allocate_pinned(const Shape& shape, DType dtype);

}  // namespace wick::detail
