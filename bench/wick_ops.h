#pragma once

#include "tools/measure/wick_runtime.h"

namespace bench {

/// wick's side of the single ops; see op_case.h.
struct WickOps : Wick {
  using AdamW = wick::optim::AdamW;
  using In = const Tensor&;
  static constexpr wick::DType bfloat16 = wick::bfloat16;

  explicit WickOps(wick::Device device) : Wick{device} {}

  Tensor indices(int64_t bound, const wick::Shape& shape) const { return wick::randint(bound, shape, device); }
  static int64_t element_bytes(In tensor) { return static_cast<int64_t>(element_size(tensor.dtype())); }
  static bool is_floating(In tensor) { return is_floating_point(tensor.dtype()); }
  static void gradients(In output, const std::vector<Tensor>& inputs, In seed) {
    for (In gradient : wick::grad({output}, inputs, {.grad_outputs = {seed}, .retain_graph = true})) evaluate(gradient);
  }
  static void allow_tf32(bool allow) { wick::set_allow_tf32(allow); }
  static int threads() { return wick::get_num_threads(); }
  static void use_threads(int count) { wick::set_num_threads(count); }

  static Tensor sort(In input) { return wick::sort(input).values; }
  static Tensor topk(In input, int64_t k) { return wick::topk(input, k).values; }
  static Tensor embedding(In input, In weight) { return wick::embedding(input, weight); }
  static Tensor cross_entropy(In input, In target) { return wick::cross_entropy(input, target); }
  static Tensor conv2d(In input, In weight, In bias, int64_t padding) {
    return wick::conv2d(input, weight, bias, {.padding = padding});
  }
  static Tensor batch_norm(In input, In mean, In variance, In weight, In bias) {
    return wick::batch_norm(input, mean, variance, weight, bias, true);
  }
  static Tensor conv_norm_relu(In input, const auto& stage) {
    const wick::BatchNormArguments norm{stage.mean, stage.variance, stage.norm.weight, stage.norm.bias, true};
    return wick::conv2d(input, stage.conv.weight, stage.conv.bias, {.padding = 1}, {norm, {}, wick::Activation::relu});
  }
  static Tensor linear_relu(In input, In weight, In bias) { return relu(linear(input, weight, bias)); }
  static Tensor causal_attention(In query, In key, In value) {
    return scaled_dot_product_attention(query, key, value, {.is_causal = true});
  }
  static void pack_weights(const auto&) {}  // wick's `nn::LSTM` keeps them apart too.
  static Tensor lstm(In input, const std::vector<Tensor>& weights) {
    return wick::lstm(input, {weights[0], weights[1], weights[2], weights[3]}).output;
  }
};

}  // namespace bench
