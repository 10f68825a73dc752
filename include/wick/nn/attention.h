#pragma once

// The attention layer. A call returns a new tensor and does not wait for the GPU.

#include <wick/nn/basic.h>

namespace WICK_API wick {
namespace nn {

struct MultiheadAttentionOptions {
  double dropout = 0;  ///< On the attention weights, in training mode.
  bool bias = true;
  std::optional<Integer> kdim = {};  ///< The widths of the keys and values. Unset: `embed_dim`.
  std::optional<Integer> vdim = {};
  bool batch_first = false;
};

/// What queries may not see. A boolean mask is true where a key is left out, as in PyTorch's layer and unlike
/// `scaled_dot_product_attention`; floats are added to the scores. All three may be given at once.
struct AttentionMasks {
  Tensor key_padding_mask = {};  ///< [batch, keys]
  Tensor attn_mask = {};         ///< [queries, keys] or [batch * num_heads, queries, keys]
  bool is_causal = false;        ///< Needs no `attn_mask`.
};

/// The operands are [length, batch, width], or [batch, length, width] with `batch_first`, or [length, width].
struct MultiheadAttention : Typed<MultiheadAttention> {
  using Options = MultiheadAttentionOptions;
  MultiheadAttention(const Module& module, Integer embed_dim, Integer num_heads, const Options& options = {});
  WICK_NEEDS_SCOPE(MultiheadAttention(Integer, Integer, const Options& = {}));

  /// A query that sees no key gives the bias of `out_proj`.
  [[nodiscard]] Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const AttentionMasks& masks = {}) const;
  /// Self-attention.
  [[nodiscard]] Tensor operator()(const Tensor& input, const AttentionMasks& masks = {}) const {
    return (*this)(input, input, input, masks);
  }
  /// [batch, num_heads, queries, keys]: the share that each query gives to each key, with no dropout.
  [[nodiscard]] Tensor attention_weights(const Tensor& query, const Tensor& key,
                                         const AttentionMasks& masks = {}) const;

  int64_t embed_dim, num_heads;
  Options options;
  Tensor in_proj_weight;  ///< [3 * embed_dim, embed_dim]. With another `kdim` or `vdim`, the next three stand for it.
  Tensor q_proj_weight, k_proj_weight, v_proj_weight;
  Tensor in_proj_bias;  ///< [3 * embed_dim], or undefined.
  Linear out_proj;
};

}  // namespace nn
}  // namespace wick
