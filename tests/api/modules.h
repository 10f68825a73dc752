#pragma once

// Modules that can be changed, the transformer's layers, and the further optimizers and schedules.

#include "check.h"

namespace api {

struct FoundByType : nn::Typed<FoundByType> {
  int width;
  Tensor table = buffer(text, t, nn::BufferOptions{.persistent = false, .keep_dtype = true});
};

struct CopiedByHand : nn::Typed<CopiedByHand> {
  explicit CopiedByHand(const Module& module) : Typed(module) {}
  explicit CopiedByHand(Typed other) : Typed(std::move(other)) {}
  CopiedByHand(const CopiedByHand& other) : Typed(other) {}
  CopiedByHand& operator=(const CopiedByHand& other) {
    Typed::operator=(other);
    Typed::operator=(Typed(static_cast<const Typed&>(other)));
    return *this;
  }
};

[[gnu::used]] inline void use_changing() {
  using namespace nn;
  const FoundByType own{root(), 1};
  are<FoundByType>(nn::clone(own));
  are<std::vector<Module>>(own.modules(), own.children());
  are<std::vector<NamedModule>>(own.named_modules(), own.named_children());
  const NamedModule named{.name = text, .module = own};
  own.add_module(text, named.module);
  own.apply([](const Module& module) { are<const Linear*>(module.as<Linear>()); });
  are<const FoundByType*>(named.module.as<FoundByType>());
  Sequential chain{root()};
  chain.replace(n, relu).replace(n, gelu).replace(n, Linear{root(), n, n});
  are<Linear>(chain.at<Linear>(n));
  are<Tensor>(init::orthogonal_(t), init::orthogonal_(t, x));
}

[[gnu::used]] inline void use_transformers() {
  using namespace nn;
  const TransformerOptions options{.dim_feedforward = n,
                                   .dropout = x,
                                   .activation = Activation::gelu,
                                   .layer_norm_eps = x,
                                   .batch_first = true,
                                   .norm_first = true,
                                   .bias = true,
                                   .final_norm = true};
  const AttentionMasks masks;
  const TransformerEncoderLayer first{root(), n, n, options};
  const TransformerDecoderLayer second{root(), n, n, options};
  const TransformerEncoder encoder{root(), n, n, n, options};
  const TransformerDecoder decoder{root(), n, n, n, options};
  const Transformer both{root(), n, n, n, n, options};
  are<Tensor>(first(t), first(t, masks), second(t, t), second(t, t, DecoderMasks{.tgt = masks, .memory = masks}));
  are<Tensor>(encoder(t, masks), decoder(t, t, {}),
              both(t, t, TransformerMasks{.src = masks, .tgt = masks, .memory = masks}));
  are<Tensor>(TransformerEncoderLayer(root(), n, n)(t), TransformerDecoderLayer(root(), n, n)(t, t),
              TransformerEncoder(root(), n, n, n)(t), TransformerDecoder(root(), n, n, n)(t, t),
              Transformer(root(), n, n, n, n)(t, t));
  are<TransformerOptions>(TransformerEncoderLayer::Options(), TransformerDecoderLayer::Options(),
                          TransformerEncoder::Options(), TransformerDecoder::Options(), Transformer::Options());
  are<Activation>(first.activation, second.activation);
  are<bool>(first.norm_first, second.norm_first);
  are<MultiheadAttention>(first.self_attn, second.self_attn, second.multihead_attn);
  are<Linear>(first.linear1, first.linear2, second.linear1, second.linear2);
  are<LayerNorm>(first.norm1, first.norm2, second.norm1, second.norm2, second.norm3, *encoder.norm, *decoder.norm);
  are<Dropout>(both.encoder.layers[0].dropout, both.decoder.layers[0].dropout);
}

[[gnu::used]] inline void use_further_optimizers() {
  using namespace optim;
  static_assert(MoveOnly<RMSprop> && MoveOnly<Adagrad> && MoveOnly<LBFGS> && MoveOnly<ReduceLROnPlateau>);
  are<RMSprop>(
      RMSprop(ts),
      RMSprop(ts, RMSpropOptions{.lr = x, .alpha = x, .eps = x, .weight_decay = x, .momentum = x, .centered = true}));
  are<Adagrad>(
      Adagrad(ts),
      Adagrad(ts, AdagradOptions{.lr = x, .lr_decay = x, .weight_decay = x, .initial_accumulator_value = x, .eps = x}));
  LBFGS lbfgs(ts, LBFGSOptions{.lr = x,
                               .max_iter = n,
                               .max_eval = n,
                               .tolerance_grad = x,
                               .tolerance_change = x,
                               .history_size = n,
                               .line_search_fn = LineSearch::strong_wolfe});
  are<LineSearch>(LineSearch::none);
  are<Tensor>(lbfgs.step([] { return t; }), lbfgs.step([] { return t; }, here));
  ReduceLROnPlateau plateau(lbfgs, ReduceLROnPlateauOptions{.mode = PlateauMode::max,
                                                            .factor = x,
                                                            .patience = n,
                                                            .threshold = x,
                                                            .threshold_mode = ThresholdMode::abs,
                                                            .cooldown = n,
                                                            .min_lr = x,
                                                            .eps = x});
  plateau = ReduceLROnPlateau(lbfgs, {.mode = PlateauMode::min, .threshold_mode = ThresholdMode::rel});
  plateau = ReduceLROnPlateau(lbfgs);
  are<ReduceLROnPlateauOptions>(ReduceLROnPlateau::Options());
  are<LBFGS>(LBFGS(ts));
  plateau.load_state_dict(state);
  plateau.step(x);
  plateau.load_state_dict(plateau.state_dict(), here);
  are<int64_t>(lbfgs.iteration_count(), lbfgs.evaluation_count(), plateau.step_count());
}

[[gnu::used]] inline void use_quantized_weights(const nn::Module& module, std::ostream& stream) {
  using enum Quantization;
  for (const Quantization format : {q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k}) {
    stream << format << to_string(format) << block_elements(format) << block_bytes(format);
  }
  QuantizedTensor packed{.blocks = t, .format = q4_0};
  packed = quantize(t, q4_0);
  packed = quantize(t, q4_0, here).to(cuda);
  stream << packed.shape();
  t = dequantize(packed) + dequantize(packed, float16);
  t = linear(t, packed) + linear(t, packed, t, Activation::relu);
  t = embedding(t, packed) + embedding(t, packed, float16);
  quantize_(t, q4_0);
  quantize_(t, q4_0, here);
  packed = as_quantized(t).value();
  dequantize_(t);
  module.quantize(q4_0);
  module.quantize(q4_0, here);
  module.dequantize();
}

}  // namespace api
