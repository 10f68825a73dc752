// A model's folder from the Hugging Face hub. What config.json leaves out has the default that `transformers` gives it.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numbers>

#include "examples/json_file.h"
#include "examples/llama/source.h"

namespace llama {
namespace {

using Json = nlohmann::json;

/// One object of a JSON file. A null counts as a value that is left out.
struct JsonSettings {
  const std::string& path;
  const Json& json;

  bool has(const char* key) const { return json.contains(key) && !json[key].is_null(); }

  [[noreturn]] void refuse(const char* key, const std::string& wanted) const {
    const std::string value = has(key) ? json[key].dump(-1, ' ', true).substr(0, 200) : "missing";
    throw std::runtime_error("in \"" + path + "\", " + key + " is " + value + ", but this program needs " + wanted +
                             ".");
  }

  void expect(const char* key, const Json& wanted) const {
    if (has(key) && json[key] != wanted) refuse(key, wanted.dump());
  }

  int64_t size(const char* key, int64_t most, std::optional<int64_t> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    if (has(key) && json[key].is_number_integer() && json[key] >= 1 && json[key] <= most)
      return json[key].get<int64_t>();
    refuse(key, "a whole number from 1 to " + std::to_string(most));
  }

  double number(const char* key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    if (has(key) && json[key].is_number() && json[key] > 0) return json[key].get<double>();
    refuse(key, "a number above 0");
  }

  bool is_set(const char* key) const { return has(key) && json[key].get<bool>(); }
};

/// A frequency that turns many times within the first context stays, one that turns few times is slowed by the whole
/// factor, and those between are blended.
std::vector<float> llama3_divisors(const JsonSettings& rotary, const Config& config) {
  const double factor = rotary.number("factor"), context = rotary.number("original_max_position_embeddings");
  const double few = rotary.number("low_freq_factor"), many = rotary.number("high_freq_factor");
  std::vector<float> divisors;
  for (const float frequency : rotary_frequencies(config).to_vector<float>()) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = turns >= many ? 1 : turns <= few ? 0 : (turns - few) / (many - few);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  return divisors;
}

/// Newer files keep all of this in "rope_parameters".
void read_rotary(const JsonSettings& file, Config& config) {
  config.rotary_base = file.number("rope_theta", config.rotary_base);
  file.expect("partial_rotary_factor", 1);
  const char* key = file.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  if (!file.has(key)) return;
  if (!file.json[key].is_object()) file.refuse(key, "an object");
  const JsonSettings rotary{file.path, file.json[key]};
  config.rotary_base = rotary.number("rope_theta", config.rotary_base);
  rotary.expect("partial_rotary_factor", 1);
  const char* type_key = rotary.has("rope_type") ? "rope_type" : "type";
  if (!rotary.has(type_key) || rotary.json[type_key] == "default") return;
  if (rotary.json[type_key] != "llama3") rotary.refuse(type_key, R"(the rotary scaling "default" or "llama3")");
  config.rotary_divisors = llama3_divisors(rotary, config);
}

Config read_config(const JsonSettings& file) {
  const Json family = file.json.value("model_type", Json());
  if (family != "llama" && family != "qwen2") file.refuse("model_type", R"("llama" or "qwen2")");
  file.expect("hidden_act", "silu");
  file.expect("use_sliding_window", false);
  if (file.has("quantization_config")) file.refuse("quantization_config", "a folder of floats, or a GGUF file");
  Config config;
  config.vocabulary = file.size("vocab_size", 1 << 24);
  config.positions = file.size("max_position_embeddings", 1 << 24, family == "llama" ? 2048 : 32768);
  config.layers = file.size("num_hidden_layers", 1 << 10);
  config.width = file.size("hidden_size", 1 << 16);
  config.hidden = file.size("intermediate_size", 1 << 18);
  config.heads = file.size("num_attention_heads", 1 << 10);
  config.key_heads = file.size("num_key_value_heads", config.heads, config.heads);
  config.head_width = file.size("head_dim", 1 << 12, config.width / config.heads);
  config.epsilon = file.number("rms_norm_eps", config.epsilon);
  config.ties_words = file.is_set("tie_word_embeddings");
  config.has_output_bias = family == "llama" && file.is_set("attention_bias");
  config.has_qkv_bias = family == "qwen2" || config.has_output_bias;
  config.has_mlp_bias = family == "llama" && file.is_set("mlp_bias");
  read_rotary(file, config);
  return config;
}

void add_stop_tokens(const Json& json, Source& source) {
  // A loop visits a single number too, and nothing of a null.
  for (const Json& token : json.value("eos_token_id", Json())) source.stop_tokens.insert(token.get<int64_t>());
}

/// The file of its own comes first. In the tokenizer's settings, it may be one of several with names.
std::string read_chat_template(const std::string& folder) {
  const std::string own_file = folder + "/chat_template.jinja", settings = folder + "/tokenizer_config.json";
  if (std::filesystem::exists(own_file)) return example::read_text(own_file);
  std::string text;
  if (!std::filesystem::exists(settings)) return text;
  example::read_json(settings, [&](const Json& json) {
    for (const Json& entry : json.value("chat_template", Json())) {
      if (entry.is_string()) text = entry.get<std::string>();
      if (entry.is_object() && entry.at("name") == "default") text = entry.at("template").get<std::string>();
    }
  });
  return text;
}

}  // namespace

Source read_folder(const std::string& folder) {
  const std::string config_path = folder + "/config.json", generation_path = folder + "/generation_config.json";
  Config config;
  example::read_json(config_path, [&](const Json& content) { config = read_config({config_path, content}); });
  Source source{folder, wick::TensorFile(folder), config, read_chat_template(folder)};
  check_sizes(source);
  example::read_json(std::filesystem::exists(generation_path) ? generation_path : config_path,
                     [&](const Json& content) { add_stop_tokens(content, source); });
  // Older files also hold each layer's rotary frequencies.
  source.rename = [](const std::string& name) { return name.ends_with(".rotary_emb.inv_freq") ? "" : name; };
  return source;
}

}  // namespace llama
