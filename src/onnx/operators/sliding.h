#pragma once

// The windows that a convolution or a pool slides over an input of shape [batch, channels, ...]. Each dimension after
// the channels is called a side.

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {

/// The windows along one side.
struct Side {
  int64_t size, taps, stride, dilation;
  int64_t before, after;  ///< The padding.
  int64_t count = 0;      ///< Of the windows.

  int64_t span() const { return (taps - 1) * dilation + 1; }
  /// How far the last window reaches past the input. It is negative if the end of the input is never read.
  int64_t overhang() const { return (count - 1) * stride + span() - before - size; }
  /// How many windows there would be with `padding` at the end, or 0 if none fits.
  int64_t count_with(int64_t padding, bool ceil_mode) const;
  /// [taps, count]: the position that each tap of each window reads. Those in the padding are out of range.
  Tensor positions(Device device) const;
};

using Sides = std::vector<Side>;

/// The attributes that place the windows. A list that is empty stands for its defaults.
struct Sliding {
  enum class AutoPad { none, same_upper, same_lower, valid };

  explicit Sliding(Setup& node);

  /// The sides of `input` as the attributes give them, with no `auto_pad` and no `count` yet.
  Sides given_sides(const Shape& input, const Shape& kernel) const;
  /// The sides of `input`. It throws if no window fits.
  Sides over(const Shape& input, const Shape& kernel, bool ceil_mode = false) const;
  /// The sizes of a convolution's `weight` after its first two. It throws if `kernel_shape` says otherwise.
  Shape kernel_of(const Tensor& weight) const;

  Shape kernel_shape, strides, dilations;
  std::vector<int64_t> pads;
  AutoPad auto_pad;
};

/// A list attribute of sizes, each from `least` to the largest int32.
std::vector<int64_t> read_sizes(Setup& node, const char* name, int64_t least);

// One field of each side, as the argument of an op for images or volumes.
inline Size2d pair_of(const Sides& sides, int64_t Side::*field) { return {sides[0].*field, sides[1].*field}; }
inline Size3d triple_of(const Sides& sides, int64_t Side::*field) {
  return {sides[0].*field, sides[1].*field, sides[2].*field};
}

/// `front`, followed by one field of each side.
Shape followed_by(Shape front, const Sides& sides, int64_t Side::*field);

/// Pads each side with zeros by its `before` and `after`, or crops it where they are negative. It keeps the layout.
Tensor with_padding(const Tensor& input, const Sides& sides);

/// A view of the windows along `dim` of an input that has its padding already. The taps are a new last dimension.
Tensor windows_along(const Tensor& padded, int dim, const Side& side);

/// What `Conv` computes.
Tensor convolved(const Tensor& input, const Tensor& weight, const Tensor& bias, const Sliding& sliding, int64_t groups);

/// What `AveragePool` computes.
struct AveragePooling {
  explicit AveragePooling(Setup& node);
  Tensor operator()(const Tensor& input) const;

  Sliding sliding;
  bool ceil_mode, counts_padding;
};

/// The dimensions after the batch and the channels. It throws if there are none.
Dims dims_of_sides(const Tensor& input);

}  // namespace wick::onnx::network
