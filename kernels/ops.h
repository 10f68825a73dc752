#pragma once

// Every elementwise formula, once. To add an op: its struct and a place in a list below, its declaration in
// <wick/ops.h>, and a row in the tests' op table.
//
// In `value`, `T` is a number on the GPU and a short vector on the CPU, so formulas choose with `where`, never `if`.
// In a gradient, `T` is `Tensor` too, which builds it from existing ops; one marked `fused_grad` gets a kernel instead.

#include "kernels/kinds.h"
#include "kernels/maths.h"

namespace wick::kernels {

/// The dtypes that an op has kernels for. Booleans never reach a kernel: the front end passes them as uint8.
enum class Domain : uint8_t { floats, numbers };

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

struct Pow {
  static constexpr Traits traits{.name = "pow", .arity = 2, .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T a, T b) { return pow(a, b); }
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

struct Sign {
  static constexpr Traits traits{.name = "sign", .dtypes = Domain::numbers};
  template <class T> WICK_HD static T value(T x) { return where(T(0) < x, T(1), where(x < T(0), T(-1), T(0))); }
  template <class T> WICK_HD static T grad(T g) { return zeros_like(g); }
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

struct Erf {
  static constexpr Traits traits{.name = "erf", .saves = Saves::input};
  template <class T> WICK_HD static T value(T x) { return erf(x); }
  template <class T> WICK_HD static T grad(T g, T x) { return g * exp(-x * x) * Literal<T>(M_2_SQRTPI); }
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

template <class... Ops>
struct OpList {
  static constexpr int size = sizeof...(Ops);
};
template <class... A, class... B>
constexpr OpList<A..., B...> operator+(OpList<A...>, OpList<B...>) {
  return {};
}

// Each list is compiled as one kernel file, which keeps rebuilds and PTX compiles short.
using ArithmeticOps = OpList<Add, Sub, Mul, Div, Neg>;
using OrderOps = OpList<Maximum, Minimum, Eq, Ne, Lt, Le, Abs, Sign>;
using FunctionOps = OpList<Pow, Exp, Log, Sqrt, Rsqrt, Sin, Cos, Erf>;
using ActivationOps = OpList<Relu, LeakyRelu, Tanh, Sigmoid, Silu, Gelu, GeluTanh>;
using GradientOps = OpList<Grad<Relu>, Grad<Tanh>, Grad<Sigmoid>, Grad<Silu>, Grad<Gelu>, Grad<GeluTanh>>;
using MapOps = decltype(ArithmeticOps{} + OrderOps{} + FunctionOps{} + ActivationOps{} + GradientOps{});

template <class Op, class... Ops>
constexpr MapOp position_in(OpList<Ops...>) {
  static_assert((std::is_same_v<Op, Ops> || ...), "add the op to one of the lists in kernels/ops.h");
  int position = 0;
  (void)((std::is_same_v<Op, Ops> || (++position, false)) || ...);
  return static_cast<MapOp>(position);
}

template <class Op>
inline constexpr MapOp map_op = position_in<Op>(MapOps{});

}  // namespace wick::kernels
