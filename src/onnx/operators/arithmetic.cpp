// Arithmetic, functions, comparisons and logic, element by element.

#include <cmath>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Operand&, const Operand&);

Compute unary_node(Unary op) {
  return [op](Run& run) { run.set(0, keeping_integers(op(run.input(0)), run.input(0))); };
}

Compute binary_node(const Setup& node, Binary op) {
  return [op, left = NumberOrTensor(node, 0), right = NumberOrTensor(node, 1)](Run& run) {
    const Tensor &a = run.input(0), &b = run.input(1);
    const bool is_left_the_number = left.is_number() && !right.is_number();
    run.set(0, is_left_the_number ? op(left.beside(b, run), b) : op(a, right.beside(a, run)));
  };
}

/// Combines any number of inputs from the left.
Compute variadic_node(const Setup& node, Binary op) {
  if (node.input_count() == 2) return binary_node(node, op);
  return [op](Run& run) {
    Tensor result = run.input(0);
    for (int i = 1; i < run.input_count(); ++i) {
      require_same_type(result, run.input(i));
      result = op(result, run.input(i));
    }
    run.set(0, result);
  };
}

template <Unary op>
Compute prepare_unary(Setup& /*node*/) {
  return unary_node(op);
}

template <Binary op>
Compute prepare_binary(Setup& node) {
  return binary_node(node, op);
}

template <Binary op>
Compute prepare_variadic(Setup& node) {
  return variadic_node(node, op);
}

bool is_real(const Operand& operand) {
  return is_floating_point(operand.tensor() != nullptr ? operand.tensor()->dtype() : operand.scalar().dtype());
}

/// A quotient of integers is rounded toward zero.
Tensor typed_quotient(const Operand& a, const Operand& b) {
  return is_real(a) ? div(a, b) : floor_divide(a - fmod(a, b), b);
}

/// Even a remainder of zero has the sign of the divisor.
Tensor floored_remainder(const Operand& a, const Operand& b) {
  return is_real(a) ? copysign(remainder(a, b), b) : remainder(a, b);
}

Tensor sign_or_nan(const Tensor& x) { return x.is_floating_point() ? where(isnan(x), x, sign(x)) : sign(x); }

Compute prepare_mod(Setup& node) { return binary_node(node, node.flag("fmod") ? Binary(fmod) : floored_remainder); }

Compute prepare_bit_shift(Setup& node) {
  require(node.has("direction"), ErrorKind::value, "the attribute \"direction\" is missing");
  const bool is_left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return binary_node(node, is_left ? Binary(bitwise_left_shift) : Binary(bitwise_right_shift));
}

/// A GPU's power may be a few bits short of a whole number, which cutting off the fraction would turn into the one
/// below. Only an exponent that is a multiple of 1/64 can give a whole power of a 64-bit integer.
Tensor power_of_integer(const Tensor& base, const Tensor& exponent) {
  const Tensor power = pow(base, exponent), whole = round(power);
  return where((remainder(exponent, 0x1p-6) == 0) & (abs(power - whole) <= abs(whole) * 0x1p-50), whole, power);
}

/// The result has the dtype of the base, whatever that of the exponent is.
Compute prepare_pow(Setup& node) {
  const Tensor constant = node.constant(1);
  std::optional<double> number;
  if (constant.defined() && constant.numel() == 1) number = constant.item<double>();
  return [number](Run& run) {
    const Tensor &base = run.input(0), &exponent = run.input(1);
    if (number && base.is_floating_point() && exponent.dim() <= base.dim()) return run.set(0, pow(base, *number));
    if (base.dtype() == exponent.dtype()) return run.set(0, pow(base, exponent));
    if (!base.is_floating_point() && exponent.is_floating_point()) {
      return run.set(0, narrowed_like(power_of_integer(base.to(float64), exponent.to(float64)), base));
    }
    const DType common = base.is_floating_point() ? promote_types(widened(base).dtype(), exponent.dtype()) : int64;
    run.set(0, narrowed_like(pow(base.to(common), exponent.to(common)), base));
  };
}

Compute prepare_mean(Setup& /*node*/) {
  return [](Run& run) {
    require_floats(run.input(0));
    Tensor total = widened(run.input(0));
    for (int i = 1; i < run.input_count(); ++i) total = total + widened(run.input(i));
    run.set(0, (total / run.input_count()).to(run.input(0).dtype()));
  };
}

Compute prepare_clip_by_attributes(Setup& node) {
  constexpr double largest = std::numeric_limits<float>::max();
  return [low = node.real("min", -largest), high = node.real("max", largest)](Run& run) {
    const Tensor& x = run.input(0);
    require_floats(x);
    run.set(0, clamp(x, within_range_of(x.dtype(), low), within_range_of(x.dtype(), high)));
  };
}

Compute prepare_clip(Setup& node) {
  return [min = NumberOrTensor(node, 1), max = NumberOrTensor(node, 2)](Run& run) {
    const Tensor& x = run.input(0);
    std::optional<Operand> low, high;
    if (run.has_input(1)) low = min.beside(x, run);
    if (run.has_input(2)) high = max.beside(x, run);
    const Tensor clipped = low || high ? clamp(x, low, high) : x;
    // Some exporters write a bound as a list of one number, which must not give a scalar input a dimension.
    run.set(0, clipped.dim() == x.dim() ? clipped : clipped.reshape_as(x));
  };
}

Compute prepare_where(Setup& node) {
  return [first = NumberOrTensor(node, 1), second = NumberOrTensor(node, 2)](Run& run) {
    const Tensor &condition = run.input(0), &a = run.input(1), &b = run.input(2);
    run.set(0,
            first.is_number() ? where(condition, first.beside(b, run), b) : where(condition, a, second.beside(a, run)));
  };
}

Compute prepare_is_nan(Setup& /*node*/) {
  return [](Run& run) { run.set(0, isnan(run.input(0))); };
}

Compute prepare_is_inf(Setup& node) {
  return [negative = node.flag("detect_negative", true), positive = node.flag("detect_positive", true)](Run& run) {
    const Tensor& x = run.input(0);
    if (negative != positive) return run.set(0, x == (positive ? INFINITY : -INFINITY));
    run.set(0, positive ? isinf(x) : zeros_like(x, boolean));
  };
}

Compute prepare_binarizer(Setup& node) {
  return [threshold = node.real("threshold", 0)](Run& run) {
    run.set(0, (run.input(0) > threshold).to(run.input(0).dtype()));
  };
}

}  // namespace

Table arithmetic_rows() {
  constexpr Arity two{2}, several{1, unlimited};
  return {
      {.name = "Add", .prepare = prepare_binary<add>, .inputs = two},
      {.name = "Sub", .prepare = prepare_binary<sub>, .inputs = two},
      {.name = "Mul", .prepare = prepare_binary<mul>, .inputs = two},
      {.name = "Div", .prepare = prepare_binary<typed_quotient>, .inputs = two},
      {.name = "Mod", .prepare = prepare_mod, .inputs = two},
      {.name = "Pow", .prepare = prepare_pow, .inputs = two},
      {.name = "Sum", .prepare = prepare_variadic<add>, .inputs = several},
      {.name = "Max", .prepare = prepare_variadic<maximum>, .inputs = several},
      {.name = "Min", .prepare = prepare_variadic<minimum>, .inputs = several},
      {.name = "Mean", .prepare = prepare_mean, .inputs = several},
      {.name = "Clip", .prepare = prepare_clip_by_attributes, .until = 10},
      {.name = "Clip", .prepare = prepare_clip, .inputs = {1, 3}, .untrained_inputs = {1, 2}, .since = 11},
      {.name = "Where", .prepare = prepare_where, .inputs = {3}},

      {.name = "Abs", .prepare = prepare_unary<abs>},
      {.name = "Neg", .prepare = prepare_unary<neg>},
      {.name = "Sign", .prepare = prepare_unary<sign_or_nan>},
      {.name = "Floor", .prepare = prepare_unary<floor>},
      {.name = "Ceil", .prepare = prepare_unary<ceil>},
      {.name = "Round", .prepare = prepare_unary<round>},
      {.name = "Reciprocal", .prepare = prepare_unary<reciprocal>},
      {.name = "Sqrt", .prepare = prepare_unary<sqrt>},
      {.name = "Exp", .prepare = prepare_unary<exp>},
      {.name = "Expm1", .prepare = prepare_unary<expm1>},
      {.name = "Log", .prepare = prepare_unary<log>},
      {.name = "Log1p", .prepare = prepare_unary<log1p>},
      {.name = "Erf", .prepare = prepare_unary<erf>},
      {.name = "Sin", .prepare = prepare_unary<sin>},
      {.name = "Cos", .prepare = prepare_unary<cos>},
      {.name = "Tan", .prepare = prepare_unary<tan>},
      {.name = "Asin", .prepare = prepare_unary<asin>},
      {.name = "Acos", .prepare = prepare_unary<acos>},
      {.name = "Atan", .prepare = prepare_unary<atan>},
      {.name = "Sinh", .prepare = prepare_unary<sinh>},
      {.name = "Cosh", .prepare = prepare_unary<cosh>},
      {.name = "Tanh", .prepare = prepare_unary<tanh>},
      {.name = "Asinh", .prepare = prepare_unary<asinh>},
      {.name = "Acosh", .prepare = prepare_unary<acosh>},
      {.name = "Atanh", .prepare = prepare_unary<atanh>},

      {.name = "Equal", .prepare = prepare_binary<eq>, .inputs = two},
      {.name = "Less", .prepare = prepare_binary<lt>, .inputs = two},
      {.name = "LessOrEqual", .prepare = prepare_binary<le>, .inputs = two},
      {.name = "Greater", .prepare = prepare_binary<gt>, .inputs = two},
      {.name = "GreaterOrEqual", .prepare = prepare_binary<ge>, .inputs = two},
      {.name = "IsNaN", .prepare = prepare_is_nan},
      {.name = "IsInf", .prepare = prepare_is_inf},
      {.name = "ai.onnx.ml.Binarizer", .prepare = prepare_binarizer},

      {.name = "Not", .prepare = prepare_unary<logical_not>},
      {.name = "And", .prepare = prepare_binary<bitwise_and>, .inputs = two},
      {.name = "Or", .prepare = prepare_binary<bitwise_or>, .inputs = two},
      {.name = "Xor", .prepare = prepare_binary<bitwise_xor>, .inputs = two},
      {.name = "BitwiseNot", .prepare = prepare_unary<bitwise_not>},
      {.name = "BitwiseAnd", .prepare = prepare_binary<bitwise_and>, .inputs = two},
      {.name = "BitwiseOr", .prepare = prepare_binary<bitwise_or>, .inputs = two},
      {.name = "BitwiseXor", .prepare = prepare_binary<bitwise_xor>, .inputs = two},
      {.name = "BitShift", .prepare = prepare_bit_shift, .inputs = two},
  };
}

}  // namespace wick::onnx::tensor_operators
