#include "src/io/shards.h"

#include <fnmatch.h>
#include <glob.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "src/io/file_limits.h"
#include "src/io/foreign.h"
#include "src/io/json.h"
#include "src/io/stored.h"

namespace wick::io {
namespace {

bool has_utf16_mark(std::string_view text) { return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"); }

/// UTF-16 is what Windows PowerShell writes.
std::string as_utf8(const InputFile& file, std::string text) {
  if (!has_utf16_mark(text)) return text;
  std::string converted(text.size() / 2 * 3, '\0');
  char *from = text.data(), *to = converted.data();
  size_t left = text.size(), room = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
  }
  if (left != 0) file.refuse("cannot be read as UTF-16 text; save it as UTF-8");
  converted.resize(converted.size() - room);
  return converted;
}

bool stays_in_folder(const std::string& shard) {
  return !shard.empty() && shard[0] != '/' && shard.find_first_of(std::string_view("\\\0", 2)) == shard.npos &&
         ("/" + shard + "/").find("/../") == shard.npos;
}

bool matches(const std::string& name, const std::string& pattern) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

/// Points to weights further down, where a training run, a pipeline and the hub's cache have them.
std::string hint_below(const std::string& folder) {
  std::string literal;
  for (const char letter : folder) literal += letter == '/' ? std::string("/") : std::string{'\\', letter};
  if (!folder.ends_with('/')) literal += '/';
  glob_t found = {};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> cleanup(&found, globfree);
  if (glob((literal + "{,snapshots/}*/{*.safetensors,pytorch_model*.bin}").c_str(), GLOB_BRACE, nullptr, &found) != 0)
    return "";
  return "; name a folder in it that has, such as " + quoted_path(folder_of(found.gl_pathv[0]));
}

}  // namespace

bool starts_like_index(std::string_view start) {
  return has_utf16_mark(start) || (without_lead(start).starts_with('{') && start.find('\0') == start.npos);
}

WeightMap read_index(const InputFile& file) {
  if (file.size() > max_json_bytes) {
    file.refuse("is larger than the limit of " + std::to_string(max_json_bytes) + " bytes for a shard index");
  }
  const auto malformed = [&](const std::string& problem) { file.refuse("has a malformed shard index: " + problem); };
  WeightMap weights;
  bool has_map = false;
  const std::string text = as_utf8(file, file.read_text(0, file.size()));
  if (const size_t last = text.find_last_not_of(blanks); without_lead(text).starts_with('{') && text[last] != '}') {
    file.refuse_as_cut_off("its JSON text lacks the closing brace");
  }
  walk_json(file, "shard index", text, [&](const JsonEvent& event) {
    if (event.keys.empty() || event.keys[0] != "weight_map" || event.kind == JsonEvent::end) return;
    has_map = true;
    if (event.kind != (event.keys.size() == 1 ? JsonEvent::object : JsonEvent::string)) {
      malformed("its \"weight_map\" is not an object from tensors' names to files' names");
    }
    if (event.keys.size() == 1) return;
    const auto [entry, is_new] = weights.emplace(event.keys[1], event.text);
    if (!is_new) malformed("the key " + quoted_text(entry->first) + " comes twice");
    if (!stays_in_folder(entry->second)) {
      file.refuse("names the shard " + quoted_text(entry->second) + ", which is not a path inside its folder");
    }
    check_tensor_count(file, weights.size());
  });
  if (!has_map) {
    file.refuse("is JSON text with no \"weight_map\", so not the index of a sharded model; name the model's folder");
  }
  return weights;
}

std::string index_text(const WeightMap& weights, uint64_t total_bytes) {
  std::string text =
      "{\n  \"metadata\": {\n    \"total_size\": " + std::to_string(total_bytes) + "\n  },\n  \"weight_map\": {";
  for (const auto& [name, shard] : weights) {
    text.append(text.back() == '{' ? "\n    " : ",\n    ")
        .append(json_string(name))
        .append(": ")
        .append(json_string(shard));
  }
  return text + "\n  }\n}\n";
}

std::string shard_name(const std::string& stem, size_t number, size_t count, int version) {
  char numbers[64];
  std::snprintf(numbers, sizeof numbers, "-%05zu-of-%05zu", number, count);
  return stem + numbers + (version > 1 ? "-v" + std::to_string(version) : "") + ".safetensors";
}

bool is_shard_name(const std::string& name, const std::string& stem) {
  size_t number = 0, count = 0;
  int version = 1;
  return name.starts_with(stem) &&
         std::sscanf(name.c_str() + stem.size(), "-%9zu-of-%9zu-v%9d", &number, &count, &version) >= 2 &&
         name == shard_name(stem, number, count, version);
}

std::string find_weights(const char* op, const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return path;
  const std::vector<std::string> names = names_in(op, path);
  const auto matching = [&](std::initializer_list<const char*> patterns) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      if (std::any_of(patterns.begin(), patterns.end(), [&](const char* pattern) { return matches(name, pattern); })) {
        found.push_back(name);
      }
    }
    return found;
  };
  constexpr const char* shard = "*-[0-9]*-of-[0-9]*.safetensors";
  // An index with no shards beside it is left over, or names the one file.
  const std::vector<std::string> choices[] = {matching({shard}).empty()
                                                  ? matching({"model.safetensors"})
                                                  : matching({"model.safetensors", "model.safetensors.index.json"}),
                                              matching({"model.safetensors.index.json"}),
                                              matching({"*.safetensors.index.json"}),
                                              matching({"*.safetensors.index.*.json"}),
                                              matching({"*.safetensors"}),
                                              matching({"*.npz", "*.npy"}),
                                              matching({"pytorch_model.bin", "pytorch_model.bin.index.json"}),
                                              matching({"*.bin.index.json", "*.bin.index.*.json"}),
                                              matching({"*.bin", "*.pt", "*.pth", "*.ckpt"}),
                                              matching({"*-00001-of-[0-9]*.gguf"}),
                                              matching({"*.gguf"})};
  for (const std::vector<std::string>& found : choices) {
    if (found.empty()) continue;
    if ((matches(found[0], shard) || matches(found[0], "*-[0-9]*-of-[0-9]*.bin")) &&
        !matches(found[0], "*-00001-of-00001*")) {
      refuse_path(op, path,
                  "has shards such as " + quoted_text(found[0]) + ", but not their index; download its *" +
                      found[0].substr(found[0].rfind('.')) + ".index.json too");
    }
    if (found.size() == 1) return path + (path.ends_with('/') ? "" : "/") + found[0];
    refuse_path(op, path,
                "has " + std::to_string(found.size()) + " files of weights, such as " + quoted_text(found[0]) +
                    " and " + quoted_text(found[1]) + "; name the one to load");
  }
  refuse_path(op, path,
              "is a folder with no weights: it has no .safetensors, " + std::string(index_suffix) +
                  ", .bin, .pt, .pth, .gguf, .npz or .npy file" + hint_below(path));
}

}  // namespace wick::io
