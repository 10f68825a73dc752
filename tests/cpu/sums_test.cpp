// Kernels that combine many elements: reductions, running sums, softmax, cross-entropy and matrix products.

#include "tests/cpu/arrays.h"

namespace wick::test {
namespace {

using kernels::ReduceOp;

WICK_ON_EACH_INSTRUCTION_SET(Sums);

Array reduced(ReduceOp op, const View& in, const Shape& shape) {
  const bool gives_int64 = op >= ReduceOp::argmax || (op == ReduceOp::sum && !is_floating_point(in.dtype));
  return result_of(shape, gives_int64 ? int64 : in.dtype, [&](const View& out) { cpu_backend().reduce(op, out, in); });
}

/// Every op, over the dimensions whose bits are set in `dims`.
void check_reductions(const View& in, unsigned dims) {
  SCOPED_TRACE(testing::Message() << in.dtype << in.shape << " with strides " << in.strides << ", dims " << dims);
  Shape shape = in.shape;
  for (int dim = 0; dim < shape.size(); ++dim) shape[dim] = (dims >> dim & 1) != 0 ? 1 : shape[dim];
  View spread = Array(shape, uint8);
  for (int dim = 0; dim < shape.size(); ++dim) spread.strides[dim] *= shape[dim] == 1 ? 0 : 1;

  const int64_t outputs = spread.numel();
  Values seen(outputs), sum(outputs), mean(outputs), max(outputs), min(outputs), argmax(outputs), argmin(outputs);
  const Values values = values_of(in);
  const double* next = values.data();
  for (const int64_t to : offsets_of(in.shape, spread.strides)) {
    const double x = *next++, position = seen[to]++;
    mean[to] = (sum[to] += x) / seen[to];
    const bool restarts = position == 0 || (std::isnan(x) && !std::isnan(max[to]));
    if (restarts || x > max[to]) max[to] = x, argmax[to] = position;
    if (restarts || x < min[to]) min[to] = x, argmin[to] = position;
  }
  const double error = 8 * epsilon(in.dtype == float64 ? float64 : float32);
  EXPECT_TRUE(agrees(reduced(ReduceOp::sum, in, shape), sum, 1, error * seen[0]));
  if (is_floating_point(in.dtype)) {
    EXPECT_TRUE(agrees(reduced(ReduceOp::mean, in, shape), mean, 1, error));
  }
  EXPECT_TRUE(agrees(reduced(ReduceOp::max, in, shape), max));
  EXPECT_TRUE(agrees(reduced(ReduceOp::min, in, shape), min));
  EXPECT_TRUE(agrees(reduced(ReduceOp::argmax, in, shape), argmax));
  EXPECT_TRUE(agrees(reduced(ReduceOp::argmin, in, shape), argmin));
}

TEST_P(Sums, ReducesAnyDimensionsInAnyLayout) {
  for (const DType dtype : number_dtypes) {
    check_reductions(Array::sample({}, dtype), 0);
    for (const Layout layout : all_layouts) {
      const Array in = Array::sample({9, 3, 37}, dtype, layout);
      for (unsigned dims = 0; dims < 8; ++dims) check_reductions(in, dims);
    }
    const Array row = Array::sample({20, 40}, dtype);
    View repeated = row;
    repeated.strides[0] = 0;
    for (unsigned dims = 1; dims < 4; ++dims) check_reductions(repeated, dims);
  }
}

TEST_P(Sums, LongReductionsAreCutIntoParts) {
  for (const DType dtype : {float32, bfloat16, int32}) {
    for (const Shape& shape : {Shape{70001, 2}, Shape{67, 1100}}) {
      const Array in = Array::sample(shape, dtype);
      for (unsigned dims = 1; dims < 4; ++dims) check_reductions(in, dims);
    }
  }
  check_reductions(Array::sample({300, 301}, float32, Layout::transposed), 3);
}

TEST_P(Sums, TheFirstNaNWinsAndInfinitiesCount) {
  for (const Shape& shape : {Shape{3, 5}, Shape{70, 1100}}) {
    const int64_t count = shape[0] * shape[1];
    Values values = noise(count, -1, 1);
    values[count * 2 / 3] = values[count * 2 / 3 + 1] = values[count - 1] = NAN;
    for (const Values& each : {values, Values(count, -INFINITY)}) {
      const Array in(shape, float32, each);
      for (unsigned dims = 1; dims < 4; ++dims) check_reductions(in, dims);
    }
  }
}

TEST_P(Sums, AFloatSumDoesNotStallAlongAnyAxis) {
  constexpr int64_t length = 20'000'000;
  const Array ones({length, 2}, float32);
  cpu_backend().fill(ones, 1);
  EXPECT_TRUE(agrees(reduced(ReduceOp::sum, ones, {1, 2}), {length, length}));
  EXPECT_TRUE(agrees(reduced(ReduceOp::mean, ones, {1, 1}), {1}));

  // Rows that overlap, so that a tall and wide input needs no more memory.
  View tall = ones;
  tall.shape = {length, 8};
  tall.strides = {1, 1};
  cpu_backend().fill(ones, 0.1);
  EXPECT_TRUE(agrees(reduced(ReduceOp::mean, tall, {1, 8}), Values(8, 0.1), 4));
  tall.shape = {length / 8, 16};
  tall.strides = {16, 1};
  EXPECT_TRUE(agrees(reduced(ReduceOp::mean, tall, {1, 16}), Values(16, 0.1), 4));
}

TEST_P(Sums, RunningSums) {
  for (const DType dtype : {int64, float16, float32, float64}) {
    for (const Shape& shape : {Shape{3, 50, 1}, Shape{2, 70, 300}}) {
      const Array in = Array::sample(shape, dtype);
      Values expected = values_of(in);
      for (int64_t i = 0; i < in.numel(); ++i) {
        if (i / shape[2] % shape[1] > 0) expected[i] += expected[i - shape[2]];
      }
      EXPECT_TRUE(agrees(result_of(shape, dtype, [&](const View& out) { cpu_backend().scan(out, in); }), expected));
    }
  }
}

/// Applies `change` to the positions of each line along the middle dimension.
void for_each_line(const Shape& shape, const std::function<void(const std::vector<int64_t>&)>& change) {
  for (const int64_t first : offsets_of({shape[0], shape[2]}, {shape[1] * shape[2], 1})) {
    std::vector<int64_t> line(shape[1]);
    for (int64_t i = 0; i < shape[1]; ++i) line[i] = first + i * shape[2];
    change(line);
  }
}

Values log_softmax_of(Values x, const Shape& shape) {
  for_each_line(shape, [&](const auto& line) {
    double top = -INFINITY, total = 0;
    for (const int64_t i : line) top = std::fmax(top, x[i]);
    for (const int64_t i : line) total += std::exp(x[i] - top);
    for (const int64_t i : line) x[i] = x[i] - top - std::log(total);
  });
  return x;
}

void check_softmax(const Array& in, bool log) {
  const double error = 32 * epsilon(in.dtype == float64 ? float64 : float32);
  Values expected = log_softmax_of(values_of(in), in.shape);
  for (double& value : expected) value = log ? value : std::exp(value);
  const Array result = result_of(in.shape, in.dtype, [&](const View& out) { cpu_backend().softmax(out, in, log); });
  EXPECT_TRUE(agrees(result, expected, element_size(in.dtype) == 2 ? 1 : 16, log ? error : 0));

  const Array gradient = Array::sample(in.shape, in.dtype, Layout::contiguous, 9);
  const Values y = values_of(result), g = values_of(gradient);
  for_each_line(in.shape, [&](const auto& line) {
    double total = 0;
    for (const int64_t i : line) total += log ? g[i] : g[i] * y[i];
    for (const int64_t i : line) expected[i] = log ? g[i] - std::exp(y[i]) * total : y[i] * (g[i] - total);
  });
  const auto backward = [&](const View& out) { cpu_backend().softmax_backward(out, gradient, result, log); };
  EXPECT_TRUE(agrees(result_of(in.shape, in.dtype, backward), expected, 1, error));
}

TEST_P(Sums, SoftmaxAndItsGradient) {
  for (const bool log : {false, true}) {
    for (const DType dtype : float_dtypes) {
      for (const Shape& shape :
           {Shape{2, 1, 1}, Shape{300, 10, 1}, Shape{2, 1100, 1}, Shape{3, 17, 5}, Shape{2, 35, 9}, Shape{1, 3, 261}}) {
        check_softmax(Array::sample(shape, dtype), log);
      }
    }
    check_softmax(Array({5, 2, 1}, float32, {0, -INFINITY, 1e30, 1e30, -INFINITY, -INFINITY, NAN, 1, INFINITY, 0}),
                  log);
    check_softmax(Array({1, 2, 8}, float32,
                        {0, 1e30, -INFINITY, NAN, 1, INFINITY, 0, 0, -INFINITY, 1e30, -INFINITY, 1, NAN, 0, 0, 1}),
                  log);
  }
}

void check_cross_entropy(DType dtype, int64_t rows, int64_t classes, bool weighted, bool reduce, bool mean) {
  constexpr int ignored = 2;
  const Array logits = Array::sample({rows, classes}, dtype), labels = Array::sample({rows}, int64);
  const Array weight = Array::sample({classes}, dtype, Layout::contiguous, 3, 0.5, 2);
  const Array saved({rows + 1}, dtype == float64 ? float64 : float32);
  const Array gradient = Array::sample({reduce ? 1 : rows}, dtype, Layout::contiguous, 4);
  const detail::CrossEntropy problem{logits, labels, weighted ? View(weight) : View(), saved, ignored, reduce, mean};

  const Values logs = log_softmax_of(values_of(logits), {rows, classes, 1}), label = values_of(labels);
  const Values class_weights = weighted ? values_of(weight) : Values(classes, 1), g = values_of(gradient);
  Values weights(rows), losses(gradient.numel()), slopes(rows * classes);
  double divisor = mean ? 0 : 1;
  for (int64_t row = 0; row < rows; ++row) {
    weights[row] = label[row] == ignored ? 0 : class_weights[static_cast<int64_t>(label[row])];
    divisor += mean ? weights[row] : 0;
  }
  for (int64_t i = 0; i < rows * classes; ++i) {
    const int64_t row = i / classes, loss = reduce ? 0 : row;
    const double chosen = label[row] == static_cast<double>(i % classes) ? 1 : 0;
    losses[loss] -= chosen * logs[i] * weights[row] / divisor;
    slopes[i] = g[loss] * (std::exp(logs[i]) - chosen) * weights[row] / divisor;
  }
  const double error = 32 * epsilon(saved.dtype), ulps = dtype == float64 ? 64 : 2;
  const auto forward = [&](const View& out) { cpu_backend().cross_entropy(out, problem); };
  EXPECT_TRUE(agrees(result_of(gradient.shape, dtype, forward), losses, ulps, error));
  const auto backward = [&](const View& out) { cpu_backend().cross_entropy_backward(out, gradient, problem); };
  EXPECT_TRUE(agrees(result_of(logits.shape, dtype, backward), slopes, 2, error));
}

TEST_P(Sums, CrossEntropyAndItsGradient) {
  for (const DType dtype : float_dtypes) {
    for (const bool weighted : {false, true}) {
      check_cross_entropy(dtype, 300, 10, weighted, true, true);
      check_cross_entropy(dtype, 9, 131, weighted, true, false);
      check_cross_entropy(dtype, 30, 16, weighted, false, false);
    }
  }
}

TEST_P(Sums, CrossEntropyRefusesBadLabelsAndSurvivesLargeLogits) {
  const Array logits({1, 2}, float32, {1e30, 1e30}), saved({2}, float32), loss({}, float32);
  for (const double label : {-1, 2}) {
    EXPECT_THROW(cpu_backend().cross_entropy(loss, {logits, Array({1}, int64, {label}), {}, saved, -100, true, true}),
                 Error);
  }
  cpu_backend().cross_entropy(loss, {logits, Array({1}, int64, {1}), {}, saved, -100, true, true});
  EXPECT_TRUE(agrees(loss, {M_LN2}, 1));
}

/// [batch, rows, columns], stored by rows or by columns.
Array matrices(int64_t batch, int64_t rows, int64_t columns, DType dtype, bool by_columns, uint64_t seed) {
  Array all = Array::sample(by_columns ? Shape{batch, columns, rows} : Shape{batch, rows, columns}, dtype,
                            Layout::contiguous, seed, -1, 1);
  if (by_columns) {
    std::swap(all.shape[1], all.shape[2]);
    std::swap(all.strides[1], all.strides[2]);
  }
  return all;
}

void check_product(const View& a, const View& b, bool with_bias) {
  const int64_t batch = a.shape[0], m = a.shape[1], k = a.shape[2], n = b.shape[2];
  SCOPED_TRACE(testing::Message() << a.shape << a.strides << " times " << b.shape << b.strides);
  const Array bias = Array::sample({n}, a.dtype, Layout::contiguous, 3);
  const Values left = values_of(a), right = values_of(b), offsets = with_bias ? values_of(bias) : Values(n);
  Values expected(batch * m * n);
  for (int64_t row = 0; row < batch * m; ++row) {
    double* sums = std::copy(offsets.begin(), offsets.end(), &expected[row * n]) - n;
    for (int64_t i = 0; i < k; ++i) {
      const double factor = left[row * k + i], *terms = &right[(row / m * k + i) * n];
      for (int64_t column = 0; column < n; ++column) sums[column] += factor * terms[column];
    }
  }
  const auto multiply = [&](const View& out) { cpu_backend().gemm({out, a, b, with_bias ? View(bias) : View()}); };
  const double error = static_cast<double>(k + 8) * epsilon(a.dtype == float64 ? float64 : float32);
  EXPECT_TRUE(agrees(result_of({batch, m, n}, a.dtype, multiply), expected, 1, error));
}

void check_products(DType dtype, int64_t batch, int64_t m, int64_t n, int64_t k) {
  for (int transposes = 0; transposes < 4; ++transposes) {
    check_product(matrices(batch, m, k, dtype, (transposes & 1) != 0, 1),
                  matrices(batch, k, n, dtype, (transposes & 2) != 0, 2), transposes % 3 == 0);
  }
}

TEST_P(Sums, ProductsOfEveryDTypeAndTranspose) {
  for (const DType dtype : number_dtypes) {
    check_products(dtype, 1, 1, 1, 1);
    check_products(dtype, 1, 1, 70, 33);
    check_products(dtype, 2, 70, 1, 33);
    check_products(dtype, 3, 13, 53, 19);
    check_products(dtype, 1, 9, 7, 1);
  }
}

TEST_P(Sums, ProductsWithEveryRemainderOfATile) {
  for (int n = 2; n < 100; ++n) check_products(n % 5 == 0 ? float64 : float32, 1, 4 + n % 7, n, 1 + n % 19);
}

TEST_P(Sums, ProductsThatSpanTilesSlabsAndThreads) {
  check_products(float32, 1, 70, 150, 300);
  check_products(float32, 1, 2100, 3, 20);
  check_products(float64, 1, 5, 6, 5000);
  check_products(float32, 1, 2, 300, 300);
  check_products(float32, 1, 1, 2, 9000);
  check_products(float32, 1, 5, 7000, 3);
  check_products(float32, 40, 16, 17, 18);
}

TEST_P(Sums, ProductsOfAFewRowsWidenTheirWeightsAsTheyGo) {
  for (const DType dtype : {float16, bfloat16, float32}) {
    for (int m = 1; m <= 13; ++m) check_products(dtype, 1, m, 20 + m, 300 + m);
    check_products(dtype, 1, 2, 2100, 9);
    check_products(dtype, 1, 2, 5, 2100);
  }
}

TEST_P(Sums, ProductsWidenEachKindOf16BitValueExactly) {
  for (const DType dtype : {float16, bfloat16}) {
    const Values values{0, 0x1p-24, -0x3p-18, 0x1p-14, -1.5, 0x1p15, INFINITY, -INFINITY, NAN};
    const Array one({1, 1, 1}, dtype, Values{1}), b({1, 1, 9}, dtype, values), out({1, 1, 9}, float32);
    cpu_backend().gemm({.out = out, .a = one, .b = b});
    EXPECT_TRUE(agrees(out, values));
  }
}

TEST_P(Sums, ProductsOfRepeatedOperands) {
  for (const DType dtype : {float16, float32}) {
    const Array a = matrices(3, 9, 20, dtype, false, 1), b = matrices(3, 20, 31, dtype, false, 2);
    for (int dim = 0; dim < 2; ++dim) {
      View same_a = a, same_b = b;
      same_a.strides[dim] = same_b.strides[dim] = 0;
      check_product(same_a, b, true);
      check_product(a, same_b, false);
    }
  }
}

TEST_P(Sums, ProductsKeepNaNAndGiveRowSums) {
  Values values = noise(60, -1, 1);
  values[7] = NAN;
  const Array a({1, 6, 10}, float32, values, Layout::transposed), b({1, 10, 5}, float32, Values(50, 0));
  check_product(a, b, false);

  Values expected(6);
  for (int i = 0; i < 60; ++i) expected[i / 10] += values[i];
  const Array out({1, 6, 5}, float32), sums({6}, float32);
  cpu_backend().gemm({.out = out, .a = a, .b = b, .row_sums = sums});
  EXPECT_TRUE(agrees(sums, expected, 1, 1e-6));
}

}  // namespace
}  // namespace wick::test
