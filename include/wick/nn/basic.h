#pragma once

// The layers that most models have. A call returns a new tensor and does not wait for the GPU, unless it says
// otherwise.

#include <wick/nn/module.h>
#include <wick/ops/activation.h>
#include <wick/ops/arrange.h>

namespace WICK_API wick {
namespace nn {

struct LinearOptions {
  bool bias = true;
};

/// `linear(x, weight, bias)`, with both uniform within ±1/sqrt(in_features) at first.
struct Linear : Typed<Linear> {
  using Options = LinearOptions;
  Linear(const Module& module, Integer in_features, Integer out_features, const Options& options = {});
  WICK_NEEDS_SCOPE(Linear(Integer, Integer, const Options& = {}));
  /// From tensors that exist, such as another layer's weight, to which it is then tied.
  Linear(const Module& module, const Tensor& weight, const Tensor& bias = {});

  [[nodiscard]] Tensor operator()(const Tensor& input, Activation activation = Activation::none) const;

  Tensor weight;  ///< [out_features, in_features]
  Tensor bias;    ///< [out_features], or undefined.
};

struct EmbeddingOptions {
  std::optional<Integer> padding_idx = {};  ///< This row starts as zeros and gets no gradient.
};

/// A table of vectors, standard normal at first.
struct Embedding : Typed<Embedding> {
  using Options = EmbeddingOptions;
  Embedding(const Module& module, Integer num_embeddings, Integer embedding_dim, const Options& options = {});
  WICK_NEEDS_SCOPE(Embedding(Integer, Integer, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& indices) const;

  Tensor weight;  ///< [num_embeddings, embedding_dim]
  std::optional<int64_t> padding_idx;
};

/// `dropout(x, p)` in training mode, and nothing after `eval()`.
struct Dropout : Typed<Dropout> {
  explicit Dropout(const Module& module, Real p = 0.5);

  [[nodiscard]] Tensor operator()(const Tensor& input) const;  ///< `input` itself if nothing is to be dropped.

  double p;
};

/// `dropout2d(x, p)` in training mode, and nothing after `eval()`. It drops whole channels, of an input of any rank, so
/// it is also PyTorch's Dropout1d and Dropout3d.
struct Dropout2d : Typed<Dropout2d> {
  explicit Dropout2d(const Module& module, Real p = 0.5);

  [[nodiscard]] Tensor operator()(const Tensor& input) const;  ///< `input` itself if nothing is to be dropped.

  double p;
};

/// `x.flatten(start_dim, end_dim)`, which by default keeps the batch. It aliases `x` where the strides allow.
struct Flatten : Typed<Flatten> {
  explicit Flatten(const Module& module, Integer start_dim = 1, Integer end_dim = -1);

  [[nodiscard]] Tensor operator()(const Tensor& input) const { return input.flatten(start_dim, end_dim); }

  int64_t start_dim, end_dim;
};

struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;  ///< For `PadMode::constant`.
};

/// `pad(x, amounts, mode, value)`: PyTorch's ZeroPad, ConstantPad, ReflectionPad, ReplicationPad and CircularPad, for
/// any rank. `amounts` are pairs of before and after, for the last dimension first.
struct Pad : Typed<Pad> {
  using Options = PadOptions;
  Pad(const Module& module, const Integers& amounts, const Options& options = {});
  WICK_NEEDS_SCOPE(Pad(const Integers&, const Options& = {}));

  [[nodiscard]] Tensor operator()(const Tensor& input) const {
    return pad(input, amounts, options.mode, options.value);
  }

  Integers amounts;
  Options options;
};

}  // namespace nn
}  // namespace wick
