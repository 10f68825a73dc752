// The attention operators of the domain com.microsoft, which optimised transformers and language models hold.

#include <algorithm>

#include "src/onnx/operators/attention.h"

namespace wick::onnx::network {
namespace {

/// In this domain, a scale of 0 stands for the usual one.
std::optional<double> read_scale_or_zero(Setup& node) {
  const double scale = node.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

/// What `Attention` and `MultiHeadAttention` share.
struct PaddedAttention {
  explicit PaddedAttention(Setup& node)
      : heads(read_count(node, "num_heads")),
        penalty(node.real("mask_filter_value", -10000)),
        attend{.scale = read_scale_or_zero(node), .reach_ahead = node.flag("unidirectional") ? 0 : -1} {}

  /// `padding` holds the number of keys in each sequence, or is positive for each key that takes part.
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& padding, Tensor bias,
                    int64_t past) const {
    if (padding.defined()) {
      const int64_t batch = query.size(0), keys = key.size(2);
      require(padding.dim() >= 1 && padding.dim() <= 3 && padding.size(0) == batch, ErrorKind::shape,
              "the mask has the shape ", padding.sizes(),
              ", but wick supports only [batch], [batch, keys] and [batch, queries, keys]");
      Tensor takes_part = padding.dim() == 1 ? positions_up_to(keys, query) < padding.unsqueeze(1) : padding > 0;
      while (takes_part.dim() < 4) takes_part = takes_part.unsqueeze(1);
      const Tensor penalties = where(takes_part, 0.0, penalty);
      bias = bias.defined() ? bias + penalties : penalties;
    }
    return joined_heads(attend(query, key, value, bias, past).output);
  }

  int64_t heads;
  double penalty;
  Attending attend;
};

/// It projects its input to queries, keys and values itself.
Compute prepare_projecting_attention(Setup& node) {
  require(!node.flag("do_rotary") && !node.flag("past_present_share_buffer"), ErrorKind::value,
          "wick supports neither do_rotary nor past_present_share_buffer");
  node.ignore("rotary_embedding_dim");
  const std::vector<int64_t> widths = node.integers("qkv_hidden_sizes");
  require(widths.empty() || widths.size() == 3, ErrorKind::value, "qkv_hidden_sizes must hold three sizes");
  return [attention = PaddedAttention(node), widths, wants_present = node.has_output(1)](Run& run) {
    require_rank(run.input(1), 2, "the weight", "a matrix");
    const Tensor projected = linear(run.input(0), run.input(1).t(), run.optional_input(2));
    const int64_t third = projected.size(-1) / 3;
    std::vector<Tensor> parts = split_with_sizes(projected, widths.empty() ? std::vector(3, third) : widths, -1);
    for (Tensor& part : parts) part = split_heads(part, attention.heads);
    Tensor key = parts[1], value = parts[2];
    if (run.has_input(4)) {
      key = cat({run.input(4)[0], key}, 2);
      value = cat({run.input(4)[1], value}, 2);
    }
    const int64_t past = key.size(2) - parts[1].size(2);
    run.set(0, attention(parts[0], key, value, run.optional_input(3), run.optional_input(5), past));
    if (wants_present) run.set(1, stack({key, value}));
  };
}

Compute prepare_multi_head_attention(Setup& node) {
  return [attention = PaddedAttention(node)](Run& run) {
    const Tensor bias = run.optional_input(3);
    int64_t biases_used = 0;
    const auto heads_of = [&](int i) {
      const Tensor& packed = run.input(i);
      if (i > 0 && packed.dim() == 4) return packed;  // Keys and values from a cache have their bias already.
      const Tensor own_bias = bias.defined() ? bias.narrow(0, biases_used, packed.size(-1)) : bias;
      biases_used += packed.size(-1);
      return split_heads(bias.defined() ? packed + own_bias : packed, attention.heads);
    };
    const Tensor query = heads_of(0);
    Tensor key = heads_of(1), value = heads_of(2);
    const int64_t new_keys = key.size(2);
    if (run.has_input(6)) {
      key = cat({run.input(6), key}, 2);
      value = cat({run.input(7), value}, 2);
    }
    run.set(0, attention(query, key, value, run.optional_input(4), run.optional_input(5), key.size(2) - new_keys));
    run.set(1, key);
    run.set(2, value);
  };
}

/// Causal attention with a cache, in which each sequence has a length of its own.
struct GroupQueryAttention {
  explicit GroupQueryAttention(Setup& node)
      : query_heads(read_count(node, "num_heads")),
        key_heads(read_count(node, "kv_num_heads")),
        rotates(node.flag("do_rotary")),
        is_interleaved(node.flag("rotary_interleaved")),
        attend{.scale = read_scale_or_zero(node), .softcap = node.real("softcap", 0), .reach_ahead = 0} {
    require(node.integer("smooth_softmax", 0) != 1 && node.integer("qk_output", 0) == 0 && node.flag("causal", true),
            ErrorKind::value, "wick supports it only if it is causal, and has neither smooth_softmax nor qk_output");
    // The window includes the query's own position.
    const int64_t window = read_count(node, "local_window_size", -1, /*least=*/-1);
    attend.reach_back = window > 0 ? window - 1 : -1;
  }

  void operator()(Run& run) const {
    const bool is_packed = !run.has_input(1);
    Tensor query = split_heads(run.input(0), is_packed ? query_heads + 2 * key_heads : query_heads);
    Tensor key = is_packed ? query.narrow(1, query_heads, key_heads) : split_heads(run.input(1), key_heads);
    const Tensor value =
        is_packed ? query.narrow(1, query_heads + key_heads, key_heads) : split_heads(run.input(2), key_heads);
    query = query.narrow(1, 0, query_heads);
    const int64_t batch = query.size(0), length = query.size(2), total = run.integer(6);
    require(total >= length, ErrorKind::value, "total_sequence_length is ", total, ", but there are ", length,
            " new tokens");

    // A first prompt starts at 0, even if it is padded at its end.
    const Tensor last = run.input(5).reshape({batch, 1}).to(int64);
    const Tensor past = total == length ? zeros_like(last) : last + (1 - length);
    const Tensor places = past + positions_up_to(length, query);
    if (rotates) {
      const Tensor positions = run.has_input(9) && total != length ? run.input(9) : places;
      const Tensor cosines = embedding(positions, run.input(7)), sines = embedding(positions, run.input(8));
      query = rotated(query, cosines, sines, is_interleaved);
      key = rotated(key, cosines, sines, is_interleaved);
    }
    const auto cached = [&](int i, const Tensor& fresh) {
      const Tensor old = run.has_input(i) ? run.input(i) : fresh.narrow(2, 0, 0);
      require_rank(old, 4, "the cache", "[batch, heads, length, width]");
      const Tensor longer = total > old.size(2) ? pad(old, {0, 0, 0, total - old.size(2)}) : old;
      return scatter(longer, 2, places.view({batch, 1, length, 1}).expand_as(fresh), fresh.to(old.dtype()));
    };
    const Tensor keys = cached(3, key), values = cached(4, value);
    const Tensor bias = run.has_input(10) ? run.input(10).slice(-1, 0, total) : Tensor();
    const Attending::Result result =
        attend(query, keys.narrow(2, 0, total), values.narrow(2, 0, total), bias, total == length ? Operand(0) : past);
    run.set(0, joined_heads(result.output));
    run.set(1, keys);
    run.set(2, values);
  }

  int64_t query_heads, key_heads;
  bool rotates, is_interleaved;
  Attending attend;
};

Compute prepare_microsoft_rotary(Setup& node) {
  require(node.real("scale", 1) == 1 && !node.flag("is_packed_batching"), ErrorKind::value,
          "wick supports neither a scale nor is_packed_batching");
  const int64_t heads = node.integer("num_heads", 0), rotated_width = node.integer("rotary_embedding_dim", 0);
  return [heads, rotated_width, is_interleaved = node.flag("interleaved")](Run& run) {
    const Tensor& given = run.input(0);
    require_rank(run.input(2), 2, "cos_cache", "[positions, pairs]");
    const int64_t pairs = rotated_width != 0 ? rotated_width / 2 : run.input(2).size(1);
    const bool is_packed = given.dim() == 3;
    const Tensor input =
        is_packed ? split_heads(given, heads != 0 ? heads : given.size(2) / 2 / std::max<int64_t>(pairs, 1)) : given;
    require_rank(input, 4, "the input", "[batch, heads, length, width]");
    // A single position is that of the first token.
    Tensor positions = run.input(1);
    if (positions.numel() == 1) positions = positions.reshape({1, 1}) + positions_up_to(input.size(2), input);
    const auto table = [&](int i) { return embedding(positions, run.input(i)).narrow(-1, 0, pairs); };
    const Tensor result = rotated(input, table(2), table(3), is_interleaved);
    run.set(0, is_packed ? joined_heads(result) : result);
  };
}

}  // namespace

void add_microsoft_attention(std::vector<Operator>& table) {
  table.insert(table.end(), {
                                {.name = "com.microsoft.Attention",
                                 .prepare = prepare_projecting_attention,
                                 .inputs = {2, 6},
                                 .outputs = {1, 2}},
                                {.name = "com.microsoft.MultiHeadAttention",
                                 .prepare = prepare_multi_head_attention,
                                 .inputs = {3, 8},
                                 .outputs = {1, 3}},
                                {.name = "com.microsoft.GroupQueryAttention",
                                 .prepare = [](Setup& node) -> Compute { return GroupQueryAttention(node); },
                                 .inputs = {1, 11},
                                 .outputs = {1, 3},
                                 .host_inputs = {6},
                                 .untrained_inputs = {7, 8}},
                                {.name = "com.microsoft.RotaryEmbedding",
                                 .prepare = prepare_microsoft_rotary,
                                 .inputs = {4},
                                 .untrained_inputs = {2, 3}},
                            });
}

}  // namespace wick::onnx::network
