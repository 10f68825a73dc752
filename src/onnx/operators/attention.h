#pragma once

// What the standard attention operators share with onnxruntime's. Queries, keys and values are [batch, heads, length,
// width].

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {

/// A view of [batch, length, heads * width] as [batch, heads, length, width].
Tensor split_heads(const Tensor& packed, int64_t heads);
/// The inverse of `split_heads`.
inline Tensor joined_heads(const Tensor& heads) { return heads.transpose(1, 2).flatten(2); }

/// A boolean or additive `mask`, which may be undefined, that also hides the keys where `allowed` is false.
Tensor restricted(const Tensor& mask, const Tensor& allowed);

/// The settings of attention.
struct Attending {
  /// The steps of the computation that a node can ask for, in the order of `qk_matmul_output_mode`.
  enum class Stage { product, capped, masked, probabilities };

  struct Result {
    Tensor output, scores;
  };

  /// `offset` is the position of the first query among the keys. It is a number, or a tensor with one for each entry
  /// of the batch.
  Result operator()(const Tensor& query, const Tensor& key, const Tensor& value, Tensor mask,
                    const Operand& offset) const;

  std::optional<double> scale = {};
  double softcap = 0;
  /// How many keys a query sees before and after its own position. -1 means all of them.
  int64_t reach_back = -1, reach_ahead = -1;
  std::optional<Stage> wanted_scores = {};
};

/// Rotates pairs of the first `2 * cosines.size(-1)` elements of each head. The cosines and sines are [batch, length,
/// pairs]. A pair is two neighbours if `is_interleaved`, and otherwise one element from each half.
Tensor rotated(const Tensor& heads, const Tensor& cosines, const Tensor& sines, bool is_interleaved);

}  // namespace wick::onnx::network
