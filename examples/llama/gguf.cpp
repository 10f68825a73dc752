// A model as llama.cpp keeps it: one GGUF file, with its sizes in the metadata and names of its own for the tensors.

#include "examples/json_file.h"
#include "examples/llama/source.h"

namespace llama {
namespace {

constexpr const char* rotary_divisors_name = "rope_freqs.weight";

/// The metadata whose keys start with the architecture's name.
struct GgufSettings {
  const Source& source;
  std::string prefix;

  bool has(const char* key) const { return source.weights.fields().contains(prefix + key); }
  const wick::MetadataField& at(const char* key) const { return source.weights.field(prefix + key); }

  [[noreturn]] void refuse(const char* key, const std::string& wanted) const {
    const std::string value = nlohmann::json::parse(at(key).json()).dump(-1, ' ', true).substr(0, 200);
    throw std::runtime_error("in \"" + source.path + "\", " + prefix + key + " is " + value +
                             ", but this program needs " + wanted + ".");
  }

  void expect(const char* key, int64_t wanted) const {
    if (has(key) && at(key).real() != static_cast<double>(wanted)) refuse(key, std::to_string(wanted));
  }

  int64_t size(const char* key, int64_t most, std::optional<int64_t> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    if (at(key).integer() < 1 || at(key).integer() > most)
      refuse(key, "a whole number from 1 to " + std::to_string(most));
    return at(key).integer();
  }
};

Config read_gguf_config(const GgufSettings& file) {
  const wick::TensorFile& weights = file.source.weights;
  Config config;
  config.vocabulary = weights.field("tokenizer.ggml.tokens").size();
  config.positions = file.size("context_length", 1 << 24);
  config.layers = file.size("block_count", 1 << 10);
  config.width = file.size("embedding_length", 1 << 16);
  config.hidden = file.size("feed_forward_length", 1 << 18);
  config.heads = file.size("attention.head_count", 1 << 10);
  config.key_heads = file.size("attention.head_count_kv", config.heads, config.heads);
  config.head_width = file.size("attention.key_length", 1 << 12, config.width / config.heads);
  config.epsilon = file.at("attention.layer_norm_rms_epsilon").real();
  config.ties_words = !weights.contains("output.weight");
  config.has_qkv_bias = weights.contains("blk.0.attn_q.bias");
  config.has_output_bias = weights.contains("blk.0.attn_output.bias");
  config.has_mlp_bias = weights.contains("blk.0.ffn_up.bias");
  file.expect("expert_count", 0);
  file.expect("attention.sliding_window", 0);

  if (file.has("rope.freq_base")) config.rotary_base = file.at("rope.freq_base").real();
  if (weights.contains(rotary_divisors_name)) {
    config.rotary_divisors = weights.load(rotary_divisors_name).to(wick::float32).to_vector<float>();
  }
  file.expect("rope.dimension_count", config.head_width);
  if (!file.has("rope.scaling.type")) {
    // With no type, a factor means linear scaling.
    file.expect("rope.scaling.factor", 1);
    file.expect("rope.scale_linear", 1);
  } else if (file.at("rope.scaling.type").text() != "none") {
    file.refuse("rope.scaling.type", "no rotary scaling, or Llama 3's");
  }
  return config;
}

/// A name that it does not know stays as it is, so that loading refuses it.
std::string hub_name(const std::string& name) {
  constexpr std::pair<std::string_view, const char*> parts[] = {{"token_embd.", "model.embed_tokens."},
                                                                {"output_norm.", "model.norm."},
                                                                {"output.", "lm_head."},
                                                                {"attn_norm.", "input_layernorm."},
                                                                {"attn_q.", "self_attn.q_proj."},
                                                                {"attn_k.", "self_attn.k_proj."},
                                                                {"attn_v.", "self_attn.v_proj."},
                                                                {"attn_output.", "self_attn.o_proj."},
                                                                {"ffn_norm.", "post_attention_layernorm."},
                                                                {"ffn_gate.", "mlp.gate_proj."},
                                                                {"ffn_up.", "mlp.up_proj."},
                                                                {"ffn_down.", "mlp.down_proj."}};
  if (name == rotary_divisors_name) return "";
  // A layer's tensors have names such as "blk.7.attn_q.weight".
  const size_t start = name.starts_with("blk.") ? name.find('.', 4) + 1 : 0;
  const std::string layer = start > 0 ? "model.layers." + name.substr(4, start - 4) : "";
  for (const auto& [part, hub_part] : parts) {
    if (name.compare(start, part.size(), part) == 0) return layer + hub_part + name.substr(start + part.size());
  }
  return name;
}

}  // namespace

Source read_gguf(const std::string& path) {
  Source source{path, wick::TensorFile(path)};
  const auto& fields = source.weights.fields();
  if (fields.empty()) throw std::runtime_error("\"" + path + "\" is no GGUF file; name its model's folder instead.");
  const GgufSettings general{source, "general."};
  const std::string& family = general.at("architecture").text();
  if (family != "llama" && family != "qwen2") general.refuse("architecture", R"("llama" or "qwen2")");
  source.config = read_gguf_config({source, family + "."});
  check_sizes(source);

  const GgufSettings tokenizer{source, "tokenizer."};
  if (tokenizer.has("chat_template")) source.chat_template = tokenizer.at("chat_template").text();
  for (const char* key : {"ggml.eos_token_id", "ggml.eot_token_id", "ggml.eom_token_id"}) {
    if (tokenizer.has(key)) source.stop_tokens.insert(tokenizer.at(key).integer());
  }
  source.rename = hub_name;
  source.has_interleaved_heads = family == "llama";
  return source;
}

}  // namespace llama
