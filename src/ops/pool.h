#pragma once

// What pooling and resizing share.

#include "src/backend/problems/conv.h"
#include "src/core/layout.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

/// Far enough below 2^31 that no rounding of a position in float32 reaches it.
inline constexpr int64_t longest_side = INT32_MAX - 4096;

/// Throws unless `input` is a batch of sequences, images or volumes with that many sides, or a single one. Returns the
/// sides.
Shape check_sides(const Tensor& input, int count, bool needs_channels = true, bool takes_bytes = false);

/// Throws unless a result can have a side of that size.
void check_new_side(int64_t size, int64_t least);

/// Applies the windows to an image, or to a batch of them, and records the gradient. For a maximum, `places` receives
/// the winners that `Pooling` describes.
Tensor pool(const Tensor& input, const PoolAxis& rows, const PoolAxis& columns, Tensor* places = nullptr);

/// Calls `resize` with images of one column that runs along the depth of `volume`, and makes a volume of its result.
/// The pixels of a slice are the channels of those images, and lie last in memory, where kernels read them as vectors.
template <class Resize>
Tensor along_depth(const Tensor& volume, const Resize& resize) {
  Shape shape = volume.shape();
  const int depth = shape.size() - 3;
  const Tensor lines =
      volume.reshape({product(sub_shape(shape, 0, depth)), shape[depth], 1, shape[depth + 1] * shape[depth + 2]});
  const Tensor resized = resize(lines.permute({0, 3, 1, 2}));
  shape[depth] = resized.size(2);
  return resized.permute({0, 2, 3, 1}).reshape(shape).contiguous();
}

}  // namespace wick::detail
