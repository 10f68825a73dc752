// Operators that make a tensor from a few numbers, or at random.

#include <atomic>
#include <bit>
#include <cmath>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

Compute prepare_constant_of_shape(Setup& node) {
  Tensor value = node.tensor("value");
  if (!value.defined()) value = zeros({});
  require(value.numel() == 1, ErrorKind::shape, "the value has the shape ", value.sizes(),
          ", but it must be one number");
  return [number = number_in(value), in_file = value.dtype()](Run& run) {
    const DType dtype = run.dtype(in_file);
    run.set(0, full(run.integers(0), within_range_of(dtype, number), {.dtype = dtype, .device = run.device()}));
  };
}

Compute prepare_range(Setup& node) {
  node.ignore("stash_type");  // wick counts in float32 or wider, and rounds each element once.
  return [](Run& run) {
    const Options options{.dtype = run.dtype(run.input(0).dtype()), .device = run.device()};
    const auto count = [&](auto start, auto limit, auto step) {
      require(step != 0, ErrorKind::value, "the step is 0");
      const bool is_empty = step > 0 ? start >= limit : start <= limit;
      run.set(0, is_empty ? empty(0, options) : arange(start, limit, step, options));
    };
    if (run.input(0).is_floating_point()) return count(run.real(0), run.real(1), run.real(2));
    count(run.integer(0), run.integer(1), run.integer(2));
  };
}

Compute prepare_eye_like(Setup& node) {
  return [dtype = node.dtype("dtype"), diagonal = node.integer("k", 0)](Run& run) {
    const Tensor& x = run.input(0);
    require(x.dim() == 2, ErrorKind::shape, "the input has the shape ", x.sizes(), ", but it must be a matrix");
    const Tensor offsets = arange(x.size(1), run.device()) - arange(x.size(0), run.device()).unsqueeze(1);
    run.set(0, (offsets == diagonal).to(run.dtype(dtype.value_or(x.dtype()))));
  };
}

Compute prepare_one_hot(Setup& node) {
  return [axis = node.integer("axis", -1), wraps = node.opset() >= 11](Run& run) {
    const Tensor& values = run.input(2);
    const double given_depth = run.real(1);
    require(given_depth >= 0 && given_depth < 0x1p62, ErrorKind::value, "the depth ", given_depth, " is out of range");
    require(values.sizes() == Shape(2), ErrorKind::shape, "the values have the shape ", values.sizes(),
            ", but they must be a list of two");
    const auto depth = static_cast<int64_t>(given_depth);
    Tensor labels = run.input(0).to(int64);
    if (wraps) labels = where(labels < 0, labels + depth, labels);
    const int rank = labels.dim() + 1, dim = axis_in(axis, rank);
    run.set(0,
            where(labels.unsqueeze(dim) == along_axis(arange(depth, run.device()), dim, rank), values[1], values[0]));
  };
}

/// A node with a seed has a generator of its own, which moves on at each call. Any other node draws from wick's.
Compute seeded(Setup& node, Compute draw) {
  if (!node.has("seed")) return draw;
  const uint64_t seed =
      node.op() == "Dropout" ? static_cast<uint64_t>(node.integer("seed")) : std::bit_cast<uint64_t>(node.real("seed"));
  return [seed, draw = std::move(draw), calls = std::make_shared<std::atomic<uint64_t>>()](Run& run) {
    const LocalRng generator({.seed = seed, .draws = (*calls)++});
    draw(run);
  };
}

/// `offset + scale * noise`, in the shape of the input if there is one.
Compute noise_node(Setup& node, Tensor (*noise)(const Shape&, const Options&), double offset, double scale) {
  const bool has_input = node.has_input(0);
  require(has_input || node.has("shape"), ErrorKind::value, "the attribute \"shape\" is missing");
  const Shape shape = has_input ? Shape() : node.integers("shape");
  return seeded(node, [=, in_file = node.dtype("dtype")](Run& run) {
    const DType dtype = run.dtype(in_file.value_or(has_input ? run.input(0).dtype() : float32));
    const Tensor drawn = noise(has_input ? run.input(0).sizes() : shape, {.dtype = dtype, .device = run.device()});
    run.set(0, offset == 0 && scale == 1 ? drawn : (widened(drawn) * scale + offset).to(dtype));
  });
}

Compute prepare_random_normal(Setup& node) {
  return noise_node(node, randn, node.real("mean", 0), node.real("scale", 1));
}

Compute prepare_random_uniform(Setup& node) {
  const double low = node.real("low", 0);
  return noise_node(node, rand, low, node.real("high", 1) - low);
}

Compute prepare_bernoulli(Setup& node) {
  return seeded(node, [dtype = node.dtype("dtype")](Run& run) {
    run.set(0, bernoulli(run.input(0)).to(run.dtype(dtype.value_or(run.input(0).dtype()))));
  });
}

Compute prepare_multinomial(Setup& node) {
  return seeded(node, [dtype = node.dtype("dtype").value_or(int32), count = node.integer("sample_size", 1)](Run& run) {
    run.set(0, multinomial(softmax(widened(run.input(0)), -1), count, true).to(dtype));
  });
}

Compute prepare_dropout(Setup& node) {
  // Before opset 12 the operator cannot be told to train, so its ratio has no effect.
  if (node.opset() < 12) node.ignore("ratio");
  return seeded(node, [has_mask = node.has_output(1), is_mask_boolean = node.opset() >= 10](Run& run) {
    const Tensor& x = run.input(0);
    const bool is_training = run.is_training() && run.has_input(2) && run.integer(2) != 0;
    const double ratio = !is_training ? 0 : run.has_input(1) ? run.real(1) : 0.5;
    require(ratio >= 0 && ratio < 1, ErrorKind::value, "the ratio is ", ratio, ", but it must be in [0, 1)");
    if (ratio == 0 || !has_mask) {
      run.set(0, dropout(x, ratio));
      if (has_mask) run.set(1, ones_like(x, is_mask_boolean ? boolean : x.dtype()));
      return;
    }
    const Tensor is_kept = rand_like(x, float32) >= ratio;
    run.set(0, x * is_kept * (1 / (1 - ratio)));
    run.set(1, is_kept);
  });
}

}  // namespace

Table factory_rows() {
  constexpr Nature grows = Nature::grows, random = Nature::random;
  return {
      {.name = "ConstantOfShape", .prepare = prepare_constant_of_shape, .host_inputs = {0}, .nature = grows},
      {.name = "Range", .prepare = prepare_range, .inputs = {3}, .host_inputs = {0, 1, 2}, .nature = grows},
      {.name = "EyeLike", .prepare = prepare_eye_like, .nature = grows},
      {.name = "OneHot",
       .prepare = prepare_one_hot,
       .inputs = {3},
       .host_inputs = {1},
       .untrained_inputs = {0, 2},
       .nature = grows},
      {.name = "RandomNormal", .prepare = prepare_random_normal, .inputs = {0}, .nature = random},
      {.name = "RandomNormalLike", .prepare = prepare_random_normal, .nature = random},
      {.name = "RandomUniform", .prepare = prepare_random_uniform, .inputs = {0}, .nature = random},
      {.name = "RandomUniformLike", .prepare = prepare_random_uniform, .nature = random},
      {.name = "Bernoulli", .prepare = prepare_bernoulli, .nature = random},
      {.name = "Multinomial", .prepare = prepare_multinomial, .nature = random},
      {.name = "Dropout",
       .prepare = prepare_dropout,
       .inputs = {1, 3},
       .outputs = {1, 2},
       .host_inputs = {1, 2},
       .nature = random},
  };
}

}  // namespace wick::onnx::tensor_operators
