// Operators that join, repeat, pad or reorder elements.

#include <algorithm>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

Compute prepare_concat(Setup& node) {
  return [axis = node.integer("axis")](Run& run) {
    const std::vector<Tensor> parts = run.inputs();
    for (const Tensor& part : parts) require_same_type(parts[0], part);
    run.set(0, parts.size() == 1 ? parts[0] : cat(parts, axis));
  };
}

Compute prepare_tile(Setup& /*node*/) {
  return [](Run& run) {
    const Tensor& x = run.input(0);
    const Shape repeats = run.integers(1);
    require(repeats.size() == x.dim(), ErrorKind::shape, "the repeats are ", repeats, ", but the shape ", x.sizes(),
            " needs one for each axis");
    run.set(0, repeat(x, repeats));
  };
}

/// How much to add at the two ends of each axis, in the order that `pad` takes. A negative amount crops.
class PadAmounts {
 public:
  explicit PadAmounts(int rank) : pairs_(2 * static_cast<size_t>(rank)) {}

  int64_t& before(int64_t axis) { return pairs_[pairs_.size() - 2 - 2 * axis]; }
  int64_t& after(int64_t axis) { return pairs_[pairs_.size() - 1 - 2 * axis]; }
  const std::vector<int64_t>& pairs() const { return pairs_; }

 private:
  std::vector<int64_t> pairs_;
};

/// Adds borders that go round the elements more than once, which `pad` refuses.
Tensor padded_in_turns(const Tensor& x, int dim, int64_t before, int64_t after, PadMode mode) {
  const int64_t size = x.size(dim);
  require(size > 0, ErrorKind::shape, "the axis ", dim, " of the shape ", x.sizes(), " has no element to pad with");
  require(after <= INT64_MAX - size, ErrorKind::shape, "the padding ", after, " is too large");
  const int64_t period = mode == PadMode::circular ? size : std::max<int64_t>(2 * size - 2, 1);
  const Tensor phase = remainder(arange(-before, size + after, x.device()), period);
  return index_select(x, dim, mode == PadMode::circular ? phase : minimum(phase, period - phase));
}

/// Crops first, and then pads with the elements that are left.
Tensor padded_with_own_elements(Tensor x, PadAmounts amounts, PadMode mode) {
  std::vector<int64_t> crops = amounts.pairs();
  for (int64_t& amount : crops) amount = std::min<int64_t>(amount, 0);
  if (std::ranges::any_of(crops, [](int64_t amount) { return amount < 0; })) x = pad(x, crops);
  for (int dim = 0; dim < x.dim(); ++dim) {
    int64_t &before = amounts.before(dim), &after = amounts.after(dim);
    before = std::max<int64_t>(before, 0);
    after = std::max<int64_t>(after, 0);
    if (mode == PadMode::replicate || std::max(before, after) < std::max<int64_t>(x.size(dim), 1)) continue;
    x = padded_in_turns(x, dim, std::exchange(before, 0), std::exchange(after, 0), mode);
  }
  return pad(x, amounts.pairs(), mode);
}

/// Unlike `pad`, it may crop more than there is, and so cut into the border at the other end.
Tensor padded_with_number(const Tensor& x, PadAmounts amounts, Scalar number) {
  Shape shape = x.sizes();
  bool is_all_cropped = false;
  for (int dim = 0; dim < x.dim(); ++dim) {
    const int64_t before = amounts.before(dim), after = amounts.after(dim);
    require(!__builtin_add_overflow(shape[dim], before, &shape[dim]) &&
                !__builtin_add_overflow(shape[dim], after, &shape[dim]) && shape[dim] >= 0,
            ErrorKind::shape, "the axis ", dim, " of the shape ", x.sizes(), " cannot be padded by ", before, " and ",
            after);
    is_all_cropped |= std::min(before, after) < -x.size(dim);
  }
  return is_all_cropped ? full(shape, number, {.dtype = x.dtype(), .device = x.device()})
                        : pad(x, amounts.pairs(), number);
}

Compute prepare_pad(Setup& node) {
  constexpr PadMode modes[] = {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular};
  const PadMode mode = modes[node.choice("mode", {"constant", "reflect", "edge", "wrap"})];
  std::optional<Scalar> filler;
  if (node.opset() < 11) {
    filler = node.real("value", 0);
  } else if (const Tensor constant = node.constant(2); constant.defined() && constant.numel() == 1) {
    filler = number_in(constant);
  }
  return [mode, filler, pads = ListArgument(node, "pads", 1, 11)](Run& run) {
    const Tensor& x = run.input(0);
    const Dims dims = run.has_input(3) ? axes_in(run.integers(3), x.dim()) : all_axes(x.dim());
    const std::vector<int64_t> given = pads.required(run);
    require(std::ssize(given) == 2 * dims.size(), ErrorKind::shape, "it has ", given.size(), " pads, but ", dims.size(),
            " axes need two each");
    PadAmounts amounts(x.dim());
    for (int i = 0; i < dims.size(); ++i) {
      amounts.before(dims[i]) = given[i];
      amounts.after(dims[i]) = given[i + dims.size()];
    }
    if (mode != PadMode::constant) return run.set(0, padded_with_own_elements(x, amounts, mode));
    if (filler || !run.has_input(2)) {
      return run.set(0, padded_with_number(x, amounts, within_range_of(x.dtype(), filler.value_or(0))));
    }
    // Reading a value that the model has computed would wait for the GPU.
    require_same_type(x, run.input(2));
    const Tensor is_inside = padded_with_number(ones_like(x, boolean), amounts, false);
    run.set(0, where(is_inside, padded_with_number(x, amounts, 0), run.input(2).reshape({})));
  };
}

Compute prepare_center_crop_pad(Setup& node) {
  return [axes = node.integers("axes")](Run& run) {
    const Tensor& x = run.input(0);
    const Dims dims = axes.empty() ? all_axes(x.dim()) : axes_in(axes, x.dim());
    const Shape sizes = run.integers(1);
    require(sizes.size() == dims.size() && std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }),
            ErrorKind::shape, "the shape is ", sizes, ", but it needs a size of 0 or more for each of the axes ", dims);
    PadAmounts amounts(x.dim());
    for (int i = 0; i < dims.size(); ++i) {
      const int64_t growth = sizes[i] - x.size(dims[i]);
      amounts.before(dims[i]) = growth / 2;
      amounts.after(dims[i]) = growth - growth / 2;
    }
    run.set(0, pad(x, amounts.pairs()));
  };
}

Compute prepare_trilu(Setup& node) {
  return [is_upper = node.flag("upper", true)](Run& run) {
    const int64_t diagonal = run.has_input(1) ? run.integer(1) : 0;
    run.set(0, is_upper ? triu(run.input(0), diagonal) : tril(run.input(0), diagonal));
  };
}

/// The square blocks that `DepthToSpace` and `SpaceToDepth` move.
struct PixelBlocks {
  explicit PixelBlocks(Setup& node)
      : side(node.integer("blocksize")), has_channels_outermost(node.choice("mode", {"DCR", "CRD"}) == 1) {
    require(side > 0 && side <= INT32_MAX, ErrorKind::value, "the blocksize ", side, " is out of range");
  }

  int64_t side;
  bool has_channels_outermost;
};

Compute prepare_depth_to_space(Setup& node) {
  return [blocks = PixelBlocks(node)](Run& run) {
    const Tensor& x = run.input(0);
    const int64_t side = blocks.side;
    require(x.dim() == 4 && x.size(1) % (side * side) == 0, ErrorKind::shape, "the input has the shape ", x.sizes(),
            ", but it needs 4 axes and a multiple of ", side * side, " channels");
    if (blocks.has_channels_outermost) return run.set(0, pixel_shuffle(x, side));
    const int64_t channels = x.size(1) / (side * side);
    const Tensor moved = unflatten(x, 1, {side, side, channels}).permute({0, 3, 4, 1, 5, 2});
    run.set(0, moved.flatten(4, 5).flatten(2, 3));
  };
}

Compute prepare_space_to_depth(Setup& node) {
  return [blocks = PixelBlocks(node)](Run& run) {
    const Tensor& x = run.input(0);
    const int64_t side = blocks.side;
    require(x.dim() == 4 && x.size(2) % side == 0 && x.size(3) % side == 0, ErrorKind::shape,
            "the input has the shape ", x.sizes(), ", but it needs 4 axes and sides that are multiples of ", side);
    if (blocks.has_channels_outermost) return run.set(0, pixel_unshuffle(x, side));
    const Tensor cut = x.reshape({x.size(0), x.size(1), x.size(2) / side, side, x.size(3) / side, side});
    run.set(0, cut.permute({0, 3, 5, 1, 2, 4}).flatten(1, 3));
  };
}

Compute prepare_reverse_sequence(Setup& node) {
  const int batch_axis = axis_in(node.integer("batch_axis", 1), 2),
            time_axis = axis_in(node.integer("time_axis", 0), 2);
  require(batch_axis != time_axis, ErrorKind::value, "the axes of the batch and of time are the same");
  return [=](Run& run) {
    const Tensor &x = run.input(0), &given = run.input(1);
    require_indices(given);
    require(x.dim() >= 2 && given.sizes() == Shape(x.size(batch_axis)), ErrorKind::shape, "the lengths have the shape ",
            given.sizes(), ", but the input of shape ", x.sizes(), " needs one for each entry of its batch");
    // Looking each length up among the possible ones checks it with no wait.
    const Tensor checked = index_select(arange(x.size(time_axis) + 1, x.device()), 0, given);
    const Tensor lengths = along_axis(checked, batch_axis, x.dim());
    const Tensor times = along_axis(arange(x.size(time_axis), x.device()), time_axis, x.dim());
    run.set(0, take_along_dim(x, where(times < lengths, lengths - 1 - times, times), time_axis));
  };
}

}  // namespace

Table arranging_rows() {
  return {
      {.name = "Concat", .prepare = prepare_concat, .inputs = {1, unlimited}},
      {.name = "Tile", .prepare = prepare_tile, .inputs = {2}, .host_inputs = {1}, .nature = Nature::grows},
      {.name = "Pad", .prepare = prepare_pad, .inputs = {1, 4}, .host_inputs = {1, 3}, .untrained_inputs = {2}},
      {.name = "CenterCropPad", .prepare = prepare_center_crop_pad, .inputs = {2}, .host_inputs = {1}},
      {.name = "Trilu", .prepare = prepare_trilu, .inputs = {1, 2}, .host_inputs = {1}},
      {.name = "DepthToSpace", .prepare = prepare_depth_to_space},
      {.name = "SpaceToDepth", .prepare = prepare_space_to_depth},
      {.name = "ReverseSequence", .prepare = prepare_reverse_sequence, .inputs = {2}},
  };
}

}  // namespace wick::onnx::tensor_operators
