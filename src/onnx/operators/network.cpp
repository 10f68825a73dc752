#include "src/onnx/operators/network.h"

namespace wick::onnx::network {

void require_rank(const Tensor& tensor, int rank, const char* name, const char* layout) {
  require(tensor.dim() == rank, ErrorKind::shape, name, " has the shape ", tensor.sizes(), ", but it must be ", layout);
}

void require_shape(const Tensor& tensor, const Shape& shape, const char* name) {
  if (!tensor.defined()) return;
  require(tensor.sizes() == shape, ErrorKind::shape, name, " has the shape ", tensor.sizes(), ", but it must be ",
          shape);
}

int64_t read_count(Setup& node, const char* name, std::optional<int64_t> fallback, int64_t least) {
  const int64_t count = node.integer(name, fallback);
  require(count >= least && count <= INT32_MAX, ErrorKind::value, name, " is ", count, ", but it must be from ", least,
          " to ", INT32_MAX);
  return count;
}

Tensor suited_to(const Tensor& input, const Tensor& parameter) {
  return !parameter.defined() || parameter.dtype() == input.dtype() ? parameter : parameter.to(computing_dtype(input));
}

Tensor saturated(const Tensor& values, DType dtype) {
  if (is_floating_point(dtype)) return values.to(dtype);
  if (dtype == boolean) return round(values).to(dtype);
  if (element_size(dtype) > 2) {
    // These are the largest float64 values that the two types can hold.
    const double highest = dtype == int32 ? INT32_MAX : 0x1p63 - 1024, lowest = dtype == int32 ? INT32_MIN : -0x1p63;
    return clamp(round(values.to(float64)), lowest, highest).to(dtype);
  }
  const int highest = dtype == uint8 ? UINT8_MAX : dtype == int8 ? INT8_MAX : INT16_MAX;
  return clamp(round(values), dtype == uint8 ? 0 : -highest - 1, highest).to(dtype);
}

bool has_channels_last(const Tensor& tensor) {
  return tensor.dim() == 4 && tensor.size(1) > 1 && tensor.stride(1) == 1;
}

Tensor in_layout_of(const Tensor& source, const Tensor& result) {
  return has_channels_last(source) && result.dim() == 4 ? to_channels_last(result) : result;
}

}  // namespace wick::onnx::network
