// Multi-head attention.

#include <array>
#include <limits>

#include <wick/nn.h>

#include "src/nn/checks.h"
#include "src/nn/initial.h"

namespace wick::nn {
namespace {

using namespace detail;

/// One call of a `MultiheadAttention`: its checked operands, as heads of [batch, num_heads, length, width].
class Heads {
 public:
  static constexpr const char* name = "MultiheadAttention";

  /// The query, the key and, if it is wanted, the value.
  Heads(const MultiheadAttention& layer, const std::vector<Tensor>& operands) : layer_(layer), query_(operands[0]) {
    const int64_t width = layer.embed_dim;
    const bool is_packed = layer.in_proj_weight.defined();
    const std::array separate{&layer.q_proj_weight, &layer.k_proj_weight, &layer.v_proj_weight};
    if (!query_.defined() || (query_.dim() != 2 && query_.dim() != 3) || query_.size(-1) != width) {
      refuse_shape(name, "the query", query_,
                   (layer.options.batch_first ? "[batch, length, " : "[length, batch, ") + std::to_string(width) +
                       "], or that less the batch");
    }
    if (is_packed && operands.size() == 3 && operands[1].is_same(query_) && operands[2].is_same(query_)) {
      const Tensor all = linear(query_, layer.in_proj_weight, layer.in_proj_bias);
      for (int i = 0; i < 3; ++i) heads_[i] = split_heads(all.narrow(-1, i * width, width));
      return;
    }
    Shape wanted = query_.shape();
    if (operands[1].defined() && operands[1].dim() == query_.dim())
      wanted[length_dim()] = operands[1].size(length_dim());
    for (int i = 0; i < std::ssize(operands); ++i) {
      const Tensor weight = is_packed ? layer.in_proj_weight.narrow(0, i * width, width) : *separate[i];
      wanted[wanted.size() - 1] = weight.size(1);
      if (i > 0 && (!operands[i].defined() || operands[i].shape() != wanted)) {
        refuse_shape(name, i == 1 ? "the key" : "the value", operands[i], to_string(wanted));
      }
      const Tensor bias = layer.in_proj_bias.defined() ? layer.in_proj_bias.narrow(0, i * width, width) : Tensor();
      heads_[i] = split_heads(linear(operands[i], weight, bias));
    }
  }

  /// The heads side by side, laid out as the query is.
  Tensor attended(const AttentionMasks& masks, double dropout) const {
    const Tensor heads = attend(heads_[2], masks, dropout);
    if (query_.dim() == 2) return heads[0].transpose(0, 1).flatten(1);
    return (length_dim() == 1 ? heads.transpose(1, 2) : heads.permute({2, 0, 1, 3})).flatten(2);
  }

  Tensor weights(const AttentionMasks& masks) const {
    const Tensor& keys = heads_[1];
    const Tensor identity = eye(keys.size(2), {.dtype = keys.dtype(), .device = keys.device()});
    const Tensor shares = attend(identity.expand({keys.size(0), keys.size(1), keys.size(2), keys.size(2)}), masks, 0);
    return query_.dim() == 2 ? shares[0] : shares;
  }

 private:
  int length_dim() const { return layer_.options.batch_first && query_.dim() == 3 ? 1 : 0; }

  Tensor split_heads(const Tensor& x) const {
    const Tensor rows = x.dim() == 2 ? x.unsqueeze(0) : length_dim() == 1 ? x : x.transpose(0, 1);
    const int64_t heads = layer_.num_heads;
    return rows.reshape({rows.size(0), rows.size(1), heads, layer_.embed_dim / heads}).transpose(1, 2);
  }

  Tensor attend(const Tensor& values, const AttentionMasks& masks, double dropout) const {
    const Tensor mask = joined(masks);
    return scaled_dot_product_attention(
        heads_[0], heads_[1], values,
        {.attn_mask = mask, .dropout_p = dropout, .is_causal = masks.is_causal && !mask.defined()});
  }

  /// All masks as one, in the op's sense; undefined if `is_causal` says it all.
  Tensor joined(const AttentionMasks& masks) const {
    const int64_t batch = heads_[0].size(0), queries = heads_[0].size(2), keys = heads_[1].size(2);
    Tensor hidden, added;
    const auto take = [&](const Tensor& mask) {
      if (mask.dtype() == boolean) {
        hidden = hidden.defined() ? logical_or(hidden, mask) : mask;
      } else if (is_floating_point(mask.dtype())) {
        added = added.defined() ? added + mask : mask;
      } else {
        throw Error(ErrorKind::dtype, std::string(name) + ": a mask is " + to_string(mask.dtype()) +
                                          ", but must be boolean or floating-point; convert it with to(boolean).");
      }
    };
    if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
      const Shape wanted = query_.dim() == 2 ? Shape{keys} : Shape{batch, keys};
      if (mask.shape() != wanted) refuse_shape(name, "key_padding_mask", mask, to_string(wanted));
      take(mask.reshape({batch, 1, 1, keys}));
    }
    if (const Tensor& mask = masks.attn_mask; mask.defined()) {
      const Shape shared{queries, keys}, by_head{batch * layer_.num_heads, queries, keys};
      if (mask.shape() != shared && mask.shape() != by_head) {
        refuse_shape(name, "attn_mask", mask, to_string(shared) + " or " + to_string(by_head));
      }
      take(mask.dim() == 2 ? mask : mask.reshape({batch, layer_.num_heads, queries, keys}));
    }
    if (!hidden.defined() && !added.defined()) return {};
    if (masks.is_causal) take(triu(ones({queries, keys}, {.dtype = boolean, .device = query_.device()}), 1));
    if (!added.defined()) return logical_not(hidden);
    added = added.to(heads_[0].dtype());
    return hidden.defined() ? where(hidden, -std::numeric_limits<double>::infinity(), added) : added;
  }

  const MultiheadAttention& layer_;
  const Tensor query_;
  std::array<Tensor, 3> heads_;
};

}  // namespace

MultiheadAttention::MultiheadAttention(const Module& module, Integer embed_dim, Integer num_heads,
                                       const Options& options)
    : Typed(module),
      embed_dim(checked_size(Heads::name, "embed_dim", embed_dim)),
      num_heads(checked_size(Heads::name, "num_heads", num_heads)),
      options(options),
      out_proj(child("out_proj"), embed_dim, embed_dim, {.bias = options.bias}) {
  if (embed_dim % num_heads != 0) {
    throw Error(ErrorKind::shape, "MultiheadAttention: embed_dim is " + std::to_string(embed_dim) +
                                      ", but must be a multiple of the " + std::to_string(num_heads) + " heads.");
  }
  check_fraction(Heads::name, "dropout", options.dropout);
  const int64_t kdim = checked_size(Heads::name, "kdim", options.kdim.value_or(embed_dim));
  const int64_t vdim = checked_size(Heads::name, "vdim", options.vdim.value_or(embed_dim));
  const auto xavier = [&](const char* name, int64_t out, int64_t in, bool wanted) {
    return uniform_param(*this, name, {out, in}, static_cast<double>(out + in) / 6, wanted);
  };
  const bool is_packed = kdim == embed_dim && vdim == embed_dim;
  in_proj_weight = xavier("in_proj_weight", 3 * embed_dim, embed_dim, is_packed);
  q_proj_weight = xavier("q_proj_weight", embed_dim, embed_dim, !is_packed);
  k_proj_weight = xavier("k_proj_weight", embed_dim, kdim, !is_packed);
  v_proj_weight = xavier("v_proj_weight", embed_dim, vdim, !is_packed);
  in_proj_bias = constant_param(*this, "in_proj_bias", 3 * embed_dim, 0, options.bias);
  if (options.bias) out_proj.bias.detach().zero_();
  describe_layer(*this, Heads::name, {embed_dim, num_heads});
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMasks& masks) const {
  return out_proj(Heads(*this, {query, key, value}).attended(masks, is_training() ? options.dropout : 0));
}

Tensor MultiheadAttention::attention_weights(const Tensor& query, const Tensor& key,
                                             const AttentionMasks& masks) const {
  return Heads(*this, {query, key}).weights(masks);
}

}  // namespace wick::nn
