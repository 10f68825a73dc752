#pragma once

// ops.h and numerics.h.

#include "check.h"

namespace api {

[[gnu::used]] inline void use_elementwise_ops() {
  are<Tensor>(add(t, x), sub(x, t), mul(t, t), div(t, x), floor_divide(t, x), remainder(t, x), pow(t, x));
  are<Tensor>(maximum(t, x), minimum(t, x), neg(t), abs(t), sign(t), square(t), floor(t), ceil(t), trunc(t), round(t));
  are<Tensor>(lerp(t, t, x), clamp(t, x), clamp(t, std::nullopt, t));
  are<Tensor>(exp(t), log(t), expm1(t), log1p(t), log2(t), sqrt(t), rsqrt(t), reciprocal(t));
  are<Tensor>(sin(t), cos(t), atan2(t, t), erf(t), tanh(t), sigmoid(t), relu(t), leaky_relu(t), leaky_relu(t, x));
  are<Tensor>(silu(t), softplus(t), softplus(t, x, x), gelu(t), gelu(t, Approximate::none), gelu(t, Approximate::tanh));
  are<Tensor>(eq(t, x), ne(t, x), lt(t, x), le(t, x), gt(t, x), ge(t, x), isnan(t), isinf(t), isfinite(t));
  are<Tensor>(logical_not(t), logical_and(t, t), logical_or(t, t), isclose(t, t), isclose(t, t, x, x, true));
  are<bool>(allclose(t, t), allclose(t, t, x, x, true, here), equal(t, t), equal(t, t, here));
  are<Tensor>(where(t, x, t), masked_fill(t, t, x), dropout(t), dropout(t, x, false), bernoulli(t));
  are<Tensor>(t + x, x - t, t * x, x / t, -t, t == x, t != x, (t < x), t <= x, (t > x), t >= x);
}

[[gnu::used]] inline void use_reductions() {
  const Dims dims{0, 1};
  are<Tensor>(sum(t), sum(t, 0), sum(t, {0, 1}, true), mean(t), mean(t, dims, true), prod(t), prod(t, dims, true));
  are<Tensor>(logsumexp(t), logsumexp(t, dims, true), vector_norm(t), vector_norm(t, x, dims, true));
  are<Tensor>(amax(t), amax(t, dims, true), amin(t), amin(t, dims, true));
  are<Tensor>(argmax(t), argmax(t, dims, true), argmin(t), argmin(t, dims, true));
  are<Tensor>(any(t), any(t, dims, true), all(t), all(t, dims, true), cumsum(t, n));
  are<Tensor>(var(t), var(t, dims, n, true), stddev(t), stddev(t, dims, n, true));
  are<Tensor>(reduce_sum(t), reduce_sum(t, dims, true), reduce_mean(t), reduce_mean(t, dims, true));
  are<Tensor>(reduce_max(t), reduce_max(t, dims, true), reduce_min(t), reduce_min(t, dims, true));
}

[[gnu::used]] inline void use_arranging_ops() {
  are<Tensor>(cat({t, t}), cat(ts, n), stack({t, t}), stack(ts, n));
  are<Tensors>(split(t, n), split(t, n, n), split_with_sizes(t, {n, n}), split_with_sizes(t, {n, n}, n));
  are<Tensors>(chunk(t, n), chunk(t, n, n), unbind(t), unbind(t, n));
  are<Tensor>(flip(t, {0, 1}), roll(t, n), roll(t, {n, n}, {0, 1}), repeat(t, {n, n}));
  are<Tensor>(tril(t), tril(t, n), triu(t), triu(t, n), pad(t, {n, n}), pad(t, {n, n}, x));
}

[[gnu::used]] inline void use_index_ops() {
  are<Tensor>(index_select(t, n, t), gather(t, n, t), scatter(t, n, t, x), scatter_add(t, n, t, t),
              index_add(t, n, t, t));
  are<Tensor>(embedding(t, t), embedding(t, t, n), one_hot(t), one_hot(t, n, here));
  are<Tensor>(multinomial(t, n), multinomial(t, n, true));
  are<Tensor>(masked_select(t, t), masked_select(t, t, here), nonzero(t), nonzero(t, here));
  are<Tensor>(argsort(t), argsort(t, n, true));
  are<ValuesAndIndices>(sort(t), sort(t, n, true), topk(t, n), topk(t, n, n, false));
  are<ValuesAndIndices>(max(t, n), max(t, n, true), min(t, n), min(t, n, true));
  const auto [values, indices] = ValuesAndIndices{.values = t, .indices = t};
  are<Tensor>(values, indices);
}

[[gnu::used]] inline void use_products() {
  are<Activation>(Activation::none, Activation::relu, Activation::gelu, Activation::gelu_tanh);
  are<Tensor>(matmul(t, t), mm(t, t), bmm(t, t), linear(t, t), linear(t, t, t, Activation::relu),
              einsum("i,i", {t, t}));
  const AttentionOptions options{.attn_mask = t, .dropout_p = x, .is_causal = true, .scale = x, .enable_gqa = true};
  are<Tensor>(scaled_dot_product_attention(t, t, t), scaled_dot_product_attention(t, t, t, options));
}

[[gnu::used]] inline void use_norms() {
  are<Tensor>(softmax(t, n), log_softmax(t, n), layer_norm(t, {n}), layer_norm(t, {n}, t, t, x));
  are<Tensor>(rms_norm(t, {n}), rms_norm(t, {n}, t, x), group_norm(t, n), group_norm(t, n, t, t, x));
  are<Tensor>(batch_norm(t, t, t), batch_norm(t, t, t, t, t, true, x, x));
  are<SumAndNormalized>(add_layer_norm(t, t, {n}), add_layer_norm(t, t, {n}, t, t, x));
  const auto [total, normalized] = SumAndNormalized{.sum = t, .normalized = t};
  are<Tensor>(total, normalized);
}

[[gnu::used]] inline void use_losses() {
  const Reduction sum = Reduction::sum;
  are<Reduction>(Reduction::none, Reduction::mean);
  const CrossEntropyOptions classes{.weight = t, .ignore_index = n, .reduction = sum, .label_smoothing = x};
  are<Tensor>(cross_entropy(t, t), cross_entropy(t, t, classes), nll_loss(t, t), nll_loss(t, t, classes));
  are<Tensor>(mse_loss(t, t), mse_loss(t, t, sum), l1_loss(t, t), l1_loss(t, t, sum));
  are<Tensor>(huber_loss(t, t), huber_loss(t, t, sum, x));
  const BinaryCrossEntropyOptions binary{.weight = t, .reduction = sum, .pos_weight = t};
  are<Tensor>(binary_cross_entropy_with_logits(t, t), binary_cross_entropy_with_logits(t, t, binary));
}

[[gnu::used]] inline void use_convolutions() {
  static_assert(Size2d(3).height == 3 && Size2d(3, 4).width == 4);
  const Conv1dOptions line{.stride = n, .padding = same_padding, .dilation = n, .groups = n};
  are<Tensor>(conv1d(t, t), conv1d(t, t, t, line));
  const Conv2dOptions plane{.stride = {n, n}, .padding = same_padding, .dilation = n, .groups = n};
  const BatchNormArguments norm{
      .running_mean = t, .running_var = t, .weight = t, .bias = t, .training = true, .momentum = x, .eps = x};
  const Conv2dEpilogue epilogue{.norm = norm, .residual = t, .activation = Activation::relu};
  are<Tensor>(conv2d(t, t), conv2d(t, t, t, plane, epilogue));
  const ConvTranspose2dOptions transposed{.stride = n, .padding = n, .output_padding = n, .groups = n, .dilation = n};
  are<Tensor>(conv_transpose2d(t, t), conv_transpose2d(t, t, t, transposed));

  const MaxPool2dOptions largest{.stride = n, .padding = n, .dilation = n, .ceil_mode = true};
  const AvgPool2dOptions average{.stride = n, .padding = n, .ceil_mode = true, .count_include_pad = false};
  are<Tensor>(max_pool2d(t, n), max_pool2d(t, {n, n}, largest), avg_pool2d(t, n), avg_pool2d(t, {n, n}, average));
  are<Interpolation>(Interpolation::nearest, Interpolation::bilinear);
  const InterpolateOptions resizing{.mode = Interpolation::bicubic, .align_corners = true, .antialias = true};
  are<Tensor>(interpolate(t, Size2d(n), {.mode = Interpolation::nearest_exact}), interpolate(t, InterpolateSize(n, n)));
  are<bool>(InterpolateSize(n).is_one_number);
  are<Tensor>(to_channels_last(t), adaptive_avg_pool2d(t, n), interpolate(t, n), interpolate(t, {n, n}, resizing));
}

[[gnu::used]] inline void use_recurrent_ops() {
  const RecurrentWeights weights{.weight_ih = t, .weight_hh = t, .bias_ih = t, .bias_hh = t};
  const LSTMOptions with_cell{.h_0 = t, .c_0 = t, .batch_first = true, .reverse = true, .lengths = t};
  const GRUOptions without{.h_0 = t, .batch_first = true, .reverse = true, .lengths = t};
  are<LSTMResult>(lstm(t, weights), lstm(t, weights, with_cell));
  are<GRUResult>(gru(t, weights), gru(t, weights, without));
  const auto [lstm_output, lstm_state, cell] = LSTMResult{.output = t, .h_n = t, .c_n = t};
  const auto [gru_output, gru_state] = GRUResult{.output = t, .h_n = t};
  are<Tensor>(lstm_output, lstm_state, cell, gru_output, gru_state);
}

[[gnu::used]] inline void use_numerics() {
  set_allow_tf32(is_tf32_allowed());
  set_allow_reduced_precision_reduction(is_reduced_precision_reduction_allowed());
  use_deterministic_algorithms(are_deterministic_algorithms_enabled());
}

[[gnu::used]] inline void use_fusion() {
  set_fusion(is_fusion_enabled());
  are<bool>(is_fusion_enabled());
  evaluate({t});
  evaluate({t, t + t, Tensor()}, here);
  are<int>(wait_for_compiled_kernels(), wait_for_compiled_kernels(here));
}

}  // namespace api
