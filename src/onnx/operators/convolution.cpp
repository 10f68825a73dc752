// Convolutions. wick's ops pad both ends of a side alike, so any padding beyond that is a step of its own.

#include <algorithm>

#include "src/onnx/operators/sliding.h"

namespace wick::onnx::network {

Tensor convolved(const Tensor& input, const Tensor& weight, const Tensor& bias, const Sliding& sliding,
                 int64_t groups) {
  Sides sides = sliding.over(input.sizes(), sliding.kernel_of(weight));
  Sides extra = sides;
  for (size_t i = 0; i < sides.size(); ++i) {
    // The padding at the end matters only if it changes the number of windows.
    Side& side = sides[i];
    if (side.count_with(side.before, /*ceil_mode=*/false) == side.count) side.after = side.before;
    const int64_t even = std::min(side.before, side.after);
    extra[i].before = side.before - even;
    extra[i].after = side.after - even;
    side.before = even;
  }
  const Tensor x = with_padding(input, extra);
  if (sides.size() == 1) {
    const Side& side = sides[0];
    return conv1d(x, weight, bias,
                  {.stride = side.stride, .padding = side.before, .dilation = side.dilation, .groups = groups});
  }
  if (sides.size() == 2) {
    return conv2d(x, weight, bias,
                  {.stride = pair_of(sides, &Side::stride),
                   .padding = pair_of(sides, &Side::before),
                   .dilation = pair_of(sides, &Side::dilation),
                   .groups = groups});
  }
  return conv3d(x, weight, bias,
                {.stride = triple_of(sides, &Side::stride),
                 .padding = triple_of(sides, &Side::before),
                 .dilation = triple_of(sides, &Side::dilation),
                 .groups = groups});
}

namespace {

Compute prepare_conv(Setup& node) {
  return [sliding = Sliding(node), groups = read_count(node, "group", 1)](Run& run) {
    run.set(0, convolved(run.input(0), run.input(1), run.optional_input(2), sliding, groups));
  };
}

// A transposed convolution spreads each element of its input over a window of its result. So there a side's `count` is
// the size of the input, its `size` is that of the result, and its padding is what is cut off the result.

/// The length that the windows cover before any is cut off.
int64_t covered_length(const Side& side) { return (side.count - 1) * side.stride + side.span(); }

/// PyTorch's `output_padding` for a side, if its `before` is taken as the padding.
int64_t output_padding_of(const Side& side) { return side.before - side.after; }

Tensor spread_over_images(const Tensor& input, const Tensor& weight, const Tensor& bias, const Sides& sides,
                          int64_t groups) {
  const Side &first = sides[0], &last = sides.back();
  if (sides.size() == 1) {
    return conv_transpose1d(input, weight, bias,
                            {.stride = first.stride,
                             .padding = first.before,
                             .output_padding = output_padding_of(first),
                             .groups = groups,
                             .dilation = first.dilation});
  }
  return conv_transpose2d(input, weight, bias,
                          {.stride = pair_of(sides, &Side::stride),
                           .padding = pair_of(sides, &Side::before),
                           .output_padding = {output_padding_of(first), output_padding_of(last)},
                           .groups = groups,
                           .dilation = pair_of(sides, &Side::dilation)});
}

/// Each slice is spread as an image, once for each tap along the depth. Those that meet are then added. The sides have
/// no padding.
Tensor spread_over_volumes(const Tensor& input, const Tensor& weight, const Sides& sides, int64_t groups) {
  const Side& depth = sides[0];
  const Tensor images =
      spread_over_images(input.transpose(1, 2).flatten(0, 1), weight.flatten(1, 2), {}, {sides[1], sides[2]}, groups);
  const int64_t batch = input.size(0), channels = images.size(1) / depth.taps, height = images.size(2),
                width = images.size(3);
  const Tensor slices = in_computing_dtype(images)
                            .reshape({batch, depth.count, channels, depth.taps, height, width})
                            .permute({0, 2, 3, 1, 4, 5});
  const Tensor blank = zeros({batch, channels, covered_length(depth), height, width},
                             {.dtype = slices.dtype(), .device = input.device()});
  return index_add(blank, 2, depth.positions(input.device()).flatten(), slices.flatten(2, 3)).to(images.dtype());
}

struct TransposedConvolution {
  explicit TransposedConvolution(Setup& node)
      : sliding(node),
        groups(read_count(node, "group", 1)),
        output_padding(read_sizes(node, "output_padding", 0)),
        output_shape(read_sizes(node, "output_shape", 1)) {}

  Sides sides_for(const Tensor& input, const Tensor& weight) const {
    Sides sides = sliding.given_sides(input.sizes(), sliding.kernel_of(weight));
    const int count = static_cast<int>(sides.size()), named = output_shape.size();
    require(output_padding.empty() || output_padding.size() == count, ErrorKind::value, "output_padding is ",
            output_padding, ", which does not fit an input of shape ", input.sizes());
    require(named == 0 || named == count || named == count + 2, ErrorKind::value, "output_shape is ", output_shape,
            ", which does not fit an input of shape ", input.sizes());
    const bool is_upper = sliding.auto_pad == Sliding::AutoPad::same_upper;
    for (int i = 0; i < count; ++i) {
      Side& side = sides[i];
      side.count = side.size;
      const int64_t whole = covered_length(side) + (output_padding.empty() ? 0 : output_padding[i]);
      side.size = whole - side.before - side.after;
      if (named != 0 || is_upper || sliding.auto_pad == Sliding::AutoPad::same_lower) {
        side.size = named != 0 ? output_shape[named - count + i] : side.count * side.stride;
        const int64_t total = std::max<int64_t>(whole - side.size, 0);
        side.before = is_upper ? total / 2 : total - total / 2;
      }
      require(side.size > 0, ErrorKind::shape, "the pads leave nothing of the result for an input of shape ",
              input.sizes());
      side.after = covered_length(side) - side.before - side.size;
    }
    return sides;
  }

  void operator()(Run& run) const {
    const Tensor &input = run.input(0), &weight = run.input(1), bias = run.optional_input(2);
    Sides sides = sides_for(input, weight);
    const auto is_native = [](const Side& side) {
      return output_padding_of(side) >= 0 && output_padding_of(side) < side.stride;
    };
    if (sides.size() < 3 && std::ranges::all_of(sides, is_native)) {
      run.set(0, spread_over_images(input, weight, bias, sides, groups));
      return;
    }
    Sides whole = sides;
    for (Side& side : whole) side.before = side.after = 0;
    Tensor result = sides.size() < 3 ? spread_over_images(input, weight, {}, whole, groups)
                                     : spread_over_volumes(input, weight, whole, groups);
    // The end is lengthened first, since the cut at the start may lie beyond what the windows cover.
    for (size_t i = 0; i < sides.size(); ++i) whole[i].after = std::max<int64_t>(-sides[i].after, 0);
    result = with_padding(result, whole);
    for (size_t i = 0; i < sides.size(); ++i) result = result.narrow(i + 2, sides[i].before, sides[i].size);
    require_shape(bias, result.size(1), "the bias");
    run.set(0, bias.defined() ? result + along_axis(bias.to(result.dtype()), 1, result.dim()) : result);
  }

  Sliding sliding;
  int64_t groups;
  Shape output_padding, output_shape;
};

Compute prepare_col2im(Setup& node) {
  return [sliding = Sliding(node)](Run& run) {
    const Tensor& columns = run.input(0);
    require_rank(columns, 3, "the input", "[batch, channels * elements of a block, blocks]");
    Shape image = run.integers(1);
    image.insert(0, 1);
    image.insert(0, columns.size(0));
    const Sides sides = sliding.over(image, run.integers(2));
    const auto is_even = [](const Side& side) { return side.before == side.after; };
    if (sides.size() == 2 && columns.is_floating_point() && std::ranges::all_of(sides, is_even)) {
      run.set(0, col2im(columns, pair_of(sides, &Side::size), pair_of(sides, &Side::taps),
                        {.dilation = pair_of(sides, &Side::dilation),
                         .padding = pair_of(sides, &Side::before),
                         .stride = pair_of(sides, &Side::stride)}));
      return;
    }

    // The blocks are added up along one side at a time. The taps and the blocks of the later sides stay together.
    double all_taps = 1, all_blocks = 1;
    for (const Side& side : sides) {
      all_taps *= static_cast<double>(side.taps);
      all_blocks *= static_cast<double>(side.count);
    }
    require(all_blocks == static_cast<double>(columns.size(2)) && all_taps <= static_cast<double>(columns.size(1)) &&
                columns.size(1) % static_cast<int64_t>(all_taps) == 0,
            ErrorKind::shape, "the input has the shape ", columns.sizes(), ", but the image has ", all_blocks,
            " blocks of ", all_taps, " elements in each channel");
    auto taps = static_cast<int64_t>(all_taps), blocks = columns.size(2);
    image[1] = columns.size(1) / taps;
    int64_t lines = image[0] * image[1];
    Tensor sums = columns.is_floating_point() ? in_computing_dtype(columns) : columns;
    for (const Side& side : sides) {
      taps /= side.taps;
      blocks /= side.count;
      const Tensor parts = sums.reshape({lines, side.taps, taps, side.count, blocks}).transpose(2, 3).flatten(1, 2);
      const Tensor blank = zeros({lines, side.before + side.size + side.after, taps, blocks},
                                 {.dtype = sums.dtype(), .device = sums.device()});
      const Tensor places = side.positions(sums.device()).flatten() + side.before;
      sums = index_add(blank, 1, places, parts).narrow(1, side.before, side.size);
      lines *= side.size;
    }
    run.set(0, sums.reshape(image).to(columns.dtype()));
  };
}

Compute prepare_causal_conv(Setup& node) {
  const int64_t dilation = read_count(node, "dilation", 1);
  const bool is_activated = node.choice("activation", {"none", "silu", "swish"}) != 0;
  return [dilation, is_activated](Run& run) {
    const Tensor &input = run.input(0), &weight = run.input(1);
    require_rank(input, 3, "the input", "[batch, channels, length]");
    require_rank(weight, 3, "the weight", "[channels, 1, taps]");
    const int64_t channels = input.size(1), length = input.size(2), taps = weight.size(2);
    require(taps > 0 && taps <= INT32_MAX, ErrorKind::shape, "the weight has ", taps,
            " taps, but it must have from 1 to ", INT32_MAX);
    require_shape(weight, {channels, 1, taps}, "the weight");
    const int64_t history = (taps - 1) * dilation;
    require_shape(run.optional_input(3), {input.size(0), channels, history}, "past_state");
    const Tensor samples = run.has_input(3) ? cat({run.input(3), input}, 2) : pad(input, {history, 0});
    run.set(1, samples.narrow(2, length, history));
    if (input.numel() == 0) return run.set(0, input);
    const Tensor result = conv1d(samples, weight, run.optional_input(2), {.dilation = dilation, .groups = channels});
    run.set(0, is_activated ? silu(result) : result);
  };
}

}  // namespace

void add_convolutions(std::vector<Operator>& table) {
  table.insert(table.end(),
               {
                   {.name = "Conv", .prepare = prepare_conv, .inputs = {2, 3}},
                   {.name = "ConvTranspose",
                    .prepare = [](Setup& node) -> Compute { return TransposedConvolution(node); },
                    .inputs = {2, 3}},
                   {.name = "Col2Im", .prepare = prepare_col2im, .inputs = {3}, .host_inputs = {1, 2}},
                   {.name = "CausalConvWithState", .prepare = prepare_causal_conv, .inputs = {2, 4}, .outputs = {1, 2}},
               });
}

}  // namespace wick::onnx::network
