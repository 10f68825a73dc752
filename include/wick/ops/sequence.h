#pragma once

// Attention and recurrent layers.

#include <wick/tensor.h>

namespace WICK_API wick {

struct AttentionOptions {
  Tensor attn_mask = {};  ///< Boolean, where true takes part; or floats to add to the scores.
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale = {};  ///< Unset: one over the square root of the queries' width.
};

/// The operands are [..., length, width]. A query whose keys are all masked gives zeros, and zero gradients.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// One layer's parameters, in PyTorch's layout.
struct RecurrentWeights {
  Tensor weight_ih;  ///< [gates * hidden, features]
  Tensor weight_hh;  ///< [gates * hidden, hidden]
  Tensor bias_ih = {};
  Tensor bias_hh = {};
};

// The input is [steps, batch, features] unless `batch_first`. States are [1, batch, hidden], and zeros if undefined.

struct LstmOptions {
  Tensor h_0 = {};
  Tensor c_0 = {};
  bool batch_first = false;
};

struct LstmResult {
  Tensor output, h_n, c_n;
};

LstmResult lstm(const Tensor& input, const RecurrentWeights& weights, const LstmOptions& options = {});

struct GruOptions {
  Tensor h_0 = {};
  bool batch_first = false;
};

struct GruResult {
  Tensor output, h_n;
};

GruResult gru(const Tensor& input, const RecurrentWeights& weights, const GruOptions& options = {});

}  // namespace wick
