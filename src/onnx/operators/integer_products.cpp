// Matrix products and convolutions of 8-bit integers, with exact int32 sums.
//
// They run on the float32 kernels, which are far faster than those for int32. A byte less its zero point is at most 255
// in size, so float32 holds every partial sum of 256 products exactly, in any order and with TF32 too. Longer sums are
// cut into runs of that length, whose results are added as int32.

#include <algorithm>

#include <wick/autocast.h>

#include "src/onnx/operators/quantization.h"
#include "src/onnx/operators/sliding.h"

namespace wick::onnx::network {
namespace {

constexpr int64_t longest_exact_sum = 256;

void require_bytes(const Tensor& integers, const Tensor& zero_point) {
  require(integers.dtype() == uint8 || integers.dtype() == int8, ErrorKind::dtype, "an operand is ", integers.dtype(),
          ", but it must be uint8 or int8");
  if (!zero_point.defined()) return;
  require(zero_point.dtype() == integers.dtype(), ErrorKind::dtype, "a zero point is ", zero_point.dtype(),
          ", but its operand is ", integers.dtype());
}

/// The scale or zero point of an operand of a product, in a shape that broadcasts to both the operand and the result.
/// There may be one for each row of the left operand, whose `dim` is -2, or each column of the right one.
Tensor per_line(const Tensor& parameter, const Tensor& operand, int dim) {
  if (!parameter.defined() || parameter.numel() == 1) return single_value(parameter);
  Tensor shaped = parameter.dim() == 1 ? parameter.unsqueeze(dim == -2 ? 1 : 0) : parameter;
  require(operand.dim() >= shaped.dim() && shaped.size(dim) == operand.size(dim) && shaped.size(-3 - dim) == 1,
          ErrorKind::shape, "a scale or zero point has the shape ", parameter.sizes(), ", but an operand of shape ",
          operand.sizes(), " needs one value, or one for each ", dim == -2 ? "row" : "column");
  return shaped;
}

/// `matmul(a - a_zero, b - b_zero)` as int32.
Tensor integer_product(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero) {
  require_bytes(a, a_zero);
  require_bytes(b, b_zero);
  const int b_dim = b.dim() == 1 ? -1 : -2;
  require(a.dim() > 0 && b.dim() > 0 && a.size(-1) == b.size(b_dim), ErrorKind::shape, "the shapes ", a.sizes(),
          " and ", b.sizes(), " cannot be multiplied");
  const Tensor row_zeros = per_line(a_zero, a, -2), column_zeros = per_line(b_zero, b, -1);
  const Autocast in_float32(std::nullopt);
  const int64_t length = a.size(-1);
  Tensor total;
  for (int64_t first = 0; first == 0 || first < length; first += longest_exact_sum) {
    const int64_t count = std::min(longest_exact_sum, length - first);
    const Tensor part =
        matmul(centred(a.narrow(-1, first, count), row_zeros), centred(b.narrow(b_dim, first, count), column_zeros))
            .to(int32);
    total = first == 0 ? part : total + part;
  }
  return total;
}

/// The scale or zero point of a convolution's weight, of which there may be one for each output channel.
Tensor per_filter(const Tensor& parameter, const Tensor& weight, int dim, int rank) {
  if (!parameter.defined() || parameter.numel() == 1) return single_value(parameter);
  require_shape(parameter, weight.size(0), "the weight's scale or zero point");
  return along_axis(parameter, dim, rank);
}

struct IntegerConvolution {
  explicit IntegerConvolution(Setup& node) : sliding(node), groups(read_count(node, "group", 1)) {}

  Tensor operator()(const Tensor& input, const Tensor& input_zero, const Tensor& weight,
                    const Tensor& weight_zero) const {
    require_bytes(input, input_zero);
    require_bytes(weight, weight_zero);
    const Sides sides = sliding.over(input.sizes(), sliding.kernel_of(weight));
    const int64_t batch = input.size(0), filters = weight.size(0);
    require(
        filters > 0 && filters % groups == 0 && input.size(1) % groups == 0 && input.size(1) / groups == weight.size(1),
        ErrorKind::shape, "the weight ", weight.sizes(), " with ", groups, " group(s) does not fit the input ",
        input.sizes());
    const Tensor values = centred(input, single_value(input_zero));
    const Tensor factors = centred(weight, per_filter(weight_zero, weight, 0, weight.dim()));
    const int64_t length = weight.numel() / filters;
    const Autocast in_float32(std::nullopt);
    // A depthwise convolution is summed term by term. Others may use Winograd's method, which rounds.
    if (groups > 1 && weight.size(1) == 1 && sides.size() < 3 && length <= longest_exact_sum) {
      return round(convolved(values, factors, {}, sliding, groups)).to(int32);
    }

    Tensor windows = with_padding(values, sides);  // It becomes [batch, channels, windows..., taps...].
    Dims order{0, 1};
    const int count = static_cast<int>(sides.size());
    for (int i = 0; i < count; ++i) {
      windows = windows_along(windows, 2 + i, sides[i]);
      order.insert(2 + i, 2 + count + i);
      order.push_back(2 + i);
    }
    const Tensor columns =
        unflatten(windows.permute(order).flatten(2 + count).flatten(1, 1 + count), 1, {groups, length});
    const Tensor rows = factors.reshape({groups, filters / groups, length});
    Tensor total;
    for (int64_t first = 0; first == 0 || first < length; first += longest_exact_sum) {
      const int64_t end = first + longest_exact_sum;
      const Tensor part = matmul(rows.slice(2, first, end), columns.slice(2, first, end)).to(int32);
      total = first == 0 ? part : total + part;
    }
    return total.reshape(followed_by({batch, filters}, sides, &Side::count));
  }

  Sliding sliding;
  int64_t groups;
};

Compute prepare_matmul_integer(Setup& /*node*/) {
  return [](Run& run) {
    run.set(0, integer_product(run.input(0), run.optional_input(2), run.input(1), run.optional_input(3)));
  };
}

Compute prepare_conv_integer(Setup& node) {
  return [convolve = IntegerConvolution(node)](Run& run) {
    run.set(0, convolve(run.input(0), run.optional_input(2), run.input(1), run.optional_input(3)));
  };
}

/// What one step of the integer product of `a` and `b` stands for.
Tensor product_scale(const Tensor& a, const Tensor& a_scale, const Tensor& b, const Tensor& b_scale) {
  return per_line(a_scale, a, -2).to(float32) * per_line(b_scale, b, -1).to(float32);
}

/// `sums * scale` as float32. The sums lack a dimension if an operand was a vector, but the scale does not.
Tensor scaled_sums(const Tensor& sums, const Tensor& scale, const Tensor& a, const Tensor& b) {
  if (scale.dim() == 0 || (a.dim() > 1 && b.dim() > 1)) return sums.to(float32) * scale;
  return sums.to(float32) * scale.squeeze(a.dim() == 1 ? -2 : -1);
}

Compute prepare_qlinear_matmul(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor &a = run.input(0), &b = run.input(3);
    const Tensor sums = integer_product(a, run.input(2), b, run.input(5));
    const Tensor scale = product_scale(a, run.input(1), b, run.input(4)) / single_value(run.input(6)).to(float32);
    run.set(0, quantized(scaled_sums(sums, scale, a, b), single_value(run.input(7)), a.dtype()));
  };
}

Compute prepare_qlinear_conv(Setup& node) {
  return [convolve = IntegerConvolution(node)](Run& run) {
    const Tensor &input = run.input(0), &weight = run.input(3);
    Tensor sums = convolve(input, run.input(2), weight, run.input(5));
    require_shape(run.optional_input(8), weight.size(0), "the bias");
    if (run.has_input(8)) sums = sums + along_axis(run.input(8), 1, sums.dim());
    const Tensor scale = single_value(run.input(1)).to(float32) *
                         per_filter(run.input(4), weight, 1, sums.dim()).to(float32) /
                         single_value(run.input(6)).to(float32);
    run.set(0, quantized(sums.to(float32) * scale, single_value(run.input(7)), input.dtype()));
  };
}

// onnxruntime's quantiser and optimizer write the following ones.

/// The product as floats, plus `bias` if that is defined.
Tensor real_product(const Quantized& a, const Quantized& b, const Tensor& bias) {
  const Tensor sums = integer_product(a.integers, a.zero_point, b.integers, b.zero_point);
  const Tensor result =
      scaled_sums(sums, product_scale(a.integers, a.scale, b.integers, b.scale), a.integers, b.integers);
  return bias.defined() ? result + bias : result;
}

Compute prepare_matmul_integer_to_float(Setup& /*node*/) {
  return [](Run& run) {
    const Quantized a{run.input(0), run.input(2), run.optional_input(4)};
    const Quantized b{run.input(1), run.input(3), run.optional_input(5)};
    run.set(0, real_product(a, b, run.optional_input(6)).to(a.scale.dtype()));
  };
}

Compute prepare_dynamic_quantize_matmul(Setup& /*node*/) {
  return [](Run& run) {
    const Quantized b{run.input(1), run.input(2), run.optional_input(3)};
    run.set(0, real_product(quantized_by_range(run.input(0)), b, run.optional_input(4)).to(run.input(0).dtype()));
  };
}

Compute prepare_quantized_gemm(Setup& node) {
  return [turns_a = node.flag("transA"), turns_b = node.flag("transB"), alpha = node.real("alpha", 1)](Run& run) {
    require_rank(run.input(0), 2, "A", "a matrix");
    require_rank(run.input(3), 2, "B", "a matrix");
    const Tensor a = turns_a ? run.input(0).t() : run.input(0), b = turns_b ? run.input(3).t() : run.input(3);
    Tensor sums = integer_product(a, run.input(2), b, run.input(5));
    if (run.has_input(6)) sums = sums + run.input(6).expand_as(sums);
    const Tensor scale = product_scale(a, run.input(1), b, run.input(4)) * alpha;
    if (!run.has_input(7)) return run.set(0, (sums.to(float32) * scale).to(run.dtype(float32)));
    const Tensor steps = sums.to(float32) * (scale / single_value(run.input(7)).to(float32));
    run.set(0, quantized(steps, single_value(run.optional_input(8)), a.dtype()));
  };
}

}  // namespace

void add_integer_products(std::vector<Operator>& table) {
  table.insert(
      table.end(),
      {
          {.name = "MatMulInteger", .prepare = prepare_matmul_integer, .inputs = {2, 4}},
          {.name = "ConvInteger", .prepare = prepare_conv_integer, .inputs = {2, 4}},
          {.name = "QLinearMatMul", .prepare = prepare_qlinear_matmul, .inputs = {8}, .untrained_inputs = {1, 4, 6}},
          {.name = "QLinearConv", .prepare = prepare_qlinear_conv, .inputs = {8, 9}, .untrained_inputs = {1, 4, 6}},
          {.name = "com.microsoft.MatMulIntegerToFloat",
           .prepare = prepare_matmul_integer_to_float,
           .inputs = {4, 7},
           .untrained_inputs = {2, 3}},
          {.name = "com.microsoft.DynamicQuantizeMatMul",
           .prepare = prepare_dynamic_quantize_matmul,
           .inputs = {3, 5},
           .untrained_inputs = {2}},
          {.name = "com.microsoft.QGemm",
           .prepare = prepare_quantized_gemm,
           .inputs = {6, 9},
           .untrained_inputs = {1, 4, 7}},
      });
}

}  // namespace wick::onnx::network
