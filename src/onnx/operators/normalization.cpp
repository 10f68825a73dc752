// Normalisations. They compute in float32 or float64, whatever `stash_type` says.

#include <algorithm>

#include <wick/autograd.h>

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {
namespace {

struct BatchNormalization {
  explicit BatchNormalization(Setup& node)
      : epsilon(node.real("epsilon", 1e-5)),
        momentum(node.real("momentum", 0.9)),
        is_training(node.opset() >= 14 ? node.flag("training_mode") : node.has_output(1)),
        keeps_statistics(node.is_buffer(3) && node.is_buffer(4)) {
    require(node.flag("spatial", true), ErrorKind::value, "wick supports only spatial = 1");
    require(is_training || !node.has_output(1), ErrorKind::value,
            "it has outputs for statistics, but no training_mode");
  }

  void operator()(Run& run) const {
    const bool is_list = run.input(0).dim() == 1;
    const Tensor input = is_list ? run.input(0).unsqueeze(1) : run.input(0);
    // In training, these start as copies of the running statistics, and the op replaces them with the batch's own.
    Tensor mean = suited_to(input, run.input(3)), variance = suited_to(input, run.input(4));
    const bool trains = is_training && run.is_training();
    if (trains) {
      mean = mean.detach().to(computing_dtype(input)).clone();
      variance = variance.detach().to(computing_dtype(input)).clone();
    }
    const Tensor weight = suited_to(input, run.input(1)), bias = suited_to(input, run.input(2));
    Tensor result;
    if (is_grad_enabled() && (mean.requires_grad() || variance.requires_grad())) {
      // `batch_norm` has no gradient for the statistics.
      const auto each = [&](const Tensor& list) { return along_axis(in_computing_dtype(list), 1, input.dim()); };
      result = ((input - each(mean)) * (each(weight) * rsqrt(each(variance) + epsilon)) + each(bias)).to(input.dtype());
    } else {
      result = batch_norm(input, mean, variance, weight, bias, trains, /*momentum=*/1, epsilon);
    }
    run.set(0, is_list ? result.squeeze(1) : result);
    if (!is_training) return;
    if (trains && input.numel() != 0) {
      // The format's variance is the biased one.
      const int64_t count = input.numel() / input.size(1);
      variance = variance * (1 - 1 / static_cast<double>(count));
    }
    set_statistic(run, 0, mean, trains);
    set_statistic(run, 1, variance, trains);
  }

  /// `which` is 0 for the mean and 1 for the variance.
  void set_statistic(Run& run, int which, const Tensor& of_batch, bool trains) const {
    const NoGrad no_grad;
    const Tensor& running = run.input(3 + which);
    const Tensor moved =
        trains ? (running * momentum + of_batch * (1 - momentum)).to(running.dtype()) : running.clone();
    if (trains && keeps_statistics) running.copy_(moved);
    run.set(1 + which, moved);
    run.set(3 + which, of_batch.to(running.dtype()));
  }

  double epsilon, momentum;
  bool is_training, keeps_statistics;
};

Compute prepare_instance_norm(Setup& node) {
  return [epsilon = node.real("epsilon", 1e-5)](Run& run) {
    const Tensor& input = run.input(0);
    const int64_t groups = std::max<int64_t>(input.size(dim_for(1, input)), 1);
    run.set(0, group_norm(input, groups, suited_to(input, run.input(1)), suited_to(input, run.input(2)), epsilon));
  };
}

Compute prepare_group_norm(Setup& node) {
  node.ignore("stash_type");
  const int64_t groups = read_count(node, "num_groups");
  return [groups, epsilon = node.real("epsilon", 1e-5), is_per_group = node.opset() < 21](Run& run) {
    const Tensor& input = run.input(0);
    const int64_t channels = input.size(dim_for(1, input));
    const auto per_channel = [&](const Tensor& given) {
      const bool repeats = is_per_group && given.numel() == groups && channels > groups;
      return suited_to(input, repeats ? repeat_interleave(given, channels / groups) : given);
    };
    run.set(0, group_norm(input, groups, per_channel(run.input(1)), per_channel(run.input(2)), epsilon));
  };
}

/// The dimensions from `axis` on, which a norm of rows takes together.
struct Rows {
  Rows(const Tensor& input, int64_t axis) {
    for (int dim = dim_for(axis, input); dim < input.dim(); ++dim) {
      dims.push_back(dim);
      shape.push_back(input.size(dim));
    }
  }

  /// Whether wick's norm can apply it. Any other is broadcast afterwards.
  bool takes(const Tensor& parameter) const { return !parameter.defined() || parameter.sizes() == shape; }

  Dims dims;
  Shape shape;
};

Compute prepare_layer_norm(Setup& node) {
  const int64_t axis = node.integer("axis", -1);
  const double epsilon = node.real("epsilon", 1e-5);
  const DType stash = node.dtype("stash_type").value_or(float32);
  return [axis, epsilon, stash, wants_statistics = node.has_output(1) || node.has_output(2)](Run& run) {
    const Tensor& input = run.input(0);
    const Tensor weight = suited_to(input, run.input(1)), bias = suited_to(input, run.optional_input(2));
    const Rows rows(input, axis);
    if (rows.takes(weight) && rows.takes(bias)) {
      run.set(0, layer_norm(input, rows.shape, weight, bias, epsilon));
    } else {
      const Tensor scaled =
          layer_norm(in_computing_dtype(input), rows.shape, {}, {}, epsilon) * weight.expand_as(input);
      run.set(0, (bias.defined() ? scaled + bias.expand_as(input) : scaled).to(input.dtype()));
    }
    if (!wants_statistics) return;
    run.set(1, mean(in_computing_dtype(input), rows.dims, /*keepdim=*/true).to(stash));
    run.set(2,
            rsqrt(var(in_computing_dtype(input), rows.dims, /*correction=*/0, /*keepdim=*/true) + epsilon).to(stash));
  };
}

Compute prepare_rms_norm(Setup& node) {
  const int64_t axis = node.integer("axis", -1);
  const double epsilon = node.real("epsilon", 1e-5);
  const DType stash = node.dtype("stash_type").value_or(float32);
  return [axis, epsilon, stash, wants_statistics = node.has_output(1)](Run& run) {
    const Tensor &input = run.input(0), &weight = run.input(1);
    const Rows rows(input, axis);
    if (rows.takes(weight) && weight.dtype() == input.dtype()) {
      run.set(0, rms_norm(input, rows.shape, weight, epsilon));
    } else {
      run.set(
          0,
          (rms_norm(in_computing_dtype(input), rows.shape, {}, epsilon) * weight.expand_as(input)).to(weight.dtype()));
    }
    if (wants_statistics)
      run.set(1, rsqrt(mean(square(in_computing_dtype(input)), rows.dims, true) + epsilon).to(stash));
  };
}

Compute prepare_lp_normalization(Setup& node) {
  return [axis = node.integer("axis", -1), power = read_count(node, "p", 2)](Run& run) {
    const Tensor& input = run.input(0);
    const int dim = dim_for(axis, input);
    if (input.numel() == 0) return run.set(0, input);
    // Dividing by the largest element first keeps the powers in range.
    const Tensor values = in_computing_dtype(input), largest = amax(abs(values.detach()), dim, /*keepdim=*/true);
    const Tensor scaled = values / where((largest > 0) & isfinite(largest), largest, 1);
    const Tensor norm = vector_norm(scaled, power, dim, /*keepdim=*/true);
    run.set(0, (scaled / where(norm == 0, 1, norm)).to(input.dtype()));
  };
}

Compute prepare_mean_variance_normalization(Setup& node) {
  const Dims dims = node.has("axes") ? Dims(node.integers("axes")) : Dims{0, 2, 3};
  return [dims, epsilon = node.real("epsilon", 1e-9)](Run& run) {
    const Tensor values = in_computing_dtype(run.input(0));
    const Tensor centred = values - mean(values, dims, /*keepdim=*/true);
    run.set(0, (centred / (sqrt(mean(square(centred), dims, /*keepdim=*/true)) + epsilon)).to(run.input(0).dtype()));
  };
}

Compute prepare_local_response_norm(Setup& node) {
  const int64_t size = read_count(node, "size");
  const double factor = node.real("alpha", 1e-4) / static_cast<double>(size);
  return [size, factor, beta = node.real("beta", 0.75), bias = node.real("bias", 1)](Run& run) {
    const Tensor& input = run.input(0);
    const int64_t channels = input.size(dim_for(1, input));
    if (input.numel() == 0) return run.set(0, input);
    const int64_t before = std::min((size - 1) / 2, channels), after = std::min(size / 2, channels);
    std::vector<int64_t> amounts(2 * static_cast<size_t>(input.dim() - 2), 0);
    amounts.insert(amounts.end(), {before, after});
    const Tensor values = in_computing_dtype(input);
    const Tensor sums = sum(unfold(pad(square(values), amounts), 1, before + after + 1, 1), -1);
    run.set(0, (values * pow(sums * factor + bias, -beta)).to(input.dtype()));
  };
}

}  // namespace

void add_normalizations(std::vector<Operator>& table) {
  table.insert(
      table.end(),
      {
          {.name = "BatchNormalization",
           .prepare = [](Setup& node) -> Compute { return BatchNormalization(node); },
           .inputs = {5},
           .outputs = {1, 5},
           .untrained_inputs = {3, 4}},
          {.name = "InstanceNormalization", .prepare = prepare_instance_norm, .inputs = {3}},
          {.name = "GroupNormalization", .prepare = prepare_group_norm, .inputs = {3}},
          {.name = "LayerNormalization", .prepare = prepare_layer_norm, .inputs = {2, 3}, .outputs = {1, 3}},
          {.name = "RMSNormalization", .prepare = prepare_rms_norm, .inputs = {2}},
          // onnxruntime's optimizer writes this one into the standard domain.
          {.name = "SimplifiedLayerNormalization", .prepare = prepare_rms_norm, .inputs = {2}, .outputs = {1, 2}},
          {.name = "LpNormalization", .prepare = prepare_lp_normalization},
          {.name = "MeanVarianceNormalization", .prepare = prepare_mean_variance_normalization},
          {.name = "LRN", .prepare = prepare_local_response_norm},
      });
}

}  // namespace wick::onnx::network
