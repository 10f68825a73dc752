// Layer norm and RMS norm. Where fusion can make one kernel of their formulas, they are written out, so that the ops
// before and after them join that kernel too. Small inputs, other shapes and the CPU have kernels of their own. So
// has a layer norm's gradient, since a fused kernel cannot sum along rows and columns at once.

#include <limits>

#include <wick/autocast.h>
#include <wick/fusion.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/backend/problems/norm.h"
#include "src/backend/problems/program.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/norm.h"
#include "src/ops/softmax.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

using NormPass = Normalization::Pass;

/// The operands of a norm, which have been checked.
struct RowNorm {
  const Tensor &input, &weight, &bias;
  const Shape& normalized_shape;
  Shape rows;  ///< The input's shape as a matrix.
  double eps;
  bool centred;  ///< A layer norm rather than an RMS norm.
};

/// With no history, in float32 or wider, and as a matrix.
Tensor widened_rows(const Tensor& tensor, const Shape& rows) {
  return packed_as(tensor.detach(), wide_dtype(tensor.dtype())).view(rows);
}

/// Counting from a row's first element keeps the digits that a large mean would otherwise round away. Elements of
/// 16 bits have no such digits.
Tensor pivot_of(const Tensor& rows, DType dtype) { return element_size(dtype) > 2 ? rows.narrow(1, 0, 1) : Tensor(); }

bool is_held_in_registers(const RowNorm& norm) {
  return norm.centred && norm.input.device().is_cuda() && Normalization::holds_rows(norm.rows[1], norm.input.dtype());
}

/// Contiguous, and with its first element on a multiple of four.
Tensor aligned(const Tensor& tensor) {
  Tensor result = packed_if_defined(tensor);
  if (!result.defined()) return result;
  const auto address = reinterpret_cast<uintptr_t>(reading(result).data);
  if (address % (4 * element_size(result.dtype())) != 0) result = copied(result, result.dtype());
  return result;
}

/// What a forward pass keeps of each row, as columns. An element is standardised as `(x - pivot - centre) * scale`.
struct RowStatistics {
  Tensor pivot;  ///< Undefined where it is `pivot_of` the input, which a view would keep alive.
  Tensor centre, scale;
};

/// The gradients for `create_graph`.
void recorded_row_gradients(const Tensor& g, InputGradients in, const Tensor& input, const Tensor& weight,
                            const Shape& rows, double eps, bool centred) {
  if (in[2].wanted) in[2].value = g.to(wide_dtype(g.dtype()));  // The engine adds up the rows.
  differentiate_formula(g, in, {input, weight}, [&](auto values) {
    const Tensor standard = standardized(values[0].reshape(rows), 1, eps, centred).reshape(g.shape());
    return weight.defined() ? standard * values[1] : standard;
  });
}

/// Has the back end compute the gradients. `input` and `weight` are those of `norm`, or packed copies of them.
void attach_kernel(const Tensor& result, const RowNorm& norm, const Tensor& input, const Tensor& weight,
                   const RowStatistics& statistics) {
  const bool is_held = is_held_in_registers(norm);
  Backward backward = [input = Saved(input), weight = Saved(weight), statistics, is_held, rows = norm.rows,
                       shape = norm.normalized_shape, eps = norm.eps,
                       centred = norm.centred](const Tensor& g, InputGradients in) {
    if (is_grad_enabled()) return recorded_row_gradients(g, in, *input, *weight, rows, eps, centred);
    const Tensor source = is_held && g.dtype() == float32 ? pending_copy_source(g) : Tensor();
    const bool is_widened = source.defined() && (source.dtype() == bfloat16 || source.dtype() == float16);
    const auto ready = [&](const Tensor& tensor) { return is_held ? aligned(tensor) : packed_if_defined(tensor); };
    const Tensor x = ready(*input), w = ready(*weight), gradient = ready(is_widened ? source : g);
    const Tensor pivot = statistics.pivot.defined() ? statistics.pivot : pivot_of(x.detach().view(rows), x.dtype());
    const bool adds = in[0].value.defined();
    if (in[0].wanted) in[0].value = adds ? aligned(in[0].value) : allocate(g.shape(), g.dtype(), g.device());
    if (in[1].wanted || in[2].wanted) {
      for (const int i : {1, 2}) in[i].value = allocate(shape, statistics.scale.dtype(), g.device());
    }
    backend(g.device())
        .normalize({.pass = NormPass::rows_backward,
                    .in = reshaped(reading(x), rows),
                    .out = write_if_defined(in[0].value),
                    .gradient = reading(gradient),
                    .weight = read_if_defined(w),
                    .saved = read_if_defined(pivot),
                    .residuals = reading(statistics.centre),
                    .scales = reading(statistics.scale),
                    .gradient_sum = write_if_defined(in[2].value),
                    .product_sum = write_if_defined(in[1].value),
                    .centred = centred,
                    .adds_to_out = adds});
  };
  attach_differentiable(result, {&norm.input, &norm.weight, &norm.bias}, std::move(backward)).adds_to =
      is_held ? 0 : -1;
}

Tensor minus(const Tensor& x, const Tensor& amount) { return amount.defined() ? x - amount : x; }

Tensor normalize_by_formula(const RowNorm& norm) {
  const auto& [input, weight, bias, normalized_shape, rows, eps, centred] = norm;
  Tensor x = widened_rows(input, rows), centre;
  if (centred) {
    x = minus(x, pivot_of(x, input.dtype()));
    centre = mean(x, 1, true);
    x = x - centre;
  }
  const Tensor scale = rsqrt(mean(square(x), 1, true) + eps);
  x = x * scale;
  if (weight.defined()) x = x * weight.detach().reshape(rows[1]);
  if (bias.defined()) x = x + bias.detach().reshape(rows[1]);
  const Tensor values = x.to(input.dtype());
  Tensor result = make_tensor(impl(values).storage, input.dtype(), input.shape(), contiguous_strides(input.shape()));
  if (!tracks(input, weight, bias)) return result;
  if (is_held_in_registers(norm)) {
    attach_kernel(result, norm, input, weight, {.pivot = {}, .centre = centre, .scale = scale});
    return result;
  }

  attach_differentiable(
      result, {&input, &weight, &bias},
      [saved = Saved(input), w = Saved(weight), centre, scale, rows = rows, shape = normalized_shape, eps = eps](
          const Tensor& gradient, InputGradients in) {
        if (is_grad_enabled()) return recorded_row_gradients(gradient, in, *saved, *w, rows, eps, centre.defined());
        const Tensor x = widened_rows(*saved, rows);
        const Tensor standard = (centre.defined() ? minus(x, pivot_of(x, (*saved).dtype())) - centre : x) * scale;
        Tensor g = widened_rows(gradient, rows);
        if (in[1].wanted) in[1].value = sum(g * standard, 0).view(shape);
        if (in[2].wanted) in[2].value = sum(g, 0).view(shape);
        evaluate({in[1].value, in[2].value});  // Left pending, these small sums would keep the whole gradient.
        if (!in[0].wanted) return;
        if ((*w).defined()) g = g * (*w).reshape(rows[1]);
        const Tensor along = standard * mean(g * standard, 1, true);
        in[0].value = (((centre.defined() ? g - mean(g, 1, true) : g) - along) * scale).view(gradient.shape());
      });
  return result;
}

Tensor normalize_in_kernel(const RowNorm& norm) {
  const auto& [input, weight, bias, normalized_shape, rows, eps, centred] = norm;
  const Tensor x = packed(input), w = packed_if_defined(weight), b = packed_if_defined(bias);
  const Tensor saved = tracks(input, weight, bias) ? allocate_statistics(input, rows[0]) : Tensor();
  Tensor result = allocate(input.shape(), input.dtype(), input.device());
  backend(input.device())
      .normalize({.pass = NormPass::rows,
                  .in = reshaped(reading(x), rows),
                  .out = view_of(result),
                  .weight = read_if_defined(w),
                  .bias = read_if_defined(b),
                  .saved = write_if_defined(saved),
                  .eps = eps,
                  .centred = centred});
  if (!saved.defined()) return result;
  const TensorImpl& kept = impl(saved);
  const auto column = [&](int index) {
    return make_tensor(kept.storage, kept.dtype, {kept.shape[0], 1}, kept.strides, index);
  };
  attach_kernel(result, norm, x, w, {column(0), column(1), column(2)});
  return result;
}

/// It goes by the shape alone, so the bits do not depend on whether fusion is on.
bool is_best_as_formula(const Tensor& input, const Shape& rows) {
  const Device device = input.device();
  if (!device.is_cuda()) return false;
  // Below this size, the host would take longer over the formula's ops than the GPU saves.
  constexpr int64_t fewest_elements = 1 << 18;
  const bool fuses =
      input.numel() >= fewest_elements && input.numel() <= INT32_MAX &&
      backend(device).row_fusion(device, {rows[0], rows[1], 1, wide_dtype(input.dtype())}) == RowFusion::whole;
  return fuses || has_few_long_lines(input, {rows[0], rows[1], 1});
}

Tensor normalize_rows(const Tensor& input, const Shape& normalized_shape, const Tensor& weight, const Tensor& bias,
                      double eps, bool centred) {
  const TensorImpl& self = impl(input);
  const int rank = self.shape.size(), first = rank - normalized_shape.size();
  WICK_CHECK(first >= 0 && first < rank && sub_shape(self.shape, first, rank) == normalized_shape, shape,
             "normalized_shape ", normalized_shape, " must be one or more of the last sizes of shape ", self.shape);
  check_floating_point(self);
  check_norm_parameter("weight", weight, input, "normalized_shape", normalized_shape);
  check_norm_parameter("bias", bias, input, "normalized_shape", normalized_shape);
  if (self.numel == 0) return normalize_nothing(input, weight, bias, normalized_shape);
  const int64_t length = product(normalized_shape);
  const RowNorm norm{input, weight, bias, normalized_shape, {self.numel / length, length}, eps, centred};
  return is_best_as_formula(input, norm.rows) ? normalize_by_formula(norm) : normalize_in_kernel(norm);
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight, const Tensor& bias,
                  Real eps) {
  const Call call("layer_norm");
  if (autocasts(call))
    return layer_norm(to_float32(input), normalized_shape, to_float32(weight), to_float32(bias), eps);
  return normalize_rows(input, normalized_shape, weight, bias, eps, /*centred=*/true);
}

SumAndNormalized add_layer_norm(const Tensor& input, const Tensor& residual, const Shape& normalized_shape,
                                const Tensor& weight, const Tensor& bias, Real eps) {
  const Call call("add_layer_norm");
  const Tensor sum = input + residual;
  if (!autocasts(call) || sum.dtype() == float64) return {sum, layer_norm(sum, normalized_shape, weight, bias, eps)};
  const Tensor normalized = layer_norm(to_float32(sum), normalized_shape, to_float32(weight), to_float32(bias), eps);
  return {sum, normalized.to(*get_autocast_dtype())};  // NOLINT(bugprone-unchecked-optional-access): it autocasts.
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight, std::optional<Real> eps) {
  const Call call("rms_norm");
  if (autocasts(call)) return rms_norm(to_float32(input), normalized_shape, to_float32(weight), eps);
  const double smallest =
      input.dtype() == float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return normalize_rows(input, normalized_shape, weight, {}, eps.value_or(smallest), /*centred=*/false);
}

}  // namespace wick
