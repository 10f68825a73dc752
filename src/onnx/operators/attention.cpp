// Attention and rotary embeddings. Attention is one call of `scaled_dot_product_attention`, unless the node caps the
// scores or wants them as an output.

#include "src/onnx/operators/attention.h"

#include <cmath>

namespace wick::onnx::network {

Tensor split_heads(const Tensor& packed, int64_t heads) {
  require(packed.dim() == 3 && heads > 0 && packed.size(2) % heads == 0, ErrorKind::shape, "an input of shape ",
          packed.sizes(), " cannot be split into ", heads, " heads: it must be [batch, length, heads * width]");
  return unflatten(packed, 2, {heads, packed.size(2) / heads}).transpose(1, 2);
}

Tensor restricted(const Tensor& mask, const Tensor& allowed) {
  if (!mask.defined()) return allowed;
  return mask.dtype() == boolean ? mask & allowed : where(allowed, mask, -infinity);
}

namespace {

/// Attention with all of its scores in memory.
Attending::Result attention_by_stages(const Attending& settings, const Tensor& query, const Tensor& key,
                                      const Tensor& value, const Tensor& mask) {
  const int64_t shared = key.size(1);
  require(shared > 0 && query.size(1) % shared == 0, ErrorKind::shape, "the ", query.size(1),
          " heads of the queries are no multiple of the ", shared, " heads of the keys");
  const auto product = [&](const Tensor& by_query, const Tensor& by_key) {
    const Tensor grouped = unflatten(by_query, 1, {shared, query.size(1) / shared});
    return matmul(grouped, by_key.to(by_query.dtype()).unsqueeze(2)).flatten(1, 2);
  };
  Attending::Result result;
  const auto offer = [&](Attending::Stage stage, const Tensor& scores) {
    if (settings.wanted_scores == stage) result.scores = scores.to(query.dtype());
  };
  const double scale = settings.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
  Tensor scores = in_computing_dtype(product(in_computing_dtype(query) * scale, key.mT()));
  offer(Attending::Stage::product, scores);
  if (settings.softcap > 0) scores = tanh(scores / settings.softcap) * settings.softcap;
  offer(Attending::Stage::capped, scores);
  if (mask.defined()) {
    const Tensor whole = mask.expand_as(scores);
    scores = mask.dtype() == boolean ? where(whole, scores, -infinity) : scores + whole;
  }
  offer(Attending::Stage::masked, scores);
  // A query that sees no key gives zeros.
  const Tensor sees_none = all(scores == -infinity, -1, /*keepdim=*/true);
  scores = where(sees_none, 0, softmax(where(sees_none, 0, scores), -1));
  offer(Attending::Stage::probabilities, scores);
  result.output = product(scores, value).to(query.dtype());
  return result;
}

}  // namespace

Attending::Result Attending::operator()(const Tensor& query, const Tensor& key, const Tensor& value, Tensor mask,
                                        const Operand& offset) const {
  const bool is_native = softcap <= 0 && !wanted_scores;
  const int64_t keys = key.size(2);
  const bool is_known = offset.tensor() == nullptr;
  const int64_t start = is_known ? offset.scalar().as<int64_t>() : 0;
  const bool hides_earlier = reach_back >= 0 && (!is_known || start + query.size(2) - 1 > reach_back);
  const bool hides_later = reach_ahead >= 0 && (!is_known || start + reach_ahead < keys - 1);
  const bool is_causal =
      is_native && !mask.defined() && !hides_earlier && hides_later && reach_ahead == 0 && is_known && start == 0;
  if (!is_causal && (hides_earlier || hides_later)) {
    Tensor own = positions_up_to(query.size(2), query).unsqueeze(1);
    own = is_known ? own + start : own + offset.tensor()->reshape({-1, 1, 1, 1});
    const Tensor ahead = positions_up_to(keys, query) - own;
    if (hides_earlier) mask = restricted(mask, ahead >= -reach_back);
    if (hides_later) mask = restricted(mask, ahead <= reach_ahead);
  }
  if (!is_native) return attention_by_stages(*this, query, key, value, mask);
  if (mask.defined() && mask.dtype() != boolean && mask.dtype() != query.dtype()) mask = mask.to(float32);
  const AttentionOptions options{.attn_mask = mask, .is_causal = is_causal, .scale = scale, .enable_gqa = true};
  return {scaled_dot_product_attention(query, key.to(query.dtype()), value.to(query.dtype()), options), {}};
}

Tensor rotated(const Tensor& heads, const Tensor& cosines, const Tensor& sines, bool is_interleaved) {
  require_rank(cosines, 3, "the table of cosines", "[batch, length, pairs]");
  require_shape(sines, cosines.sizes(), "the table of sines");
  const int64_t pairs = cosines.size(2), width = heads.size(3);
  require(pairs <= width / 2, ErrorKind::shape, "the tables have ", pairs, " pairs, but a head has only ", width,
          " elements");
  const Tensor values = in_computing_dtype(heads);
  const Tensor first = is_interleaved ? values.slice(3, 0, 2 * pairs, 2) : values.narrow(3, 0, pairs);
  const Tensor second = is_interleaved ? values.slice(3, 1, 2 * pairs, 2) : values.narrow(3, pairs, pairs);
  const Tensor cosine = cosines.unsqueeze(1).expand_as(first), sine = sines.unsqueeze(1).expand_as(first);
  std::vector<Tensor> parts{first * cosine - second * sine, first * sine + second * cosine};
  if (is_interleaved) parts = {stack(parts, 4).flatten(3)};
  if (2 * pairs < width) parts.push_back(values.slice(3, 2 * pairs));
  return (parts.size() == 1 ? parts[0] : cat(parts, 3)).to(heads.dtype());
}

namespace {

void require_heads(const Tensor& operand, const char* name) {
  require_rank(operand, 4, name, "[batch, heads, length, width]");
}

std::optional<double> read_scale(Setup& node) {
  return node.has("scale") ? std::optional(node.real("scale")) : std::nullopt;
}

Compute prepare_attention(Setup& node) {
  node.ignore("softmax_precision");  // It is computed in float32 or float64.
  Attending attend{.scale = read_scale(node),
                   .softcap = node.real("softcap", 0),
                   .reach_back = read_count(node, "left_window_size", -1, /*least=*/-1),
                   .reach_ahead = read_count(node, "right_window_size", -1, /*least=*/-1)};
  if (node.flag("is_causal")) attend.reach_ahead = 0;
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, ErrorKind::value, "qk_matmul_output_mode is ", stage,
          ", but it must be from 0 to 3");
  if (node.has_output(3)) attend.wanted_scores = static_cast<Attending::Stage>(stage);
  require(node.has_input(4) == node.has_input(5), ErrorKind::value,
          "it needs both past_key and past_value, or neither");
  require(!node.has_input(4) || !node.has_input(6), ErrorKind::value,
          "past_key and nonpad_kv_seqlen exclude each other");
  const int64_t query_heads = node.integer("q_num_heads", 0), key_heads = node.integer("kv_num_heads", 0);

  return [attend, query_heads, key_heads](Run& run) {
    const bool is_packed = run.input(0).dim() == 3;
    const auto heads_of = [&](int i, int64_t count, const char* name) {
      if (is_packed) return split_heads(run.input(i), count);
      require_heads(run.input(i), name);
      return run.input(i);
    };
    const Tensor query = heads_of(0, query_heads, "Q");
    Tensor key = heads_of(1, key_heads, "K"), value = heads_of(2, key_heads, "V"), mask = run.optional_input(3);
    const int64_t new_keys = key.size(2);
    if (run.has_input(4)) {
      key = cat({run.input(4), key}, 2);
      value = cat({run.input(5), value}, 2);
    }
    const int64_t keys = key.size(2);
    if (mask.defined() && mask.dtype() != boolean && !mask.is_floating_point()) mask = mask.to(float32);
    if (mask.defined() && mask.dim() > 0 && mask.size(-1) < keys) {
      mask = pad(mask, {0, keys - mask.size(-1)}, mask.dtype() == boolean ? Scalar(false) : Scalar(-infinity));
    }
    Attending::Result result;
    if (run.has_input(6)) {
      const Tensor& lengths = run.input(6);
      require_shape(lengths, query.size(0), "nonpad_kv_seqlen");
      mask = restricted(mask, positions_up_to(keys, query) < along_axis(lengths, 0, 4));
      result = attend(query, key, value, mask, lengths - query.size(2));
    } else {
      result = attend(query, key, value, mask, keys - new_keys);
    }
    run.set(0, is_packed ? joined_heads(result.output) : result.output);
    run.set(1, key);
    run.set(2, value);
    run.set(3, result.scores);
  };
}

/// The subgraphs `score_mod` and `prob_mod` are not read, so a node that has one is refused.
Compute prepare_flex_attention(Setup& node) {
  node.ignore("softmax_precision");
  return [attend = Attending{.scale = read_scale(node)}](Run& run) {
    require_heads(run.input(0), "Q");
    require_heads(run.input(1), "K");
    run.set(0, attend(run.input(0), run.input(1), run.input(2), {}, 0).output);
  };
}

Compute prepare_rotary_embedding(Setup& node) {
  const int64_t heads = node.integer("num_heads", 0), rotated_width = node.integer("rotary_embedding_dim", 0);
  return [heads, rotated_width, is_interleaved = node.flag("interleaved")](Run& run) {
    const bool is_packed = run.input(0).dim() == 3;
    const Tensor input = is_packed ? split_heads(run.input(0), heads) : run.input(0);
    require_heads(input, "X");
    const auto table = [&](int i) { return run.has_input(3) ? embedding(run.input(3), run.input(i)) : run.input(i); };
    const Tensor cosines = table(1);
    const int64_t pairs = (rotated_width != 0 ? rotated_width : input.size(3)) / 2;
    require(cosines.size(-1) == pairs, ErrorKind::shape, "cos_cache has the shape ", run.input(1).sizes(),
            ", but its last size must be ", pairs);
    const Tensor result = rotated(input, cosines, table(2), is_interleaved);
    run.set(0, is_packed ? joined_heads(result) : result);
  };
}

/// Each head keeps a matrix as its state. A token adds the outer product of its key and value, and reads with its
/// query.
struct LinearAttention {
  explicit LinearAttention(Setup& node)
      : query_heads(read_count(node, "q_num_heads")),
        key_heads(read_count(node, "kv_num_heads")),
        state_heads(read_count(node, "v_num_heads", 0, /*least=*/0)),
        scale(node.real("scale", 0)),
        wants_states(node.has_output(2)) {
    node.ignore("chunk_size");
    require(state_heads == 0 ? query_heads % key_heads == 0 : query_heads == key_heads && state_heads % key_heads == 0,
            ErrorKind::value, "the numbers of heads do not fit: ", query_heads, " for queries, ", key_heads,
            " for keys and ", state_heads, " for values");
    if (state_heads == 0) state_heads = key_heads;
    const int rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
    require(node.has_input(4) == (rule <= 1) && node.has_input(5) == (rule % 2 == 0), ErrorKind::value,
            "it needs decay exactly if update_rule is gated, and beta exactly if that is a delta rule");
  }

  void operator()(Run& run) const {
    const auto heads_of = [&](int i, int64_t count) { return split_heads(in_computing_dtype(run.input(i)), count); };
    Tensor query = heads_of(0, query_heads), key = heads_of(1, key_heads);
    const Tensor value = heads_of(2, state_heads);
    const int64_t batch = query.size(0), length = query.size(2), width = query.size(3), value_width = value.size(3);
    require(width > 0 && value_width > 0, ErrorKind::shape, "the heads of the queries or values are empty");
    require_shape(key, {batch, key_heads, length, width}, "key, once it is split into heads,");
    require_shape(value, {batch, state_heads, length, value_width}, "value, once it is split into heads,");
    if (state_heads != key_heads) {
      query = repeat_interleave(query, state_heads / key_heads, 1);
      key = repeat_interleave(key, state_heads / key_heads, 1);
    }
    const int64_t readers = query.size(1) / state_heads;
    query =
        unflatten(query * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(width))), 1, {state_heads, readers});
    const Tensor kept = run.has_input(4) ? exp(heads_of(4, state_heads)).expand_as(key) : Tensor();
    Tensor rate;
    if (run.has_input(5)) rate = heads_of(5, run.input(5).size(-1)).expand({batch, state_heads, length, 1});

    const Shape shape{batch, state_heads, width, value_width};
    require_shape(run.optional_input(3), shape, "past_state");
    const Options options{.dtype = query.dtype(), .device = query.device()};
    Tensor state = run.has_input(3) ? in_computing_dtype(run.input(3)) : zeros(shape, options);
    std::vector<Tensor> outputs{empty({batch, 0, state_heads, readers, value_width}, options)};
    std::vector<Tensor> states{empty({batch, 0, state_heads, width, value_width}, options)};
    for (int64_t token = 0; token < length && batch > 0; ++token) {
      const Tensor own_key = key.narrow(2, token, 1);
      Tensor update = value.narrow(2, token, 1);
      if (kept.defined()) state = state * kept.narrow(2, token, 1).mT();
      if (rate.defined()) update = rate.narrow(2, token, 1) * (update - matmul(own_key, state));
      state = state + own_key.mT() * update;
      outputs.push_back(matmul(query.select(3, token), state).unsqueeze(1));
      if (wants_states) states.push_back(state.unsqueeze(1));
    }
    const DType dtype = run.input(0).dtype(), state_dtype = run.has_input(3) ? run.input(3).dtype() : dtype;
    run.set(0, cat(outputs, 1).reshape({batch, length, state_heads * readers * value_width}).to(dtype));
    run.set(1, state.to(state_dtype));
    if (wants_states)
      run.set(2, cat(states, 1).reshape({batch, length, state_heads, width, value_width}).to(state_dtype));
  }

  int64_t query_heads, key_heads, state_heads;
  double scale;
  bool wants_states;
};

}  // namespace

void add_attention(std::vector<Operator>& table) {
  table.insert(table.end(),
               {
                   {.name = "Attention",
                    .prepare = prepare_attention,
                    .inputs = {3, 7},
                    .outputs = {1, 4},
                    .untrained_inputs = {3}},
                   {.name = "ai.onnx.preview.FlexAttention", .prepare = prepare_flex_attention, .inputs = {3}},
                   {.name = "RotaryEmbedding",
                    .prepare = prepare_rotary_embedding,
                    .inputs = {3, 4},
                    .untrained_inputs = {1, 2}},
                   {.name = "LinearAttention",
                    .prepare = [](Setup& node) -> Compute { return LinearAttention(node); },
                    .inputs = {3, 6},
                    .outputs = {1, 3}},
               });
}

}  // namespace wick::onnx::network
