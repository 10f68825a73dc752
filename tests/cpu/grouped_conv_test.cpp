// The kernels for depthwise convolutions and other small groups, against the sum that defines them.

#include "src/cpu/grouped_conv.h"

#include "tests/cpu/arrays.h"

namespace wick::test {
namespace {

using detail::Convolution;
using Pass = Convolution::Pass;

WICK_ON_EACH_INSTRUCTION_SET(SmallGroups);

struct Axis {
  int64_t size, kernel, stride = 1, padding = 0, dilation = 1;

  kernels::ConvAxis planned() const {
    return {size, (size + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1, kernel, stride, padding, dilation};
  }
};

struct Case {
  int64_t batch, groups, channels, filters;
  Axis rows, columns;
};

/// Whole numbers, whose sums are exact in any order.
Values small_numbers(const Shape& shape, uint64_t seed) {
  Values values = noise(detail::product(shape), -3, 4, seed);
  for (double& value : values) value = std::floor(value);
  return values;
}

void check(const Case& given, DType dtype) {
  const kernels::ConvAxis rows = given.rows.planned(), columns = given.columns.planned();
  const int64_t inputs = given.groups * given.channels, outputs = given.groups * given.filters;
  const Shape shapes[] = {{given.batch, inputs, rows.in, columns.in},
                          {outputs, given.channels, rows.kernel, columns.kernel},
                          {given.batch, outputs, rows.out, columns.out}};
  const Values values[] = {small_numbers(shapes[0], 1), small_numbers(shapes[1], 2), small_numbers(shapes[2], 3)};
  const Values biases = small_numbers(std::max(inputs, outputs), 4);

  // For each array, what the pass that computes it must give.
  Values expected[] = {values[0], Values(values[1].size()), values[2]};
  for (const int image : {0, 2}) {
    const Shape& shape = shapes[image];
    for (size_t i = 0; i < values[image].size(); ++i) expected[image][i] = biases[i / (shape[2] * shape[3]) % shape[1]];
  }
  const double *x = values[0].data(), *w = values[1].data(), *y = values[2].data();
  double *x_sums = expected[0].data(), *w_sums = expected[1].data(), *y_sums = expected[2].data();
  const int64_t taps = rows.kernel * columns.kernel, depth = given.channels * taps;
  for (int64_t plane = 0; plane < given.batch * outputs; ++plane) {
    for (int64_t term = 0; term < depth; ++term) {
      const int64_t channel = plane / given.filters * given.channels + term / taps,
                    weight = plane % outputs * depth + term;
      for (int64_t pixel = 0; pixel < rows.out * columns.out; ++pixel) {
        const int64_t row = rows.source(pixel / columns.out, term % taps / columns.kernel);
        const int64_t column = columns.source(pixel % columns.out, term % columns.kernel);
        if (row < 0 || row >= rows.in || column < 0 || column >= columns.in) continue;
        const int64_t in = (channel * rows.in + row) * columns.in + column,
                      out = plane * rows.out * columns.out + pixel;
        x_sums[in] += w[weight] * y[out];
        w_sums[weight] += x[in] * y[out];
        y_sums[out] += x[in] * w[weight];
      }
    }
  }

  for (const bool channels_last : {false, true}) {
    const auto laid_out = [&](int array, const Values& numbers) {
      Array result(shapes[array], dtype);
      result.strides = detail::image_strides(result.shape, channels_last);
      cpu_backend().copy(result, Array(result.shape, dtype, numbers));
      return result;
    };
    const Array operands[] = {laid_out(0, values[0]), laid_out(1, values[1]), laid_out(2, values[2])};
    const Pass passes[] = {Pass::input_gradient, Pass::weight_gradient, Pass::forward};
    for (int array = 0; array < 3; ++array) {
      const Array bias(shapes[array][1], dtype, biases);
      const Array result = on_any_threads([&] {
        Array out(shapes[array], dtype);
        out.strides = operands[array].strides;
        const auto operand = [&](int each) { return View(each == array ? out : operands[each]); };
        EXPECT_TRUE(detail::host::convolve_small_groups({passes[array], operand(0), operand(1), operand(2),
                                                         array == 1 ? View{} : View(bias), rows, columns, given.groups,
                                                         channels_last}));
        return out;
      });
      EXPECT_TRUE(result.bytes() == laid_out(array, expected[array]).bytes())
          << "array " << array << " of " << dtype << shapes[0] << " by " << shapes[1]
          << (channels_last ? ", channels last" : "");
    }
  }
}

TEST_P(SmallGroups, DepthwiseOnesAgreeInEachDType) {
  for (const DType dtype : float_dtypes) {
    check({2, 37, 1, 1, {6, 3, 1, 1}, {9, 3, 1, 1}}, dtype);
    check({1, 16, 1, 1, {7, 3, 2, 1}, {16, 3, 2, 1}}, dtype);
  }
}

TEST_P(SmallGroups, AnyStrideDilationAndPaddingAgree) {
  const Axis axes[] = {{1, 1}, {5, 1, 2, 1}, {1, 1, 3, 2}, {11, 2, 3, 5}, {17, 3, 2, 2, 2}, {9, 5, 1, 4, 3}, {8, 4, 5}};
  for (const Axis& rows : axes) {
    for (const Axis& columns : axes) check({1, 18, 1, 1, rows, columns}, float32);
  }
}

TEST_P(SmallGroups, SeveralChannelsAndFiltersAgree) {
  check({2, 17, 1, 3, {5, 3, 2, 1}, {8, 3, 1, 1}}, float32);
  check({1, 16, 4, 4, {7, 3, 1, 1}, {7, 3, 1, 1}}, float32);
  check({1, 9, 3, 1, {4, 2}, {15, 3, 2, 1}}, float64);
  check({1, 16, 8, 2, {1, 1}, {70, 3, 1, 2, 2}}, bfloat16);
}

TEST_P(SmallGroups, LargeImagesAreCutIntoTiles) {
  check({2, 17, 1, 1, {21, 3, 1, 1}, {135, 3, 1, 1}}, float32);
  check({1, 4, 1, 1, {21, 3, 2, 1}, {301, 3, 2, 1}}, float32);
  check({3, 5, 1, 2, {1, 1}, {3000, 4, 1, 3}}, float32);
}

}  // namespace
}  // namespace wick::test
