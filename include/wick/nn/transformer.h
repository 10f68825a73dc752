#pragma once

// The transformer of "Attention Is All You Need", and its parts. They have PyTorch's parameter names and results.
//
//     nn::TransformerEncoder encoder{nn::root(), 256, 8, 6, {.dim_feedforward = 1024, .batch_first = true}};
//     Tensor y = encoder(x, {.key_padding_mask = is_padding});
//
// Inputs are laid out as for `MultiheadAttention`. A call returns a new tensor and does not wait for the GPU.

#include <wick/nn/attention.h>
#include <wick/nn/norm.h>

namespace WICK_API wick {
namespace nn {

struct TransformerOptions {
  Integer dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  ///< Normalises the input of each attention and feed-forward part, and not the sum after it.
  bool bias = true;
  bool final_norm = false;  ///< Ends a stack with a `LayerNorm` named "norm". A single layer refuses it.
};

/// Self-attention and then a feed-forward network, each added to its input.
struct TransformerEncoderLayer : Typed<TransformerEncoderLayer> {
  using Options = TransformerOptions;
  TransformerEncoderLayer(const Module& module, Integer d_model, Integer nhead, const Options& options = {});
  WICK_NEEDS_SCOPE(TransformerEncoderLayer(Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& src, const AttentionMasks& masks = {}) const;

  MultiheadAttention self_attn;
  Linear linear1;
  Dropout dropout;  ///< It follows the activation, and also each part's result.
  Linear linear2;
  LayerNorm norm1, norm2;
  Activation activation;
  bool norm_first;
};

/// The masks of a decoder's two attentions. `{.tgt = {.is_causal = true}}` hides the later positions of the target.
struct DecoderMasks {
  AttentionMasks tgt = {};
  AttentionMasks memory = {};
};

/// Self-attention, attention to the encoder's output, and a feed-forward network, each added to its input.
struct TransformerDecoderLayer : Typed<TransformerDecoderLayer> {
  using Options = TransformerOptions;
  TransformerDecoderLayer(const Module& module, Integer d_model, Integer nhead, const Options& options = {});
  WICK_NEEDS_SCOPE(TransformerDecoderLayer(Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks = {}) const;

  MultiheadAttention self_attn, multihead_attn;
  Linear linear1;
  Dropout dropout;
  Linear linear2;
  LayerNorm norm1, norm2, norm3;
  Activation activation;
  bool norm_first;
};

/// Encoder layers in a row. Each draws its own first weights, where PyTorch's stack copies one layer.
struct TransformerEncoder : Typed<TransformerEncoder> {
  using Options = TransformerOptions;
  TransformerEncoder(const Module& module, Integer d_model, Integer nhead, Integer num_layers,
                     const Options& options = {});
  WICK_NEEDS_SCOPE(TransformerEncoder(Integer, Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& src, const AttentionMasks& masks = {}) const;

  std::vector<TransformerEncoderLayer> layers;
  std::optional<LayerNorm> norm;
};

/// Decoder layers in a row, which all attend to the same `memory`.
struct TransformerDecoder : Typed<TransformerDecoder> {
  using Options = TransformerOptions;
  TransformerDecoder(const Module& module, Integer d_model, Integer nhead, Integer num_layers,
                     const Options& options = {});
  WICK_NEEDS_SCOPE(TransformerDecoder(Integer, Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks = {}) const;

  std::vector<TransformerDecoderLayer> layers;
  std::optional<LayerNorm> norm;
};

struct TransformerMasks {
  AttentionMasks src = {};
  AttentionMasks tgt = {};
  AttentionMasks memory = {};
};

/// An encoder and a decoder, which both have their final norm. All matrices start as `xavier_uniform_` gives them.
struct Transformer : Typed<Transformer> {
  using Options = TransformerOptions;
  Transformer(const Module& module, Integer d_model, Integer nhead, Integer num_encoder_layers,
              Integer num_decoder_layers, const Options& options = {});
  WICK_NEEDS_SCOPE(Transformer(Integer, Integer, Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& src, const Tensor& tgt, const TransformerMasks& masks = {}) const;

  TransformerEncoder encoder;
  TransformerDecoder decoder;
};

}  // namespace nn
}  // namespace wick
