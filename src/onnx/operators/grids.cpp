// The operators that read an input between its elements, at the points of a grid.

#include <bit>

#include "src/onnx/operators/sliding.h"

namespace wick::onnx::network {
namespace {

/// Mirrors coordinates into the range from `low` to `high`.
Tensor mirrored(const Tensor& coordinates, double low, double high) {
  if (high == low) return full_like(coordinates, low);
  const double length = high - low;
  return high - abs(remainder(coordinates - low, 2 * length) - length);
}

/// The elements that each point reads along one side, and their weights. Both are [batch, 1, points].
std::vector<ValuesAndIndices> grid_taps(const Tensor& coordinates, int64_t size, const GridSampleOptions& options) {
  const auto last = static_cast<double>(size - 1);
  const double margin = options.align_corners ? 0 : 0.5;
  const Tensor at = (coordinates + 1) * (last / 2 + margin) - margin;
  const Tensor base = options.mode == Interpolation::nearest ? round(at.detach()) : floor(at.detach());
  const Tensor share = at - base;
  std::vector<ValuesAndIndices> taps;
  const auto add_tap = [&](int offset, Tensor weight) {
    Tensor source = base + offset;
    if (options.padding_mode == GridPadding::zeros) weight = weight * ((source >= 0) & (source <= last));
    if (options.padding_mode == GridPadding::reflection) source = round(mirrored(source, -margin, last + margin));
    taps.push_back({weight, clamp(nan_to_num(source), 0, last).to(int64)});
  };
  constexpr double a = -0.75;
  const auto inner = [](const Tensor& x) { return (x * (a + 2) - (a + 3)) * x * x + 1; };
  const auto outer = [](const Tensor& x) { return (((x - 5) * x + 8) * x - 4) * a; };
  if (options.mode == Interpolation::nearest) {
    add_tap(0, ones_like(base));
  } else if (options.mode == Interpolation::bilinear) {
    add_tap(0, 1 - share);
    add_tap(1, share);
  } else {
    add_tap(-1, outer(1 + share));
    add_tap(0, inner(share));
    add_tap(1, inner(1 - share));
    add_tap(2, outer(2 - share));
  }
  return taps;
}

/// `grid_sample` for floats with one, two or three sides. `points` is [batch, points, sides], with the last side's
/// coordinate first, and the result is [batch, channels, points].
Tensor sampled_at(const Tensor& input, const Tensor& points, const GridSampleOptions& options) {
  const int sides = input.dim() - 2;
  if (sides == 2) return grid_sample(input, points.unsqueeze(1), options).squeeze(2);
  std::vector<ValuesAndIndices> corners;
  for (int side = 0; side < sides; ++side) {
    const int64_t size = input.size(2 + side);
    const std::vector<ValuesAndIndices> taps =
        grid_taps(points.select(2, sides - 1 - side).unsqueeze(1), size, options);
    std::vector<ValuesAndIndices> more = side == 0 ? taps : std::vector<ValuesAndIndices>();
    for (const auto& [weight, index] : corners) {
      for (const ValuesAndIndices& tap : taps) more.push_back({weight * tap.values, index * size + tap.indices});
    }
    corners = std::move(more);
  }
  const Tensor elements = in_computing_dtype(input).flatten(2);
  Tensor result;
  for (const auto& [weight, index] : corners) {
    const Tensor term = take_along_dim(elements, index, 2) * weight;
    result = result.defined() ? result + term : term;
  }
  return result.to(input.dtype());
}

Compute prepare_grid_sample(Setup& node) {
  // Opset 20 gave the modes new names.
  constexpr Interpolation modes[] = {Interpolation::bilinear, Interpolation::bilinear, Interpolation::nearest,
                                     Interpolation::bicubic, Interpolation::bicubic};
  const GridSampleOptions options{
      .mode = modes[node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
      .padding_mode = static_cast<GridPadding>(node.choice("padding_mode", {"zeros", "border", "reflection"})),
      .align_corners = node.flag("align_corners")};
  return [options](Run& run) {
    const Tensor &input = run.input(0), &grid = run.input(1);
    const int sides = input.dim() - 2;
    require(sides >= 1 && sides <= 3, ErrorKind::shape, "the input has the shape ", input.sizes(),
            ", but wick samples only along one, two or three dimensions");
    require(grid.dim() == input.dim() && grid.size(0) == input.size(0) && grid.size(-1) == sides, ErrorKind::shape,
            "the grid has the shape ", grid.sizes(), ", but for an input of shape ", input.sizes(), " it must be [",
            input.size(0), ", ..., ", sides, "]");
    Shape shape{input.size(0), input.size(1)};
    for (int dim = 1; dim <= sides; ++dim) shape.push_back(grid.size(dim));
    const Tensor values = input.is_floating_point() ? input : input.to(input.element_size() > 2 ? float64 : float32);
    const Tensor points = grid.to(computing_dtype(values)).flatten(1, sides);
    const Tensor result = sampled_at(values, points, options).reshape(shape);
    run.set(0, input.is_floating_point() ? result : result.to(input.dtype()));
  };
}

Compute prepare_affine_grid(Setup& node) {
  return [align_corners = node.flag("align_corners")](Run& run) {
    const Tensor& theta = run.input(0);
    const Shape size = run.integers(1);
    if (size.size() != 5) return run.set(0, affine_grid(theta, size, align_corners));
    require_shape(theta, {size[0], 3, 4}, "theta");
    const Tensor maps = in_computing_dtype(theta).reshape({size[0], 1, 1, 1, 3, 4});
    Tensor grid = maps.select(5, 3);
    for (int dim = 1; dim <= 3; ++dim) {
      const int64_t count = size[dim + 1];
      const double last = count <= 1 ? 0 : align_corners ? 1 : 1 - 1 / static_cast<double>(count);
      const Tensor centres = linspace(-last, last, count, {.dtype = maps.dtype(), .device = maps.device()});
      grid = grid + maps.select(5, 3 - dim) * along_axis(centres, dim, 5);
    }
    run.set(0, grid.to(theta.dtype()));
  };
}

/// Each tap of each window is moved by its offsets and sampled. The result is then a matrix product.
Compute prepare_deform_conv(Setup& node) {
  const int64_t groups = read_count(node, "group", 1), offset_groups = read_count(node, "offset_group", 1);
  return [sliding = Sliding(node), groups, offset_groups](Run& run) {
    const Tensor &input = run.input(0), &weight = run.input(1), bias = run.optional_input(3);
    const Sides sides = sliding.over(input.sizes(), sliding.kernel_of(weight));
    const int64_t batch = input.size(0), channels = input.size(1), filters = weight.size(0), count = std::ssize(sides);
    require(weight.numel() > 0 && filters % groups == 0 && channels % groups == 0 &&
                channels / groups == weight.size(1) && channels % offset_groups == 0,
            ErrorKind::shape, "the weight ", weight.sizes(), " with ", groups, " group(s) and ", offset_groups,
            " offset group(s) does not fit the input ", input.sizes());
    const int64_t taps = weight[0][0].numel();
    require_shape(run.input(2), followed_by({batch, offset_groups * taps * count}, sides, &Side::count), "offset");
    require_shape(run.optional_input(4), followed_by({batch, offset_groups * taps}, sides, &Side::count), "mask");
    require_shape(bias, filters, "the bias");

    const Tensor offsets = run.input(2).to(computing_dtype(input)).flatten(2);
    const int64_t windows = offsets.size(2), images = batch * offset_groups;
    const Shape all_places = followed_by(followed_by({}, sides, &Side::taps), sides, &Side::count);
    // Each side is padded to a power of two, so that a whole position stays exact as a coordinate from -1 to 1.
    Sides padded = sides;
    for (Side& side : padded) {
      const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(side.size)));
      side.before = 0;
      side.after = size - side.size;
      side.size = size;
    }
    std::vector<Tensor> coordinates(count);
    for (int i = 0; i < count; ++i) {
      Shape own = all_places;
      for (int dim = 0; dim < own.size(); ++dim) own[dim] = dim % count == i ? own[dim] : 1;
      const Tensor places = sides[i].positions(input.device()).view(own).expand(all_places).reshape({taps, windows});
      const Tensor moved = offsets.reshape({images, taps, count, windows}).select(2, i) + places;
      coordinates[count - 1 - i] = (moved * 2 + 1) / padded[i].size - 1;
    }
    const Tensor planes =
        with_padding(input, padded).reshape(followed_by({images, channels / offset_groups}, padded, &Side::size));
    Tensor columns = sampled_at(planes, stack(coordinates, 3).flatten(1, 2), {});
    if (run.has_input(4)) columns = columns * run.input(4).reshape({images, 1, taps * windows}).to(columns.dtype());
    const int64_t length = channels / groups * taps;
    const Tensor result =
        matmul(weight.reshape({groups, filters / groups, length}), columns.reshape({batch, groups, length, windows}))
            .reshape(followed_by({batch, filters}, sides, &Side::count));
    run.set(0, bias.defined() ? result + along_axis(bias.to(result.dtype()), 1, result.dim()) : result);
  };
}

}  // namespace

void add_grid_operators(std::vector<Operator>& table) {
  table.insert(table.end(), {
                                {.name = "GridSample", .prepare = prepare_grid_sample, .inputs = {2}},
                                {.name = "AffineGrid",
                                 .prepare = prepare_affine_grid,
                                 .inputs = {2},
                                 .host_inputs = {1},
                                 .nature = Nature::grows},
                                {.name = "DeformConv", .prepare = prepare_deform_conv, .inputs = {3, 5}},
                            });
}

}  // namespace wick::onnx::network
