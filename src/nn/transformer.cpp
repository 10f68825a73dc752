// The transformer and its parts.

#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/initial.h"

namespace wick::nn {
namespace {

using namespace detail;

/// Returns `module`, once the arguments are known to suit a layer.
const Module& checked_layer(const Module& module, const char* layer, int64_t d_model, int64_t nhead,
                            const TransformerOptions& options) {
  checked_size(layer, "d_model", d_model);
  checked_size(layer, "nhead", nhead);
  checked_size(layer, "dim_feedforward", options.dim_feedforward);
  check_fraction(layer, "dropout", options.dropout);
  if (d_model % nhead != 0) {
    throw Error(ErrorKind::shape, std::string(layer) + ": d_model is " + std::to_string(d_model) +
                                      ", but must be a multiple of the " + std::to_string(nhead) + " heads.");
  }
  if (options.final_norm) {
    throw Error(ErrorKind::value,
                std::string(layer) + ": final_norm is set, but only a stack of layers has one; leave it out.");
  }
  return module;
}

MultiheadAttentionOptions attention_options(const TransformerOptions& options) {
  return {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first};
}

LayerNormOptions norm_options(const TransformerOptions& options) {
  return {.eps = options.layer_norm_eps, .bias = options.bias};
}

TransformerOptions with_final_norm(TransformerOptions options, bool final_norm) {
  options.final_norm = final_norm;
  return options;
}

/// `x` plus what `part` makes of it, normalised before the part or after the sum.
template <class Layer, class Part>
Tensor with_residual(const Layer& layer, const LayerNorm& norm, const Tensor& x, const Part& part) {
  return layer.norm_first ? x + layer.dropout(part(norm(x))) : norm(x + layer.dropout(part(x)));
}

template <class Layer>
Tensor with_self_attention(const Layer& layer, const Tensor& x, const AttentionMasks& masks) {
  return with_residual(layer, layer.norm1, x, [&](const Tensor& input) { return layer.self_attn(input, masks); });
}

template <class Layer>
Tensor with_feed_forward(const Layer& layer, const LayerNorm& norm, const Tensor& x) {
  return with_residual(layer, norm, x, [&](const Tensor& input) {
    return layer.linear2(layer.dropout(layer.linear1(input, layer.activation)));
  });
}

template <class Layer, class Stack>
void build_layers(Stack& stack, const char* name, Integer d_model, Integer nhead, int64_t count,
                  const TransformerOptions& options) {
  stack.layers = repeat<Layer>(stack.child("layers"), checked_size(name, "num_layers", count), d_model, nhead,
                               with_final_norm(options, false));
  if (options.final_norm) stack.norm.emplace(stack.child("norm"), Shape{d_model}, norm_options(options));
  describe_layer(stack, name, {d_model, nhead, count});
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(const Module& module, Integer d_model, Integer nhead,
                                                 const Options& options)
    : Typed(checked_layer(module, "TransformerEncoderLayer", d_model, nhead, options)),
      self_attn(child("self_attn"), d_model, nhead, attention_options(options)),
      linear1(child("linear1"), d_model, options.dim_feedforward, {.bias = options.bias}),
      dropout(child("dropout"), options.dropout),
      linear2(child("linear2"), options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(child("norm1"), {d_model}, norm_options(options)),
      norm2(child("norm2"), {d_model}, norm_options(options)),
      activation(options.activation),
      norm_first(options.norm_first) {
  describe_layer(*this, "TransformerEncoderLayer", {d_model, nhead});
}

Tensor TransformerEncoderLayer::operator()(const Tensor& src, const AttentionMasks& masks) const {
  return with_feed_forward(*this, norm2, with_self_attention(*this, src, masks));
}

TransformerDecoderLayer::TransformerDecoderLayer(const Module& module, Integer d_model, Integer nhead,
                                                 const Options& options)
    : Typed(checked_layer(module, "TransformerDecoderLayer", d_model, nhead, options)),
      self_attn(child("self_attn"), d_model, nhead, attention_options(options)),
      multihead_attn(child("multihead_attn"), d_model, nhead, attention_options(options)),
      linear1(child("linear1"), d_model, options.dim_feedforward, {.bias = options.bias}),
      dropout(child("dropout"), options.dropout),
      linear2(child("linear2"), options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(child("norm1"), {d_model}, norm_options(options)),
      norm2(child("norm2"), {d_model}, norm_options(options)),
      norm3(child("norm3"), {d_model}, norm_options(options)),
      activation(options.activation),
      norm_first(options.norm_first) {
  describe_layer(*this, "TransformerDecoderLayer", {d_model, nhead});
}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks) const {
  const auto attend = [&](const Tensor& input) { return multihead_attn(input, memory, memory, masks.memory); };
  return with_feed_forward(*this, norm3,
                           with_residual(*this, norm2, with_self_attention(*this, tgt, masks.tgt), attend));
}

TransformerEncoder::TransformerEncoder(const Module& module, Integer d_model, Integer nhead, Integer num_layers,
                                       const Options& options)
    : Typed(module) {
  build_layers<TransformerEncoderLayer>(*this, "TransformerEncoder", d_model, nhead, num_layers, options);
}

Tensor TransformerEncoder::operator()(const Tensor& src, const AttentionMasks& masks) const {
  Tensor x = src;
  for (const TransformerEncoderLayer& layer : layers) x = layer(x, masks);
  return norm ? (*norm)(x) : x;
}

TransformerDecoder::TransformerDecoder(const Module& module, Integer d_model, Integer nhead, Integer num_layers,
                                       const Options& options)
    : Typed(module) {
  build_layers<TransformerDecoderLayer>(*this, "TransformerDecoder", d_model, nhead, num_layers, options);
}

Tensor TransformerDecoder::operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks) const {
  Tensor x = tgt;
  for (const TransformerDecoderLayer& layer : layers) x = layer(x, memory, masks);
  return norm ? (*norm)(x) : x;
}

Transformer::Transformer(const Module& module, Integer d_model, Integer nhead, Integer num_encoder_layers,
                         Integer num_decoder_layers, const Options& options)
    : Typed(module),
      encoder(child("encoder"), d_model, nhead, num_encoder_layers, with_final_norm(options, true)),
      decoder(child("decoder"), d_model, nhead, num_decoder_layers, with_final_norm(options, true)) {
  for (const Tensor& parameter : parameters()) {
    if (parameter.dim() > 1) init::xavier_uniform_(parameter);
  }
  describe_layer(*this, "Transformer", {d_model, nhead, num_encoder_layers, num_decoder_layers});
}

Tensor Transformer::operator()(const Tensor& src, const Tensor& tgt, const TransformerMasks& masks) const {
  return decoder(tgt, encoder(src, masks.src), {masks.tgt, masks.memory});
}

}  // namespace wick::nn
