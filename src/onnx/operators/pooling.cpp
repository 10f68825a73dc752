// Pools. Each is one of wick's pools where that has the same windows. Otherwise it takes one side at a time.

#include <algorithm>

#include "src/onnx/operators/sliding.h"

namespace wick::onnx::network {
namespace {

/// The `ceil_mode` with which one of wick's pools has these windows, if it pads both ends by `before`.
std::optional<bool> native_ceil_mode(const Sides& sides) {
  for (const bool ceil_mode : {false, true}) {
    const auto fits = [&](const Side& side) {
      return side.before <= side.span() / 2 && side.count_with(side.before, ceil_mode) == side.count;
    };
    if (std::ranges::all_of(sides, fits)) return ceil_mode;
  }
  return {};
}

Sliding read_pool_windows(Setup& node) {
  Sliding sliding(node);
  require(!sliding.kernel_shape.empty(), ErrorKind::value, "it needs the attribute kernel_shape");
  return sliding;
}

/// The sum of each window along `dim`, where all that lies outside the input is 0.
Tensor sums_along(const Tensor& input, int dim, const Side& side) {
  std::vector<int64_t> amounts(2 * static_cast<size_t>(input.dim() - 1 - dim), 0);
  amounts.insert(amounts.end(), {side.before, std::max<int64_t>(side.overhang(), 0)});
  return sum(windows_along(pad(input, amounts), dim, side), -1);
}

Tensor sums_of_windows(Tensor values, const Sides& sides) {
  for (size_t i = 0; i < sides.size(); ++i) values = sums_along(values, static_cast<int>(i) + 2, sides[i]);
  return values;
}

/// The largest element of each window and, if it is wanted, its row-major position in its channel.
ValuesAndIndices maxima_by_sides(const Tensor& input, const Sides& sides, bool wants_indices) {
  ValuesAndIndices result{input, {}};
  int64_t pitch = 1;
  // The last side comes first, so that of equal elements the first in row-major order wins.
  for (int dim = input.dim() - 1; dim >= 2; --dim) {
    const Side& side = sides[dim - 2];
    const Tensor positions = side.positions(input.device());
    const Tensor is_inside = (positions >= 0) & (positions < side.size);
    // A tap in the padding reads the first element of its window again.
    const Tensor first = amin(where(is_inside, positions, side.size - 1), 0);
    const Tensor sources = where(is_inside, positions, first).flatten();
    const auto taps_of = [&](const Tensor& values) {
      return unflatten(index_select(values, dim, sources), dim, {side.taps, side.count});
    };
    const auto [values, winners] = max(taps_of(result.values), dim);
    result.values = masked_fill(values, along_axis(~any(is_inside, 0), dim, input.dim()), -infinity);
    if (!wants_indices) continue;
    Tensor places = along_axis(positions_up_to(side.size, input) * pitch, dim, input.dim());
    if (result.indices.defined()) places = places + result.indices;
    result.indices = take_along_dim(taps_of(places), winners.unsqueeze(dim), dim).squeeze(dim);
    pitch *= side.size;
  }
  return {in_layout_of(input, result.values), result.indices};
}

ValuesAndIndices maxima(const Tensor& input, const Sides& sides, bool wants_indices) {
  const std::optional<bool> ceil_mode = native_ceil_mode(sides);
  const size_t count = sides.size();
  if (!ceil_mode || count > 3 || (wants_indices && count != 2)) return maxima_by_sides(input, sides, wants_indices);
  if (count == 1) {
    const Side& side = sides[0];
    const MaxPool1dOptions options{side.stride, side.before, side.dilation, *ceil_mode};
    return {max_pool1d(input, side.taps, options), {}};
  }
  if (count == 2) {
    const MaxPool2dOptions options{pair_of(sides, &Side::stride), pair_of(sides, &Side::before),
                                   pair_of(sides, &Side::dilation), *ceil_mode};
    if (wants_indices) return max_pool2d_with_indices(input, pair_of(sides, &Side::taps), options);
    return {max_pool2d(input, pair_of(sides, &Side::taps), options), {}};
  }
  const MaxPool3dOptions options{triple_of(sides, &Side::stride), triple_of(sides, &Side::before),
                                 triple_of(sides, &Side::dilation), *ceil_mode};
  return {max_pool3d(input, triple_of(sides, &Side::taps), options), {}};
}

/// Turns row-major positions in each channel into positions in the whole input.
Tensor positions_in_whole(Tensor indices, const Tensor& input, const Sides& sides, bool is_column_major) {
  int64_t plane = 1;
  for (const Side& side : sides) plane *= side.size;
  if (is_column_major) {
    Tensor turned = zeros_like(indices);
    for (size_t i = sides.size(); i-- > 0;) {
      turned = turned * sides[i].size + indices % sides[i].size;
      indices = floor_divide(indices, sides[i].size);
    }
    indices = turned;
  }
  Shape shape = input.shape();
  std::fill(shape.begin() + 2, shape.end(), 1);
  return indices + (positions_up_to(shape[0] * shape[1], input) * plane).view(shape);
}

Compute prepare_max_pool(Setup& node) {
  const bool ceil_mode = node.flag("ceil_mode"), is_column_major = node.flag("storage_order");
  return [sliding = read_pool_windows(node), ceil_mode, is_column_major, wants_indices = node.has_output(1)](Run& run) {
    const Tensor& input = run.input(0);
    const Sides sides = sliding.over(input.sizes(), sliding.kernel_shape, ceil_mode);
    require(input.is_floating_point() || input.element_size() == 1, ErrorKind::dtype, "the input is ", input.dtype(),
            ", but it must be a float, int8 or uint8");
    const auto [values, indices] =
        maxima(input.is_floating_point() ? input : in_computing_dtype(input), sides, wants_indices);
    run.set(0, saturated(values, input.dtype()));
    if (wants_indices) run.set(1, positions_in_whole(indices, input, sides, is_column_major));
  };
}

Compute prepare_max_unpool(Setup& node) {
  return [sliding = read_pool_windows(node)](Run& run) {
    const Tensor& input = run.input(0);
    require_shape(run.input(1), input.sizes(), "the list of indices");
    const Sides sides = sliding.given_sides(input.sizes(), sliding.kernel_shape);
    Shape shape{input.size(0), input.size(1)};
    for (const Side& side : sides)
      shape.push_back((side.size - 1) * side.stride + side.taps - side.before - side.after);
    if (run.has_input(2)) shape = run.integers(2);
    require(shape.size() == input.dim(), ErrorKind::shape, "output_shape is ", shape, ", but the input has the shape ",
            input.sizes());
    const Tensor blank = zeros(shape, {.dtype = input.dtype(), .device = input.device()});
    run.set(0, scatter(blank.flatten(), 0, run.input(1).flatten(), input.flatten()).view(shape));
  };
}

Compute prepare_lp_pool(Setup& node) {
  const auto power = static_cast<double>(read_count(node, "p", 2));
  return [sliding = read_pool_windows(node), ceil_mode = node.flag("ceil_mode"), power](Run& run) {
    const Tensor& input = run.input(0);
    const Sides sides = sliding.over(input.sizes(), sliding.kernel_shape, ceil_mode);
    const Tensor sums = sums_of_windows(pow(abs(in_computing_dtype(input)), power), sides);
    run.set(0, in_layout_of(input, pow(sums, 1 / power).to(input.dtype())));
  };
}

Compute prepare_global_average_pool(Setup& /*node*/) {
  return [](Run& run) { run.set(0, mean(run.input(0), dims_of_sides(run.input(0)), /*keepdim=*/true)); };
}

Compute prepare_global_max_pool(Setup& /*node*/) {
  return [](Run& run) { run.set(0, amax(run.input(0), dims_of_sides(run.input(0)), /*keepdim=*/true)); };
}

Compute prepare_global_lp_pool(Setup& node) {
  return [power = read_count(node, "p", 2)](Run& run) {
    run.set(0, vector_norm(run.input(0), power, dims_of_sides(run.input(0)), /*keepdim=*/true));
  };
}

}  // namespace

AveragePooling::AveragePooling(Setup& node)
    : sliding(read_pool_windows(node)),
      ceil_mode(node.flag("ceil_mode")),
      counts_padding(node.flag("count_include_pad")) {}

Tensor AveragePooling::operator()(const Tensor& input) const {
  const Sides sides = sliding.over(input.sizes(), sliding.kernel_shape, ceil_mode);
  const auto is_plain = [&](const Side& side) {
    return side.dilation == 1 && (!counts_padding || side.before == side.after);
  };
  const std::optional<bool> rounds_up = native_ceil_mode(sides);
  if (rounds_up && sides.size() <= 2 && std::ranges::all_of(sides, is_plain)) {
    const Side& side = sides[0];
    if (sides.size() == 1) return avg_pool1d(input, side.taps, {side.stride, side.before, *rounds_up, counts_padding});
    return avg_pool2d(input, pair_of(sides, &Side::taps),
                      {pair_of(sides, &Side::stride), pair_of(sides, &Side::before), *rounds_up, counts_padding});
  }
  Tensor result = sums_of_windows(in_computing_dtype(input), sides);
  // With `ceil_mode`, a window may reach beyond the padding. The format leaves open whether those taps count as
  // padding. PyTorch, whose exported pools are never dilated, does not count them. The format's case of a dilated pool
  // does.
  const bool is_dilated = std::ranges::any_of(sides, [](const Side& side) { return side.dilation > 1; });
  for (size_t i = 0; i < sides.size(); ++i) {
    const Side& side = sides[i];
    const Tensor positions = side.positions(input.device());
    const int64_t end = side.size + (is_dilated ? side.overhang() : side.after);
    const Tensor counts = counts_padding ? positions < end : (positions >= 0) & (positions < side.size);
    result = result / along_axis(sum(counts, 0), static_cast<int>(i) + 2, input.dim());
  }
  return in_layout_of(input, result.to(input.dtype()));
}

void add_pools(std::vector<Operator>& table) {
  const auto prepare_average_pool = [](Setup& node) -> Compute {
    return [pool = AveragePooling(node)](Run& run) { run.set(0, pool(run.input(0))); };
  };
  table.insert(table.end(),
               {
                   {.name = "MaxPool", .prepare = prepare_max_pool, .outputs = {1, 2}},
                   {.name = "AveragePool", .prepare = prepare_average_pool},
                   {.name = "LpPool", .prepare = prepare_lp_pool},
                   {.name = "MaxUnpool", .prepare = prepare_max_unpool, .inputs = {2, 3}, .host_inputs = {2}},
                   {.name = "GlobalAveragePool", .prepare = prepare_global_average_pool},
                   {.name = "GlobalMaxPool", .prepare = prepare_global_max_pool},
                   {.name = "GlobalLpPool", .prepare = prepare_global_lp_pool},
               });
}

}  // namespace wick::onnx::network
