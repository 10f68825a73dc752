#pragma once

// The Llama and Qwen2 families, with the names and layouts that Hugging Face publishes them in.

#include <vector>

#include <wick/wick.h>

namespace llama {

using wick::Tensor;
namespace nn = wick::nn;

struct Config {
  int64_t vocabulary = 0, positions = 0;
  int64_t layers = 0, width = 0, hidden = 0;
  int64_t heads = 0, key_heads = 0, head_width = 0;
  double epsilon = 1e-6;
  double rotary_base = 10000;
  /// One for each rotary frequency, or none. Llama 3 slows its low frequencies, so that it can read longer texts.
  std::vector<float> rotary_divisors = {};
  bool ties_words = false;  ///< Whether the output layer's weight is the embedding.
  bool has_qkv_bias = false, has_output_bias = false, has_mlp_bias = false;
};

/// Where the tokens of one call stand in their text.
struct Positions {
  int64_t start;
  Tensor cosines, sines;  ///< [tokens, 1, head width]. The first half of the sines is negated.
  Tensor visible;         ///< [tokens, start + tokens]. Undefined for one token, and at the start of a text.
};

/// Each layer's keys and values of earlier tokens, as [2, batch, key heads, capacity, head width].
using Cache = std::vector<Tensor>;

struct Attention : nn::Module {
  Config config;
  int64_t query_width = config.heads * config.head_width, key_width = config.key_heads * config.head_width;
  nn::Linear q_proj{child("q_proj"), config.width, query_width, {.bias = config.has_qkv_bias}};
  nn::Linear k_proj{child("k_proj"), config.width, key_width, {.bias = config.has_qkv_bias}};
  nn::Linear v_proj{child("v_proj"), config.width, key_width, {.bias = config.has_qkv_bias}};
  nn::Linear o_proj{child("o_proj"), query_width, config.width, {.bias = config.has_output_bias}};

  /// `cached` is this layer's part of a `Cache`, or undefined.
  Tensor operator()(const Tensor& x, const Positions& positions, const Tensor& cached) const;
};

struct Mlp : nn::Module {
  Config config;
  nn::Linear gate_proj{child("gate_proj"), config.width, config.hidden, {.bias = config.has_mlp_bias}};
  nn::Linear up_proj{child("up_proj"), config.width, config.hidden, {.bias = config.has_mlp_bias}};
  nn::Linear down_proj{child("down_proj"), config.hidden, config.width, {.bias = config.has_mlp_bias}};

  Tensor operator()(const Tensor& x) const { return down_proj(silu(gate_proj(x)) * up_proj(x)); }
};

struct Layer : nn::Module {
  Config config;
  nn::RMSNorm input_layernorm{child("input_layernorm"), {config.width}, {.eps = config.epsilon}};
  Attention self_attn{child("self_attn"), config};
  nn::RMSNorm post_attention_layernorm{child("post_attention_layernorm"), {config.width}, {.eps = config.epsilon}};
  Mlp mlp{child("mlp"), config};

  Tensor operator()(const Tensor& input, const Positions& positions, const Tensor& cached = {}) const {
    const Tensor x = input + self_attn(input_layernorm(input), positions, cached);
    return x + mlp(post_attention_layernorm(x));
  }
};

/// The angle, in radians for each position, by which each pair of a head's features is turned.
Tensor rotary_frequencies(const Config& config);

struct Decoder : nn::Module {
  Config config;
  nn::Embedding embed_tokens{child("embed_tokens"), config.vocabulary, config.width};
  std::vector<Layer> layers = nn::repeat<Layer>(child("layers"), config.layers, config);
  nn::RMSNorm norm{child("norm"), {config.width}, {.eps = config.epsilon}};
  Tensor frequencies = buffer("frequencies", rotary_frequencies(config), {.persistent = false, .keep_dtype = true});

  /// The states [batch, length, width] of whole texts. Training keeps only each layer's input, and computes the rest
  /// again.
  Tensor operator()(const Tensor& tokens) const;
  /// The same for `tokens` that follow `start` others in `cache`, which they join.
  Tensor operator()(const Tensor& tokens, int64_t start, const Cache& cache) const;
};

struct Model : nn::Module {
  Config config;
  Decoder model{child("model"), config};
  nn::Linear lm_head = config.ties_words
                           ? nn::Linear(child("lm_head"), model.embed_tokens.weight)
                           : nn::Linear(child("lm_head"), config.width, config.vocabulary, {.bias = false});

  /// The mean cross-entropy of `targets` [batch, count], which are the tokens that follow the last `count` of `tokens`.
  Tensor loss(const Tensor& tokens, const Tensor& targets) const;

  /// For one text of up to `capacity` tokens.
  Cache make_cache(int64_t capacity) const;
  /// The logits [batch, vocabulary] after the last of `tokens`, which follow `start` others in `cache` and join it.
  Tensor next(const Tensor& tokens, int64_t start, const Cache& cache) const;
};

/// How many tokens' logits are made at a time. Those of a whole text would take more memory than all of its layers.
inline constexpr int64_t logit_rows = 128;
/// How many tokens of a long prompt are read at a time.
inline constexpr int64_t prompt_rows = 512;

}  // namespace llama
