#pragma once

// An LSTM encoder and decoder with attention. Symbols are [steps, batch], padded at the end.

#include <string>

#include <wick/nn.h>

#include "examples/seq2seq/text.h"

namespace seq2seq {

using wick::Tensor;
namespace nn = wick::nn;

struct Config {
  int64_t source_symbols, target_symbols;
  int64_t width;  ///< A multiple of `Network::heads`.
  int64_t layers;
  double dropout = 0;
};

/// What the decoder attends to, and starts from.
struct Encoded {
  Tensor values;      ///< [steps, batch, width]
  Tensor is_padding;  ///< [batch, steps]
  Tensor h, c;        ///< [layers, batch, width]
};

struct Network : nn::Module {
  static constexpr int64_t heads = 4;

  Config config;
  int64_t width = config.width;
  nn::Embedding source_embedding{child("source_embedding"), config.source_symbols, width / 2};
  nn::Embedding target_embedding{child("target_embedding"), config.target_symbols, width / 2};
  nn::LSTM encoder{child("encoder"),
                   width / 2,
                   width / 2,
                   {.num_layers = config.layers, .dropout = config.dropout, .bidirectional = true}};
  nn::LSTM decoder{child("decoder"), width / 2, width, {.num_layers = config.layers, .dropout = config.dropout}};
  nn::MultiheadAttention attention{child("attention"), width, heads};
  nn::Linear mix{child("mix"), 2 * width, width};
  nn::Dropout drop{child("drop"), config.dropout};
  nn::Linear output{child("output"), width, config.target_symbols};

  Encoded encode(const Tensor& source) const;
  /// Logits from any number of the decoder's outputs for each line: [count, batch, width].
  Tensor predict(const Tensor& decoded, const Encoded& memory) const;
  /// The summed cross-entropy of each symbol of `target` after the first, given those before it.
  Tensor loss(const Tensor& source, const Tensor& target) const;
};

/// All that translating needs, kept as one safetensors file.
struct Translator {
  Vocabulary source, target;
  int64_t longest_target;  ///< No translation has more symbols.
  Network network;

  void save(const std::string& path) const;
  /// In evaluation mode.
  static Translator load(const std::string& path, wick::Device device);
};

}  // namespace seq2seq
