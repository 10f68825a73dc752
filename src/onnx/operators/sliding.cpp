#include "src/onnx/operators/sliding.h"

#include <algorithm>

namespace wick::onnx::network {

int64_t Side::count_with(int64_t padding, bool ceil_mode) const {
  const int64_t room = size + before + padding - span() + (ceil_mode ? stride - 1 : 0);
  if (room < 0) return 0;
  // Rounding up adds no window that would start in the padding at the end.
  const int64_t last = room / stride;
  return ceil_mode && last * stride >= size + before ? last : last + 1;
}

Tensor Side::positions(Device device) const {
  return (arange(taps, device) * dilation).unsqueeze(1) + (arange(count, device) * stride - before);
}

std::vector<int64_t> read_sizes(Setup& node, const char* name, int64_t least) {
  std::vector<int64_t> sizes = node.integers(name);
  for (const int64_t size : sizes) {
    require(size >= least && size <= INT32_MAX, ErrorKind::value, name, " holds ", size, ", but each must be from ",
            least, " to ", INT32_MAX);
  }
  return sizes;
}

Sliding::Sliding(Setup& node)
    : kernel_shape(read_sizes(node, "kernel_shape", 1)),
      strides(read_sizes(node, "strides", 1)),
      dilations(read_sizes(node, "dilations", 1)),
      pads(read_sizes(node, "pads", 0)),
      auto_pad(static_cast<AutoPad>(node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}))) {}

Sides Sliding::given_sides(const Shape& input, const Shape& kernel) const {
  const int count = kernel.size();
  require(count > 0 && input.size() == count + 2, ErrorKind::shape, "the input has the shape ", input,
          ", but it must be [batch, channels, ...], with a size for each dimension of the kernel ", kernel);
  const auto check_length = [&](const char* name, int64_t length, int wanted) {
    require(length == 0 || length == wanted, ErrorKind::value, name, " has ", length, " values, but an input of shape ",
            input, " needs ", wanted);
  };
  check_length("strides", strides.size(), count);
  check_length("dilations", dilations.size(), count);
  check_length("pads", std::ssize(pads), 2 * count);
  const bool is_padded = !pads.empty() && auto_pad == AutoPad::none;
  Sides sides;
  sides.reserve(count);
  for (int i = 0; i < count; ++i) {
    require(std::min(input[i + 2], kernel[i]) > 0 && std::max(input[i + 2], kernel[i]) <= INT32_MAX, ErrorKind::shape,
            "each side of the input ", input, " and of the kernel ", kernel, " must be from 1 to ", INT32_MAX);
    sides.push_back({.size = input[i + 2],
                     .taps = kernel[i],
                     .stride = strides.empty() ? 1 : strides[i],
                     .dilation = dilations.empty() ? 1 : dilations[i],
                     .before = is_padded ? pads[i] : 0,
                     .after = is_padded ? pads[count + i] : 0});
    require(sides.back().span() <= INT32_MAX, ErrorKind::value, "the kernel ", kernel, " with the dilations ",
            dilations, " spans more than ", INT32_MAX, " elements");
  }
  return sides;
}

Sides Sliding::over(const Shape& input, const Shape& kernel, bool ceil_mode) const {
  Sides sides = given_sides(input, kernel);
  for (Side& side : sides) {
    if (auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower) {
      side.count = (side.size + side.stride - 1) / side.stride;
      const int64_t total = std::max<int64_t>(side.overhang(), 0);
      side.before = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
      side.after = total - side.before;
    } else {
      side.count = side.count_with(side.after, ceil_mode);
    }
    require(side.count > 0, ErrorKind::shape, "the input ", input, " is too small: a side of ", side.size, " with ",
            side.before + side.after, " of padding cannot hold a window that spans ", side.span());
  }
  return sides;
}

Shape Sliding::kernel_of(const Tensor& weight) const {
  const Shape& shape = weight.sizes();
  require(shape.size() >= 3 && shape.size() <= 5, ErrorKind::shape, "the weight has the shape ", shape,
          ", but wick convolves only along one, two or three dimensions");
  const Shape kernel(std::span(shape.begin() + 2, shape.end()));
  require(kernel_shape.empty() || kernel_shape == kernel, ErrorKind::shape, "kernel_shape is ", kernel_shape,
          ", but the weight has the shape ", shape);
  return kernel;
}

Shape followed_by(Shape front, const Sides& sides, int64_t Side::*field) {
  for (const Side& side : sides) front.push_back(side.*field);
  return front;
}

Tensor with_padding(const Tensor& input, const Sides& sides) {
  if (std::ranges::all_of(sides, [](const Side& side) { return side.before == 0 && side.after == 0; })) return input;
  const bool channels_last = has_channels_last(input);
  std::vector<int64_t> amounts(channels_last ? 2 : 0, 0);
  for (size_t i = sides.size(); i-- > 0;) amounts.insert(amounts.end(), {sides[i].before, sides[i].after});
  return channels_last ? pad(input.permute({0, 2, 3, 1}), amounts).permute({0, 3, 1, 2}) : pad(input, amounts);
}

Tensor windows_along(const Tensor& padded, int dim, const Side& side) {
  return unfold(padded, dim, side.span(), side.stride).narrow(dim, 0, side.count).slice(-1, {}, {}, side.dilation);
}

Dims dims_of_sides(const Tensor& input) {
  require(input.dim() >= 3, ErrorKind::shape, "the input has the shape ", input.sizes(),
          ", but it must be [batch, channels, ...], with at least one more dimension");
  Dims dims;
  for (int dim = 2; dim < input.dim(); ++dim) dims.push_back(dim);
  return dims;
}

}  // namespace wick::onnx::network
