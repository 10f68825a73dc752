#pragma once

// GPT-2, with the names and layouts of its published weights.

#include <vector>

#include <wick/wick.h>

namespace gpt2 {

using wick::Tensor;
namespace nn = wick::nn;

/// The defaults are the 124M model's.
struct Config {
  int64_t vocabulary = 50257;
  int64_t positions = 1024;
  int64_t width = 768;
  int64_t hidden = 4 * width;
  int64_t layers = 12;
  int64_t heads = 12;
  double epsilon = 1e-5;
  double dropout = 0;
};

/// One layer's share of a `Cache`, for one call. Left empty, attention is causal within the call's own tokens.
struct Memory {
  Tensor keys_and_values = {};
  Tensor slots = {};    ///< Where the new ones go.
  Tensor visible = {};  ///< [tokens, capacity]
};

/// A linear layer whose weight is [in, out].
struct Projection : nn::Module {
  Projection(const Module& module, int64_t in, int64_t out, double stddev);
  Tensor operator()(const Tensor& x) const;

  Tensor weight, bias;
};

struct Attention : nn::Module {
  Attention(const Module& module, const Config& config);
  Tensor operator()(const Tensor& x, const Memory& memory) const;

  Config config;
  Projection c_attn, c_proj;
};

struct Mlp : nn::Module {
  Mlp(const Module& module, const Config& config);
  Tensor operator()(const Tensor& x) const;

  Projection c_fc, c_proj;
  nn::Dropout drop;
};

struct Block : nn::Module {
  Config config;
  nn::LayerNorm ln_1{child("ln_1"), config.width, {.eps = config.epsilon}};
  Attention attn{child("attn"), config};
  nn::LayerNorm ln_2{child("ln_2"), config.width, {.eps = config.epsilon}};
  Mlp mlp{child("mlp"), config};
};

/// The keys and values of earlier tokens, one [batch, capacity, 2, heads, head width] per layer. Its size is fixed, so
/// that one captured graph serves every position.
struct Cache {
  std::vector<Tensor> layers;
  Tensor positions;  ///< 0 to capacity - 1.
};

struct Model : nn::Module {
  Model(const Module& module, const Config& config);

  /// The logits [batch, length, vocabulary] that follow each of `tokens` [batch, length].
  Tensor operator()(const Tensor& tokens) const;
  /// The mean cross-entropy of `targets`, which are the tokens that follow.
  Tensor loss(const Tensor& tokens, const Tensor& targets) const;

  Cache make_cache(int64_t batch, int64_t capacity) const;
  /// The logits [batch, vocabulary] after the last of `tokens`, which stand at `positions` [length] and join `cache`.
  Tensor next(const Tensor& tokens, const Tensor& positions, const Cache& cache) const;

  Config config;
  nn::Embedding wte, wpe;
  nn::Dropout drop;
  std::vector<Block> h;
  nn::LayerNorm ln_f;

 private:
  Tensor transform(const Tensor& embedded, const Cache* cache = nullptr, Memory memory = {}) const;
};

}  // namespace gpt2
