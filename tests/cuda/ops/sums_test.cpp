// The kernels whose threads combine their results, against plain loops: reductions, scans, softmax and products.

#include <algorithm>
#include <numeric>

#include "src/cuda/plans/plans.h"
#include "src/cuda/platform/library.h"
#include "src/cuda/vendor/blas.h"
#include "tests/cuda/ops/array.h"

namespace wick::test {
namespace {

using detail::ReduceOp;
using detail::View;

class Reductions : public OnGpu {};
class Rows : public OnGpu {};
class Products : public OnGpu {};
class LargeProducts : public OnRealGpu {};

struct Reduction {
  Layout in;
  Shape out;
};

/// Each variant with one lane, a warp and a block to a job, with and without splits.
std::vector<Reduction> reductions() {
  return {{{{}}, {}},
          {{{3}}, {1}},
          {{{1000}}, {1}},
          {{{70'003}}, {1}},
          {{{70'003}, {}, 1}, {1}},
          {{{9000}, {2}}, {1}},
          {{{300, 8}}, {300, 1}},
          {{{37, 131}, {}, 1}, {37, 1}},
          {{{3, 2100}}, {3, 1}},
          {{{3, 1100}}, {1, 1100}},
          {{{301, 132}}, {1, 132}},
          {{{5003, 4}}, {1, 4}},
          {{{5003, 2}}, {1, 2}},
          {{{301, 35}}, {1, 35}},
          {{{40, 24}, {1, 40}}, {1, 1}},
          {{{40, 24}, {0, 1}}, {1, 24}},
          {{{40, 1}}, {40, 1}},
          {{{8, 5, 12}, {1, 96, 8}}, {8, 1, 12}},
          {{{9, 2, 1237}, {}, 1}, {1, 2, 1}},
          {{{300, 3, 17}}, {1, 3, 1}},
          {{{3, 4, 2, 37}, {400, 90, 40, 1}}, {1, 1, 2, 1}},
          {{{5, 6, 7, 8}}, {1, 6, 1, 8}},
          {{{5, 6, 7, 8}}, {5, 1, 7, 1}}};
}

double reduced(ReduceOp op, const Values& values) {
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  if (op == ReduceOp::sum) return total;
  if (op == ReduceOp::mean) return total / static_cast<double>(values.size());
  auto best = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
  const bool largest = op == ReduceOp::max || op == ReduceOp::argmax;
  if (best == values.end()) best = largest ? std::ranges::max_element(values) : std::ranges::min_element(values);
  return op == ReduceOp::max || op == ReduceOp::min ? *best : static_cast<double>(best - values.begin());
}

void expect_reduction(const Reduction& problem, DType dtype, const Formula& formula,
                      std::initializer_list<ReduceOp> ops) {
  const Array in(dtype, problem.in, formula);
  Shape group_strides = Layout{problem.out}.actual_strides();
  for (int dim = 0; dim < problem.out.size(); ++dim) group_strides[dim] *= problem.out[dim] != 1;
  std::vector<Values> groups(View{.shape = problem.out}.numel());
  int64_t index = 0;
  for (const double value : in.values()) groups[offset_at(index++, in.shape, group_strides)].push_back(value);

  for (const ReduceOp op : ops) {
    if (op == ReduceOp::mean && !is_floating_point(dtype)) continue;
    const bool counts = op >= ReduceOp::argmax || (op == ReduceOp::sum && !is_floating_point(dtype));
    const Array out(counts ? int64 : dtype, {problem.out});
    cuda_backend().reduce(op, out, in);
    EXPECT_TRUE(out.holds([&](int64_t i) { return reduced(op, groups[i]); }))
        << "op " << static_cast<int>(op) << " of " << dtype << problem.in.text() << " to " << problem.out;
  }
}

TEST_F(Reductions, EveryVariantAndDtype) {
  for (const DType dtype : number_dtypes) {
    for (const Reduction& problem : reductions()) {
      expect_reduction(problem, dtype, scattered(1, -100, 201), {ReduceOp::sum, ReduceOp::min, ReduceOp::argmax});
    }
  }
  for (const Reduction& problem : reductions()) {
    expect_reduction(problem, float32, scattered(2, -9000, 9000), {ReduceOp::mean, ReduceOp::max, ReduceOp::argmin});
  }
}

TEST_F(Reductions, TheFirstNanWinsAndInfinitiesHavePositions) {
  const Formula some_nans = [](int64_t i) { return scattered(1, 0, 50)(i) == 0 ? NAN : scattered(2)(i); };
  for (const Reduction& problem : reductions()) {
    expect_reduction(problem, float32, some_nans, {ReduceOp::max, ReduceOp::argmin});
    expect_reduction(problem, float32, [](int64_t) { return -INFINITY; }, {ReduceOp::argmax});
  }
}

TEST_F(Reductions, SmallTermsAreNotLostBehindALargeOne) {
  const Array in(float32, {{40'000, 2}}, [](int64_t i) { return i < 2 ? 0x1p32 : 1; }), out(float32, {{1, 2}});
  cuda_backend().reduce(ReduceOp::sum, out, in);
  EXPECT_TRUE(out.holds([](int64_t) { return 0x1p32 + 39'999; }));
}

TEST_F(Reductions, ScansRunAcrossSegments) {
  for (const DType dtype : {int64, float16, bfloat16, float32, float64}) {
    for (const Shape& shape : {Shape{1, 1, 1}, Shape{3, 7, 5}, Shape{2, 131, 3}, Shape{1, 9001, 1}}) {
      const Array in(dtype, {shape, {}, 1}, scattered(1, -3)), out(dtype, {shape});
      Values expected = in.values();
      for (size_t i = 0; i < expected.size(); ++i) {
        if (i / shape[2] % shape[1] > 0) expected[i] += expected[i - shape[2]];
      }
      cuda_backend().scan(out, in);
      EXPECT_TRUE(out.holds(expected)) << shape;
    }
  }
}

/// For each element of [outer, length, inner], the sum of `term` along its middle dimension.
Values middle_sums(const Shape& shape, const Formula& term) {
  const int64_t count = shape[0] * shape[1] * shape[2];
  const auto line_of = [&](int64_t i) { return i / (shape[1] * shape[2]) * shape[2] + i % shape[2]; };
  Values sums(shape[0] * shape[2]);
  for (int64_t i = 0; i < count; ++i) sums[line_of(i)] += term(i);
  return tabulate(count, [&](int64_t i) { return sums[line_of(i)]; });
}

void expect_softmax(DType dtype, const Layout& layout, bool log) {
  SCOPED_TRACE(layout.text() + (log ? ", log" : ""));
  // The shift overflows `exp` unless the largest element is taken off first.
  const Formula x = scattered(1), g = scattered(2, -3);
  const Array in(dtype, layout, [&](int64_t i) { return x(i) + 200; }), gradient(dtype, layout, g);
  const Array out(dtype, {layout.shape}), in_gradient(dtype, {layout.shape});
  const Tolerance rounding = rounding_of(dtype);

  const Values sums = middle_sums(layout.shape, [&](int64_t i) { return std::exp(x(i)); });
  cuda_backend().softmax(out, in, log);
  EXPECT_TRUE(out.holds([&](int64_t i) { return log ? x(i) - std::log(sums[i]) : std::exp(x(i)) / sums[i]; },
                        {rounding.relative, log ? rounding.absolute : 0x1p-24}));

  const Values y = out.values();
  const Values dots = middle_sums(layout.shape, [&](int64_t i) { return log ? g(i) : g(i) * y[i]; });
  cuda_backend().softmax_backward(in_gradient, gradient, out, log);
  EXPECT_TRUE(in_gradient.holds(
      [&](int64_t i) { return log ? g(i) - std::exp(y[i]) * dots[i] : y[i] * (g(i) - dots[i]); }, rounding));
}

TEST_F(Rows, SoftmaxAndItsGradient) {
  const Layout layouts[] = {{{1, 1, 1}},      {{131, 10, 1}}, {{5, 264, 1}},  {{5, 264, 1}, {}, 1}, {{1, 4099, 1}},
                            {{1, 33'000, 1}}, {{3, 5, 7}},    {{2, 150, 33}}, {{700, 2, 2}}};
  for (const DType dtype : float_dtypes) {
    for (const Layout& layout : layouts) {
      for (const bool log : {false, true}) expect_softmax(dtype, layout, log);
    }
  }
}

TEST_F(Rows, AFullyMaskedRowIsNanAndSpoilsNoOther) {
  const Array in(float32, {{2, 2, 1}}, [](int64_t i) { return i == 0 ? 5 : -INFINITY; }), out(float32, {{2, 2, 1}});
  cuda_backend().softmax(out, in, false);
  EXPECT_TRUE(out.holds(Values{1, 0, NAN, NAN}));
}

void expect_cross_entropy(DType dtype, const Layout& layout, bool reduce, bool mean) {
  SCOPED_TRACE(message(layout.text(), ", reduce ", reduce, ", mean ", mean));
  const int64_t rows = layout.shape[0], classes = layout.shape[1], ignored = -100, losses = reduce ? 1 : rows;
  const Formula x = scattered(1), class_weight = scattered(2, 1, 3), g = scattered(4, 1, 2);
  const auto label = [&](int64_t row) { return row % 5 == 3 ? ignored : int64_t(scattered(3, 0, classes)(row)); };
  const auto weight = [&](int64_t row) { return label(row) == ignored ? 0 : mean ? class_weight(label(row)) : 1; };
  const Array logits(dtype, layout, x), labels(int64, {{rows}}, label), weights(dtype, {{classes}}, class_weight);
  const Array saved(dtype == float64 ? float64 : float32, {{2 * rows + 1}}), loss(dtype, {{losses}});
  const Array gradient(dtype, {{losses}}, g), logits_gradient(dtype, {layout.shape});
  const detail::CrossEntropy problem{logits, labels, mean ? View(weights) : View{}, saved, ignored, reduce, mean};

  const Values sums = middle_sums({rows, classes, 1}, [&](int64_t i) { return std::exp(x(i)); });
  const double divisor = mean ? reduced(ReduceOp::sum, tabulate(rows, weight)) : 1;
  Values expected(losses);
  for (int64_t row = 0; row < rows; ++row) {
    expected[row % losses] += weight(row) * (std::log(sums[row * classes]) - x(row * classes + label(row))) / divisor;
  }
  cuda_backend().cross_entropy(loss, problem);
  EXPECT_TRUE(loss.holds(expected, rounding_of(dtype)));

  cuda_backend().cross_entropy_backward(logits_gradient, gradient, problem);
  const auto slope = [&](int64_t i) {
    const int64_t row = i / classes;
    return g(row % losses) * weight(row) / divisor * (std::exp(x(i)) / sums[i] - (i % classes == label(row)));
  };
  EXPECT_TRUE(logits_gradient.holds(slope, {rounding_of(dtype).relative, rounding_of(dtype).absolute / divisor}));
}

TEST_F(Rows, CrossEntropyAndItsGradient) {
  for (const DType dtype : float_dtypes) {
    for (const Layout& layout : std::vector<Layout>{{{1, 1}}, {{128, 10}}, {{601, 10}}, {{9, 1000}}, {{9, 8}, {}, 1}}) {
      expect_cross_entropy(dtype, layout, false, false);
      expect_cross_entropy(dtype, layout, true, false);
      expect_cross_entropy(dtype, layout, true, true);
    }
  }
}

TEST_F(Rows, ABadLabelIsReportedAndCountsAsIgnored) {
  const Array logits(float32, {{2, 3}}, [](int64_t) { return 0; }), saved(float32, {{5}}), loss(float32, {{}});
  const Array labels(int64, {{2}}, [](int64_t i) { return 17 * i; });
  cuda_backend().cross_entropy(loss, {logits, labels, {}, saved, -100, true, true});
  EXPECT_TRUE(throws(ErrorKind::index, {"cross_entropy", "17"}, [&] { loss.values(); }));
  EXPECT_TRUE(loss.holds(Values{std::log(3)}, rounding_of(float32)));
}

struct Product {
  int64_t batch, m, n, k;
  int64_t padding = 0;  ///< After each line of both operands.
  int64_t offset = 0;
  bool shared_b = false;
};

using Multiply = std::function<void(const detail::Gemm&)>;

/// In all four orientations, two with a bias. Exact, since the elements are small integers.
void expect_product(DType dtype, const Product& size, bool with_row_sums, const Multiply& multiply) {
  const auto [batch, m, n, k, padding, offset, shared_b] = size;
  const int low = dtype == uint8 ? 0 : -2;
  const Values x = tabulate(batch * m * k, scattered(1, low, 5));
  const Values y = tabulate((shared_b ? 1 : batch) * k * n, scattered(2, low, 5));
  const Values shifts = tabulate(n, scattered(3));
  Values products(batch * m * n), row_sums(batch * m);
  for (int64_t row = 0; row < batch * m; ++row) {
    double* to = &products[row * n];
    for (int64_t i = 0; i < k; ++i) {
      const double factor = x[row * k + i], *from = &y[(row / m * k + i) * n % y.size()];
      for (int64_t column = 0; column < size.n; ++column) to[column] += factor * from[column];
      row_sums[row] += factor;
    }
  }

  const auto layout = [&](int64_t rows, int64_t columns, bool turned, bool shared) {
    const int64_t pitch = (turned ? rows : columns) + size.padding;
    const int64_t whole = shared ? 0 : pitch * (turned ? columns : rows);
    return Layout{{size.batch, rows, columns}, {whole, turned ? 1 : pitch, turned ? pitch : 1}, size.offset};
  };
  for (const int turns : {0, 1, 2, 3}) {
    SCOPED_TRACE(message(dtype, Shape{batch, m, n, k}, ", turns ", turns, ", padding ", padding, " from ", offset));
    const Array a(dtype, layout(m, k, turns / 2 != 0, false), [&](int64_t i) { return x[i]; });
    const Array b(dtype, layout(k, n, turns % 2 != 0, shared_b), [&](int64_t i) { return y[i % y.size()]; });
    const Array out(dtype, {{batch, m, n}}), sums(dtype, {{m}});
    const Array bias(dtype, {{n}, {}, offset}, [&](int64_t i) { return shifts[i]; });
    const bool biased = turns == 1 || turns == 2;
    const bool summed = with_row_sums && turns % 2 == 0 && batch == 1 && is_floating_point(dtype);
    multiply({out, a, b, biased ? View(bias) : View{}, summed ? View(sums) : View{}});
    EXPECT_TRUE(out.holds([&](int64_t i) { return products[i] + (biased ? shifts[i % size.n] : 0); }));
    EXPECT_TRUE(!summed || sums.holds(row_sums));
  }
}

void by_backend(const detail::Gemm& product) { cuda_backend().gemm(product); }

TEST_F(Products, EveryDtypeOnAwkwardSizes) {
  const Product sizes[] = {{1, 1, 1, 1},    {1, 33, 17, 19},           {3, 5, 40, 7, 1, 1},
                           {1, 3, 2, 1203}, {2, 7, 9, 70, 0, 0, true}, {1, 70, 1, 35}};
  for (const DType dtype : number_dtypes) {
    for (const Product& size : sizes) expect_product(dtype, size, true, by_backend);
  }
}

TEST_F(Products, VectorLoadsWithNarrowAndWideTiles) {
  const Product sizes[] = {
      {1, 4, 4, 4},          {1, 36, 12, 148},   {1, 28, 20, 1204}, {1, 68, 100, 52, 4}, {3, 8, 44, 20, 0, 0, true},
      {1, 36, 36, 36, 0, 2}, {1, 36, 36, 36, 2}, {140, 8, 36, 36}};
  for (const Product& size : sizes) expect_product(float32, size, true, by_backend);
}

TEST_F(Products, ABatchPastTheIndexLimitIsSplit) {
  const LoweredIndexLimit limit(5);
  expect_product(float32, {7, 33, 5, 9}, false, by_backend);
}

TEST_F(Products, AnInfinityStaysInItsOwnRow) {
  const Array a(float32, {{1, 2, 3}}, [](int64_t i) { return i == 3 ? INFINITY : 1; });
  const Array b(float32, {{1, 3, 1}}, [](int64_t) { return 2; }), out(float32, {{1, 2, 1}});
  cuda_backend().gemm({out, a, b});
  EXPECT_TRUE(out.holds(Values{6, INFINITY}));
}

TEST_F(LargeProducts, TheShapesOfASmallMlp) {
  for (const Product& size : std::vector<Product>{{1, 128, 512, 784}, {1, 512, 784, 128}, {1, 128, 10, 256}}) {
    expect_product(float32, size, true, by_backend);
  }
}

TEST_F(LargeProducts, CublasServesEveryDtypeAndLayout) {
  const detail::VendorLibrary& cublas = detail::vendor_library(detail::Vendor::cublas_lt);
  if (!cublas.usable()) GTEST_SKIP() << cublas.problem;
  const Product sizes[] = {{1, 136, 72, 200}, {1, 67, 45, 131, 3, 1}, {3, 40, 24, 56, 8}, {3, 40, 24, 56, 0, 0, true},
                           {1, 64, 1, 96},    {1, 1, 64, 96},         {1, 48, 40, 1},     {1, 16, 16, 20'000}};
  for (const DType dtype : float_dtypes) {
    for (const Product& size : sizes) {
      expect_product(dtype, size, false, [&](const detail::Gemm& product) {
        detail::Launch launch(cuda);
        launch.writes(product.out);
        for (const View* view : {&product.a, &product.b, &product.bias}) launch.reads(*view);
        if (detail::blas_gemm(launch, product)) return;
        EXPECT_TRUE(product.bias && &size != sizes) << "cuBLASLt declined an ordinary product";
        cuda_backend().gemm(product);
      });
    }
  }
}

TEST_F(LargeProducts, Float32KeepsAllItsBitsAndGivesRowSums) {
  const int64_t n = 1024;
  const Array a(float32, {{1, n, n}}, [](int64_t) { return 1024.5; }), out(float32, {{1, n, n}}), sums(float32, {{n}});
  const Array identity(float32, {{1, n, n}}, [](int64_t i) { return i % (n + 1) == 0; });
  const detail::Gemm product{out, a, identity, {}, sums};
  ASSERT_TRUE(detail::is_large(product));
  cuda_backend().gemm(product);
  EXPECT_TRUE(out.holds([](int64_t) { return 1024.5; }));
  EXPECT_TRUE(sums.holds([](int64_t) { return 1024.5 * n; }));
}

}  // namespace
}  // namespace wick::test
