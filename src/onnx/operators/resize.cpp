// Resizing. It is one call of `interpolate` where that reads the same elements with the same weights. Otherwise the
// host makes a table of them for each dimension that changes.
//
// Sizes and the nearest positions are computed in float32, as onnxruntime and PyTorch compute them. Exact arithmetic
// would choose another pixel now and then.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {
namespace {

/// The most entries that the table of one dimension may have.
constexpr int64_t most_table_entries = int64_t{1} << 26;

/// One dimension of the input.
struct Resized {
  int64_t in, out;
  double scale = 1;
  double start = 0, end = 1;  ///< The region that `tf_crop_and_resize` takes.

  bool is_unchanged() const { return in == out && scale == 1 && start == 0 && end == 1; }
  bool has_plain_scale() const { return scale == static_cast<double>(out) / static_cast<double>(in); }
};

class Resizer {
 public:
  explicit Resizer(Setup& node);
  void operator()(Run& run) const;

 private:
  // These are in the order of the attributes' choices.
  enum class Mode { nearest, linear, cubic };
  enum class Coordinates {
    half_pixel,
    symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    crop,
    half_for_nearest
  };
  enum class Rounding { prefer_floor, prefer_ceil, floor, ceil, by_scale };
  enum class Aspect { stretch, not_larger, not_smaller };

  std::vector<Resized> read_dimensions(const Run& run) const;
  void apply_sizes(const std::vector<int64_t>& sizes, const Dims& dims, std::vector<Resized>& all) const;

  /// Where element `index` of the result lies in the input.
  template <class Number>
  Number position_of(int64_t index, const Resized& side) const;
  int64_t nearest_to(int64_t index, const Resized& side) const;
  /// The filter's weight for an element at that distance.
  double weight_at(double distance) const;

  /// Undefined if `interpolate` would give something else.
  Tensor interpolated(const Tensor& input, const std::vector<Resized>& all) const;
  Tensor nearest_along(const Tensor& input, int dim, const Resized& side) const;
  Tensor filtered_along(const Tensor& input, int dim, const Resized& side) const;
  Tensor extrapolated_along(const Tensor& result, int dim, const Resized& side) const;

  bool is_old_;  ///< `Upsample`, and `Resize` before opset 11, which have only scales.
  Mode mode_ = Mode::nearest;
  Coordinates coordinates_ = Coordinates::asymmetric;
  Rounding rounding_ = Rounding::by_scale;
  Aspect aspect_ = Aspect::stretch;
  double cubic_a_ = 0, extrapolation_ = 0;
  bool antialias_ = false, excludes_outside_ = false;
  std::vector<int64_t> axes_;
  std::vector<double> fixed_scales_;
};

Resizer::Resizer(Setup& node) : is_old_(node.opset() < 11 || node.op() == "Upsample") {
  if (is_old_) {
    mode_ = node.choice("mode", {"nearest", "linear", "bilinear"}) == 0 ? Mode::nearest : Mode::linear;
    const std::vector<float> scales = node.reals("scales");
    fixed_scales_.assign(scales.begin(), scales.end());
    return;
  }
  mode_ = static_cast<Mode>(node.choice("mode", {"nearest", "linear", "cubic"}));
  coordinates_ = static_cast<Coordinates>(node.choice(
      "coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
  rounding_ =
      static_cast<Rounding>(node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  aspect_ = static_cast<Aspect>(node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  cubic_a_ = node.real("cubic_coeff_a", -0.75);
  extrapolation_ = node.real("extrapolation_value", 0);
  antialias_ = node.flag("antialias");
  excludes_outside_ = node.flag("exclude_outside");
  axes_ = node.integers("axes");
}

void Resizer::apply_sizes(const std::vector<int64_t>& sizes, const Dims& dims, std::vector<Resized>& all) const {
  double common = aspect_ == Aspect::not_larger ? infinity : 0;
  for (int i = 0; i < dims.size(); ++i) {
    Resized& side = all[dims[i]];
    require(sizes[i] >= 0 && (side.in > 0 || sizes[i] == 0), ErrorKind::shape, "a dimension of size ", side.in,
            " cannot be resized to ", sizes[i]);
    side.out = sizes[i];
    if (side.in == 0) continue;
    side.scale = static_cast<double>(side.out) / static_cast<double>(side.in);
    common = aspect_ == Aspect::not_larger ? std::min(common, side.scale) : std::max(common, side.scale);
  }
  if (aspect_ == Aspect::stretch) return;
  for (const int64_t dim : dims) {
    Resized& side = all[dim];
    if (side.in == 0) continue;
    side.scale = common;
    side.out = static_cast<int64_t>(std::min(common * static_cast<double>(side.in) + 0.5, 0x1p62));
  }
}

std::vector<Resized> Resizer::read_dimensions(const Run& run) const {
  const Tensor& input = run.input(0);
  std::vector<Resized> all;
  Dims dims;
  for (int dim = 0; dim < input.dim(); ++dim) {
    all.push_back({input.size(dim), input.size(dim)});
    if (axes_.empty()) dims.push_back(dim);
  }
  for (const int64_t axis : axes_) {
    require(std::ranges::count(dims, dim_for(axis, input)) == 0, ErrorKind::value, "axes names axis ", axis, " twice");
    dims.push_back(dim_for(axis, input));
  }

  // Exporters write an input that they leave out as an empty tensor.
  const auto is_given = [&](int i) { return run.has_input(i) && run.input(i).numel() != 0; };
  const int scales_at = is_old_ ? 1 : 2;
  const std::vector<double> scales = is_given(scales_at) ? run.reals(scales_at) : fixed_scales_;
  const std::vector<int64_t> sizes = is_given(3) ? run.integers(3) : std::vector<int64_t>();
  require(scales.empty() != sizes.empty(), ErrorKind::value, "it needs either scales or sizes, and not both");
  require(std::ssize(scales) + std::ssize(sizes) == dims.size(), ErrorKind::shape, "it has ",
          scales.size() + sizes.size(), " scales or sizes, but an input of shape ", input.sizes(), " needs ",
          dims.size());
  if (!sizes.empty()) apply_sizes(sizes, dims, all);
  for (int i = 0; i < std::ssize(scales); ++i) {
    Resized& side = all[dims[i]];
    require(scales[i] > 0 && std::isfinite(scales[i]), ErrorKind::value, "a scale is ", scales[i],
            ", but it must be positive and finite");
    side.scale = scales[i];
    // float32 cannot hold every larger size.
    const double size = side.scale * static_cast<double>(side.in);
    side.out = static_cast<int64_t>(size < 0x1p24 ? static_cast<float>(size) : std::min(size, 0x1p62));
  }
  if (coordinates_ == Coordinates::crop && is_given(1)) {
    const std::vector<double> region = run.reals(1);
    require(std::ssize(region) == 2 * dims.size() &&
                std::ranges::all_of(region, [](double x) { return std::abs(x) <= FLT_MAX; }),
            ErrorKind::value, "roi must hold ", 2 * dims.size(), " finite numbers");
    for (int i = 0; i < dims.size(); ++i) {
      all[dims[i]].start = region[i];
      all[dims[i]].end = region[dims.size() + i];
    }
  }
  for (const Resized& side : all) {
    require(side.is_unchanged() || side.out <= most_table_entries, ErrorKind::shape, "a dimension would be resized to ",
            side.out, ", but the limit is ", most_table_entries);
  }
  return all;
}

template <class Number>
Number Resizer::position_of(int64_t index, const Resized& side) const {
  const auto x = static_cast<Number>(index), scale = static_cast<Number>(side.scale), half = Number(0.5);
  const auto in = static_cast<Number>(side.in), out = static_cast<Number>(side.out);
  const auto start = static_cast<Number>(side.start), end = static_cast<Number>(side.end);
  switch (coordinates_) {
    case Coordinates::asymmetric:
      return x / scale;
    case Coordinates::half_for_nearest:
      return (x + half) / scale;
    case Coordinates::align_corners:
      return side.out == 1 ? 0 : x * (in - 1) / (out - 1);
    case Coordinates::crop:
      return side.out == 1 ? half * (start + end) * (in - 1)
                           : start * (in - 1) + x * (end - start) * (in - 1) / (out - 1);
    case Coordinates::symmetric:
      return in / 2 * (1 - out / (scale * in)) + (x + half) / scale - half;
    default:
      return coordinates_ == Coordinates::pytorch_half_pixel && side.out == 1 ? 0 : (x + half) / scale - half;
  }
}

int64_t Resizer::nearest_to(int64_t index, const Resized& side) const {
  const double position = side.out < 1 << 24 ? position_of<float>(index, side) : position_of<double>(index, side);
  const bool rounds_up = rounding_ == Rounding::ceil || (rounding_ == Rounding::by_scale && side.scale < 1);
  const double rounded = rounding_ == Rounding::prefer_floor  ? std::ceil(position - 0.5)
                         : rounding_ == Rounding::prefer_ceil ? std::floor(position + 0.5)
                         : rounds_up                          ? std::ceil(position)
                                                              : std::floor(position);
  return rounded > 0 ? static_cast<int64_t>(std::min(rounded, static_cast<double>(side.in - 1))) : 0;
}

double Resizer::weight_at(double distance) const {
  const double x = std::abs(distance), a = cubic_a_;
  if (mode_ == Mode::linear) return std::max(1 - x, 0.0);
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

Tensor Resizer::interpolated(const Tensor& input, const std::vector<Resized>& all) const {
  const int count = input.dim() - 2;
  if (count < 1 || count > 3 || !all[0].is_unchanged() || !all[1].is_unchanged()) return {};
  if (!input.is_floating_point() || coordinates_ == Coordinates::crop) return {};
  const std::span sides = std::span(all).subspan(2);
  Resizing resizing;
  for (const Resized& side : sides) resizing.size.push_back(side.out);

  if (mode_ == Mode::nearest) {
    const auto takes_the_same = [&](const Resized& side) {
      const auto step = static_cast<float>(static_cast<double>(side.in) / static_cast<double>(side.out));
      for (int64_t i = 0; i < side.out; ++i) {
        const auto source = static_cast<int64_t>(static_cast<float>(i) * step);
        if (std::min(source, side.in - 1) != nearest_to(i, side)) return false;
      }
      return true;
    };
    return std::ranges::all_of(sides, takes_the_same) ? interpolate(input, resizing) : Tensor();
  }

  resizing.align_corners = coordinates_ == Coordinates::align_corners;
  const auto lies_the_same = [&](const Resized& side) {
    if (antialias_ && side.scale < 1) return false;
    const bool is_half_pixel =
        coordinates_ == Coordinates::half_pixel || (coordinates_ == Coordinates::pytorch_half_pixel && side.out > 1);
    return resizing.align_corners || (is_half_pixel && side.has_plain_scale());
  };
  if (!std::ranges::all_of(sides, lies_the_same)) return {};
  if (mode_ == Mode::cubic && (count != 2 || cubic_a_ != -0.75 || excludes_outside_)) return {};
  constexpr Interpolation linear_modes[] = {Interpolation::linear, Interpolation::bilinear, Interpolation::trilinear};
  resizing.mode = mode_ == Mode::cubic ? Interpolation::bicubic : linear_modes[count - 1];
  return interpolate(input, resizing);
}

Tensor Resizer::nearest_along(const Tensor& input, int dim, const Resized& side) const {
  std::vector<int64_t> sources(side.out);
  for (int64_t i = 0; i < side.out; ++i) sources[i] = nearest_to(i, side);
  return index_select(input, dim, tensor(sources, input.device()));
}

Tensor Resizer::filtered_along(const Tensor& input, int dim, const Resized& side) const {
  // Against aliasing, the filter is stretched by as much as the input shrinks.
  const double squeeze = antialias_ ? std::min(side.scale, 1.0) : 1;
  const double reach = std::ceil((mode_ == Mode::linear ? 1 : 2) / squeeze);
  require(2 * reach * static_cast<double>(side.out) <= most_table_entries, ErrorKind::shape, "resizing a dimension of ",
          side.in, " to ", side.out, " takes more than ", most_table_entries, " weights");
  const int64_t taps = 2 * static_cast<int64_t>(reach);
  std::vector<int64_t> sources(taps * side.out);
  std::vector<double> weights(sources.size());
  for (int64_t i = 0; i < side.out; ++i) {
    // Further out than this, every tap reads the element at the edge.
    const double position = std::clamp(position_of<double>(i, side), -reach, static_cast<double>(side.in) + reach);
    const auto first = static_cast<int64_t>(std::floor(position) - reach) + 1;
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = first + tap, at = tap * side.out + i;
      sources[at] = std::clamp<int64_t>(source, 0, side.in - 1);
      const bool counts = !excludes_outside_ || sources[at] == source;
      weights[at] = counts ? weight_at((static_cast<double>(source) - position) * squeeze) : 0;
      total += weights[at];
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) weights[tap * side.out + i] /= total;
  }
  Shape shape{taps, side.out};
  for (int later = dim + 1; later < input.dim(); ++later) shape.push_back(1);
  const Tensor values = unflatten(index_select(input, dim, tensor(sources, input.device())), dim, {taps, side.out});
  return sum(values * tensor(weights, {.dtype = input.dtype(), .device = input.device()}).view(shape), dim);
}

Tensor Resizer::extrapolated_along(const Tensor& result, int dim, const Resized& side) const {
  std::vector<bool> is_outside(side.out);
  for (int64_t i = 0; i < side.out; ++i) {
    const auto position = position_of<float>(i, side);
    is_outside[i] = position < 0 || position > static_cast<float>(side.in - 1);
  }
  const Tensor filler = saturated(full({}, extrapolation_, result.device()), result.dtype());
  return where(along_axis(tensor(is_outside, result.device()), dim, result.dim()), filler, result);
}

void Resizer::operator()(Run& run) const {
  const Tensor& input = run.input(0);
  const std::vector<Resized> all = read_dimensions(run);
  Shape shape;
  Dims changed;
  for (int dim = 0; dim < input.dim(); ++dim) {
    shape.push_back(all[dim].out);
    if (!all[dim].is_unchanged()) changed.push_back(dim);
  }
  if (changed.empty()) return run.set(0, input);
  if (std::ranges::count(shape, 0) != 0) {
    return run.set(0, empty(shape, {.dtype = input.dtype(), .device = input.device()}));
  }
  if (const Tensor result = interpolated(input, all); result.defined()) return run.set(0, result);

  // The dimension that shrinks most comes first, so that the tensors on the way are small.
  std::ranges::sort(changed, {}, [&](int64_t dim) { return std::pair(all[dim].scale, dim); });
  const bool is_wide_integer = input.dtype() == int32 || input.dtype() == int64;
  Tensor result = mode_ == Mode::nearest ? input : is_wide_integer ? input.to(float64) : in_computing_dtype(input);
  for (const int64_t dim : changed) {
    const int at = static_cast<int>(dim);
    result = mode_ == Mode::nearest ? nearest_along(result, at, all[dim]) : filtered_along(result, at, all[dim]);
  }
  if (mode_ != Mode::nearest) result = saturated(result, input.dtype());
  for (const int64_t dim : changed) {
    if (coordinates_ == Coordinates::crop) result = extrapolated_along(result, static_cast<int>(dim), all[dim]);
  }
  run.set(0, in_layout_of(input, result));
}

}  // namespace

void add_resizing(std::vector<Operator>& table) {
  const auto prepare = [](Setup& node) -> Compute { return Resizer(node); };
  table.insert(table.end(), {
                                {.name = "Resize", .prepare = prepare, .inputs = {1, 4}, .host_inputs = {1, 2, 3}},
                                {.name = "Upsample", .prepare = prepare, .inputs = {1, 2}, .host_inputs = {1}},
                            });
}

}  // namespace wick::onnx::network
