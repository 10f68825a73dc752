// Turning floats into integers, and back.

#include "src/onnx/operators/quantization.h"

#include <algorithm>

namespace wick::onnx::network {

Tensor centred(const Tensor& integers, const Tensor& zero_point) {
  require(!integers.is_floating_point(), ErrorKind::dtype, "a quantised input is ", integers.dtype(),
          ", but it must hold integers");
  return zero_point.defined() ? integers.to(float32) - zero_point.to(float32) : integers.to(float32);
}

Tensor quantized(const Tensor& steps, const Tensor& zero_point, DType dtype) {
  if (zero_point.defined()) dtype = zero_point.dtype();
  require(dtype == uint8 || dtype == int8 || dtype == int16, ErrorKind::dtype,
          "wick quantises to uint8, int8 and int16, and not to ", dtype);
  const Tensor rounded = round(in_computing_dtype(steps));
  return saturated(zero_point.defined() ? rounded + zero_point.to(float32) : rounded, dtype);
}

Tensor single_value(const Tensor& parameter) {
  if (!parameter.defined() || parameter.dim() == 0) return parameter;
  require(parameter.numel() == 1, ErrorKind::shape, "a scale or zero point has the shape ", parameter.sizes(),
          ", but it must be a single value");
  return parameter.reshape({});
}

Quantized quantized_by_range(const Tensor& input) {
  const Tensor values = input.detach().to(float32);
  // The range always includes 0, so that zeros stay exact.
  const Tensor ranged = values.numel() == 0 ? zeros({}, values.device()) : values;
  const Tensor lowest = clamp(amin(ranged), {}, 0), highest = clamp(amax(ranged), 0);
  const Tensor scale = where(highest == lowest, 1, (highest - lowest) / 255);
  const Tensor zero_point = saturated(-lowest / scale, uint8);
  return {quantized(values / scale, zero_point, uint8), scale, zero_point};
}

namespace {

/// Which elements share a scale and a zero point: all of them, those at one position along an axis, or a block of
/// neighbours along it.
struct Granularity {
  explicit Granularity(Setup& node)
      : axis(node.integer("axis", 1)), block_size(read_count(node, "block_size", 0, /*least=*/0)) {}

  /// `parameter` in a shape that broadcasts to that of `input`.
  Tensor spread(const Tensor& parameter, const Tensor& input) const {
    if (!parameter.defined() || parameter.numel() == 1) return single_value(parameter);
    const int dim = dim_for(axis, input);
    const int64_t size = input.size(dim);
    if (block_size == 0) {
      require_shape(parameter, size, "a scale or zero point");
      return along_axis(parameter, dim, input.dim());
    }
    Shape blocks = input.shape();
    blocks[dim] = (size + block_size - 1) / block_size;
    require_shape(parameter, blocks, "a scale or zero point");
    return repeat_interleave(parameter, std::clamp<int64_t>(size, 1, block_size), dim).narrow(dim, 0, size);
  }

  int64_t axis, block_size;
};

Compute prepare_quantize(Setup& node) {
  node.ignore("saturate");  // It is only for 8-bit floats.
  const DType dtype = node.dtype("output_dtype").value_or(uint8);
  return [granularity = Granularity(node), dtype, precision = node.dtype("precision")](Run& run) {
    const Tensor input = run.input(0).detach(), scale = granularity.spread(run.input(1), input);
    const DType divided_in = precision.value_or(scale.is_floating_point() ? scale.dtype() : float32);
    const Tensor steps = input.to(divided_in) / scale.to(divided_in);
    run.set(0, quantized(steps, granularity.spread(run.optional_input(2), input), dtype));
  };
}

Compute prepare_dequantize(Setup& node) {
  return [granularity = Granularity(node), dtype = node.dtype("output_dtype")](Run& run) {
    const Tensor &input = run.input(0), &scale = run.input(1);
    const Tensor values =
        dequantized(input, granularity.spread(scale, input), granularity.spread(run.optional_input(2), input));
    run.set(0, values.to(run.dtype(dtype.value_or(scale.dtype()))));
  };
}

Compute prepare_dynamic_quantize(Setup& /*node*/) {
  return [](Run& run) {
    const auto [integers, scale, zero_point] = quantized_by_range(run.input(0));
    run.set(0, integers);
    run.set(1, scale.to(run.dtype(float32)));
    run.set(2, zero_point);
  };
}

/// Its input is the blocks of a tensor as a GGUF file has them.
Compute prepare_dequantize_packed(Setup& node) {
  const std::string name = node.text("format");
  // These are in the order of `Quantization`.
  constexpr std::string_view names[] = {"gguf:q8_0", "gguf:q4_0", "gguf:q4_1", "gguf:q5_0",
                                        "gguf:q5_1", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k"};
  const auto* found = std::ranges::find(names, name);
  require(found != std::end(names), ErrorKind::value, "wick does not support the format ", Quoted{name});
  const auto format = static_cast<Quantization>(found - std::begin(names));
  const Shape shape = node.integers("shape");
  require(!shape.empty() && std::ranges::min(shape) >= 0 && shape.back() % block_elements(format) == 0,
          ErrorKind::value, "shape is ", shape, ", but its rows must be whole blocks of ", block_elements(format));
  const int64_t blocks = tensor_operators::count_of(shape) / block_elements(format);
  return [format, shape, blocks, dtype = node.dtype("output_dtype").value_or(float32)](Run& run) {
    const Tensor bytes = run.input(0).reshape({blocks, 1, block_bytes(format)});
    run.set(0, dequantize({bytes, format}).reshape(shape).to(run.dtype(dtype)));
  };
}

}  // namespace

void add_quantization(std::vector<Operator>& table) {
  table.push_back({.name = "DequantizePacked", .prepare = prepare_dequantize_packed});
  for (const char* name : {"QuantizeLinear", "com.microsoft.QuantizeLinear"}) {
    table.push_back({.name = name, .prepare = prepare_quantize, .inputs = {2, 3}, .untrained_inputs = {0, 1}});
  }
  for (const char* name : {"DequantizeLinear", "com.microsoft.DequantizeLinear"}) {
    table.push_back({.name = name, .prepare = prepare_dequantize, .inputs = {2, 3}, .untrained_inputs = {1}});
  }
  table.push_back({.name = "DynamicQuantizeLinear", .prepare = prepare_dynamic_quantize, .outputs = {3}});
}

}  // namespace wick::onnx::network
