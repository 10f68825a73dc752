// Ops for sequences, volumes, grids and boxes.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <wick/create.h>
#include <wick/ops.h>

#include "tests/ops/op_table.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::generate;
using reference::Values;

using Term = std::function<double(const Shape&)>;

double total_over(const Shape& shape, const Term& term) { return reference::sum(generate(shape, term).values); }

/// The element, or `outside` if there is none at that position.
double at_or(const Array& array, const Shape& position, double outside = 0) {
  for (int dim = 0; dim < position.size(); ++dim) {
    if (position[dim] < 0 || position[dim] >= array.shape[dim]) return outside;
  }
  return array.at(position);
}

/// A window that is the same along every side.
struct Slide {
  int64_t kernel, stride, padding, dilation = 1;

  int64_t source(int64_t output, int64_t tap) const { return output * stride - padding + tap * dilation; }
  int64_t outputs(int64_t size) const { return (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1; }
};

/// The terms are positive, as cuDNN rounds a 16-bit result before its bias is added.
Sample conv3d_sample(const Shape& x, const Shape& w, int64_t stride, int64_t padding, int64_t dilation,
                     int64_t groups) {
  const auto expected = [=](const Arrays& in) {
    const auto side = [&](int dim) { return Slide{w[dim], stride, padding, dilation}; };
    return generate({x[0], w[0], side(2).outputs(x[2]), side(3).outputs(x[3]), side(4).outputs(x[4])},
                    [&](const Shape& at) {
                      return in[2].values[at[1]] + total_over({w[1], w[2], w[3], w[4]}, [&](const Shape& tap) {
                               Shape source{at[0], at[1] / (w[0] / groups) * w[1] + tap[0]};
                               for (const int dim : {2, 3, 4})
                                 source.push_back(side(dim).source(at[dim], tap[dim - 1]));
                               return at_or(in[0], source) * in[1].at({at[1], tap[0], tap[1], tap[2], tap[3]});
                             });
                    });
  };
  return {{{x, 0, 2}, {w, 0, 2}, {{w[0]}, 0, 2}},
          [=](const Tensors& in) {
            return conv3d(in[0], in[1], in[2],
                          {.stride = stride, .padding = padding, .dilation = dilation, .groups = groups});
          },
          expected};
}

Sample conv_transpose1d_sample() {
  static constexpr Slide slide{3, 2, 1, 2};
  return {{{{2, 2, 4}}, {{2, 3, 3}}},
          [](const Tensors& in) {
            return conv_transpose1d(in[0], in[1], {}, {.stride = 2, .padding = 1, .output_padding = 1, .dilation = 2});
          },
          [](const Arrays& in) {
            return generate({2, 3, 10}, [&](const Shape& at) {
              return total_over({2, 4, 3}, [&](const Shape& of) {
                return slide.source(of[1], of[2]) == at[2]
                           ? in[0].at({at[0], of[0], of[1]}) * in[1].at({of[0], at[1], of[2]})
                           : 0;
              });
            });
          }};
}

/// Pools all dimensions after the first two. An average counts the padding.
Sample sliding_sample(const Shape& input, Slide slide, bool largest, const std::function<Tensor(const Tensor&)>& run) {
  Shape shape = input, taps;
  for (int dim = 2; dim < input.size(); ++dim) {
    shape[dim] = slide.outputs(input[dim]);
    taps.push_back(slide.kernel);
  }
  const auto expected = [=](const Arrays& in) {
    return generate(shape, [&](const Shape& at) {
      const Array window = generate(taps, [&](const Shape& tap) {
        Shape source = at;
        for (int dim = 2; dim < at.size(); ++dim) source[dim] = slide.source(at[dim], tap[dim - 2]);
        return at_or(in[0], source, largest ? -HUGE_VAL : 0);
      });
      return largest ? window.values[reference::extreme(window.values, 1)] : reference::mean(window.values);
    });
  };
  return {{{input}}, [=](const Tensors& x) { return run(x[0]); }, expected};
}

Sample adaptive_max_sample(const Shape& x, int64_t height, int64_t width) {
  const auto expected = [=](const Arrays& in) {
    return generate({x[0], x[1], height, width}, [&](const Shape& at) {
      double largest = -HUGE_VAL;
      for (int64_t row = at[2] * x[2] / height; row * height < (at[2] + 1) * x[2]; ++row) {
        for (int64_t column = at[3] * x[3] / width; column * width < (at[3] + 1) * x[3]; ++column)
          largest = std::max(largest, in[0].at({at[0], at[1], row, column}));
      }
      return largest;
    });
  };
  return {{{x}}, [=](const Tensors& in) { return adaptive_max_pool2d(in[0], {height, width}); }, expected};
}

/// The second input chooses one of the four pixels of each window.
Sample unpool_sample() {
  const Shape pooled{2, 2, 2, 3};
  return {{{pooled}, indices(pooled, 4)},
          [](const Tensors& in) {
            const Device device = in[1].device();
            const Tensor corners = 12 * arange(2, device).unsqueeze(1) + 2 * arange(3, device);
            return max_unpool2d(in[0], corners + 6 * floor_divide(in[1], 2) + remainder(in[1], 2), 2);
          },
          [](const Arrays& in) {
            return generate({2, 2, 4, 6}, [&](const Shape& at) {
              const Shape window{at[0], at[1], at[2] / 2, at[3] / 2};
              return in[1].at(window) == static_cast<double>(at[2] % 2 * 2 + at[3] % 2) ? in[0].at(window) : 0;
            });
          }};
}

/// For two images that have two channels of 5 by 6 pixels.
Sample patch_sample(Slide slide, bool folds) {
  const int64_t taps = slide.kernel * slide.kernel, across = slide.outputs(6);
  const Shape images{2, 2, 5, 6}, columns{2, 2 * taps, slide.outputs(5) * across};
  const auto pixel_of = [=](const Shape& at) {
    return Shape{at[0], at[1] / taps, slide.source(at[2] / across, at[1] % taps / slide.kernel),
                 slide.source(at[2] % across, at[1] % slide.kernel)};
  };
  const PatchOptions options{.dilation = slide.dilation, .padding = slide.padding, .stride = slide.stride};
  return {{{folds ? columns : images}},
          [=](const Tensors& x) {
            return folds ? col2im(x[0], {5, 6}, slide.kernel, options) : im2col(x[0], slide.kernel, options);
          },
          [=](const Arrays& in) {
            if (!folds) return generate(columns, [&](const Shape& at) { return at_or(in[0], pixel_of(at)); });
            return generate(images, [&](const Shape& pixel) {
              return total_over({taps, columns[2]}, [&](const Shape& of) {
                const Shape at{pixel[0], pixel[1] * taps + of[0], of[1]};
                return pixel_of(at) == pixel ? in[0].at(at) : 0;
              });
            });
          }};
}

/// The weight of a pixel at that distance from a point.
double tent(double distance) { return std::max(1 - std::abs(distance), 0.0); }
double keys_cubic(double distance) {
  const double x = std::abs(distance);
  return x < 1 ? 1.25 * x * x * x - 2.25 * x * x + 1 : x < 2 ? -0.75 * (x - 1) * (x - 2) * (x - 2) : 0;
}

/// It reads the image as if that went on without end, in the way that the padding says.
Sample grid_sample_sample(int64_t channels, GridSampleOptions options) {
  const auto expected = [=](const Arrays& in) {
    const auto extended = [&](int64_t pixel, int64_t size) {
      if (options.padding_mode == GridPadding::border) return std::clamp<int64_t>(pixel, 0, size - 1);
      const int64_t repeats = options.align_corners ? 0 : 1;
      while (options.padding_mode == GridPadding::reflection && (pixel < 0 || pixel >= size))
        pixel = pixel < 0 ? -pixel - repeats : 2 * (size - 1) + repeats - pixel;
      return pixel;
    };
    return generate({2, channels, 2, 3}, [&](const Shape& at) {
      const auto place = [&](int axis, double size) {
        const double share = (in[1].at({at[0], at[2], at[3], axis}) + 1) / 2;
        return options.align_corners ? share * (size - 1) : share * size - 0.5;
      };
      const double x = place(0, 5), y = place(1, 4);
      const auto pixel = [&](double row, double column) {
        return at_or(in[0], {at[0], at[1], extended(std::lrint(row), 4), extended(std::lrint(column), 5)});
      };
      if (options.mode == Interpolation::nearest) return pixel(y, x);
      const auto filter = options.mode == Interpolation::bicubic ? keys_cubic : tent;
      return total_over({4, 4}, [&](const Shape& tap) {
        const double row = std::floor(y) + static_cast<double>(tap[0] - 1),
                     column = std::floor(x) + static_cast<double>(tap[1] - 1);
        return pixel(row, column) * filter(row - y) * filter(column - x);
      });
    });
  };
  return {{{{2, channels, 4, 5}}, {{2, 2, 3, 2}, -1.9, 1.9}},
          [=](const Tensors& x) { return grid_sample(x[0], x[1], options); },
          expected};
}

Sample affine_sample(bool align_corners) {
  return {{{{2, 2, 3}}},
          [=](const Tensors& x) {
            return affine_grid(x[0], {2, 1, 3, 4}, align_corners);
          },
          [=](const Arrays& in) {
            const auto centre = [&](double pixel, double size) {
              return align_corners ? 2 * pixel / (size - 1) - 1 : (2 * pixel + 1) / size - 1;
            };
            return generate({2, 3, 4, 2}, [&](const Shape& at) {
              const auto theta = [&](int column) { return in[0].at({at[0], at[3], column}); };
              return theta(0) * centre(static_cast<double>(at[2]), 4) +
                     theta(1) * centre(static_cast<double>(at[1]), 3) + theta(2);
            });
          }};
}

/// The boxes lie within the image, across its border, and far around it.
Sample roi_sample(int64_t channels, RoiAlignOptions options) {
  const Array boxes{{3, 5}, {1, 1.5, 2, 8, 7.5, 0, -5.25, 3, 4, 20.5, 1, -90.5, -0.75, 101, 0.5}};
  const auto expected = [=](const Arrays& in) {
    return generate({3, channels, 2, 2}, [&](const Shape& at) {
      // The mean weight that the samples along one side give to each of its pixels.
      const auto weights = [&](int corner, int64_t bin, int size) {
        const double shift = options.aligned ? 0.5 : 0,
                     from = boxes.at({at[0], corner}) * options.spatial_scale - shift;
        const double whole = boxes.at({at[0], corner + 2}) * options.spatial_scale - shift - from;
        const double length = (options.aligned ? whole : std::max(whole, 1.0)) / 2;
        const int count = static_cast<int>(options.sampling_ratio > 0 ? static_cast<double>(options.sampling_ratio)
                                                                      : std::ceil(length));
        Values result(size);
        for (int i = 0; i < count; ++i) {
          const double place = from + length * (static_cast<double>(bin) + (i + 0.5) / count);
          for (int pixel = 0; pixel < size && place >= -1 && place <= size; ++pixel)
            result[pixel] += tent(std::clamp(place, 0.0, size - 1.0) - pixel) / count;
        }
        return result;
      };
      const Values across = weights(1, at[3], 6), down = weights(2, at[2], 5);
      return total_over({5, 6}, [&](const Shape& pixel) {
        return in[0].at({std::lround(boxes.at({at[0], 0})), at[1], pixel[0], pixel[1]}) * down[pixel[0]] *
               across[pixel[1]];
      });
    });
  };
  return {{{{2, channels, 5, 6}}},
          [=](const Tensors& x) {
            return roi_align(x[0], tensor(boxes.values).view({3, 5}).to(x[0].device(), float32), 2, options);
          },
          expected};
}

/// The inputs are the boxes, their scores and, with `by_class`, their classes. Boxes that are inside out drop none.
Sample nms_sample(bool by_class) {
  Sample sample{
      {{{60, 4}}, {{60}}},
      [=](const Tensors& x) { return by_class ? batched_nms(x[0], x[1], x[2], 0.0501) : nms(x[0], x[1], 0.0501); },
      [=](const Arrays& in) {
        const auto shared_area = [&](int a, int b) {
          const auto side = [&](int low) {
            return std::max(std::min(in[0].at({a, low + 2}), in[0].at({b, low + 2})) -
                                std::max(in[0].at({a, low}), in[0].at({b, low})),
                            0.0);
          };
          return side(0) * side(1);
        };
        std::vector<int> order(60);
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return in[1].values[a] > in[1].values[b]; });
        std::vector<int> kept;
        for (const int box : order) {
          const auto drops = [&](int other) {
            const double shared = shared_area(box, other);
            return (!by_class || in[2].values[box] == in[2].values[other]) &&
                   shared > 0.0501 * (shared_area(box, box) + shared_area(other, other) - shared);
          };
          if (std::none_of(kept.begin(), kept.end(), drops)) kept.push_back(box);
        }
        return Array{{kept.size()}, Values(kept.begin(), kept.end())};
      }};
  if (by_class) sample.arguments.push_back(indices({60}, 2));
  return sample;
}

/// It tries every path through the three classes, of which 0 is the blank.
Sample ctc_sample() {
  static const std::vector<int64_t> steps{5, 4, 3};
  static const std::vector<std::vector<int64_t>> targets{{1, 1, 2}, {2}, {}};
  return {{{{5, 3, 3}, -3, 0}},
          [](const Tensors& x) {
            return ctc_loss(x[0], tensor({1, 1, 2, 2, -1, 9, 0, 0, 0}).view({3, 3}), tensor(steps), tensor({3, 1, 0}),
                            {.reduction = Reduction::none});
          },
          [](const Arrays& in) {
            return generate({3}, [&](const Shape& at) {
              return -std::log(total_over(std::vector<int64_t>(steps[at[0]], 3), [&](const Shape& path) {
                std::vector<int64_t> labels;
                double sum = 0;
                for (int step = 0; step < path.size(); ++step) {
                  sum += in[0].at({step, at[0], path[step]});
                  if (path[step] != 0 && (step == 0 || path[step] != path[step - 1])) labels.push_back(path[step]);
                }
                return labels == targets[at[0]] ? std::exp(sum) : 0;
              }));
            });
          }};
}

Sample instance_norm_sample() {
  return {{{{2, 3, 2, 3}}, {{3}}, {{3}}},
          [](const Tensors& x) { return instance_norm(x[0], x[1], x[2], 0.01); },
          [](const Arrays& in) {
            const Array normal = reference::normalize(in[0], 2, 0.01);
            return generate(normal.shape,
                            [&](const Shape& at) { return normal.at(at) * in[1].values[at[1]] + in[2].values[at[1]]; });
          }};
}

/// A sample that only moves elements. `source` gives the position in the input for one in the result.
Sample moving_sample(const Shape& input, const Shape& result, Tensor (*run)(const Tensors&),
                     Shape (*source)(const Shape&)) {
  return {{{input}}, run, [=](const Arrays& in) {
            return generate(result, [&](const Shape& at) { return in[0].at(source(at)); });
          }};
}

}  // namespace

Rows volume_rows() {
  const auto row = [](const char* name, Samples samples, Takes takes = Takes::floats, Gives gives = Gives::same) {
    return OpRow{name, takes, gives, std::move(samples)};
  };
  using enum Interpolation;
  using In = const Tensor&;
  return {
      row("conv3d", {conv3d_sample({2, 2, 3, 3, 2}, {3, 2, 2, 2, 1}, 1, 0, 1, 1),
                     conv3d_sample({1, 4, 4, 3, 3}, {2, 2, 3, 1, 2}, 2, 1, 2, 2),
                     conv3d_sample({0, 1, 2, 2, 2}, {2, 1, 2, 1, 1}, 1, 0, 1, 1)}),
      row("conv_transpose1d", {conv_transpose1d_sample()}),
      row("max_pool1d",
          {sliding_sample({2, 3, 9}, {3, 2, 1, 2}, true,
                          [](In x) { return max_pool1d(x, 3, {.stride = 2, .padding = 1, .dilation = 2}); })}),
      row("avg_pool1d", {sliding_sample({2, 3, 9}, {3, 2, 1}, false,
                                        [](In x) { return avg_pool1d(x, 3, {.stride = 2, .padding = 1}); })}),
      row("max_pool3d", {sliding_sample({2, 2, 4, 4, 5}, {2, 2, 0}, true, [](In x) { return max_pool3d(x, 2); }),
                         sliding_sample({1, 2, 4, 3, 5}, {3, 2, 1}, true,
                                        [](In x) { return max_pool3d(x, 3, {.stride = 2, .padding = 1}); })}),
      row("max_pool2d_with_indices",
          {sliding_sample({2, 3, 5, 4}, {3, 2, 1}, true,
                          [](In x) {
                            const auto [values, places] = max_pool2d_with_indices(x, 3, {.stride = 2, .padding = 1});
                            return where(gather(x.flatten(2), 2, places.flatten(2)).view(values.shape()) == values,
                                         values, 99);
                          })}),
      row("adaptive_max_pool2d", {adaptive_max_sample({2, 3, 5, 7}, 3, 2), adaptive_max_sample({1, 2, 4, 3}, 2, 5)}),
      row("max_unpool2d", {unpool_sample()}),
      row("im2col", {patch_sample({3, 2, 1}, false), patch_sample({2, 1, 2, 3}, false)}),
      row("col2im",
          {patch_sample({3, 2, 1}, true), patch_sample({2, 1, 2, 3}, true), patch_sample({3, 4, 3, 2}, true)}),
      row("pixel_shuffle",
          {moving_sample(
              {2, 8, 2, 3}, {2, 2, 4, 6}, [](const Tensors& x) { return pixel_shuffle(x[0], 2); },
              [](const Shape& at) {
                return Shape{at[0], at[1] * 4 + at[2] % 2 * 2 + at[3] % 2, at[2] / 2, at[3] / 2};
              })},
          Takes::all),
      row("pixel_unshuffle",
          {moving_sample(
              {2, 3, 6}, {18, 1, 2}, [](const Tensors& x) { return pixel_unshuffle(x[0], 3); },
              [](const Shape& at) {
                return Shape{at[0] / 9, at[1] * 3 + at[0] % 9 / 3, at[2] * 3 + at[0] % 3};
              })},
          Takes::all),
      row("grid_sample", {grid_sample_sample(37, {}), grid_sample_sample(2, {bilinear, GridPadding::border, true}),
                          grid_sample_sample(2, {bilinear, GridPadding::reflection}), grid_sample_sample(2, {bicubic}),
                          grid_sample_sample(2, {bicubic, GridPadding::border}),
                          grid_sample_sample(2, {bicubic, GridPadding::reflection, true}),
                          grid_sample_sample(2, {nearest, GridPadding::border})}),
      row("affine_grid", {affine_sample(false), affine_sample(true)}),
      row("roi_align", {roi_sample(2, {.spatial_scale = 0.5}), roi_sample(9, {.sampling_ratio = 2, .aligned = true})}),
      row("nms", {nms_sample(false)}, Takes::floats, Gives::position),
      row("batched_nms", {nms_sample(true)}, Takes::floats, Gives::position),
      row("ctc_loss", {ctc_sample()}),
      row("instance_norm", {instance_norm_sample()}),
      row("dropout2d", {{{{{2, 3, 2, 2}}},
                         [](const Tensors& x) { return dropout2d(x[0], 1); },
                         [](const Arrays& in) { return generate(in[0].shape, [](const Shape&) { return 0; }); }}})};
}

}  // namespace wick::test
