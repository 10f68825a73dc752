// Adapters as the folder that the PEFT library writes and reads.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include <wick/adapters.h>
#include <wick/detail/adapters.h>
#include <wick/io.h>

#include "src/io/file_limits.h"
#include "src/io/json.h"
#include "src/io/save.h"

namespace wick {
namespace io {
namespace {

using detail::Adapter;

constexpr std::string_view peft_prefix = "base_model.model.";
constexpr std::string_view peft_down = "lora_A.weight", peft_up = "lora_B.weight";

std::string peft_name(const std::string& layer, std::string_view matrix) {
  return std::string(peft_prefix).append(layer).append(layer.empty() ? "" : ".").append(matrix);
}

std::string peft_number(double number) {
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number).ptr};
}

/// A regular expression for exactly this text.
std::string literal_pattern(const std::string& text) {
  std::string pattern;
  for (const char letter : text) {
    if (std::string_view(R"(\.^$*+?()[]{}|)").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

/// PEFT's `target_modules`: the layers' last names if those choose just these layers, and else a regular expression.
std::string peft_targets(const nn::Module& module, const std::vector<Adapter>& adapters) {
  const auto last_name = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  std::set<std::string> last_names;
  std::string pattern, list;
  for (const Adapter& adapter : adapters) {
    pattern += (pattern.empty() ? "" : "|") + literal_pattern(adapter.layer.name);
    if (const auto [name, is_new] = last_names.insert(last_name(adapter.layer.name)); is_new) {
      list += (list.empty() ? "" : ", ") + json_string(*name);
    }
  }
  const auto is_chosen = [&](const nn::NamedModule& layer) { return last_names.contains(last_name(layer.name)); };
  const bool is_exact = std::ranges::count_if(module.named_modules(), is_chosen) == std::ssize(adapters);
  return is_exact ? "[" + list + "]" : json_string(pattern);
}

std::string peft_config_text(const nn::Module& module, const std::vector<Adapter>& adapters, const std::string& base) {
  const Adapter& first = adapters.front();
  std::string ranks, alphas;
  const auto add_exception = [](std::string& to, const Adapter& adapter, const std::string& value) {
    to += (to.empty() ? "" : ", ") + json_string("^" + literal_pattern(adapter.layer.name)) + ": " + value;
  };
  for (const Adapter& adapter : adapters) {
    const double alpha = adapter.settings.alpha;
    if (adapter.down.size(0) != first.down.size(0)) add_exception(ranks, adapter, std::to_string(adapter.down.size(0)));
    if (alpha != first.settings.alpha) add_exception(alphas, adapter, peft_number(alpha));
  }
  const std::pair<const char*, std::string> settings[] = {
      {"peft_type", "\"LORA\""},
      {"base_model_name_or_path", base.empty() ? "null" : json_string(base)},
      {"target_modules", peft_targets(module, adapters)},
      {"r", std::to_string(first.down.size(0))},
      {"lora_alpha", peft_number(first.settings.alpha)},
      {"lora_dropout", peft_number(first.settings.dropout)},
      {"rank_pattern", "{" + ranks + "}"},
      {"alpha_pattern", "{" + alphas + "}"},
      {"bias", "\"none\""}};
  std::string text;
  for (const auto& [key, value] : settings) text += (text.empty() ? "{\n  \"" : ",\n  \"") + (key + ("\": " + value));
  return text + "\n}\n";
}

/// What adapter_config.json says. The tensors' names and shapes tell which layers have an adapter, and of what rank.
class PeftConfig {
 public:
  explicit PeftConfig(const std::string& path) : file_("load_adapters", path) {
    if (file_.size() > max_json_bytes) file_.refuse("is too large for an adapter's settings");
    const std::string text = file_.read_text(0, file_.size());
    walk_json(file_, "adapter configuration", text, [&](const JsonEvent& event) { take(event); });
    if (!is_lora_) file_.refuse("has no \"peft_type\", so it is not the configuration of an adapter");
  }

  detail::AdapterSettings settings_of(const std::string& layer, int64_t rank) const {
    if (value_for(layer, ranks_, rank_) != static_cast<double>(rank)) {
      file_.refuse("gives " + quoted_text(layer) + " another rank than the " + std::to_string(rank) +
                   " of its tensors; save the adapters again");
    }
    return {value_for(layer, alphas_, alpha_) * (is_rank_stabilised_ ? std::sqrt(rank) : 1), dropout_};
  }

 private:
  using Exceptions = std::vector<std::pair<std::string, double>>;

  void take(const JsonEvent& event) {
    if (event.keys.empty() || event.kind == JsonEvent::end || event.kind == JsonEvent::null) return;
    if (event.kind == JsonEvent::object || event.kind == JsonEvent::array) return;
    const std::string& key = event.keys[0];
    const auto is_among = [](std::string_view word, std::initializer_list<std::string_view> words) {
      return std::ranges::find(words, word) != words.end();
    };
    bool is_supported = true;
    if (key == "r" || key == "lora_alpha" || key == "lora_dropout") {
      (key == "r" ? rank_ : key == "lora_alpha" ? alpha_ : dropout_) = number(event);
      is_supported = dropout_ >= 0 && dropout_ <= 1;
    } else if (key == "rank_pattern" || key == "alpha_pattern") {
      (key == "rank_pattern" ? ranks_ : alphas_).emplace_back(plain_name(event.keys.back()), number(event));
    } else if (key == "use_rslora") {
      is_rank_stabilised_ = event.text == "true";
    } else if (key == "peft_type") {
      is_supported = is_lora_ = event.text == "LORA";
    } else if (key == "init_lora_weights") {
      // The other ways to start, such as PiSSA, change the model's own weights.
      is_supported = is_among(event.text, {"true", "false", "gaussian", "eva", "orthogonal"});
    } else {
      // Any other setting must be off, unless it has no bearing on the result.
      is_supported = (event.keys.size() == 1 && is_among(event.text, {"false", "none"})) ||
                     is_among(key, {"auto_mapping", "base_model_name_or_path", "ensure_weight_tying", "eva_config",
                                    "exclude_modules", "inference_mode", "layers_pattern", "layers_to_transform",
                                    "megatron_core", "peft_version", "qalora_group_size", "revision", "runtime_config",
                                    "target_modules", "task_type"});
    }
    if (is_supported) return;
    file_.refuse("sets " + quoted_text(key) + (event.text.empty() ? "" : " to " + quoted_text(event.text)) +
                 ", but wick has only plain low-rank adapters; merge it into the model with PEFT");
  }

  double number(const JsonEvent& event) const {
    auto value = static_cast<double>(event.number);
    const std::string_view text = event.text;
    if (event.kind == JsonEvent::size) return value;
    if (event.kind == JsonEvent::other && std::from_chars(text.begin(), text.end(), value).ec == std::errc())
      return value;
    file_.refuse("has no number for " + quoted_text(event.keys.back()));
  }

  /// The name that a regular expression stands for, with its "^" if it has one.
  std::string plain_name(const std::string& pattern) const {
    std::string name;
    for (size_t i = 0; i < pattern.size(); ++i) {
      if (pattern[i] == '\\' && std::ispunct(static_cast<unsigned char>(pattern[i + 1])) != 0) {
        ++i;
      } else if (std::string_view(R"(\$*+?()[]{}|)").find(pattern[i]) != std::string_view::npos) {
        file_.refuse("chooses layers by the regular expression " + quoted_text(pattern) + "; list their names instead");
      }
      name += pattern[i];
    }
    return name;
  }

  static double value_for(const std::string& layer, const Exceptions& exceptions, double fallback) {
    for (const auto& [name, value] : exceptions) {
      if (name.starts_with('^') ? name.substr(1) == layer : detail::is_adapter_target(layer, name)) return value;
    }
    return fallback;
  }

  InputFile file_;
  double rank_ = 8, alpha_ = 8, dropout_ = 0;
  Exceptions ranks_, alphas_;
  bool is_lora_ = false, is_rank_stabilised_ = false;
};

}  // namespace
}  // namespace io

void nn::save_adapters(const std::string& folder, const Module& module, const std::string& base_model, Place place) {
  const std::vector<detail::Adapter> adapters = detail::adapters_of(module);
  if (adapters.empty()) throw Error(ErrorKind::value, "save_adapters: the module has none; call add_adapters() first.");
  if (folder.empty()) throw Error(ErrorKind::value, "save_adapters: the folder's name is empty.");
  std::map<std::string, Tensor> tensors;
  for (const detail::Adapter& adapter : adapters) {
    if (!io::is_utf8(adapter.layer.name) || !io::is_utf8(base_model)) {
      throw Error(ErrorKind::value, "save_adapters: the names of the layers and of the base model must be UTF-8.");
    }
    tensors.emplace(io::peft_name(adapter.layer.name, io::peft_down), adapter.down);
    tensors.emplace(io::peft_name(adapter.layer.name, io::peft_up), adapter.up);
  }
  // If a folder cannot be made, opening the file in it says why.
  for (size_t end = 0; end != folder.npos;) mkdir(folder.substr(0, end = folder.find('/', end + 1)).c_str(), 0777);
  io::OutputFile config("save_adapters", folder + "/adapter_config.json");
  const std::string text = io::peft_config_text(module, adapters, base_model);
  config.write(text.data(), text.size());
  io::save_safetensors("save_adapters", folder + "/adapter_model.safetensors", tensors, {{"format", "pt"}}, place);
  config.commit();
}

void nn::load_adapters(const std::string& folder, const Module& module) {
  const io::PeftConfig config(folder + "/adapter_config.json");
  std::string path = folder + "/adapter_model.safetensors";
  const auto exists = [](const std::string& file) { return access(file.c_str(), F_OK) == 0; };
  if (!exists(path) && exists(folder + "/adapter_model.bin")) path = folder + "/adapter_model.bin";
  std::map<std::string, Tensor> tensors = load_tensors(path);

  std::vector<detail::Adapter> adapters;
  for (const NamedModule& layer : module.named_modules()) {
    const auto down = tensors.find(io::peft_name(layer.name, io::peft_down));
    const auto up = tensors.find(io::peft_name(layer.name, io::peft_up));
    if (down == tensors.end() || up == tensors.end() || down->second.dim() != 2) continue;
    adapters.push_back({layer, down->second, up->second, config.settings_of(layer.name, down->second.size(0))});
    tensors.erase(down);
    tensors.erase(up);
  }
  if (!tensors.empty()) {
    io::refuse_path("load_adapters", path,
                    "holds " + io::quoted_text(tensors.begin()->first) +
                        ", which is not one of the two matrices of an adapter for a layer of this module");
  }
  if (adapters.empty()) io::refuse_path("load_adapters", path, "holds no tensors");
  detail::attach_adapters("load_adapters", module, adapters);
}

}  // namespace wick
