#include <cmath>
#include <numeric>
#include <utility>

#include <wick/create.h>
#include <wick/ops.h>

#include "tests/ops/op_table.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;

Sample elementwise(std::vector<Argument> arguments, std::function<Tensor(const Tensors&)> run,
                   const std::function<double(const Values&)>& formula, bool has_number = false) {
  return {std::move(arguments), std::move(run), [=](const Arrays& in) { return reference::map(in, formula); },
          has_number};
}

OpRow unary(const char* name, Takes takes, Gives gives, Tensor (*op)(const Tensor&), double (*formula)(double),
            double low = -3, double high = 3) {
  OpRow row{name, takes, gives, {}, /*elementwise=*/true};
  for (const Shape& shape : {Shape{3, 5}, Shape{}, Shape{0, 3}, Shape{2, 3, 4}, Shape{301}}) {
    row.samples.push_back(elementwise(
        {{shape, low, high}}, [=](const Tensors& x) { return op(x[0]); },
        [=](const Values& v) { return formula(v[0]); }));
  }
  return row;
}

/// A unary op whose integers give float32.
OpRow function(const char* name, Tensor (*op)(const Tensor&), double (*formula)(double), double low = -3,
               double high = 3) {
  return unary(name, Takes::all, Gives::floating, op, formula, low, high);
}

const std::vector<std::pair<Shape, Shape>>& broadcast_pairs() {
  static const std::vector<std::pair<Shape, Shape>> pairs{
      {{3, 5}, {3, 5}}, {{}, {}},
      {{4, 8}, {8}},    {{3, 1}, {1, 4}},
      {{}, {2, 3}},     {{0, 3}, {3}},
      {{2, 1}, {0}},    {{2, 1, 4}, {3, 1}},
      {{301}, {301}},   {{2, 1, 2, 1, 2, 1, 2, 1}, {2, 1, 2, 1, 2, 1, 2}}};
  return pairs;
}

OpRow binary(const char* name, Takes takes, Gives gives, Tensor (*op)(const Operand&, const Operand&),
             double (*formula)(double, double), double low = -3) {
  OpRow row{name, takes, gives, {}, /*elementwise=*/true};
  for (const auto& [left, right] : broadcast_pairs()) {
    row.samples.push_back(elementwise(
        {{left, low}, {right, low}}, [=](const Tensors& x) { return op(x[0], x[1]); },
        [=](const Values& v) { return formula(v[0], v[1]); }));
  }
  for (const int number : {2, 3}) {
    row.samples.push_back(elementwise(
        {{{3, 5}, low}}, [=](const Tensors& x) { return op(x[0], number); },
        [=](const Values& v) { return formula(v[0], number); }, /*has_number=*/true));
    row.samples.push_back(elementwise(
        {{{3, 5}, low}}, [=](const Tensors& x) { return op(number, x[0]); },
        [=](const Values& v) { return formula(number, v[0]); }, /*has_number=*/true));
  }
  return row;
}

OpRow comparison(const char* name, Tensor (*op)(const Operand&, const Operand&), double (*formula)(double, double)) {
  return binary(name, Takes::all, Gives::truth, op, formula);
}

OpRow of_tensors(const char* name, Gives gives, Tensor (*op)(const Tensor&, const Tensor&),
                 double (*formula)(double, double)) {
  OpRow row{name, Takes::all, gives, {}, /*elementwise=*/true};
  for (const auto& [left, right] : broadcast_pairs()) {
    row.samples.push_back(elementwise(
        {{left}, {right}}, [=](const Tensors& x) { return op(x[0], x[1]); },
        [=](const Values& v) { return formula(v[0], v[1]); }));
  }
  return row;
}

double larger(double a, double b) { return std::isnan(a) || std::isnan(b) ? NAN : std::fmax(a, b); }
double smaller(double a, double b) { return -larger(-a, -b); }

/// Divisors are kept from 0, which integers refuse.
OpRow division(const char* name, Tensor (*op)(const Operand&, const Operand&), double (*formula)(double, double)) {
  OpRow row = binary(name, Takes::numbers, Gives::same, op, formula, smallest_positive);
  for (Sample& sample : row.samples) {
    if (sample.arguments.size() == 2) sample.arguments[0].low = -3;
  }
  return row;
}

double rest_of(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double rounded_down(double a, double b) {
  if (std::isinf(b) && std::isfinite(a)) return a != 0 && (a < 0) != (b < 0) ? -1 : 0;
  return b == 0 ? a / b : std::isinf(a) ? NAN : std::floor(a / b);
}

/// By bisection, down to the last bit of all but tiny roots.
double inverse_erf(double x) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * INFINITY : NAN;
  double low = -6, high = 6;
  for (int step = 0; step < 64; ++step) (std::erf((low + high) / 2) < x ? low : high) = (low + high) / 2;
  return low;
}

double log_of_sum(double a, double b) {
  if (std::isinf(a) && a == b) return a;
  const double high = larger(a, b);
  return high == INFINITY ? high : high + std::log(std::exp(a - high) + std::exp(b - high));
}

double hard_gate(double x) { return smaller(larger(x / 6 + 0.5, 0), 1); }
double log_odds(double p) { return std::log(p / (1 - p)); }

/// The table runs every row on floats, so these rows convert them. functions_test.cpp has the other integers.
template <auto op>
OpRow on_bits(const char* name, int64_t (*formula)(int64_t, int64_t)) {
  OpRow row{name, Takes::all, Gives::position, {}};
  for (const auto& [left, right] : broadcast_pairs()) {
    row.samples.push_back(elementwise(
        {{left}, {right, 0}}, [](const Tensors& x) { return op(x[0].to(int64), x[1].to(int64)); },
        [=](const Values& v) {
          return static_cast<double>(formula(static_cast<int64_t>(v[0]), static_cast<int64_t>(v[1])));
        }));
  }
  return row;
}

OpRow bitwise_not_row() {
  const Sample sample = elementwise(
      {{{3, 5}}}, [](const Tensors& x) { return bitwise_not(x[0].to(int64)); },
      [](const Values& v) { return -1 - std::trunc(v[0]); });
  return {"bitwise_not", Takes::all, Gives::position, {sample}};
}

OpRow nan_to_num_row() {
  return unary(
      "nan_to_num", Takes::all, Gives::same, [](const Tensor& x) { return nan_to_num(x, 7, 8, -9); },
      [](double x) {
        return std::isnan(x) ? 7 : x == INFINITY ? 8 : x == -INFINITY ? -9 : x;
      });
}

OpRow lerp_row() {
  const Sample with_tensors = elementwise(
      {{{4, 5}}, {{5}}, {{4, 1}, 0, 1}}, [](const Tensors& x) { return lerp(x[0], x[1], x[2]); },
      [](const Values& v) { return std::lerp(v[0], v[1], v[2]); });
  const Sample with_number = elementwise(
      {{{301}}, {{}}}, [](const Tensors& x) { return lerp(x[0], x[1], 0.75); },
      [](const Values& v) { return std::lerp(v[0], v[1], 0.75); });
  return {"lerp", Takes::floats, Gives::same, {with_tensors, with_number}};
}

/// An op whose result is a `bool`, which the sample wraps. `expected` is what holds of a tensor and the same plus 1.
OpRow verdict(const char* name, bool (*op)(const Tensor&, const Tensor&), bool expected) {
  const auto run = [op](const Tensors& x) {
    return tensor({op(x[0], x[0].clone()), op(x[0], x[0] + 1)}, x[0].device());
  };
  const auto answers = [expected](const Arrays&) { return Array{{2}, {1, expected ? 1.0 : 0.0}}; };
  return {name, Takes::all, Gives::truth, {{{{{3, 5}}}, run, answers, /*has_number=*/true}}};
}

/// Only the probabilities that leave nothing to chance; elementwise_test.cpp has the rest.
OpRow bernoulli_row() {
  const Sample certain = elementwise(
      {{{3, 5}, 1, 1}}, [](const Tensors& x) { return bernoulli(x[0]); }, [](const Values&) { return 1; });
  const Sample never = elementwise(
      {{{301}, 0, 0}}, [](const Tensors& x) { return bernoulli(x[0]); }, [](const Values&) { return 0; });
  return {"bernoulli", Takes::floats, Gives::same, {certain, never}};
}

OpRow square_row() {
  OpRow row = unary("square", Takes::all, Gives::same, square, [](double x) { return x * x; });
  for (Sample& sample : row.samples) sample.has_number = true;  // It is `pow(x, 2)`.
  return row;
}

OpRow clamp_row() {
  const auto with_numbers = [](std::optional<int> low, std::optional<int> high) {
    return elementwise(
        {{{3, 7}}},
        [=](const Tensors& x) {
          return !low ? clamp(x[0], {}, *high) : !high ? clamp(x[0], *low) : clamp(x[0], *low, *high);
        },
        [=](const Values& v) {
          const double raised = low ? larger(v[0], *low) : v[0];
          return high ? smaller(raised, *high) : raised;
        },
        /*has_number=*/true);
  };
  const Sample with_tensors = elementwise(
      {{{4, 5}}, {{5}}, {{4, 1}}}, [](const Tensors& x) { return clamp(x[0], x[1], x[2]); },
      [](const Values& v) { return smaller(larger(v[0], v[1]), v[2]); }, /*has_number=*/true);
  return {"clamp",
          Takes::all,
          Gives::same,
          {with_numbers(0, 2), with_numbers(1, {}), with_numbers({}, 1), with_numbers(2, 1), with_tensors},
          /*elementwise=*/true};
}

OpRow where_row() {
  OpRow row{"where", Takes::all, Gives::same, {}};
  for (const auto& [left, right] : broadcast_pairs()) {
    row.samples.push_back(elementwise(
        {mask(right), {left}, {right}}, [](const Tensors& x) { return where(x[0], x[1], x[2]); },
        [](const Values& v) { return v[0] != 0 ? v[1] : v[2]; }));
  }
  row.samples.push_back(elementwise(
      {mask({3, 5}), {{5}}}, [](const Tensors& x) { return where(x[0], 2, x[1]); },
      [](const Values& v) { return v[0] != 0 ? 2 : v[1]; }, /*has_number=*/true));
  return row;
}

OpRow masked_fill_row() {
  OpRow row{"masked_fill", Takes::all, Gives::same, {}};
  for (const Shape& shape : {Shape{3, 5}, Shape{5}, Shape{3, 1}, Shape{}}) {
    row.samples.push_back(elementwise(
        {{{3, 5}}, mask(shape)}, [](const Tensors& x) { return masked_fill(x[0], x[1], 1); },
        [](const Values& v) { return v[1] != 0 ? 1 : v[0]; }));
  }
  return row;
}

// clang-format off
}  // namespace

Rows elementwise_rows() {
  using enum Takes;
  using enum Gives;
  return {
      binary("add", all, same, add, [](double a, double b) { return a + b; }),
      binary("sub", numbers, same, sub, [](double a, double b) { return a - b; }),
      binary("mul", all, same, mul, [](double a, double b) { return a * b; }),
      binary("div", all, floating, div, [](double a, double b) { return a / b; }, smallest_positive),
      binary("pow", all, same, pow, [](double a, double b) { return std::pow(a, b); }, smallest_positive),
      division("floor_divide", floor_divide, rounded_down),
      division("remainder", remainder, rest_of),
      division("fmod", fmod, [](double a, double b) { return std::fmod(a, b); }),
      binary("maximum", all, same, maximum, larger),
      binary("minimum", all, same, minimum, smaller),
      unary("neg", numbers, same, neg, [](double x) { return -x; }),
      unary("abs", all, same, abs, [](double x) { return std::fabs(x); }),
      unary("sign", all, same, sign, [](double x) { return x > 0 ? 1.0 : x < 0 ? -1.0 : 0.0; }),
      unary("floor", numbers, same, floor, [](double x) { return std::floor(x); }),
      unary("ceil", numbers, same, ceil, [](double x) { return std::ceil(x); }),
      unary("trunc", numbers, same, trunc, [](double x) { return std::trunc(x); }),
      unary("round", numbers, same, round, [](double x) { return std::nearbyint(x); }),
      square_row(),
      lerp_row(),
      clamp_row(),
      nan_to_num_row(),

      bitwise_not_row(),
      on_bits<bitwise_and>("bitwise_and", [](int64_t a, int64_t b) { return a & b; }),
      on_bits<bitwise_or>("bitwise_or", [](int64_t a, int64_t b) { return a | b; }),
      on_bits<bitwise_xor>("bitwise_xor", [](int64_t a, int64_t b) { return a ^ b; }),
      on_bits<bitwise_left_shift>("bitwise_left_shift", [](int64_t a, int64_t b) { return a << b; }),
      on_bits<bitwise_right_shift>("bitwise_right_shift", [](int64_t a, int64_t b) { return a >> b; }),

      function("exp", exp, [](double x) { return std::exp(x); }),
      function("log", log, [](double x) { return std::log(x); }, smallest_positive),
      function("expm1", expm1, [](double x) { return std::expm1(x); }),
      function("log1p", log1p, [](double x) { return std::log1p(x); }, -0.4),
      function("log2", log2, [](double x) { return std::log2(x); }, smallest_positive),
      of_tensors("atan2", floating, atan2, [](double y, double x) { return std::atan2(y, x); }),
      function("sqrt", sqrt, [](double x) { return std::sqrt(x); }, smallest_positive),
      function("rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, smallest_positive),
      function("reciprocal", reciprocal, [](double x) { return 1 / x; }, smallest_positive),
      function("sin", sin, [](double x) { return std::sin(x); }),
      function("cos", cos, [](double x) { return std::cos(x); }),
      function("tan", tan, [](double x) { return std::tan(x); }, -1.3, 1.3),
      function("asin", asin, [](double x) { return std::asin(x); }, -0.9, 0.9),
      function("acos", acos, [](double x) { return std::acos(x); }, -0.9, 0.9),
      function("atan", atan, [](double x) { return std::atan(x); }),
      function("sinh", sinh, [](double x) { return std::sinh(x); }),
      function("cosh", cosh, [](double x) { return std::cosh(x); }),
      function("asinh", asinh, [](double x) { return std::asinh(x); }),
      function("acosh", acosh, [](double x) { return std::acosh(x); }, 1.1),
      function("atanh", atanh, [](double x) { return std::atanh(x); }, -0.9, 0.9),
      function("exp2", exp2, [](double x) { return std::exp2(x); }),
      function("log10", log10, [](double x) { return std::log10(x); }, smallest_positive),
      function("erfc", erfc, [](double x) { return std::erfc(x); }),
      function("erfinv", erfinv, inverse_erf, -0.9, 0.9),
      function("lgamma", lgamma, [](double x) { return std::lgamma(x); }, 0.1, 4) +
      function("", lgamma, [](double x) { return std::lgamma(x); }, -2.9, -2.1),
      function("logit", [](const Tensor& x) { return logit(x); }, log_odds, 0.1, 0.9) +
      function("", [](const Tensor& x) { return logit(x, 0.2); }, [](double x) { return log_odds(smaller(larger(x, 0.2), 0.8)); }, -0.3, 1.3),
      of_tensors("hypot", floating, hypot, [](double a, double b) { return std::hypot(a, b); }),
      of_tensors("logaddexp", floating, logaddexp, log_of_sum),
      binary("xlogy", all, floating, xlogy, [](double a, double b) { return a == 0 && !std::isnan(b) ? 0 : a * std::log(b); }, smallest_positive),
      binary("copysign", all, floating, copysign, [](double a, double b) { return std::copysign(a, b); }),
      function("erf", erf, [](double x) { return std::erf(x); }),
      function("tanh", tanh, [](double x) { return std::tanh(x); }),
      function("sigmoid", sigmoid, [](double x) { return (1 + std::tanh(x / 2)) / 2; }),
      unary("relu", numbers, same, relu, [](double x) { return larger(x, 0); }),
      function("leaky_relu", [](const Tensor& x) { return leaky_relu(x); }, [](double x) { return x > 0 ? x : x / 100; }) +
      function("", [](const Tensor& x) { return leaky_relu(x, -1.5); }, [](double x) { return x > 0 ? x : -1.5 * x; }),
      unary("relu6", numbers, same, relu6, [](double x) { return smaller(larger(x, 0), 6); }, -3, 9),
      unary("hardtanh", numbers, same, [](const Tensor& x) { return hardtanh(x, 1, 2); }, [](double x) { return smaller(larger(x, 1), 2); }),
      function("elu", [](const Tensor& x) { return elu(x, 0.5); }, [](double x) { return x > 0 ? x : (std::exp(x) - 1) / 2; }),
      function("selu", selu, [](double x) { return x > 0 ? 1.0507009873554805 * x : 1.7580993408473766 * (std::exp(x) - 1); }),
      function("mish", mish, [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }),
      function("hardsigmoid", hardsigmoid, hard_gate, -5, 5),
      function("hardswish", hardswish, [](double x) { return x * hard_gate(x); }, -5, 5),
      function("logsigmoid", logsigmoid, [](double x) { return -log_of_sum(0, -x); }),
      function("silu", silu, [](double x) { return x * (1 + std::tanh(x / 2)) / 2; }),
      function("softplus", [](const Tensor& x) { return softplus(x); }, [](double x) { return x > 20 ? x : std::log1p(std::exp(x)); }) +
      function("", [](const Tensor& x) { return softplus(x, -2, 3); }, [](double x) { return -2 * x > 3 ? x : std::log1p(std::exp(-2 * x)) / -2; }),
      function("gelu", [](const Tensor& x) { return gelu(x); }, [](double x) { return x * std::erfc(-x / M_SQRT2) / 2; }) +
      function("", [](const Tensor& x) { return gelu(x, Approximate::tanh); },
               [](double x) { return x / (1 + std::exp(-std::sqrt(8 / M_PI) * (x + 0.044715 * x * x * x))); }),

      comparison("eq", eq, [](double a, double b) -> double { return a == b; }),
      comparison("ne", ne, [](double a, double b) -> double { return a != b; }),
      comparison("lt", lt, [](double a, double b) -> double { return a < b; }),
      comparison("le", le, [](double a, double b) -> double { return a <= b; }),
      comparison("gt", gt, [](double a, double b) -> double { return a > b; }),
      comparison("ge", ge, [](double a, double b) -> double { return a >= b; }),
      unary("isnan", all, truth, isnan, [](double x) -> double { return std::isnan(x); }),
      unary("isinf", all, truth, isinf, [](double x) -> double { return std::isinf(x); }),
      unary("isfinite", all, truth, isfinite, [](double x) -> double { return std::isfinite(x); }),
      of_tensors("isclose", truth, [](const Tensor& a, const Tensor& b) { return isclose(a, b, 0.25, 0.375); },
                 [](double a, double b) -> double { return a == b || (std::isfinite(b) && std::abs(a - b) <= 0.375 + std::abs(b) / 4); }),
      verdict("allclose", [](const Tensor& a, const Tensor& b) { return allclose(a, b, 0, 1.5); }, true),
      verdict("equal", [](const Tensor& a, const Tensor& b) { return equal(a, b); }, false),
      unary("logical_not", all, truth, logical_not, [](double x) -> double { return x == 0; }),
      of_tensors("logical_and", truth, logical_and, [](double a, double b) -> double { return a != 0 && b != 0; }),
      of_tensors("logical_or", truth, logical_or, [](double a, double b) -> double { return a != 0 || b != 0; }),
      of_tensors("logical_xor", truth, logical_xor, [](double a, double b) -> double { return (a != 0) != (b != 0); }),
      where_row(),
      masked_fill_row(),
      bernoulli_row(),

      // Only the rates that leave nothing to chance; numerics_test.cpp has the rest.
      unary("dropout", floats, same, [](const Tensor& x) { return dropout(x, 1); }, [](double x) { return x * 0; }) +
      unary("", floats, same, [](const Tensor& x) { return dropout(x, 0); }, [](double x) { return x; }),
  };
}
// clang-format on

}  // namespace wick::test
