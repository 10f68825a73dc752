// Pooling. Its kinds, and the simpler kinds of resizing, differ only in the windows that kernels/windows.h gives them.
// A sequence is pooled as an image of one row, and a volume as its slices and then along its depth.

#include "src/ops/pool.h"

#include <wick/ops/conv.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/image.h"
#include "src/ops/index.h"

namespace wick {
namespace {

using namespace detail;

struct Pooler {
  PoolAxis rows, columns;
  bool channels_last;

  Tensor allocate_like(const Tensor& image, DType dtype, bool pooled) const {
    const Shape shape{image.size(0), image.size(1), pooled ? rows.out : rows.in, pooled ? columns.out : columns.in};
    return allocate_image(shape, dtype, image.device(), channels_last);
  }

  Tensor run(const Tensor& image, const Tensor& winners, bool backward) const {
    Tensor result = allocate_like(image, image.dtype(), !backward);
    if (result.numel() == 0) return result;
    if (image.numel() == 0) {
      fill_elements(result, 0);
      return result;
    }
    const Tensor dense = laid_out(image, channels_last);
    backend(image.device())
        .pool(
            {operand(result), operand(dense), winners.defined() ? operand(winners) : View{}, rows, columns, backward});
    return result;
  }

  /// As `run`, with a gradient. Once the winners are known, each direction is linear, and is the other's gradient.
  Tensor recorded(const Tensor& image, const Tensor& winners, bool backward) const {
    if (winners.defined() && !backward) return winners_of(image, winners);
    Tensor result = run(image, winners, backward);
    if (!tracks(image)) return result;
    attach_differentiable(result, {&image}, [pooler = *this, winners, backward](const Tensor& g, InputGradients in) {
      in[0].value = pooler.recorded(g, winners, !backward);
    });
    return result;
  }

 private:
  Tensor winners_of(const Tensor& image, const Tensor& winners) const {
    WICK_CHECK(int64_t{rows.in} * columns.in <= INT32_MAX, autograd, "it has no second derivative for shape ",
               image.shape(), ", whose planes have 2^31 pixels or more; take the input in slices");
    const auto taken = [&](const Tensor& places) {
      return gather(image.flatten(2), 2, places.flatten(2)).reshape(winners.shape());
    };
    if (rows.dilation == 1 && columns.dilation == 1) return taken(winners);
    // A dilated window can miss the input, and then has no winner.
    const Tensor has_winner = run(filled(image.shape(), 0, float32, image.device()), {}, /*backward=*/false) == 0;
    return where(has_winner, taken(where(has_winner, winners, 0)), 0);
  }

  View operand(const Tensor& image) const {
    const Shape& shape = impl(image).shape;
    return reshaped(reading(image), channels_last ? Shape(shape[0], shape[2], shape[3], shape[1])
                                                  : Shape(shape[0] * shape[1], shape[2], shape[3], 1));
  }
};

/// The windows that slide along one side.
struct SlidingSide {
  int64_t taps, step, pad, gap = 1;
};

struct Sliding {
  PoolKind kind;
  bool ceil_mode, counts_padding = false;

  /// `dim` counts from the end.
  PoolAxis axis(const Tensor& input, int dim, const SlidingSide& side) const {
    const int64_t in = input.size(dim);
    const auto [taps, step, pad, gap] = side;
    check_setting("kernel_size", taps, 1);
    check_setting("stride", step, 1);
    check_setting("padding", pad, 0);
    check_setting("dilation", gap, 1);
    const int64_t span = (taps - 1) * gap + 1, room = in + 2 * pad - span + (ceil_mode ? step - 1 : 0);
    WICK_CHECK(pad <= span / 2, value, "padding ", pad, " must be at most half of kernel_size ", taps,
               gap > 1 ? message(" with dilation ", gap, ", which spans ", span) : "");
    WICK_CHECK(room >= 0, shape, "input ", input.shape(), " with padding ", pad, " is smaller than a window of ", span,
               "; use a smaller kernel_size or more padding");
    WICK_CHECK(in + 2 * pad + span <= INT32_MAX, shape, "a side of input ", input.shape(), " with its padding and a ",
               "window of ", span, " passes 32 bits; take it in slices");
    // No window starts in the padding at the end.
    const int64_t out = room / step + (ceil_mode && room / step * step >= in + pad ? 0 : 1);
    const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
    return {
        kind,          narrow(in), narrow(out), narrow(span), narrow(step), narrow(pad), narrow(std::min(gap, span)),
        counts_padding};
  }

  /// A side of one position, which is its own window.
  PoolAxis single() const { return {kind, 1, 1}; }

  Tensor over_sequences(const Tensor& input, const SlidingSide& side) const {
    check_sides(input, 1);
    return pool(input.contiguous().unsqueeze(-2), single(), axis(input, -1, side)).squeeze(-2);
  }
};

/// The kernels count the elements of a maximum's window in 32 bits.
void check_window_of_maximum(const Tensor& input, int64_t rows, int64_t width) {
  WICK_CHECK(rows * width <= UINT32_MAX, shape, "a window of ", rows, " rows of input ", input.shape(),
             " spans more than 2^32 elements; use amax");
}

/// Over the last two dimensions of `images`, which are those of `input`.
Tensor maximum_of_images(const Tensor& input, const Tensor& images, Size2d kernel, const MaxPool2dOptions& options,
                         Tensor* places = nullptr) {
  const Sliding windows{PoolKind::max, options.ceil_mode};
  const Size2d stride = options.stride.value_or(kernel), &padding = options.padding, &dilation = options.dilation;
  const PoolAxis rows = windows.axis(input, -2, {kernel.height, stride.height, padding.height, dilation.height});
  const PoolAxis columns = windows.axis(input, -1, {kernel.width, stride.width, padding.width, dilation.width});
  check_window_of_maximum(input, std::min(rows.span, rows.in), columns.in);
  return pool(images, rows, columns, places);
}

PoolAxis adaptive_axis(PoolKind kind, int64_t in, int64_t out) {
  check_new_side(out, 0);
  PoolAxis axis{kind, static_cast<int32_t>(in), static_cast<int32_t>(out)};
  // Windows of one size that do not overlap are found more quickly as ones that slide.
  axis.is_adaptive = out == 0 || in % out != 0;
  if (!axis.is_adaptive) axis.span = axis.stride = static_cast<int32_t>(in / out);
  return axis;
}

/// The side that `max_unpool2d` gives, of which `pooled` is the pooled size.
int64_t unpooled_size(int64_t pooled, const SlidingSide& side, std::optional<int64_t> wanted) {
  check_setting("kernel_size", side.taps, 1);
  check_setting("stride", side.step, 1);
  check_setting("padding", side.pad, 0);
  const int64_t usual = (pooled - 1) * side.step + side.taps - 2 * side.pad;
  WICK_CHECK(!wanted || (*wanted > usual - side.step && *wanted < usual + side.step), shape,
             "output_size has a side of ", *wanted, ", but for a pooled side of ", pooled, " it must be from ",
             usual - side.step + 1, " to ", usual + side.step - 1);
  check_new_side(wanted.value_or(usual), 1);
  return wanted.value_or(usual);
}

}  // namespace

Shape detail::check_sides(const Tensor& input, int count, bool needs_channels, bool takes_bytes) {
  const Shape& shape = impl(input).shape;
  const int first = shape.size() - count;
  constexpr const char* names[] = {"length", "height, width", "depth, height, width"};
  WICK_CHECK(first == 1 || first == 2, shape, "input ", shape, " must be [batch, channels, ", names[count - 1],
             "], or lack the batch");
  const Shape sides = sub_shape(shape, first, shape.size());
  WICK_CHECK(product(sides) > 0 && (shape[first - 1] > 0 || !needs_channels), shape, "input ", shape,
             " is empty, and only its batch may be");
  WICK_CHECK(*std::max_element(sides.begin(), sides.end()) <= longest_side, shape, "input ", shape,
             " has a side above ", longest_side, "; take it in slices");
  if (!takes_bytes || input.dtype() != uint8) check_floating_point(impl(input));
  return sides;
}

void detail::check_new_side(int64_t size, int64_t least) {
  WICK_CHECK(size >= least && size <= longest_side, shape, "a size must be from ", least, " to ", longest_side,
             ", not ", size);
}

Tensor detail::pool(const Tensor& input, const PoolAxis& rows, const PoolAxis& columns, Tensor* places) {
  if (input.dim() == 3) return pool(input.unsqueeze(0), rows, columns, places).squeeze(0);
  const Pooler pooler{rows, columns, is_channels_last(input)};
  const bool needs_winners = rows.kind == PoolKind::max && (places != nullptr || tracks(input));
  const Tensor winners = needs_winners ? pooler.allocate_like(input, int32, /*pooled=*/true) : Tensor();
  if (places != nullptr) *places = winners;
  Tensor result = pooler.run(input, winners, /*backward=*/false);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [pooler, winners](const Tensor& gradient, InputGradients in) {
    in[0].value = pooler.recorded(gradient, winners, /*backward=*/true);
  });
  return result;
}

Tensor max_pool1d(const Tensor& input, Integer kernel_size, const MaxPool1dOptions& options) {
  const Call call("max_pool1d");
  const auto& [stride, padding, dilation, ceil_mode] = options;
  return Sliding{PoolKind::max, ceil_mode}.over_sequences(
      input, {kernel_size, stride.value_or(kernel_size), padding, dilation});
}

Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options) {
  const Call call("max_pool2d");
  check_sides(input, 2);
  return maximum_of_images(input, input, kernel_size, options);
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options) {
  const Call call("max_pool2d_with_indices");
  WICK_CHECK(product(check_sides(input, 2)) <= INT32_MAX, shape, "a channel of input ", input.shape(),
             " has 2^31 pixels or more; take it in slices");
  Tensor places;
  const Tensor values = maximum_of_images(input, input, kernel_size, options, &places);
  return {values, places.view(values.shape()).to(int64)};
}

Tensor max_pool3d(const Tensor& input, Size3d kernel_size, const MaxPool3dOptions& options) {
  const Call call("max_pool3d");
  check_sides(input, 3);
  const Size3d stride = options.stride.value_or(kernel_size), &padding = options.padding, &dilation = options.dilation;
  const Sliding windows{PoolKind::max, options.ceil_mode};
  const PoolAxis depth = windows.axis(input, -3, {kernel_size.depth, stride.depth, padding.depth, dilation.depth});
  const auto of_slices = [](Size3d size) { return Size2d(size.height, size.width); };
  const Tensor slices =
      maximum_of_images(input, input.contiguous().flatten(-4, -3), of_slices(kernel_size),
                        {of_slices(stride), of_slices(padding), of_slices(dilation), options.ceil_mode});
  const Shape shape = concatenated(sub_shape(input.shape(), 0, input.dim() - 2), {slices.size(-2), slices.size(-1)});
  return along_depth(slices.reshape(shape), [&](const Tensor& lines) { return pool(lines, depth, windows.single()); });
}

Tensor adaptive_max_pool2d(const Tensor& input, Size2d output_size) {
  const Call call("adaptive_max_pool2d");
  const Shape sides = check_sides(input, 2);
  const PoolAxis rows = adaptive_axis(PoolKind::max, sides[0], output_size.height);
  if (rows.out != 0) check_window_of_maximum(input, std::min(sides[0], sides[0] / rows.out + 2), sides[1]);
  return pool(input, rows, adaptive_axis(PoolKind::max, sides[1], output_size.width));
}

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, Size2d kernel_size, const MaxUnpool2dOptions& options) {
  const Call call("max_unpool2d");
  const Shape sides = check_sides(input, 2);
  WICK_CHECK(indices.shape() == input.shape(), shape, "indices ", indices.shape(), " must have the shape of input ",
             input.shape());
  check_same_device(impl(input), impl(indices));
  const auto size = [&](int64_t pooled, int64_t Size2d::*side) {
    return unpooled_size(pooled, {kernel_size.*side, options.stride.value_or(kernel_size).*side, options.padding.*side},
                         options.output_size ? std::optional((*options.output_size).*side) : std::nullopt);
  };
  const int64_t height = size(sides[0], &Size2d::height), width = size(sides[1], &Size2d::width);
  const Shape front = sub_shape(input.shape(), 0, input.dim() - 2);
  const Tensor places = as_int64(indices).flatten(-2, -1);
  Tensor result = filled(concatenated(front, {height, width}), 0, input.dtype(), input.device());
  scatter_into(ScatterOp::assign, result.flatten(-2, -1), front.size(), places, input.detach().flatten(-2, -1));
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input},
                        [shape = input.shape(), at = Saved(places)](const Tensor& g, InputGradients in) {
                          in[0].value = gathered(g.flatten(-2, -1), shape.size() - 2, *at).view(shape);
                        });
  return result;
}

Tensor avg_pool1d(const Tensor& input, Integer kernel_size, const AvgPool1dOptions& options) {
  const Call call("avg_pool1d");
  const auto& [stride, padding, ceil_mode, counts_padding] = options;
  const Sliding windows{PoolKind::average, ceil_mode, counts_padding};
  return windows.over_sequences(input, {kernel_size, stride.value_or(kernel_size), padding});
}

Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const AvgPool2dOptions& options) {
  const Call call("avg_pool2d");
  check_sides(input, 2);
  const Sliding windows{PoolKind::average, options.ceil_mode, options.count_include_pad};
  const Size2d stride = options.stride.value_or(kernel_size);
  const PoolAxis rows = windows.axis(input, -2, {kernel_size.height, stride.height, options.padding.height});
  return pool(input, rows, windows.axis(input, -1, {kernel_size.width, stride.width, options.padding.width}));
}

Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size) {
  const Call call("adaptive_avg_pool2d");
  const Shape sides = check_sides(input, 2, /*needs_channels=*/false);
  if (output_size.height == 1 && output_size.width == 1) return mean(input, {-2, -1}, /*keepdim=*/true);
  return pool(input, adaptive_axis(PoolKind::average, sides[0], output_size.height),
              adaptive_axis(PoolKind::average, sides[1], output_size.width));
}

}  // namespace wick
