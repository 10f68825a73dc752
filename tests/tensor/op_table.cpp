#include "tests/tensor/op_table.h"

#include <cmath>
#include <numeric>
#include <utility>

#include <wick/ops.h>

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;
using Rows = std::vector<OpRow>;
using Samples = std::vector<Sample>;

constexpr double smallest_positive = 0.6;  // Rounds to 1 for integers.

Argument mask(const Shape& shape) { return {shape, 0, 1, boolean}; }
Argument indices(const Shape& shape, int size, DType dtype = int64) { return {shape, 0, size - 1.0, dtype}; }

Sample elementwise(std::vector<Argument> arguments, std::function<Tensor(const Tensors&)> run,
                   const std::function<double(const Values&)>& formula, bool has_number = false) {
  return {std::move(arguments), std::move(run), [=](const Arrays& in) { return reference::map(in, formula); },
          has_number};
}

OpRow unary(const char* name, Takes takes, Gives gives, Tensor (*op)(const Tensor&), double (*formula)(double),
            double low = -3) {
  OpRow row{name, takes, gives, {}, /*elementwise=*/true};
  for (const Shape& shape : {Shape{3, 5}, Shape{}, Shape{0, 3}, Shape{2, 3, 4}, Shape{301}}) {
    row.samples.push_back(elementwise(
        {{shape, low}}, [=](const Tensors& x) { return op(x[0]); }, [=](const Values& v) { return formula(v[0]); }));
  }
  return row;
}

/// A unary op whose integers give float32.
OpRow function(const char* name, Tensor (*op)(const Tensor&), double (*formula)(double), double low = -3) {
  return unary(name, Takes::all, Gives::floating, op, formula, low);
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

OpRow logic(const char* name, Tensor (*op)(const Tensor&, const Tensor&), double (*formula)(double, double)) {
  OpRow row{name, Takes::all, Gives::truth, {}, /*elementwise=*/true};
  for (const auto& [left, right] : broadcast_pairs()) {
    row.samples.push_back(elementwise(
        {{left}, {right}}, [=](const Tensors& x) { return op(x[0], x[1]); },
        [=](const Values& v) { return formula(v[0], v[1]); }));
  }
  return row;
}

double larger(double a, double b) { return std::isnan(a) || std::isnan(b) ? NAN : std::fmax(a, b); }
double smaller(double a, double b) { return -larger(-a, -b); }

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

OpRow operator+(OpRow row, const OpRow& variant) {
  row.samples.insert(row.samples.end(), variant.samples.begin(), variant.samples.end());
  return row;
}

// clang-format off
Rows elementwise_rows() {
  using enum Takes;
  using enum Gives;
  return {
      binary("add", all, same, add, [](double a, double b) { return a + b; }),
      binary("sub", numbers, same, sub, [](double a, double b) { return a - b; }),
      binary("mul", all, same, mul, [](double a, double b) { return a * b; }),
      binary("div", all, floating, div, [](double a, double b) { return a / b; }, smallest_positive),
      binary("pow", all, same, pow, [](double a, double b) { return std::pow(a, b); }, smallest_positive),
      binary("maximum", all, same, maximum, larger),
      binary("minimum", all, same, minimum, smaller),
      unary("neg", numbers, same, neg, [](double x) { return -x; }),
      unary("abs", all, same, abs, [](double x) { return std::fabs(x); }),
      unary("sign", all, same, sign, [](double x) { return x > 0 ? 1.0 : x < 0 ? -1.0 : 0.0; }),
      square_row(),
      clamp_row(),

      function("exp", exp, [](double x) { return std::exp(x); }),
      function("log", log, [](double x) { return std::log(x); }, smallest_positive),
      function("sqrt", sqrt, [](double x) { return std::sqrt(x); }, smallest_positive),
      function("rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, smallest_positive),
      function("reciprocal", reciprocal, [](double x) { return 1 / x; }, smallest_positive),
      function("sin", sin, [](double x) { return std::sin(x); }),
      function("cos", cos, [](double x) { return std::cos(x); }),
      function("erf", erf, [](double x) { return std::erf(x); }),
      function("tanh", tanh, [](double x) { return std::tanh(x); }),
      function("sigmoid", sigmoid, [](double x) { return (1 + std::tanh(x / 2)) / 2; }),
      unary("relu", numbers, same, relu, [](double x) { return larger(x, 0); }),
      function("leaky_relu", [](const Tensor& x) { return leaky_relu(x); }, [](double x) { return x > 0 ? x : x / 100; }) +
      function("", [](const Tensor& x) { return leaky_relu(x, -1.5); }, [](double x) { return x > 0 ? x : -1.5 * x; }),
      function("silu", silu, [](double x) { return x * (1 + std::tanh(x / 2)) / 2; }),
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
      unary("logical_not", all, truth, logical_not, [](double x) -> double { return x == 0; }),
      logic("logical_and", logical_and, [](double a, double b) -> double { return a != 0 && b != 0; }),
      logic("logical_or", logical_or, [](double a, double b) -> double { return a != 0 || b != 0; }),
      where_row(),
      masked_fill_row(),

      // Only the rates that leave nothing to chance; numerics_test.cpp has the rest.
      unary("dropout", floats, same, [](const Tensor& x) { return dropout(x, 1); }, [](double x) { return x * 0; }) +
      unary("", floats, same, [](const Tensor& x) { return dropout(x, 0); }, [](double x) { return x; }),
  };
}
// clang-format on

using Reducer = Tensor (*)(const Tensor&, const Dims&, bool);

/// `of_nothing` says whether the op has a result for no elements.
OpRow reduction(const char* name, Takes takes, Gives gives, Reducer op, double (*fold)(const Values&),
                bool of_nothing) {
  OpRow row{name, takes, gives, {}};
  const auto add_sample = [&](const Shape& shape, const Dims& dims, bool keepdim = false) {
    row.samples.push_back({{{shape}},
                           [=](const Tensors& x) { return op(x[0], dims, keepdim); },
                           [=](const Arrays& in) { return reference::reduce(in[0], dims, keepdim, fold); }});
  };
  for (const Dims& dims : {Dims{}, Dims{0}, Dims{1}, Dims{-1}, Dims{0, 2}, Dims{2, 1}}) add_sample({3, 4, 5}, dims);
  add_sample({3, 4, 5}, {}, true);
  add_sample({3, 4, 5}, {0, -1}, true);
  add_sample({2, 2, 2, 2, 2, 2, 2, 2}, {1, 3, 4, 7});
  add_sample({2, 531}, 1);
  add_sample({531, 2}, 0);
  add_sample({0, 3}, 1);
  if (of_nothing) add_sample({0, 3}, 0);
  return row;
}

/// Adds the calls that reduce one element, whose variance would have no gradient.
OpRow simple_reduction(const char* name, Takes takes, Gives gives, Reducer op, double (*fold)(const Values&),
                       bool of_nothing) {
  OpRow row = reduction(name, takes, gives, op, fold, of_nothing);
  for (const Shape& shape : {Shape{}, Shape{1, 4}}) {
    row.samples.push_back({{{shape}},
                           [=](const Tensors& x) { return op(x[0], 0, false); },
                           [=](const Arrays& in) { return reference::reduce(in[0], 0, false, fold); }});
  }
  return row;
}

OpRow along_lines(const char* name, Takes takes, Gives gives, Tensor (*op)(const Tensor&, int64_t),
                  Values (*change)(Values)) {
  OpRow row{name, takes, gives, {}};
  const std::pair<Shape, int> calls[] = {{{3, 4, 5}, 0}, {{3, 4, 5}, 1}, {{3, 4, 5}, -1}, {{2, 531}, 1}, {{131, 2}, 0},
                                         {{4, 1}, 1},    {{}, 0},        {{0, 3}, 0},     {{0, 3}, 1}};
  for (const auto& [shape, dim] : calls) {
    row.samples.push_back({{{shape}},
                           [=, dim = dim](const Tensors& x) { return op(x[0], dim); },
                           [=, dim = dim](const Arrays& in) { return reference::along(in[0], dim, change); }});
  }
  return row;
}

double largest(const Values& v) { return v[reference::extreme(v, 1)]; }
double smallest(const Values& v) { return v[reference::extreme(v, -1)]; }
double count_nonzero(const Values& v) {
  return std::accumulate(v.begin(), v.end(), 0.0, [](double count, double x) { return count + (x != 0); });
}

Values running_sums(Values v) {
  std::partial_sum(v.begin(), v.end(), v.begin());
  return v;
}

Values probabilities(Values v) {
  v = reference::log_softmax(std::move(v));
  for (double& x : v) x = std::exp(x);
  return v;
}

// clang-format off
Rows reduction_rows() {
  using enum Gives;
  using reference::extreme, reference::variance;
  constexpr Takes every = Takes::all, floats = Takes::floats;
  return {
      simple_reduction("sum", every, total, sum, reference::sum, true),
      simple_reduction("mean", floats, same, mean, reference::mean, true),
      simple_reduction("amax", every, same, amax, largest, false),
      simple_reduction("amin", every, same, amin, smallest, false),
      simple_reduction("reduce_sum", every, total, reduce_sum, reference::sum, true),
      simple_reduction("reduce_mean", floats, same, reduce_mean, reference::mean, true),
      simple_reduction("reduce_max", every, same, reduce_max, largest, false),
      simple_reduction("reduce_min", every, same, reduce_min, smallest, false),
      simple_reduction("argmax", every, position, argmax, [](const Values& v) -> double { return extreme(v, 1); }, false),
      simple_reduction("argmin", every, position, argmin, [](const Values& v) -> double { return extreme(v, -1); }, false),
      simple_reduction("any", every, flag, any, [](const Values& v) -> double { return count_nonzero(v) > 0; }, true),
      simple_reduction("all", every, flag, all, [](const Values& v) -> double { return count_nonzero(v) == v.size(); }, true),
      reduction("var", floats, same, [](const Tensor& x, const Dims& dims, bool keep) { return var(x, dims, 1, keep); },
                [](const Values& v) { return variance(v, 1); }, true) +
      reduction("", floats, same, [](const Tensor& x, const Dims& dims, bool keep) { return var(x, dims, 0, keep); },
                [](const Values& v) { return variance(v, 0); }, true),
      reduction("stddev", floats, same, [](const Tensor& x, const Dims& dims, bool keep) { return stddev(x, dims, 1, keep); },
                [](const Values& v) { return std::sqrt(variance(v, 1)); }, true),
      along_lines("cumsum", every, total, cumsum, running_sums),
      along_lines("softmax", floats, same, softmax, probabilities),
      along_lines("log_softmax", floats, same, log_softmax, reference::log_softmax),
  };
}
// clang-format on

OpRow matmul_row() {
  OpRow row{"matmul", Takes::numbers, Gives::same, {}};
  const std::pair<Shape, Shape> pairs[] = {
      {{3, 4}, {4, 5}},       {{4}, {4}},       {{4}, {4, 3}},       {{3, 4}, {4}},       {{3, 1}, {1, 4}},
      {{2, 3, 4}, {2, 4, 2}}, {{2, 3, 4}, {4}}, {{4}, {2, 4, 3}},    {{2, 3, 4}, {4, 5}}, {{3, 4}, {2, 4, 5}},
      {{0, 4}, {4, 3}},       {{3, 0}, {0, 2}}, {{0, 2, 3}, {3, 2}}, {{17, 35}, {35, 9}}, {{2, 1, 2, 3}, {3, 3, 2}}};
  for (const auto& [left, right] : pairs) {
    row.samples.push_back({{{left}, {right}},
                           [](const Tensors& x) { return matmul(x[0], x[1]); },
                           [](const Arrays& in) { return reference::matmul(in[0], in[1]); }});
  }
  return row;
}

OpRow linear_row() {
  OpRow row{"linear", Takes::numbers, Gives::same, {}};
  const auto run = [](const Tensors& x) { return linear(x[0], x[1], x.size() > 2 ? x[2] : Tensor()); };
  const auto expected = [](const Arrays& in) {
    const Array product = reference::matmul(in[0], reference::transpose(in[1]));
    return in.size() > 2 ? reference::map({product, in[2]}, reference::sum) : product;
  };
  for (const Shape& shape : {Shape{3, 4}, Shape{4}, Shape{2, 3, 4}, Shape{0, 4}, Shape{3, 0}, Shape{19, 33}}) {
    const Argument weight{{5, shape.back()}};
    row.samples.push_back({{{shape}, weight}, run, expected});
    row.samples.push_back({{{shape}, weight, {{5}}}, run, expected});
  }
  return row;
}

Sample cat_sample(std::vector<Argument> arguments, int dim) {
  return {std::move(arguments), [=](const Tensors& x) { return cat(x, dim); },
          [=](const Arrays& in) { return reference::cat(in, dim); }};
}

Sample stack_sample(const Shape& shape, int dim) {
  return {{{shape}, {shape}, {shape}},
          [=](const Tensors& x) { return stack(x, dim); },
          [=](const Arrays& in) { return reference::stack(in, dim); }};
}

Sample index_select_sample(const Shape& shape, int dim, const Argument& index) {
  return {{{shape}, index},
          [=](const Tensors& x) { return index_select(x[0], dim, x[1]); },
          [=](const Arrays& in) { return reference::index_select(in[0], dim, in[1]); }};
}

Sample gather_sample(const Shape& shape, int dim, const Argument& index) {
  return {{{shape}, index},
          [=](const Tensors& x) { return gather(x[0], dim, x[1]); },
          [=](const Arrays& in) { return reference::gather(in[0], dim, in[1]); }};
}

/// `affine` counts the further arguments: none, the weight, or the weight and the bias.
Sample layer_norm_sample(const Shape& shape, const Shape& normalized, int affine, double eps = 1e-5) {
  std::vector<Argument> arguments(1 + affine, {normalized});
  arguments[0] = {shape};
  return {arguments,
          [=](Tensors x) {
            x.resize(3);
            return layer_norm(x[0], normalized, x[1], x[2], eps);
          },
          [=](Arrays in) {
            in[0] = reference::normalize(in[0], normalized.size(), eps);
            return reference::map(
                in, [=](const Values& v) { return v[0] * (affine > 0 ? v[1] : 1) + (affine > 1 ? v[2] : 0); });
          }};
}

Array reduce_loss(const Array& losses, Reduction reduction, double divisor) {
  if (reduction == Reduction::none) return losses;
  return {{}, {reference::sum(losses.values) / (reduction == Reduction::mean ? divisor : 1)}};
}

Sample cross_entropy_sample(const Shape& shape, Reduction reduction, bool weighted, int64_t ignore_index = -100,
                            DType label_dtype = int64) {
  const int dim = shape.size() == 1 ? 0 : 1;
  const auto classes = static_cast<int>(shape[dim]);
  Shape label_shape = shape;
  label_shape.erase(dim);
  std::vector<Argument> arguments{{shape}, indices(label_shape, classes, label_dtype)};
  if (weighted) arguments.push_back({.shape = {classes}, .low = smallest_positive, .differentiable = false});
  const auto expected = [=](const Arrays& in) {
    const Array logs = reference::along(in[0], dim, reference::log_softmax);
    double total_weight = 0;
    const Array losses = reference::generate(label_shape, [&](Shape position) {
      const auto label = static_cast<int64_t>(in[1].at(position));
      if (label == ignore_index) return 0.0;
      const double weight = weighted ? in[2].values[label] : 1;
      total_weight += weight;
      position.insert(dim, label);
      return -weight * logs.at(position);
    });
    return reduce_loss(losses, reduction, total_weight);
  };
  return {arguments,
          [=](Tensors x) {
            x.resize(3);
            return cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = ignore_index, .reduction = reduction});
          },
          expected};
}

Sample mse_loss_sample(const Shape& shape, Reduction reduction) {
  return {{{shape}, {shape}},
          [=](const Tensors& x) { return mse_loss(x[0], x[1], reduction); },
          [=](const Arrays& in) {
            const Array losses = reference::map(in, [](const Values& v) { return (v[0] - v[1]) * (v[0] - v[1]); });
            return reduce_loss(losses, reduction, static_cast<double>(losses.values.size()));
          }};
}

Rows structured_rows() {
  Samples cross_entropies, mse_losses;
  for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
    for (const Shape& shape : {Shape{6, 4}, Shape{5}, Shape{2, 3, 2, 2}, Shape{0, 4}, Shape{3, 131}, Shape{70, 3}}) {
      cross_entropies.push_back(cross_entropy_sample(shape, reduction, false));
    }
    cross_entropies.push_back(cross_entropy_sample({9, 3}, reduction, true));
    cross_entropies.push_back(cross_entropy_sample({9, 3}, reduction, false, 1, int32));
    cross_entropies.push_back(cross_entropy_sample({3, 3, 4}, reduction, true, 1));
    for (const Shape& shape : {Shape{3, 5}, Shape{}, Shape{0}}) mse_losses.push_back(mse_loss_sample(shape, reduction));
  }
  return {
      matmul_row(),
      linear_row(),
      {"cat",
       Takes::all,
       Gives::same,
       {cat_sample({{{2, 3}}, {{4, 3}}}, 0), cat_sample({{{2, 3}}, {{2, 1}}, {{2, 4}}}, -1), cat_sample({{{5}}}, 0),
        cat_sample({{{2, 1, 3}}, {{2, 0, 3}}, {{2, 2, 3}}}, 1), cat_sample({{{0, 2}}, {{0, 3}}}, 1)}},
      {"stack",
       Takes::all,
       Gives::same,
       {stack_sample({2, 4}, 0), stack_sample({2, 4}, 1), stack_sample({2, 4}, -1), stack_sample({}, 0),
        stack_sample({0}, 1)}},
      {"index_select",
       Takes::all,
       Gives::same,
       {index_select_sample({4, 8}, 0, indices({7}, 4)), index_select_sample({2, 5, 3}, 1, indices({3}, 5, int32)),
        index_select_sample({3, 4}, -1, indices({9}, 4)), index_select_sample({3, 4}, 0, indices({}, 3)),
        index_select_sample({3, 4}, 0, indices({0}, 3)), index_select_sample({3, 0}, 0, indices({2}, 3))}},
      {"gather",
       Takes::all,
       Gives::same,
       {gather_sample({3, 4}, 1, indices({3, 6}, 4)), gather_sample({3, 4}, 0, indices({5, 2}, 3, int32)),
        gather_sample({2, 3, 4}, -2, indices({1, 5, 4}, 3)), gather_sample({3, 4}, 1, indices({3, 0}, 4))}},
      {"layer_norm",
       Takes::floats,
       Gives::same,
       {layer_norm_sample({3, 7}, {7}, 0), layer_norm_sample({3, 7}, {7}, 1), layer_norm_sample({3, 7}, {7}, 2, 0.5),
        layer_norm_sample({2, 3, 4}, {3, 4}, 2), layer_norm_sample({131}, {131}, 2),
        layer_norm_sample({0, 4}, {4}, 2)}},
      {"cross_entropy", Takes::floats, Gives::same, cross_entropies},
      {"mse_loss", Takes::floats, Gives::same, mse_losses},
  };
}

}  // namespace

const std::vector<OpRow>& op_table() {
  static const Rows table = [] {
    Rows rows;
    for (const Rows& family : {elementwise_rows(), reduction_rows(), structured_rows()}) {
      rows.insert(rows.end(), family.begin(), family.end());
    }
    return rows;
  }();
  return table;
}

}  // namespace wick::test
