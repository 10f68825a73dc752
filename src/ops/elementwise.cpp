// Elementwise ops and their gradients. The formulas are in kernels/ops.h.

#include <cmath>

#include <wick/create.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/composed.h"
#include "src/ops/elementwise.h"
#include "src/ops/map.h"
#include "src/ops/random.h"
#include "src/tensor/write.h"

namespace wick {

namespace {

using namespace detail;

/// Undefined for a number.
Tensor float32_tensor_of(const Operand& operand) {
  return operand.tensor() != nullptr ? to_float32(*operand.tensor()) : Tensor();
}

/// A maximum or minimum. An operand gets no gradient where it `loses` to the other, and half of it in a tie.
Tensor extreme(const ElementwiseOp& kernel, BinaryFunction loses, const Operand& input, const Operand& other) {
  const Call call(kernel.traits.name);
  Tensor result = map(kernel, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {input.tensor(), other.tensor()},
                        [loses, a = SavedOperand(input), b = SavedOperand(other)](const Tensor& g, InputGradients in) {
                          const Tensor share = where(*a == *b, g / 2, g);
                          if (in[0].wanted) in[0].value = where(loses(*a, *b), 0, share);
                          if (in[1].wanted) in[1].value = where(loses(*b, *a), 0, share);
                        });
  return result;
}

Tensor compare(const char* name, const ElementwiseOp& kernel, const Operand& a, const Operand& b) {
  const Call call(name);
  return map(kernel, a, b);
}

Tensor truth_of(const Tensor& input) { return input.dtype() == boolean ? input : ne(input, 0); }

Tensor power(const Operand& input, const Operand& exponent) {
  const ElementwiseOp* special = input.tensor() != nullptr ? power_kernel(*input.tensor(), exponent) : nullptr;
  return special != nullptr ? map(*special, *input.tensor()) : map(kernel_of<kernels::Pow>, input, exponent);
}

/// For an op whose result only jumps.
void zero_gradients(const Tensor& g, InputGradients inputs) {
  const Tensor zeros = filled({}, 0, g.dtype(), g.device()).expand(g.shape());
  for (InputGradient& input : inputs) {
    if (input.wanted) input.value = zeros;
  }
}

/// `kernel` on floats, and `otherwise` for every element of the other dtypes.
Tensor classify(const ElementwiseOp& kernel, const Tensor& input, bool otherwise) {
  const Call call(kernel.traits.name);
  return is_floating_point(input.dtype()) ? map(kernel, input) : full_like(input, otherwise, {.dtype = boolean});
}

Tensor gradient_of_base(const Tensor& g, const Tensor& base, const SavedOperand& exponent) {
  if ((*exponent).tensor() != nullptr) {
    const Tensor n = exponent.like(g);
    return where(n == 0, 0, g * (n * pow(base, n - 1)));
  }
  const auto n = (*exponent).scalar().as<double>();
  return n == 0 ? zeros_like(g) : g * (n * (n == 2 ? base : pow(base, n - 1)));
}

/// Each choice gets the gradient where it was taken.
void record_choice(const Tensor& result, const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  if (!tracks(if_true, if_false)) return;
  attach_differentiable(result, {if_true.tensor(), if_false.tensor()},
                        [mask = Saved(condition)](const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = where(*mask, g, 0);
                          if (in[1].wanted) in[1].value = where(*mask, 0, g);
                        });
}

}  // namespace

Tensor add(const Operand& input, const Operand& other) {
  const Call call("add");
  Tensor result = map(kernel_of<kernels::Add>, input, other);
  if (tracks(input, other)) attach_differentiable(result, {input.tensor(), other.tensor()}, pass_through);
  return result;
}

Tensor sub(const Operand& input, const Operand& other) {
  const Call call("sub");
  Tensor result = map(kernel_of<kernels::Sub>, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {input.tensor(), other.tensor()}, [](const Tensor& g, InputGradients in) {
    if (in[0].wanted) in[0].value = g;
    if (in[1].wanted) in[1].value = -g;
  });
  return result;
}

Tensor mul(const Operand& input, const Operand& other) {
  const Call call("mul");
  Tensor result = map(kernel_of<kernels::Mul>, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {input.tensor(), other.tensor()},
                        [a = SavedOperand(input, tracks(other)), b = SavedOperand(other, tracks(input))](
                            const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = g * *b;
                          if (in[1].wanted) in[1].value = g * *a;
                        });
  return result;
}

Tensor div(const Operand& input, const Operand& other) {
  const Call call("div");
  Tensor result = map(kernel_of<kernels::Div>, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(
      result, {input.tensor(), other.tensor()},
      [a = SavedOperand(input, tracks(other)), b = SavedOperand(other)](const Tensor& g, InputGradients in) {
        if (in[0].wanted) in[0].value = g / *b;
        if (in[1].wanted) in[1].value = -g * (*a / *b / *b);
      });
  return result;
}

Tensor floor_divide(const Operand& input, const Operand& other) {
  const Call call("floor_divide");
  Tensor result = map_promoted(kernel_of<kernels::FloorDivide>, {input, other});
  if (tracks(input, other)) attach_differentiable(result, {input.tensor(), other.tensor()}, zero_gradients);
  return result;
}

Tensor remainder(const Operand& input, const Operand& other) {
  const Call call("remainder");
  Tensor result = map_promoted(kernel_of<kernels::Remainder>, {input, other});
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {input.tensor(), other.tensor()},
                        [a = SavedOperand(input, tracks(other)), b = SavedOperand(other, tracks(other))](
                            const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = g;
                          if (in[1].wanted) in[1].value = -g * floor_divide(*a, *b);
                        });
  return result;
}

Tensor atan2(const Tensor& input, const Tensor& other) {
  const Call call("atan2");
  Tensor result = map(kernel_of<kernels::Atan2>, input, other);
  if (!tracks(input, other)) return result;
  attach_differentiable(result, {&input, &other},
                        [a = Saved(input), b = Saved(other)](const Tensor& g, InputGradients in) {
                          // The squares would overflow float16 from 256 on.
                          const DType wide = wide_dtype(g.dtype());
                          const Tensor y = (*a).to(wide), x = (*b).to(wide), distance = square(y) + square(x);
                          const Tensor share = where(distance == 0, 0, g / distance);
                          if (in[0].wanted) in[0].value = share * x;
                          if (in[1].wanted) in[1].value = -share * y;
                        });
  return result;
}

Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight) {
  const Call call("lerp");
  Tensor result = map_promoted(kernel_of<kernels::Lerp>, {input, end, weight});
  if (!tracks(input, end, weight)) return result;
  attach_differentiable(
      result, {&input, &end, weight.tensor()},
      [a = saved_if(tracks(weight), input), b = saved_if(tracks(weight), end),
       w = SavedOperand(weight, tracks(input, end))](const Tensor& g, InputGradients in) {
        if (in[0].wanted) {
          in[0].value = is_grad_enabled() ? g - g * *w : map_promoted(kernel_of<kernels::AddProduct>, {g, g, *w, -1});
        }
        if (in[1].wanted) in[1].value = g * *w;
        if (in[2].wanted) in[2].value = g * (*b - *a);
      });
  return result;
}

Tensor pow(const Operand& input, const Operand& exponent) {
  const Call call("pow");
  if (autocasts(call)) {
    const Tensor base = float32_tensor_of(input), power = float32_tensor_of(exponent);
    return pow(base.defined() ? base : input, power.defined() ? power : exponent);
  }
  Tensor result = power(input, exponent);
  if (!tracks(input, exponent)) return result;
  attach_differentiable(result, {input.tensor(), exponent.tensor()},
                        [a = SavedOperand(input), b = SavedOperand(exponent), y = saved_if(tracks(exponent), result)](
                            const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = gradient_of_base(g, a.like(g), b);
                          if (!in[1].wanted) return;
                          const Tensor gradient = wide(g), base = a.like(gradient);  // 16 bits would round 0.999 to 1.
                          in[1].value = gradient * where(logical_and(base == 0, *b >= 0), 0, wide(*y) * log(base));
                        });
  return result;
}

Tensor maximum(const Operand& input, const Operand& other) {
  return extreme(kernel_of<kernels::Maximum>, lt, input, other);
}

Tensor minimum(const Operand& input, const Operand& other) {
  return extreme(kernel_of<kernels::Minimum>, gt, input, other);
}

Tensor square(const Tensor& input) {
  const Call call("square");
  if (autocasts(call)) return square(to_float32(input));
  return pow(input, 2);
}

Tensor reciprocal(const Tensor& input) {
  const Call call("reciprocal");
  if (autocasts(call)) return reciprocal(to_float32(input));
  return div(1, input);
}

Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  const Call call("clamp");
  check_bounds(input, min, max);
  const Operand low = min.value_or(false), high = max.value_or(false);
  Tensor result = !max   ? map(kernel_of<kernels::Maximum>, input, low)
                  : !min ? map(kernel_of<kernels::Minimum>, input, high)
                         : map_promoted(kernel_of<kernels::Clamp>, {input, low, high});
  if (!tracks(input, low, high)) return result;
  attach_differentiable(result, {&input, low.tensor(), high.tensor()},
                        [x = Saved(input), a = SavedOperand(min.value_or(-INFINITY)),
                         b = SavedOperand(max.value_or(INFINITY))](const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = where(logical_and(*x >= *a, *x <= *b), g, 0);
                          if (in[1].wanted) in[1].value = where(logical_and(*x < *a, *a < *b), g, 0);
                          if (in[2].wanted) in[2].value = where(logical_or(*x > *b, *b < *a), g, 0);
                        });
  return result;
}

Tensor neg(const Tensor& input) { return unary<kernels::Neg>(input); }
Tensor abs(const Tensor& input) { return unary<kernels::Abs>(input); }
Tensor sign(const Tensor& input) { return unary<kernels::Sign>(input); }
Tensor floor(const Tensor& input) { return unary<kernels::Floor>(input); }
Tensor ceil(const Tensor& input) { return unary<kernels::Ceil>(input); }
Tensor trunc(const Tensor& input) { return unary<kernels::Trunc>(input); }
Tensor round(const Tensor& input) { return unary<kernels::Round>(input); }
Tensor expm1(const Tensor& input) { return wide_unary<kernels::Expm1>(input); }
Tensor log1p(const Tensor& input) { return wide_unary<kernels::Log1p>(input); }
Tensor log2(const Tensor& input) { return wide_unary<kernels::Log2>(input); }
Tensor exp(const Tensor& input) { return wide_unary<kernels::Exp>(input); }
Tensor log(const Tensor& input) { return wide_unary<kernels::Log>(input); }
Tensor sqrt(const Tensor& input) { return unary<kernels::Sqrt>(input); }
Tensor rsqrt(const Tensor& input) { return wide_unary<kernels::Rsqrt>(input); }
Tensor sin(const Tensor& input) { return unary<kernels::Sin>(input); }
Tensor cos(const Tensor& input) { return unary<kernels::Cos>(input); }
Tensor erf(const Tensor& input) { return unary<kernels::Erf>(input); }
Tensor tanh(const Tensor& input) { return unary<kernels::Tanh>(input); }
Tensor sigmoid(const Tensor& input) { return unary<kernels::Sigmoid>(input); }
Tensor relu(const Tensor& input) { return unary<kernels::Relu>(input); }
Tensor silu(const Tensor& input) { return unary<kernels::Silu>(input); }

Tensor gelu(const Tensor& input, Approximate approximate) {
  return approximate == Approximate::tanh ? unary<kernels::GeluTanh>(input) : unary<kernels::Gelu>(input);
}

Tensor leaky_relu(const Tensor& input, Real negative_slope) {
  const Call call("leaky_relu");
  Tensor result = map(kernel_of<kernels::LeakyRelu>, input, negative_slope);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [x = Saved(input), negative_slope](const Tensor& g, InputGradients in) {
    in[0].value = is_grad_enabled() ? where(*x > 0, g, g * negative_slope)
                                    : map_promoted(kernel_of<kernels::LeakyReluGrad>, {g, *x, negative_slope});
  });
  return result;
}

Tensor softplus(const Tensor& input, Real beta, Real threshold) {
  const Call call("softplus");
  if (autocasts(call)) return softplus(to_float32(input), beta, threshold);
  Tensor result = map_promoted(kernel_of<kernels::Softplus>, {input, beta, threshold});
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [x = Saved(input), beta, threshold](const Tensor& g, InputGradients in) {
    if (is_grad_enabled()) {
      const Tensor scaled = *x * beta;
      in[0].value = where(scaled > threshold, g, g * sigmoid(scaled));
    } else {
      in[0].value = map_promoted(kernel_of<kernels::SoftplusGrad>, {g, *x, beta, threshold});
    }
  });
  return result;
}

Tensor eq(const Operand& input, const Operand& other) { return compare("eq", kernel_of<kernels::Eq>, input, other); }
Tensor ne(const Operand& input, const Operand& other) { return compare("ne", kernel_of<kernels::Ne>, input, other); }
Tensor lt(const Operand& input, const Operand& other) { return compare("lt", kernel_of<kernels::Lt>, input, other); }
Tensor le(const Operand& input, const Operand& other) { return compare("le", kernel_of<kernels::Le>, input, other); }
Tensor gt(const Operand& input, const Operand& other) { return compare("gt", kernel_of<kernels::Lt>, other, input); }
Tensor ge(const Operand& input, const Operand& other) { return compare("ge", kernel_of<kernels::Le>, other, input); }
Tensor isnan(const Tensor& input) { return compare("isnan", kernel_of<kernels::Ne>, input, input); }
Tensor isinf(const Tensor& input) { return classify(kernel_of<kernels::IsInf>, input, false); }
Tensor isfinite(const Tensor& input) { return classify(kernel_of<kernels::IsFinite>, input, true); }
Tensor logical_not(const Tensor& input) { return compare("logical_not", kernel_of<kernels::Eq>, input, false); }

Tensor logical_and(const Tensor& input, const Tensor& other) {
  const Call call("logical_and");
  return minimum(truth_of(input), truth_of(other));
}

Tensor logical_or(const Tensor& input, const Tensor& other) {
  const Call call("logical_or");
  return maximum(truth_of(input), truth_of(other));
}

Tensor isclose(const Tensor& input, const Tensor& other, Real rtol, Real atol, Flag equal_nan) {
  const Call call("isclose");
  check_same_dtype(impl(input), impl(other));
  WICK_CHECK(rtol >= 0 && atol >= 0, value, "rtol is ", rtol, " and atol is ", atol, ", but both must be 0 or more");
  // The formula computes in floats, which cannot tell large integers apart.
  const Tensor close =
      rtol == 0 && atol == 0 ? input == other : map_promoted(kernel_of<kernels::IsClose>, {input, other, rtol, atol});
  return equal_nan ? logical_or(close, logical_and(isnan(input), isnan(other))) : close;
}

bool allclose(const Tensor& input, const Tensor& other, Real rtol, Real atol, Flag equal_nan, Place place) {
  const Call call("allclose", place);
  return all(isclose(input, other, rtol, atol, equal_nan)).item<bool>();
}

bool equal(const Tensor& input, const Tensor& other, Place place) {
  const Call call("equal", place);
  check_same_device(impl(input), impl(other));
  return input.shape() == other.shape() && all(input == other).item<bool>();
}

Tensor bernoulli(const Tensor& input) {
  const Call call("bernoulli");
  check_floating_point(impl(input));
  Tensor result = allocate_result({input}, input.dtype());
  refuse_where(logical_not(logical_and(input >= 0, input <= 1)), result,
               message("the probabilities ", input.dtype(), input.shape(), " are not all in [0, 1]; clamp them first"));
  const Tensor is_drawn = rand_like(input, {.dtype = wide_dtype(input.dtype())}) < input;
  if (result.numel() != 0) backend(result.device()).copy(writing(result), reading(is_drawn));
  if (tracks(input)) attach_differentiable(result, {&input}, zero_gradients);
  return result;
}

Tensor dropout(const Tensor& input, Real p, Flag training) {
  const Call call("dropout");
  const TensorImpl& self = impl(input);
  check_probability("p", p);
  if (!training || p == 0) return input;
  check_floating_point(self);
  const Tensor scales = allocate(self.shape, self.dtype, self.device());
  Draw draw = next_dropout_draw(p);
  // A scale rounded to 16 bits would shift the mean, so those dtypes take it as a number after the mask.
  const bool is_narrow = element_size(self.dtype) == 2;
  const double scale = is_narrow ? std::exchange(draw.value, 1) : 1;
  draw_into(scales, draw);
  return is_narrow ? input * scales * scale : input * scales;
}

Tensor where(const Tensor& condition, const Operand& input, const Operand& other) {
  const Call call("where");
  const DType dtype = result_type({input, other});
  check_fits(input.scalar(), dtype);
  check_fits(other.scalar(), dtype);
  Tensor result = allocate_result({condition, input, other}, dtype);
  where_into(result, condition, input, other);
  record_choice(result, condition, input, other);
  return result;
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, Scalar value) {
  const Call call("masked_fill");
  check_fits(value, input.dtype());
  Tensor result = allocate_result({input, mask}, input.dtype());
  where_into(result, mask, value, input);
  record_choice(result, mask, value, input);
  return result;
}

}  // namespace wick
