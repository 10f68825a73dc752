#pragma once

// The formula of every elementwise op, written once for both back ends. To add an op, write its struct here and put it
// in one of the lists below. Then declare it in <wick/ops/elementwise.h>, and add a row to the tests' op table.
//
// In a formula's `value`, `T` is a number on the GPU and a short vector on the CPU. So a formula must choose between
// values with `where`, never with `if`. In a gradient, `T` can also be `Tensor`, and then the gradient is computed by
// existing ops. A formula that is marked `fused_grad` gets a kernel for its gradient instead.

#include "kernels/kinds.h"
#include "kernels/maths.h"

namespace wick::kernels {

/// The dtypes that an op has kernels for. Booleans never reach a kernel: the front end passes them as uint8.
enum class Domain : uint8_t { floats, numbers, integers };

/// What a unary op's `grad` takes as its second argument.
enum class Saves : uint8_t { nothing, input, output };

struct Traits {
  const char* name;
  int arity = 1;
  Domain dtypes = Domain::floats;
  bool gives_boolean = false;
  Saves saves = Saves::nothing;
  bool fused_grad = false;
};

// The formulas read best at one line each.
// NOLINTBEGIN(performance-unnecessary-value-param): `T` is mostly a number, and a tensor only in composed gradients.
// clang-format off

struct Add {
  static constexpr Traits traits{.name = "add", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return a + b; }
};

struct Sub {
  static constexpr Traits traits{.name = "sub", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return a - b; }
};

struct Mul {
  static constexpr Traits traits{.name = "mul", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return a * b; }
};

struct Div {
  static constexpr Traits traits{.name = "div", .arity = 2};
  template <class T> WICK_HD static T value(T a, T b) { return a / b; }
};

struct FloorDivide {
  static constexpr Traits traits{.name = "floor_divide", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return floor_quotient(a, b); }
};

struct Remainder {
  static constexpr Traits traits{.name = "remainder", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) {
    const T rest = fmod(a, b);
    return where(signs_differ(rest, b), rest + b, rest);
  }
};

struct Fmod {
  static constexpr Traits traits{.name = "fmod", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return fmod(a, b); }
};

struct Copysign {
  static constexpr Traits traits{.name = "copysign", .arity = 2};
  template <class T> WICK_HD static T value(T a, T b) { return copysign(a, b); }
};

struct Hypot {
  static constexpr Traits traits{.name = "hypot", .arity = 2};
  template <class T> WICK_HD static T value(T a, T b) { return hypot(a, b); }
};

struct BitAnd {
  static constexpr Traits traits{.name = "bitwise_and", .arity = 2, .dtypes = Domain::integers};
  template <class T> WICK_HD static T value(T a, T b) { return a & b; }
};

struct BitOr {
  static constexpr Traits traits{.name = "bitwise_or", .arity = 2, .dtypes = Domain::integers};
  template <class T> WICK_HD static T value(T a, T b) { return a | b; }
};

struct BitXor {
  static constexpr Traits traits{.name = "bitwise_xor", .arity = 2, .dtypes = Domain::integers};
  template <class T> WICK_HD static T value(T a, T b) { return a ^ b; }
};

struct ShiftLeft {
  static constexpr Traits traits{.name = "bitwise_left_shift", .arity = 2, .dtypes = Domain::integers};
  template <class T> WICK_HD static T value(T a, T b) { return shift_left(a, b); }
};

struct ShiftRight {
  static constexpr Traits traits{.name = "bitwise_right_shift", .arity = 2, .dtypes = Domain::integers};
  template <class T> WICK_HD static T value(T a, T b) { return shift_right(a, b); }
};

struct Pow {
  static constexpr Traits traits{.name = "pow", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return pow(a, b); }
};

// These three are `pow` for its usual exponents, and have no gradients of their own.
struct Square {
  static constexpr Traits traits{.name = "pow", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return x * x; }
};

struct Cube {
  static constexpr Traits traits{.name = "pow"};
  template <class T> WICK_HD static T value(T x) { return x * x * x; }
};

struct Reciprocal {
  static constexpr Traits traits{.name = "reciprocal"};
  template <class T> WICK_HD static T value(T x) { return T(1) / x; }
};

template <class T>
WICK_HD auto is_nan(T x) { return x != x; }  // NOLINT(misc-redundant-expression)

struct Maximum {
  static constexpr Traits traits{.name = "maximum", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return where(is_nan(a), a, where(b < a, a, b)); }
};

struct Minimum {
  static constexpr Traits traits{.name = "minimum", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return where(is_nan(a), a, where(a < b, a, b)); }
};

struct Clamp {
  static constexpr Traits traits{.name = "clamp", .arity = 3, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x, T low, T high) { return Minimum::value(Maximum::value(x, low), high); }
};

/// Starts from the nearer end, so that weights of 0 and 1 give the ends exactly.
struct Lerp {
  static constexpr Traits traits{.name = "lerp", .arity = 3};
  template <class T> WICK_HD static T value(T a, T b, T weight) {
    const auto near_start = abs(weight) < T(0.5);
    return where(near_start, a, b) + where(near_start, weight, weight - T(1)) * (b - a);
  }
};

struct AddProduct {
  static constexpr Traits traits{.name = "addcmul", .arity = 4, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x, T a, T b, T factor) { return x + factor * a * b; }
};

struct AddQuotient {
  static constexpr Traits traits{.name = "addcdiv", .arity = 4};
  template <class T> WICK_HD static T value(T x, T a, T b, T factor) { return x + factor * a / b; }
};

/// Batch norm with known statistics, given its three numbers for each channel.
struct ScaleAbout {
  static constexpr Traits traits{.name = "batch_norm", .arity = 4};
  template <class T> WICK_HD static T value(T x, T centre, T scale, T shift) { return multiply_add(x - centre, scale, shift); }
};

struct IsInf {
  static constexpr Traits traits{.name = "isinf", .gives_boolean = true};
  template <class T> WICK_HD static auto value(T x) { return abs(x) == T(INFINITY); }
};

struct IsFinite {
  static constexpr Traits traits{.name = "isfinite", .gives_boolean = true};
  template <class T> WICK_HD static auto value(T x) { return abs(x) < T(INFINITY); }
};

struct IsClose {
  static constexpr Traits traits{.name = "isclose", .arity = 4, .gives_boolean = true};
  template <class T> WICK_HD static auto value(T a, T b, T rtol, T atol) {
    const T gap = abs(a - b);
    return a == b || (gap < T(INFINITY) && gap <= atol + abs(rtol * b));
  }
};

struct Eq {
  static constexpr Traits traits{.name = "eq", .arity = 2, .dtypes = Domain::numbers, .gives_boolean = true};
  template <class T> WICK_HD static auto value(T a, T b) { return a == b; }
};

struct Ne {
  static constexpr Traits traits{.name = "ne", .arity = 2, .dtypes = Domain::numbers, .gives_boolean = true};
  template <class T> WICK_HD static auto value(T a, T b) { return a != b; }
};

struct Lt {
  static constexpr Traits traits{.name = "lt", .arity = 2, .dtypes = Domain::numbers, .gives_boolean = true};
  template <class T> WICK_HD static auto value(T a, T b) { return a < b; }
};

struct Le {
  static constexpr Traits traits{.name = "le", .arity = 2, .dtypes = Domain::numbers, .gives_boolean = true};
  template <class T> WICK_HD static auto value(T a, T b) { return a <= b; }
};

struct Neg {
  static constexpr Traits traits{.name = "neg", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return -x; }
  template <class T> WICK_HD static T grad(T g) { return -g; }
};

struct Abs {
  static constexpr Traits traits{.name = "abs", .dtypes = Domain::numbers, .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return abs(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * sign(x); }
};

/// What is constant but for its jumps.
struct Steps {
  template <class T> WICK_HD static T grad(T g) { return zeros_like(g); }
};

struct Sign : Steps {
  static constexpr Traits traits{.name = "sign", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return where(T(0) < x, T(1), where(x < T(0), T(-1), T(0))); }
};

struct Floor : Steps {
  static constexpr Traits traits{.name = "floor", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return floor(x); }
};

struct Ceil : Steps {
  static constexpr Traits traits{.name = "ceil", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return ceil(x); }
};

struct Trunc : Steps {
  static constexpr Traits traits{.name = "trunc", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return trunc(x); }
};

struct Round : Steps {
  static constexpr Traits traits{.name = "round", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return rint(x); }
};

struct Exp {
  static constexpr Traits traits{.name = "exp", .saves = Saves::output};
  template <class T> WICK_HD static T value(T x) { return exp(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * y; }
};

struct Log {
  static constexpr Traits traits{.name = "log", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return log(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g / x; }
};

struct Expm1 {
  static constexpr Traits traits{.name = "expm1", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return expm1(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * exp(x); }
};

struct Log1p {
  static constexpr Traits traits{.name = "log1p", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return log1p(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g / (x + Literal<T>(1)); }
};

struct Log2 {
  static constexpr Traits traits{.name = "log2", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return log2(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g / (x * Literal<T>(M_LN2)); }
};

struct Sqrt {
  static constexpr Traits traits{.name = "sqrt", .saves = Saves::output};
  template <class T> WICK_HD static T value(T x) { return sqrt(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g / (y + y); }
};

struct Rsqrt {
  static constexpr Traits traits{.name = "rsqrt", .saves = Saves::output};
  template <class T> WICK_HD static T value(T x) { return T(1) / sqrt(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * (y * y * y * Literal<T>(-0.5)); }
};

struct Sin {
  static constexpr Traits traits{.name = "sin", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return sin(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * cos(x); }
};

struct Cos {
  static constexpr Traits traits{.name = "cos", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return cos(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * -sin(x); }
};

struct Atan2 {
  static constexpr Traits traits{.name = "atan2", .arity = 2};
  template <class T> WICK_HD static T value(T y, T x) { return atan2(y, x); }
};

struct Erf {
  static constexpr Traits traits{.name = "erf", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return erf(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * exp(-x * x) * Literal<T>(M_2_SQRTPI); }
};

struct Tan {
  static constexpr Traits traits{.name = "tan", .saves = Saves::output};
  template <class T> WICK_HD static T value(T x) { return tan(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * (y * y + Literal<T>(1)); }
};

struct Asin {
  static constexpr Traits traits{.name = "asin", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return asin(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * rsqrt((Literal<T>(1) - x) * (Literal<T>(1) + x)); }
};

struct Acos {
  static constexpr Traits traits{.name = "acos", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return acos(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return -Asin::grad(g, x); }
};

struct Atan {
  static constexpr Traits traits{.name = "atan", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return atan(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g / (x * x + Literal<T>(1)); }
};

struct Sinh {
  static constexpr Traits traits{.name = "sinh", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return sinh(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * cosh(x); }
};

struct Cosh {
  static constexpr Traits traits{.name = "cosh", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return cosh(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * sinh(x); }
};

struct Asinh {
  static constexpr Traits traits{.name = "asinh", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return asinh(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * rsqrt(x * x + Literal<T>(1)); }
};

struct Acosh {
  static constexpr Traits traits{.name = "acosh", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return acosh(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * rsqrt((x - Literal<T>(1)) * (x + Literal<T>(1))); }
};

struct Atanh {
  static constexpr Traits traits{.name = "atanh", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return atanh(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g / ((Literal<T>(1) - x) * (Literal<T>(1) + x)); }
};

struct Exp2 {
  static constexpr Traits traits{.name = "exp2", .saves = Saves::output};
  template <class T> WICK_HD static T value(T x) { return exp2(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * y * Literal<T>(M_LN2); }
};

struct Log10 {
  static constexpr Traits traits{.name = "log10", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return log10(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g / (x * Literal<T>(M_LN10)); }
};

struct Erfc {
  static constexpr Traits traits{.name = "erfc", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return erfc(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return -Erf::grad(g, x); }
};

struct Erfinv {
  static constexpr Traits traits{.name = "erfinv", .saves = Saves::output};
  template <class T> WICK_HD static T value(T x) { return erfinv(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * exp(y * y) * Literal<T>(1 / M_2_SQRTPI); }
};

struct Lgamma {
  static constexpr Traits traits{.name = "lgamma"};
  template <class T> WICK_HD static T value(T x) { return lgamma(x); }
};

struct Relu {
  static constexpr Traits traits{.name = "relu", .dtypes = Domain::numbers, .saves = Saves::output, .fused_grad = true};
  template <class T> WICK_HD static T value(T x) { return where(x <= T(0), T(0), x); }
  template <class T> WICK_HD static T grad(T g, T y) { return where(y <= T(0), T(0), g); }
};

struct LeakyRelu {
  static constexpr Traits traits{.name = "leaky_relu", .arity = 2};
  template <class T> WICK_HD static T value(T x, T slope) { return where(T(0) < x, x, x * slope); }
};

struct LeakyReluGrad {
  static constexpr Traits traits{.name = "leaky_relu", .arity = 3};
  template <class T> WICK_HD static T value(T g, T x, T slope) { return where(T(0) < x, g, g * slope); }
};

struct Softplus {
  static constexpr Traits traits{.name = "softplus", .arity = 3};
  template <class T> WICK_HD static T value(T x, T beta, T threshold) {
    const T scaled = x * beta;
    return where(threshold < scaled, x, (Relu::value(scaled) + log1p(exp(-abs(scaled)))) / beta);
  }
};

struct SoftplusGrad {
  static constexpr Traits traits{.name = "softplus", .arity = 4};
  template <class T> WICK_HD static T value(T g, T x, T beta, T threshold) {
    return where(threshold < x * beta, g, g / (T(1) + exp(-x * beta)));
  }
};

struct Tanh {
  static constexpr Traits traits{.name = "tanh", .saves = Saves::output, .fused_grad = true};
  template <class T> WICK_HD static T value(T x) { return tanh(x); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * (T(1) - y * y); }
};

struct Sigmoid {
  static constexpr Traits traits{.name = "sigmoid", .saves = Saves::output, .fused_grad = true};
  template <class T> WICK_HD static T value(T x) { return T(1) / (T(1) + exp(-x)); }
  template <class T> WICK_HD static T grad(T g, T y) { return g * y * (T(1) - y); }
};

struct Silu {
  static constexpr Traits traits{.name = "silu", .saves = Saves::input, .fused_grad = true};
  template <class T> WICK_HD static T value(T x) { return x / (T(1) + exp(-x)); }
  template <class T> WICK_HD static T grad(T g, T x) {
    const T s = Sigmoid::value(x);
    return g * s * (T(1) + x * (T(1) - s));
  }
};

struct Gelu {
  static constexpr Traits traits{.name = "gelu", .saves = Saves::input, .fused_grad = true};
  template <class T> WICK_HD static T cdf(T x) { return T(0.5) * (T(1) + erf(x * T(M_SQRT1_2))); }
  template <class T> WICK_HD static T value(T x) { return x * cdf(x); }
  template <class T> WICK_HD static T grad(T g, T x) {
    return g * (cdf(x) + x * exp(T(-0.5) * x * x) * T(0.5 * M_2_SQRTPI * M_SQRT1_2));
  }
};

struct GeluTanh {
  static constexpr Traits traits{.name = "gelu", .saves = Saves::input, .fused_grad = true};
  static constexpr double scale = M_2_SQRTPI * M_SQRT1_2;
  static constexpr double cubic = 0.044715;
  template <class T> WICK_HD static T gate(T x) { return tanh(T(scale) * (x + T(cubic) * x * x * x)); }
  template <class T> WICK_HD static T value(T x) { return T(0.5) * x * (T(1) + gate(x)); }
  template <class T> WICK_HD static T grad(T g, T x) {
    const T t = gate(x);
    return g * T(0.5) * (T(1) + t + x * (T(1) - t * t) * T(scale) * (T(1) + T(3 * cubic) * x * x));
  }
};

/// The kernel of a fused gradient.
template <class Op>
struct Grad {
  static constexpr Traits traits{.name = Op::traits.name, .arity = 2};
  template <class T> WICK_HD static T value(T g, T saved) { return Op::grad(g, saved); }
};

// clang-format on
// NOLINTEND(performance-unnecessary-value-param)

template <class... Ops>
struct OpList {
  static constexpr int size = sizeof...(Ops);
};
template <class... A, class... B>
constexpr OpList<A..., B...> operator+(OpList<A...>, OpList<B...>) {
  return {};
}

// On the GPU the ops of a list share their kernels, and so the registers that the hungriest needs. They have one arity.
using ArithmeticOps = OpList<Add, Sub, Mul, Div, Maximum, Minimum, LeakyRelu, Eq, Ne, Lt, Le, Copysign>;
using SimpleOps = OpList<Relu, Neg, Abs, Sign, Square, Cube, Floor, Ceil, Trunc, Round, IsInf, IsFinite>;
using FunctionOps = OpList<Exp, Log, Sqrt, Rsqrt, Reciprocal, Expm1, Log1p, Log2, Erf>;
using CircularOps = OpList<Sin, Cos, Tan>;
using SpecialOps = OpList<Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Exp2, Log10, Erfc, Erfinv, Lgamma>;
using BinaryFunctionOps = OpList<Pow, Atan2, FloorDivide, Remainder, Fmod, Hypot>;
using ActivationOps = OpList<Tanh, Sigmoid, Silu, Gelu, GeluTanh>;
using GradientOps = OpList<Grad<Relu>, Grad<Tanh>, Grad<Sigmoid>, Grad<Silu>, Grad<Gelu>, Grad<GeluTanh>>;
using TernaryOps = OpList<Clamp, Lerp, LeakyReluGrad, Softplus>;
using QuaternaryOps = OpList<AddProduct, AddQuotient, ScaleAbout, IsClose, SoftplusGrad>;
using BitwiseOps = OpList<BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight>;

/// The ops that take floats, which are those that a fused kernel can have.
using FloatOps = decltype(ArithmeticOps{} + SimpleOps{} + FunctionOps{} + CircularOps{} + BinaryFunctionOps{} +
                          ActivationOps{} + GradientOps{} + TernaryOps{} + QuaternaryOps{} + SpecialOps{});
using MapOps = decltype(FloatOps{} + BitwiseOps{});

inline constexpr int max_arity = 4;

template <class Op, class... Ops>
constexpr bool contains(OpList<Ops...>) {
  return (std::is_same_v<Op, Ops> || ...);
}

template <class Op, class... Ops>
constexpr MapOp position_in(OpList<Ops...>) {
  static_assert(contains<Op>(OpList<Ops...>{}), "add the op to one of the lists in kernels/ops.h");
  int position = 0;
  (void)((std::is_same_v<Op, Ops> || (++position, false)) || ...);
  return static_cast<MapOp>(position);
}

template <class Op>
inline constexpr MapOp map_op = position_in<Op>(MapOps{});

}  // namespace wick::kernels
