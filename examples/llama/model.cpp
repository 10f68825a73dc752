#include "examples/llama/model.h"

#include <algorithm>

using namespace wick;

namespace llama {
namespace {

Positions positions_of(const Tensor& frequencies, int64_t start, int64_t count, DType dtype) {
  const Device device = frequencies.device();
  const Tensor places = arange(start, start + count, device).unsqueeze(1);
  const Tensor angles = (places * frequencies).unsqueeze(1), cosines = cos(angles), sines = sin(angles);
  return {start, cat({cosines, cosines}, -1).to(dtype), cat({-sines, sines}, -1).to(dtype),
          start > 0 && count > 1 ? arange(start + count, device) <= places : Tensor()};
}

/// Turns each feature in the first half of a head, together with its partner in the second half.
Tensor rotate(const Tensor& x, const Positions& positions) {
  const int64_t half = x.size(-1) / 2;
  return x * positions.cosines + cat({x.narrow(-1, half, half), x.narrow(-1, 0, half)}, -1) * positions.sines;
}

}  // namespace

Tensor rotary_frequencies(const Config& config) {
  const Tensor frequencies = 1 / pow(config.rotary_base, arange(0, config.head_width, 2, float32) / config.head_width);
  return config.rotary_divisors.empty() ? frequencies : frequencies / tensor(config.rotary_divisors);
}

Tensor Attention::operator()(const Tensor& x, const Positions& positions, const Tensor& cached) const {
  const Shape by_head{x.size(0), x.size(1), -1, config.head_width};
  const Tensor queries = rotate(q_proj(x).view(by_head), positions).transpose(1, 2);
  Tensor keys = rotate(k_proj(x).view(by_head), positions).transpose(1, 2);
  Tensor values = v_proj(x).view(by_head).transpose(1, 2);
  if (cached.defined()) {
    const Tensor all = cached.narrow(3, 0, positions.start + x.size(1)), fresh = all.slice(3, positions.start);
    fresh[0].copy_(keys);
    fresh[1].copy_(values);
    keys = all[0];
    values = all[1];
  }
  const Tensor mixed = scaled_dot_product_attention(
      queries, keys, values, {.attn_mask = positions.visible, .is_causal = positions.start == 0, .enable_gqa = true});
  return o_proj(mixed.transpose(1, 2).flatten(2));
}

Tensor Decoder::operator()(const Tensor& tokens) const {
  Tensor x = embed_tokens(tokens);
  const Positions positions = positions_of(frequencies, 0, tokens.size(1), x.dtype());
  for (const Layer& layer : layers) {
    x = recompute([&layer, positions](const Tensor& input) { return layer(input, positions); }, x);
  }
  return norm(x);
}

Tensor Decoder::operator()(const Tensor& tokens, int64_t start, const Cache& cache) const {
  Tensor x = embed_tokens(tokens);
  const Positions positions = positions_of(frequencies, start, tokens.size(1), x.dtype());
  for (size_t i = 0; i < layers.size(); ++i) x = layers[i](x, positions, cache[i]);
  return norm(x);
}

Tensor Model::loss(const Tensor& tokens, const Tensor& targets) const {
  const std::vector<Tensor> states = model(tokens).slice(1, -targets.size(1)).flatten(0, 1).split(logit_rows);
  const std::vector<Tensor> labels = targets.flatten().split(logit_rows);
  const auto summed_loss = [this](const Tensor& some_states, const Tensor& their_labels) {
    return cross_entropy(lm_head(some_states).to(float32), their_labels, {.reduction = Reduction::sum});
  };
  Tensor total = zeros({}, tokens.device());
  for (size_t i = 0; i < states.size(); ++i) total = total + recompute(summed_loss, states[i], labels[i]);
  return total / targets.numel();
}

Cache Model::make_cache(int64_t capacity) const {
  const Options like_weights{.dtype = model.norm.weight.dtype(), .device = model.norm.weight.device()};
  Cache cache(config.layers);
  for (Tensor& layer : cache) layer = empty({2, 1, config.key_heads, capacity, config.head_width}, like_weights);
  return cache;
}

Tensor Model::next(const Tensor& tokens, int64_t start, const Cache& cache) const {
  Tensor states;
  for (int64_t done = 0; done < tokens.size(1); done += prompt_rows) {
    states = model(tokens.slice(1, done, done + prompt_rows), start + done, cache);
  }
  return lm_head(states.select(1, -1));
}

}  // namespace llama
