// Kernels that work element by element: formulas, copies, creation, indexing and optimizer steps.

#include "kernels/ops.h"
#include "kernels/philox.h"
#include "tests/cpu/arrays.h"

namespace wick::test {
namespace {

namespace k = kernels;
using detail::Input;

WICK_ON_EACH_INSTRUCTION_SET(Elementwise);

struct Formula {
  k::MapOp op;
  k::Traits traits;
  double (*reference)(double, double);
  /// For formulas that subtract numbers near 1, whose error is absolute.
  bool cancels;
};

template <class Op>
Formula formula(double (*reference)(double, double), bool cancels = false) {
  return {k::map_op<Op>, Op::traits, reference, cancels};
}

/// What follows the first two operands of a longer formula.
constexpr double third = 2, fourth = 3;

double rounded_down(double a, double b) {
  if (b == 0 || std::isunordered(a, b)) return a / b;
  if (std::isinf(a)) return NAN;
  return std::isinf(b) ? -(a != 0 && (a < 0) != (b < 0))
                       : static_cast<double>(std::floor(static_cast<long double>(a) / b));
}

double rest_of(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// By Newton's method, which rises to the root from below.
double inverse_erf(double x, double /*unused*/) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * INFINITY : NAN;
  long double root = 0;
  for (int step = 0; step < 24; ++step) root -= (std::erf(root) - x) * std::exp(root * root) / M_2_SQRTPIl;
  return static_cast<double>(root);
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double normal_cdf(double x) { return 0.5 * std::erfc(-x / std::sqrt(2)); }
double gate(double x) { return std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); }

std::vector<Formula> formulas() {
  using D = double;
  return {
      formula<k::Add>([](D a, D b) { return a + b; }),
      formula<k::Sub>([](D a, D b) { return a - b; }),
      formula<k::Mul>([](D a, D b) { return a * b; }),
      formula<k::Div>([](D a, D b) { return a / b; }),
      formula<k::Neg>([](D x, D) { return -x; }),
      formula<k::Maximum>([](D a, D b) { return std::isunordered(a, b) ? NAN : std::fmax(a, b); }),
      formula<k::Minimum>([](D a, D b) { return std::isunordered(a, b) ? NAN : std::fmin(a, b); }),
      formula<k::Eq>([](D a, D b) -> D { return a == b; }),
      formula<k::Ne>([](D a, D b) -> D { return a != b; }),
      formula<k::Lt>([](D a, D b) -> D { return a < b; }),
      formula<k::Le>([](D a, D b) -> D { return a <= b; }),
      formula<k::Abs>([](D x, D) { return std::abs(x); }),
      formula<k::Sign>([](D x, D) -> D { return (x > 0) - (x < 0); }),
      formula<k::Pow>([](D a, D b) { return std::pow(a, b); }),
      formula<k::Exp>([](D x, D) { return std::exp(x); }),
      formula<k::Log>([](D x, D) { return std::log(x); }),
      formula<k::Sqrt>([](D x, D) { return std::sqrt(x); }),
      formula<k::Rsqrt>([](D x, D) { return 1 / std::sqrt(x); }),
      formula<k::Sin>([](D x, D) { return std::sin(x); }),
      formula<k::Cos>([](D x, D) { return std::cos(x); }),
      formula<k::Erf>([](D x, D) { return std::erf(x); }),
      formula<k::Relu>([](D x, D) { return x < 0 ? 0 : x; }),
      formula<k::LeakyRelu>([](D x, D slope) { return x > 0 ? x : x * slope; }),
      formula<k::Tanh>([](D x, D) { return std::tanh(x); }),
      formula<k::Sigmoid>([](D x, D) { return logistic(x); }, true),
      formula<k::Silu>([](D x, D) { return x * logistic(x); }, true),
      formula<k::Gelu>([](D x, D) { return x * normal_cdf(x); }, true),
      formula<k::GeluTanh>([](D x, D) { return 0.5 * x * (1 + gate(x)); }, true),
      formula<k::FloorDivide>(rounded_down),
      formula<k::Remainder>(rest_of),
      formula<k::Atan2>([](D y, D x) { return std::atan2(y, x); }),
      formula<k::Square>([](D x, D) { return x * x; }),
      formula<k::Cube>([](D x, D) { return x * x * x; }),
      formula<k::Reciprocal>([](D x, D) { return 1 / x; }),
      formula<k::Floor>([](D x, D) { return std::floor(x); }),
      formula<k::Ceil>([](D x, D) { return std::ceil(x); }),
      formula<k::Trunc>([](D x, D) { return std::trunc(x); }),
      formula<k::Round>([](D x, D) { return std::nearbyint(x); }),
      formula<k::Expm1>([](D x, D) { return std::expm1(x); }),
      formula<k::Log1p>([](D x, D) { return std::log1p(x); }),
      formula<k::Log2>([](D x, D) { return std::log2(x); }),
      formula<k::Tan>([](D x, D) { return std::tan(x); }),
      formula<k::Asin>([](D x, D) { return std::asin(x); }),
      formula<k::Acos>([](D x, D) { return std::acos(x); }),
      formula<k::Atan>([](D x, D) { return std::atan(x); }),
      formula<k::Sinh>([](D x, D) { return std::sinh(x); }),
      formula<k::Cosh>([](D x, D) { return std::cosh(x); }),
      formula<k::Asinh>([](D x, D) { return std::asinh(x); }),
      formula<k::Acosh>([](D x, D) { return std::acosh(x); }),
      formula<k::Atanh>([](D x, D) { return std::atanh(x); }),
      formula<k::Exp2>([](D x, D) { return std::exp2(x); }),
      formula<k::Log10>([](D x, D) { return std::log10(x); }),
      formula<k::Erfc>([](D x, D) { return std::erfc(x); }),
      formula<k::Lgamma>([](D x, D) { return std::lgamma(x); }),
      formula<k::Erfinv>(inverse_erf),
      formula<k::Fmod>([](D a, D b) { return std::fmod(a, b); }),
      formula<k::Copysign>([](D a, D b) { return std::copysign(a, b); }),
      formula<k::Hypot>([](D a, D b) { return std::hypot(a, b); }),
      formula<k::BitAnd>([](D a, D b) -> D { return std::lround(a) & std::lround(b); }),
      formula<k::BitOr>([](D a, D b) -> D { return std::lround(a) | std::lround(b); }),
      formula<k::BitXor>([](D a, D b) -> D { return std::lround(a) ^ std::lround(b); }),
      formula<k::ShiftLeft>([](D a, D b) -> D { return std::lround(a) << std::lround(b); }),
      formula<k::ShiftRight>([](D a, D b) -> D { return std::lround(a) >> std::lround(b); }),
      formula<k::IsInf>([](D x, D) -> D { return std::isinf(x); }),
      formula<k::IsFinite>([](D x, D) -> D { return std::isfinite(x); }),
      formula<k::Clamp>(
          [](D x, D low) { return std::isunordered(x, low) ? NAN : std::fmin(std::fmax(x, low), third); }),
      formula<k::Lerp>([](D a, D b) { return a + third * (b - a); }, true),
      formula<k::LeakyReluGrad>([](D g, D x) { return x > 0 ? g : g * third; }),
      formula<k::Softplus>([](D x, D beta) { return x * beta > third ? x : std::log1p(std::exp(x * beta)) / beta; },
                           true),
      formula<k::SoftplusGrad>([](D g, D x) { return x * third > fourth ? g : g * logistic(x * third); }, true),
      formula<k::AddProduct>([](D x, D a) { return x + fourth * a * third; }, true),
      formula<k::AddQuotient>([](D x, D a) { return x + fourth * a / third; }, true),
      formula<k::ScaleAbout>([](D x, D centre) { return (x - centre) * third + fourth; }, true),
      formula<k::IsClose>([](D a, D b) -> D { return std::abs(a - b) <= fourth + third * std::abs(b); }, true),
      formula<k::Grad<k::Relu>>([](D g, D y) { return y <= 0 ? 0 : g; }),
      formula<k::Grad<k::Tanh>>([](D g, D y) { return g * (1 - y * y); }, true),
      formula<k::Grad<k::Sigmoid>>([](D g, D y) { return g * y * (1 - y); }, true),
      formula<k::Grad<k::Silu>>([](D g, D x) { return g * logistic(x) * (1 + x * logistic(-x)); }, true),
      formula<k::Grad<k::Gelu>>(
          [](D g, D x) { return g * (normal_cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * M_PI)); }, true),
      formula<k::Grad<k::GeluTanh>>(
          [](D g, D x) {
            const D t = gate(x);
            return g / 2 * (1 + t + x * (1 - t * t) * std::sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x));
          },
          true),
  };
}

void check_formula(const Formula& f, const Input& a, const Input& b, Layout layout = Layout::contiguous) {
  const View& view = a.view ? a.view : b.view;
  SCOPED_TRACE(testing::Message() << f.traits.name << " (op " << static_cast<int>(f.op) << ")");
  const auto read = [&](const Input& in) {
    return in.view ? values_of(in.view) : Values(view.numel(), in.scalar.as<double>());
  };
  Values expected = read(a);
  const Values second = read(b);
  const bool divides =
      f.op == k::map_op<k::FloorDivide> || f.op == k::map_op<k::Remainder> || f.op == k::map_op<k::Fmod>;
  for (size_t i = 0; i < expected.size(); ++i) {
    const bool is_undefined = divides && second[i] == 0 && !is_floating_point(view.dtype);
    expected[i] = is_undefined ? 0 : f.reference(expected[i], second[i]);
  }
  const Input inputs[] = {a, b, {.scalar = third}, {.scalar = fourth}};
  const auto op = [&](const View& out) { cpu_backend().map(f.op, out, std::span(inputs, f.traits.arity)); };
  const Array out = result_of(view.shape, f.traits.gives_boolean ? boolean : view.dtype, op, layout);
  const double absolute = f.cancels ? 64 * epsilon(view.dtype == float64 ? float64 : float32) : 0;
  EXPECT_TRUE(agrees(out, expected, element_size(view.dtype) == 2 ? 1 : 4, absolute));
}

TEST(Comparer, RefusesWhatIsWrong) {
  const Array values({3}, float32, {1, NAN, INFINITY});
  EXPECT_TRUE(agrees(values, {1, NAN, INFINITY}));
  EXPECT_FALSE(agrees(values, {1.001, NAN, INFINITY}, 4));
  EXPECT_FALSE(agrees(values, {1, 0, INFINITY}, 4));
  EXPECT_FALSE(agrees(values, {INFINITY, NAN, INFINITY}, 4));
  static_cast<float*>(values.data)[3] = 0;
  EXPECT_FALSE(agrees(values, {1, NAN, INFINITY}));
}

TEST_P(Elementwise, EveryFormulaInEveryDType) {
  ASSERT_EQ(formulas().size(), k::MapOps::size);
  for (const Formula& f : formulas()) {
    for (const DType dtype : number_dtypes) {
      if (f.traits.dtypes == (is_floating_point(dtype) ? k::Domain::integers : k::Domain::floats)) continue;
      for (const int length : {1, 1091}) {
        check_formula(f, {Array::sample({length}, dtype, Layout::contiguous, 1)},
                      {Array::sample({length}, dtype, Layout::contiguous, 2)});
      }
    }
  }
}

TEST_P(Elementwise, SpecialValuesAreAsInTheCLibrary) {
  const Values special{0,  -0.0, 1,   -1,   2,    -3,   0.5,  1e-42, -1e-42,   1e-20,     1e-5,
                       20, -20,  100, -200, 1e10, 3e38, -1e8, NAN,   INFINITY, -INFINITY, 88.5};
  const int count = static_cast<int>(special.size());
  for (const DType dtype : {float32, float64}) {
    const Array values({count}, dtype, special);
    View rows = values, columns = values;
    rows.shape = columns.shape = {count, count};
    rows.strides = {1, 0};
    columns.strides = {0, 1};
    for (const Formula& f : formulas()) {
      if (!f.cancels && f.traits.dtypes != k::Domain::integers) check_formula(f, {rows}, {columns});
    }
  }
}

TEST_P(Elementwise, ActivationsKeepNaNAndSaturate) {
  for (const Formula& f : formulas()) {
    if (f.cancels && f.traits.arity == 1) check_formula(f, {Array({5}, float32, {NAN, 1e4, -1e4, 0, -100})}, {});
  }
}

TEST_P(Elementwise, IntegersWrapAndRaiseNoSignal) {
  const Array a({4}, int32, {INT32_MIN, INT32_MAX, 0, -1}), b({4}, int32, {-1, 2, -1, INT32_MIN}), out({4}, int32);
  const Input inputs[] = {{a}, {b}};
  cpu_backend().map(k::map_op<k::Mul>, out, inputs);
  EXPECT_TRUE(agrees(out, {INT32_MIN, -2, 0, INT32_MIN}));
  cpu_backend().map(k::map_op<k::Pow>, out, inputs);
  EXPECT_TRUE(agrees(out, {0, 1, 0, 1}));
  cpu_backend().map(k::map_op<k::FloorDivide>, out, inputs);
  EXPECT_TRUE(agrees(out, {INT32_MIN, INT32_MAX / 2, 0, 0}));
  cpu_backend().map(k::map_op<k::Abs>, out, std::span(inputs, 1));
  EXPECT_TRUE(agrees(out, {INT32_MIN, INT32_MAX, 0, 1}));
}

TEST_P(Elementwise, FormulasTakeAnyLayoutBroadcastOrScalar) {
  const Formula sub = formulas()[1];
  for (const Shape& shape : {Shape{}, Shape{3, 5, 7}, Shape{2, 1100}, Shape{70, 45}, Shape{700, 2}}) {
    for (const DType dtype : {uint8, float16, float64}) {
      for (const Layout layout : all_layouts) {
        const Array a = Array::sample(shape, dtype, layout), b = Array::sample(shape, dtype, Layout::contiguous, 2);
        for (const Layout out : all_layouts) check_formula(sub, {a}, {b}, out);
        check_formula(sub, {a}, {.scalar = 2});
        check_formula(sub, {.scalar = 2}, {a});
        for (int dim = 0; dim < shape.size(); ++dim) {
          View repeated = b;
          repeated.strides[dim] = 0;
          check_formula(sub, {a}, {repeated});
        }
      }
    }
  }
}

TEST_P(Elementwise, LargeFormulasAreSharedOutAndMayWriteInPlace) {
  const Formula div = formulas()[3];
  const Array b = Array::sample({130, 201}, float32, Layout::contiguous, 2);
  for (const Layout layout : all_layouts) {
    const Array a = Array::sample(b.shape, float32, layout);
    check_formula(div, {a}, {b});
    const Input inputs[] = {{a}, {b}};
    const Array apart(b.shape, float32);
    cpu_backend().map(div.op, apart, inputs);
    cpu_backend().map(div.op, a, inputs);
    EXPECT_TRUE(agrees(a, values_of(apart)));
  }
}

TEST_P(Elementwise, CopiesBetweenAllDTypes) {
  Values values = noise(1100, -300, 300);
  values.insert(values.begin(), {0, 0.5, NAN, INFINITY, -INFINITY, 1e30, -1e30, 65520, 1e-7, 2049, 257});
  for (const DType from : all_dtypes) {
    const Array in({values.size()}, from, values);
    for (const DType to : all_dtypes) {
      Values expected = values_of(in);
      // Between integers a cast wraps, whereas the comparer's cast from double saturates.
      if (from == int64 && to == int32) {
        for (size_t i = 0; i < values.size(); ++i)
          expected[i] = static_cast<int32_t>(static_cast<int64_t*>(in.data)[i]);
      }
      EXPECT_TRUE(agrees(result_of(in.shape, to, [&](const View& out) { cpu_backend().copy(out, in); }), expected))
          << "from " << from;
    }
  }
}

TEST_P(Elementwise, CopiesAndFillsAnyLayout) {
  const auto check = [](const Shape& shape, DType from, DType to) {
    for (const Layout layout : all_layouts) {
      const Array in = Array::sample(shape, from, layout);
      for (const Layout out_layout : {Layout::contiguous, Layout::spaced}) {
        const auto copy = [&](const View& out) { cpu_backend().copy(out, in); };
        EXPECT_TRUE(agrees(result_of(shape, to, copy, out_layout), values_of(in)));
      }
      const auto fill = [](const View& out) { cpu_backend().fill(out, 7.5); };
      EXPECT_TRUE(agrees(result_of(shape, to, fill, layout), Values(in.numel(), 7.5)));
    }
  };
  for (const Shape& shape : {Shape{}, Shape{67, 83}, Shape{3, 4, 5, 6}, Shape{500, 3}}) {
    for (const DType dtype : {uint8, bfloat16, float32, int64}) check(shape, dtype, dtype);
    check(shape, uint8, float32);
  }
  check({263, 257}, float32, float32);
}

TEST_P(Elementwise, WhereChoosesAmongViewsAndScalars) {
  for (const DType dtype : {boolean, float16, int32, float64}) {
    for (const Layout layout : all_layouts) {
      const Array condition = Array::sample({37, 61}, boolean, layout, 3), a = Array::sample({37, 61}, dtype);
      Values expected = values_of(a);
      const Values holds = values_of(condition);
      for (size_t i = 0; i < holds.size(); ++i) expected[i] = holds[i] != 0 ? expected[i] : 1;
      const auto choose = [&](const View& out) { cpu_backend().where(out, condition, {a}, {.scalar = 1}); };
      EXPECT_TRUE(agrees(result_of(a.shape, dtype, choose), expected));
      const auto cast = [&](const View& out) { cpu_backend().where(out, condition, {.scalar = 1}, {.scalar = 0}); };
      EXPECT_TRUE(agrees(result_of(a.shape, dtype, cast), holds));
    }
  }
}

TEST_P(Elementwise, ArangeDoesNotDrift) {
  Values whole(40000), fractions(40000);
  for (int i = 0; i < 40000; ++i) {
    whole[i] = 5 - 3 * i;
    fractions[i] = 1 + 0.1 * i;
  }
  EXPECT_TRUE(agrees(result_of({40000}, int32, [](const View& out) { cpu_backend().arange(out, 5, -3); }), whole));
  EXPECT_TRUE(agrees(result_of({40000}, float32, [](auto& out) { cpu_backend().arange(out, 1, 0.1); }), fractions));
}

/// Element `i` of a draw, one Philox block at a time.
double drawn(const k::Draw& draw, DType dtype, int64_t i) {
  if (draw.distribution == k::Distribution::permutation) {
    return static_cast<double>(k::permuted(i, draw.count, k::philox(draw.seed, draw.serial, 0)));
  }
  const bool wide = element_size(dtype) == 8;
  const int lane = static_cast<int>(i % (wide ? 2 : 4));
  const k::RandomWords words = k::philox(draw.seed, draw.serial, i / (wide ? 2 : 4));
  if (dtype == int64) return static_cast<double>(k::random_integer(words.wide(lane), draw.low, draw.count));
  const auto unit = [&](int at, int bits) {
    return std::ldexp(wide ? words.wide(at) >> 11 : words.word[at] >> (32 - bits), wide ? -53 : -bits);
  };
  if (draw.distribution == k::Distribution::uniform) {
    const double value = unit(lane, 24);
    if (value == 0) return 0;
    const double spacing = std::ldexp(epsilon(dtype), std::ilogb(value));
    return std::floor(value / spacing) * spacing;
  }
  if (draw.distribution == k::Distribution::bernoulli) return unit(lane, 24) < draw.probability ? draw.value : 0;
  const double turn = 2 * M_PI * (unit(lane | 1, 24) - 0.5);
  return std::sqrt(-2 * std::log(1 - unit(lane & 2, 24))) * (lane % 2 == 0 ? std::cos(turn) : std::sin(turn));
}

TEST_P(Elementwise, RandomValuesFollowFromTheirPositions) {
  static constexpr int count = 9003;
  const auto check = [](k::Distribution distribution, DType dtype, double ulps = 0, double absolute = 0) {
    const k::Draw draw{distribution, 0x123456789abcdef, 7, -5, count, 0.25, 4};
    Values expected(count);
    for (int i = 0; i < count; ++i) expected[i] = drawn(draw, dtype, i);
    const Array out = result_of({count}, dtype, [&](const View& view) { cpu_backend().random(view, draw); });
    EXPECT_TRUE(agrees(out, expected, ulps, absolute)) << "distribution " << static_cast<int>(distribution);
  };
  for (const DType dtype : float_dtypes) {
    check(k::Distribution::uniform, dtype);
    check(k::Distribution::bernoulli, dtype);
    check(k::Distribution::normal, dtype, 2, 16 * epsilon(dtype == float64 ? float64 : float32));
  }
  check(k::Distribution::integer, int64);
  check(k::Distribution::permutation, int64);
}

/// Gathers from, assigns to and adds to an array that is 11 long in `dim`.
void check_indexing(const Shape& shape, int dim, DType dtype, Layout layout, bool whole_rows) {
  Shape table_shape = shape;
  table_shape[dim] = 11;
  const Array indices = Array::sample(shape, int64, Layout::contiguous, 5), terms = Array::sample(shape, dtype);
  const auto table = [&] { return Array::sample(table_shape, dtype, layout, 2); };
  View index = indices;
  for (int other = 0; other < shape.size(); ++other) {
    if (whole_rows && other != dim) index.strides[other] = 0;
  }

  Shape strides = Array(table_shape, dtype).strides;
  const int64_t pitch = std::exchange(strides[dim], 0);
  const std::vector<int64_t> places = offsets_of(shape, strides);
  const Values chosen = values_of(index), before = values_of(table()), given = values_of(terms);
  Values gathered(chosen.size()), assigned = before, added = before;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const int64_t place = places[i] + static_cast<int64_t>(chosen[i]) * pitch;
    gathered[i] = before[place];
    assigned[place] = given[i];
    added[place] += given[i];
  }
  const auto scattered = [&](k::ScatterOp op) {
    return on_any_threads([&] {
      Array out = table();
      cpu_backend().scatter(op, out, terms, dim, index);
      return out;
    });
  };
  EXPECT_TRUE(
      agrees(result_of(shape, dtype, [&](auto& out) { cpu_backend().gather(out, table(), dim, index); }), gathered));
  EXPECT_TRUE(agrees(scattered(k::ScatterOp::assign), assigned));
  EXPECT_TRUE(agrees(scattered(k::ScatterOp::add), added, 1, 1e-4));
}

TEST_P(Elementwise, GatherAndScatterKeepTheOrderOfRepeatedIndices) {
  for (const bool whole_rows : {false, true}) {
    for (const DType dtype : all_dtypes) {
      for (const Layout layout : all_layouts) {
        for (int dim = 0; dim < 3; ++dim) check_indexing({6, 5, 9}, dim, dtype, layout, whole_rows);
      }
    }
    check_indexing({50}, 0, float32, Layout::contiguous, whole_rows);
    for (int dim = 0; dim < 2; ++dim) check_indexing({140, 300}, dim, float32, Layout::contiguous, whole_rows);
  }
}

TEST_P(Elementwise, ABadIndexThrowsBeforeAnythingIsWritten) {
  for (const double bad : {-1.0, 3.0, 9e18}) {
    const Array out({3}, float32, {1, 2, 3}), in({3}, float32, {7, 8, 9}), index({3}, int64, {0, 1, bad});
    EXPECT_THROW(cpu_backend().scatter(k::ScatterOp::assign, out, in, 0, index), Error);
    EXPECT_THROW(cpu_backend().gather(out, in, 0, index), Error);
    EXPECT_TRUE(agrees(out, {1, 2, 3}));
  }
}

using State = std::vector<Array>;  // The parameter, its gradient and the two moments.

detail::UpdateSlot slot_of(const State& state, int arrays) {
  detail::UpdateSlot slot{{}, {}, state[0].numel()};
  for (int i = 0; i < arrays; ++i) {
    slot.data[i] = state[i].data;
    slot.storage[i] = state[i].storage;
  }
  return slot;
}

void step_in_double(const k::UpdateSettings& s, double& param, double grad, double& mean, double& square) {
  if (s.rule == k::UpdateRule::sgd) {
    grad += s.weight_decay * param;
    if (s.beta1 != 0) mean = s.beta1 * mean + grad;
    param -= s.lr * (s.beta1 == 0 ? grad : s.nesterov ? grad + s.beta1 * mean : mean);
    return;
  }
  mean += (1 - s.beta1) * (grad - mean);
  square += (1 - s.beta2) * (grad * grad - square);
  const double root = std::sqrt(square / (1 - std::pow(s.beta2, s.step)));
  param -= s.lr * (s.weight_decay * param + mean / (1 - std::pow(s.beta1, s.step)) / (root + s.eps));
}

void check_update(const k::UpdateSettings& settings, int arrays, DType dtype, const std::vector<int>& counts) {
  std::vector<State> before, after;
  const auto make = [&] {
    std::vector<State> states(counts.size());
    for (size_t p = 0; p < counts.size(); ++p) {
      for (int i = 0; i < 4; ++i) {
        const DType own = i < 2 || dtype == float64 ? dtype : float32;  // Moments never have 16 bits.
        states[p].push_back(Array::sample({counts[p]}, own, Layout::contiguous, 4 * p + i, i == 3 ? 0.1 : -1, 1));
      }
    }
    return states;
  };
  on_any_threads([&] {
    after = make();
    std::vector<detail::UpdateSlot> slots(after.size());
    for (size_t p = 0; p < after.size(); ++p) slots[p] = slot_of(after[p], arrays);
    cpu_backend().update(cpu, dtype, slots, settings);
    return after[1][0];
  });
  before = make();
  for (size_t p = 0; p < counts.size(); ++p) {
    Values v[4];
    for (int i = 0; i < 4; ++i) v[i] = values_of(before[p][i]);
    for (int i = 0; i < counts[p]; ++i) step_in_double(settings, v[0][i], v[1][i], v[2][i], v[3][i]);
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(agrees(after[p][i], v[i], 1, 4 * epsilon(dtype))) << "array " << i;
  }
}

constexpr k::UpdateSettings adamw{k::UpdateRule::adamw, false, false, 0.1, 0.01, 0.9, 0.999, 1e-8, 3};

TEST_P(Elementwise, OptimizersStepEveryParameter) {
  for (const DType dtype : float_dtypes) {
    check_update({.rule = k::UpdateRule::sgd, .lr = 0.1}, 2, dtype, {1, 1100, 7});
    check_update({k::UpdateRule::sgd, true, false, 0.1, 0.01, 0.9}, 3, dtype, {1, 1100, 7});
    check_update(adamw, 4, dtype, {1, 1100, 7});
  }
  check_update(adamw, 4, float32, {5, 20001, 0, 13000});
}

#ifdef __x86_64__
TEST_P(Elementwise, IdleMomentsReachZeroAndOtherOpsKeepSubnormals) {
  const State state{{{1}, float32, {1}}, {{1}, float32, {0}}, {{1}, float32, {1e-36}}, {{1}, float32, {0}}};
  const detail::UpdateSlot slot = slot_of(state, 4);
  for (int step = 0; step < 300; ++step) cpu_backend().update(cpu, float32, {&slot, 1}, adamw);
  EXPECT_EQ(*static_cast<uint32_t*>(state[2].data), 0U);

  const Input halves[] = {{state[2]}, {.scalar = 0x1p-149}};
  cpu_backend().map(k::map_op<k::Add>, state[2], halves);
  EXPECT_EQ(*static_cast<uint32_t*>(state[2].data), 1U);
}
#endif

}  // namespace
}  // namespace wick::test
