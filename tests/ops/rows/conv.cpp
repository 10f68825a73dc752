#include <algorithm>
#include <cmath>

#include <wick/ops.h>

#include "tests/ops/op_table.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;

/// cuDNN rounds a 16-bit result before its bias is added, which positive terms keep within the tolerance.
std::vector<Argument> conv_arguments(const Shape& input, const Shape& weight, int64_t bias) {
  if (bias == 0) return {{input}, {weight}};
  return {{input, 0, 2}, {weight, 0, 2}, {{bias}, 0, 2}};
}

Tensor bias_among(const Tensors& x) { return x.size() > 2 ? x[2] : Tensor(); }

/// Calls `term(position)` for each position in `shape`, and adds up what it gives.
double sum_over(const Shape& shape, const std::function<double(const Shape&)>& term) {
  return reference::sum(reference::generate(shape, term).values);
}

Array convolved(const Arrays& in, const Conv2dOptions& options) {
  const Shape &x = in[0].shape, &w = in[1].shape;
  const auto& [stride, padding, dilation, groups] = options;
  const Shape shape{x[0], w[0], (x[2] + 2 * padding.height - dilation.height * (w[2] - 1) - 1) / stride.height + 1,
                    (x[3] + 2 * padding.width - dilation.width * (w[3] - 1) - 1) / stride.width + 1};
  return reference::generate(shape, [&](const Shape& at) {
    const auto term = [&](const Shape& tap) {
      const int64_t row = at[2] * options.stride.height - options.padding.height + tap[1] * options.dilation.height;
      const int64_t column = at[3] * options.stride.width - options.padding.width + tap[2] * options.dilation.width;
      if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) return 0.0;
      const int64_t channel = at[1] / (w[0] / options.groups) * w[1] + tap[0];
      return in[0].at({at[0], channel, row, column}) * in[1].at({at[1], tap[0], tap[1], tap[2]});
    };
    return sum_over({w[1], w[2], w[3]}, term) + (in.size() > 2 ? in[2].values[at[1]] : 0);
  });
}

Sample conv2d_sample(const Shape& input, const Shape& weight, bool bias, Conv2dOptions options = {}) {
  return {conv_arguments(input, weight, bias ? weight[0] : 0),
          [=](const Tensors& x) { return conv2d(x[0], x[1], bias_among(x), options); },
          [=](const Arrays& in) { return convolved(in, options); }};
}

Sample conv1d_sample(const Shape& input, const Shape& weight, bool bias, Conv1dOptions options) {
  return {conv_arguments(input, weight, bias ? weight[0] : 0),
          [=](const Tensors& x) { return conv1d(x[0], x[1], bias_among(x), options); },
          [=](Arrays in) {
            for (const int i : {0, 1}) in[i].shape.insert(2, 1);
            Array result = convolved(in, {options.stride, {0, options.padding}, options.dilation, options.groups});
            result.shape.erase(2);
            return result;
          }};
}

/// The settings are the same along both axes.
Sample transposed_sample(const Shape& x, const Shape& w, bool bias, int64_t stride, int64_t padding, int64_t extra,
                         int64_t groups, int64_t dilation) {
  const auto expected = [=](const Arrays& in) {
    const auto side = [&](int dim) {
      return (x[dim] - 1) * stride - 2 * padding + dilation * (w[dim] - 1) + extra + 1;
    };
    return reference::generate({x[0], w[1] * groups, side(2), side(3)}, [&](const Shape& at) {
      const auto term = [&](const Shape& tap) {
        const int64_t down = at[2] + padding - tap[1] * dilation, across = at[3] + padding - tap[2] * dilation;
        if (down < 0 || across < 0 || down % stride != 0 || across % stride != 0) return 0.0;
        if (down / stride >= x[2] || across / stride >= x[3]) return 0.0;
        const int64_t channel = at[1] / w[1] * (w[0] / groups) + tap[0];
        return in[0].at({at[0], channel, down / stride, across / stride}) *
               in[1].at({channel, at[1] % w[1], tap[1], tap[2]});
      };
      return sum_over({w[0] / groups, w[2], w[3]}, term) + (bias ? in[2].values[at[1]] : 0);
    });
  };
  return {conv_arguments(x, w, bias ? w[1] * groups : 0),
          [=](const Tensors& in) {
            return conv_transpose2d(in[0], in[1], bias_among(in), {stride, padding, extra, groups, dilation});
          },
          expected};
}

/// The sources of one output along one axis, each with its weight.
using Taps = std::vector<std::pair<int64_t, double>>;
using TapsOf = std::function<Taps(int64_t output, int64_t in_size, int64_t out_size)>;

/// Each output is the weighted sum of its taps or, with `largest`, their maximum.
Sample pool_sample(const Shape& input, Size2d size, const std::function<Tensor(const Tensor&)>& run, TapsOf taps_of,
                   bool largest = false) {
  const int rank = input.size();
  const auto expected = [=](const Arrays& in) {
    Shape shape = input;
    shape[rank - 2] = size.height;
    shape[rank - 1] = size.width;
    return reference::generate(shape, [&](const Shape& at) {
      Values terms;
      Shape source = at;
      for (const auto& [row, row_weight] : taps_of(at[rank - 2], input[rank - 2], size.height)) {
        for (const auto& [column, weight] : taps_of(at[rank - 1], input[rank - 1], size.width)) {
          source[rank - 2] = row;
          source[rank - 1] = column;
          terms.push_back(in[0].at(source) * (largest ? 1 : row_weight * weight));
        }
      }
      return largest ? terms[reference::extreme(terms, 1)] : reference::sum(terms);
    });
  };
  return {{{input}}, [=](const Tensors& x) { return run(x[0]); }, expected};
}

TapsOf sliding(int64_t kernel, int64_t stride, int64_t padding, int64_t dilation, bool counts_padding = false) {
  return [=](int64_t output, int64_t size, int64_t) {
    Taps taps;
    int count = 0;
    for (int64_t tap = 0; tap < kernel; ++tap) {
      const int64_t source = output * stride - padding + tap * dilation;
      const bool inside = source >= 0 && source < size;
      if (inside) taps.emplace_back(source, 0);
      if (inside || (counts_padding && source < size + padding)) ++count;
    }
    for (auto& tap : taps) tap.second = 1.0 / count;
    return taps;
  };
}

Sample max_sample(const Shape& input, Size2d size, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation,
                  bool ceil_mode) {
  return pool_sample(
      input, size,
      [=](const Tensor& x) {
        return max_pool2d(x, kernel, {stride, padding, dilation, ceil_mode});
      },
      sliding(kernel, stride, padding, dilation), /*largest=*/true);
}

Sample average_sample(const Shape& input, Size2d size, int64_t kernel, int64_t stride, int64_t padding, bool ceil_mode,
                      bool counts_padding) {
  return pool_sample(
      input, size,
      [=](const Tensor& x) {
        return avg_pool2d(x, kernel, {stride, padding, ceil_mode, counts_padding});
      },
      sliding(kernel, stride, padding, 1, counts_padding));
}

Sample adaptive_sample(const Shape& input, Size2d size) {
  const auto taps_of = [](double output, double in, double out) {
    const double first = std::floor(output * in / out), end = std::ceil((output + 1) * in / out);
    Taps taps;
    for (auto source = static_cast<int64_t>(first); source < static_cast<int64_t>(end); ++source)
      taps.emplace_back(source, 1 / (end - first));
    return taps;
  };
  return pool_sample(
      input, size, [=](const Tensor& x) { return adaptive_avg_pool2d(x, size); }, taps_of);
}

Sample resize_sample(const Shape& input, Size2d size, InterpolateOptions options) {
  const auto taps_of = [=](double output, double in, double out) -> Taps {
    if (options.mode == Interpolation::nearest) return {{static_cast<int64_t>(output * in / out), 1}};
    const double place = options.align_corners ? output * (in - 1) / std::max(out - 1, 1.0)
                                               : std::max((output + 0.5) * in / out - 0.5, 0.0);
    const double low = std::floor(place);
    return {{static_cast<int64_t>(low), 1 - (place - low)},
            {static_cast<int64_t>(std::min(low + 1, in - 1)), place - low}};
  };
  return pool_sample(
      input, size, [=](const Tensor& x) { return interpolate(x, size, options); }, taps_of);
}

}  // namespace

Rows conv_rows() {
  const auto row = [](const char* name, Samples samples) {
    return OpRow{name, Takes::floats, Gives::same, std::move(samples)};
  };
  constexpr auto bilinear = Interpolation::bilinear;
  return {
      row("conv1d",
          {conv1d_sample({2, 3, 7}, {2, 3, 3}, false, {}), conv1d_sample({1, 4, 9}, {2, 2, 2}, true, {2, 3, 2, 2})}),
      row("conv2d", {conv2d_sample({2, 2, 4, 5}, {3, 2, 3, 3}, false, {.padding = 1}),
                     conv2d_sample({1, 4, 6, 5}, {4, 2, 2, 3}, true, {{2, 1}, {0, 3}, {1, 2}, 2}),
                     conv2d_sample({2, 3, 3, 3}, {5, 3, 1, 1}, false),
                     conv2d_sample({1, 3, 5, 5}, {3, 1, 3, 3}, true, {.stride = 2, .groups = 3}),
                     conv2d_sample({0, 2, 3, 3}, {2, 2, 2, 2}, true)}),
      row("conv_transpose2d", {transposed_sample({2, 2, 3, 2}, {2, 3, 3, 2}, false, 2, 1, 1, 1, 1),
                               transposed_sample({1, 4, 2, 3}, {4, 1, 2, 2}, true, 1, 0, 1, 2, 2)}),
      row("max_pool2d",
          {max_sample({2, 3, 5, 4}, {2, 2}, 2, 2, 0, 1, false), max_sample({5, 6, 7}, {4, 4}, 3, 2, 1, 1, true),
           max_sample({1, 2, 6, 5}, {6, 5}, 2, 1, 1, 2, false), max_sample({0, 2, 4, 4}, {2, 2}, 2, 2, 0, 1, false)}),
      row("avg_pool2d", {average_sample({2, 3, 5, 4}, {2, 2}, 2, 2, 0, false, true),
                         average_sample({5, 6, 7}, {4, 4}, 3, 2, 1, true, true),
                         average_sample({1, 2, 4, 5}, {4, 5}, 3, 1, 1, false, false)}),
      row("adaptive_avg_pool2d", {adaptive_sample({2, 3, 5, 7}, {3, 2}), adaptive_sample({2, 2, 3}, {5, 4}),
                                  adaptive_sample({2, 3, 4, 3}, 1), adaptive_sample({1, 2, 3, 3}, {0, 2})}),
      row("interpolate", {resize_sample({1, 2, 3, 7}, {8, 3}, {bilinear}), resize_sample({2, 3, 3, 5}, {7, 2}, {}),
                          resize_sample({2, 4, 3}, {1, 7}, {bilinear, true})})};
}

}  // namespace wick::test
