#include "examples/gpt2/folder.h"

#include <filesystem>
#include <sstream>
#include <unordered_set>

#include "examples/json_file.h"

namespace gpt2 {
namespace {

/// Puts vocab.json and merges.txt, which older folders have, into the form of a tokenizer.json.
nlohmann::json read_older_tokenizer(const std::string& folder) {
  nlohmann::json json = nlohmann::json::parse(R"({
    "added_tokens": [{"content": "<|endoftext|>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "merges": []},
    "decoder": {"type": "ByteLevel"}})");
  example::read_json(folder + "/vocab.json",
                     [&](nlohmann::json vocabulary) { json["model"]["vocab"] = std::move(vocabulary); });
  std::istringstream lines(example::read_text(folder + "/merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t") + 1);
    if (!line.empty() && !line.starts_with("#version")) json["model"]["merges"].push_back(line);
  }
  return json;
}

/// A list of merges that was cut off or sorted still works, but gives other tokens than the model has learned.
void check_merges(const nlohmann::json& model) {
  std::unordered_set<std::string> made;
  for (const auto& entry : model.at("vocab").items()) {
    const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
    if (std::ranges::count_if(entry.key(), starts_character) == 1) made.insert(entry.key());
  }
  if (made.size() < 256) throw std::runtime_error("it lacks a token for some of the 256 bytes");

  for (const nlohmann::json& merge : model.at("merges")) {
    const std::string pair = merge.is_string() ? merge.get<std::string>()
                                               : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>();
    const std::string left = pair.substr(0, pair.find(' ')), right = pair.substr(pair.find(' ') + 1);
    if (!made.contains(left) || !made.contains(right)) {
      throw std::runtime_error("the merge " + example::quoted(pair) + " joins a token that no earlier merge makes");
    }
    made.insert(left + right);
  }
  // A token that no merge makes is a special one, such as "<pad>", unless it is two others joined.
  for (const auto& entry : model.at("vocab").items()) {
    const std::string& token = entry.key();
    if (made.contains(token)) continue;
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (!made.contains(token.substr(0, cut)) || !made.contains(token.substr(cut))) continue;
      throw std::runtime_error("none of its " + std::to_string(model.at("merges").size()) + " merges makes the token " +
                               example::quoted(token));
    }
  }
}

}  // namespace

wick::text::Tokenizer read_tokenizer(const std::string& folder) {
  nlohmann::json json;
  if (!std::filesystem::exists(folder + "/vocab.json") && std::filesystem::exists(folder + "/tokenizer.json")) {
    example::read_json(folder + "/tokenizer.json", [&](nlohmann::json content) { json = std::move(content); });
  } else {
    json = read_older_tokenizer(folder);
  }
  try {
    auto tokenizer = wick::text::Tokenizer::from_json(json.dump());
    check_merges(json.at("model"));
    if (!tokenizer.token_to_id(end_of_text)) throw std::runtime_error(std::string("it lacks ") + end_of_text);
    return tokenizer;
  } catch (const std::exception& error) {
    throw std::runtime_error("the tokenizer in \"" + folder + "\" is damaged or is not GPT-2's kind (" + error.what() +
                             "); get it again.");
  }
}

Config read_config(const std::string& folder) {
  const std::string path = folder + "/config.json";
  Config config;
  example::read_json(path, [&](const nlohmann::json& json) {
    const auto refuse = [&](const char* key, const std::string& wanted) {
      throw std::runtime_error("in \"" + path + "\", " + key + " is " +
                               json.value(key, nlohmann::json()).dump(-1, ' ', true) + ", but this program needs " +
                               wanted + ".");
    };
    const auto size = [&](const char* key, int64_t fallback, int64_t most) {
      if (!json.contains(key) || json[key].is_null()) return fallback;
      if (!json[key].is_number_integer() || json[key] < 1 || json[key] > most) {
        refuse(key, "a whole number from 1 to " + std::to_string(most));
      }
      return json[key].get<int64_t>();
    };
    const auto expect = [&](const char* key, const nlohmann::json& wanted) {
      if (json.value(key, wanted) != wanted) refuse(key, wanted.dump());
    };

    if (json.value("model_type", "") != "gpt2") refuse("model_type", "\"gpt2\"");
    if (json.value("activation_function", "") != "gelu_pytorch_tanh") expect("activation_function", "gelu_new");
    expect("scale_attn_weights", true);
    expect("scale_attn_by_inverse_layer_idx", false);
    expect("tie_word_embeddings", true);
    config.vocabulary = size("vocab_size", config.vocabulary, 1 << 24);
    config.positions = size("n_positions", config.positions, 1 << 20);
    config.width = size("n_embd", config.width, 1 << 16);
    config.hidden = size("n_inner", 4 * config.width, 1 << 18);
    config.layers = size("n_layer", config.layers, 1 << 10);
    config.heads = size("n_head", config.heads, config.width);
    config.epsilon = json.value("layer_norm_epsilon", config.epsilon);
    if (config.width % config.heads != 0) refuse("n_head", "a divisor of n_embd");
  });
  return config;
}

void load_weights(const Model& model, const std::string& folder) {
  const wick::TensorFile file(folder);
  const bool has_embedding = file.contains("wte.weight") || file.contains("transformer.wte.weight");
  const auto rename = [&](const std::string& name) -> std::string {
    // Some files also hold the causal mask.
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return "";
    // The output layer is the embedding, and a writer may keep either name of a tied weight.
    if (name == "lm_head.weight") return has_embedding ? "" : "wte.weight";
    return name.starts_with("transformer.") ? name.substr(name.find('.') + 1) : name;
  };
  model.load_state_dict(file, {.rename = rename});
}

void prepare_folder(const std::string& folder, const std::string& source) {
  namespace fs = std::filesystem;
  try {
    fs::create_directories(folder);
    if (fs::equivalent(folder, source)) return;
    for (const char* name : {"config.json", "vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json"}) {
      const fs::path from = fs::path(source) / name, to = fs::path(folder) / name;
      if (!fs::exists(from)) continue;
      fs::copy_file(from, to, fs::copy_options::overwrite_existing);
      fs::permissions(to, fs::perms::owner_write, fs::perm_options::add);
    }
  } catch (const fs::filesystem_error& error) {
    throw std::runtime_error("cannot write to \"" + folder + "\" (" + error.code().message() +
                             "); choose another --out.");
  }
}

void save_weights(const Model& model, const std::string& folder) {
  wick::save_tensors(folder + "/model.safetensors", model.state_dict(), {.metadata = {{"format", "pt"}}});
}

}  // namespace gpt2
