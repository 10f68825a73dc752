#pragma once

// What the ops on [batch, channels, height, width] tensors share.

#include <wick/ops/conv.h>

#include "src/backend/problems/conv.h"
#include "src/tensor/tensor_impl.h"
#include "src/tensor/write.h"

namespace wick::detail {

/// An image of one pixel has no order to speak of, and counts as contiguous.
inline bool is_channels_last(const Tensor& image) {
  const Shape &shape = impl(image).shape, &strides = impl(image).strides;
  return strides[1] == 1 && (shape[2] > 1 || shape[3] > 1) && (shape[3] == 1 || strides[3] >= shape[1]) &&
         (shape[2] == 1 || shape[3] == 1 || strides[2] >= strides[3]);
}

inline Tensor allocate_image(const Shape& shape, DType dtype, Device device, bool channels_last) {
  Tensor image = allocate(shape, dtype, device);
  if (channels_last && image.numel() != 0) impl(image).strides = image_strides(shape, true);
  return image;
}

/// `image` itself if it is dense in that order, else a copy with no history.
inline Tensor laid_out(const Tensor& image, bool channels_last) {
  return with_strides(image, image_strides(impl(image).shape, channels_last));
}

/// Throws unless the setting `name` is at least `least`, and small enough that products of two cannot overflow.
inline void check_setting(const char* name, int64_t value, int64_t least) {
  WICK_CHECK(value != same_padding, value, name,
             " is same_padding, which only the padding of conv1d, conv2d and conv3d can be");
  WICK_CHECK(value >= least && value <= INT32_MAX, value, name, " must be from ", least, " to ", INT32_MAX, ", not ",
             value);
}

}  // namespace wick::detail
