// Describes the tokenizer of a GGUF file. Such a file holds the tokens, but only a name for the rules around them.

#include <algorithm>
#include <cmath>

#include <wick/io.h>

#include "src/text/description.h"
#include "src/text/errors.h"

namespace wick::text::detail {
namespace {

using Json = nlohmann::json;

enum class TokenType { normal = 1, unknown, control, user_defined, unused, byte };

/// The rules that a name in tokenizer.ggml.pre stands for.
struct ByteLevelFamily {
  std::vector<std::string_view> names;
  const char* digits = nullptr;  ///< For the newer pattern of words, how it groups digits. Null for GPT-2's pattern.
  bool splits_digits_first = false;
  bool composes = false;
  bool is_llama3 = false;
};

const ByteLevelFamily& byte_level_family(const std::string& name) {
  static const ByteLevelFamily families[] = {
      {.names = {"gpt-2", "phi-2"}},
      {.names = {"smollm", "starcoder", "refact"}, .splits_digits_first = true},
      {.names = {"llama-bpe", "llama3", "llama-v3"}, .digits = R"(\p{N}{1,3})", .is_llama3 = true},
      {.names = {"dbrx", "smaug-bpe"}, .digits = R"(\p{N}{1,3})"},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .digits = R"(\p{N})", .composes = true},
  };
  for (const ByteLevelFamily& family : families) {
    if (std::ranges::count(family.names, name) != 0) return family;
  }
  refuse_file("its tokenizer.ggml.pre is " + quoted_text(name) +
              ", which wick does not support; use the model's tokenizer.json");
}

class GgufDescriber {
 public:
  explicit GgufDescriber(const std::string& path) : file_(path) {}

  Description describe() {
    const std::string& model = field("model").text();
    if (model == "gpt2") {
      describe_byte_level();
    } else if (model == "llama") {
      describe_fallback_bpe();
    } else if (model == "bert") {
      describe_word_piece();
    } else if (model == "t5") {
      describe_unigram();
    } else {
      refuse_file("its tokenizer.ggml.model is " + quoted_text(model) + ", which wick does not support");
    }
    result_.named = {named("bos"), named("eos"), named("padding")};
    return std::move(result_);
  }

 private:
  bool has(const std::string& key) const { return file_.fields().contains("tokenizer.ggml." + key); }

  const MetadataField& field(const std::string& key) const {
    if (!has(key)) refuse_file("it has no tokenizer.ggml." + key + "; use the model's tokenizer.json");
    return file_.field("tokenizer.ggml." + key);
  }

  bool flag_or(const std::string& key, bool fallback) const { return has(key) ? field(key).boolean() : fallback; }

  const MetadataField& field_for_each_token(const std::string& key) const {
    if (field(key).size() != field("tokens").size()) {
      refuse_file("its tokenizer.ggml." + key + " has " + std::to_string(field(key).size()) + " entries for " +
                  std::to_string(field("tokens").size()) + " tokens");
    }
    return field(key);
  }

  static const std::string& checked(const std::string& text) {
    if (!is_valid_text(text)) refuse_file("its token or merge " + quoted_text(text) + " is not UTF-8");
    return text;
  }

  /// The id in tokenizer.ggml.ROLE_token_id, or else the fallback.
  int64_t id_of(const std::string& role, std::optional<int64_t> fallback = {}) const {
    const std::string key = role + "_token_id";
    const int64_t id = has(key) || !fallback ? field(key).integer() : *fallback;
    if (!result_.vocabulary.has(id)) {
      refuse_file("its tokenizer.ggml." + key + " is " + std::to_string(id) + ", which is no token's id");
    }
    return id;
  }

  /// Some writers use -1, in 32 bits, for a token that the model lacks.
  std::optional<std::string> named(const std::string& role) const {
    if (!has(role + "_token_id") || static_cast<int32_t>(field(role + "_token_id").integer()) == -1) return {};
    return spelling(id_of(role));
  }

  std::string spelling(int64_t id) const { return std::string(result_.vocabulary[static_cast<Id>(id)]); }

  /// `respell` gives the spelling in tokenizer.json of a token that is not an added one.
  void read_tokens(std::string (*respell)(const std::string&) = nullptr) {
    const std::vector<std::string>& tokens = field("tokens").texts();
    types_.assign(tokens.size(), TokenType::normal);
    if (has("token_type")) {
      std::ranges::transform(field_for_each_token("token_type").integers(), types_.begin(), [](int64_t type) {
        if (type < 1 || type > 6) refuse_file("it has a token of the unknown type " + std::to_string(type));
        return static_cast<TokenType>(type);
      });
    }
    Json& added = result_.parts["added_tokens"] = Json::array();
    for (size_t id = 0; id < tokens.size(); ++id) {
      const bool is_special = types_[id] == TokenType::control || types_[id] == TokenType::unknown;
      const bool is_added = is_special || types_[id] == TokenType::user_defined;
      const std::string& token = checked(tokens[id]);
      result_.vocabulary.add(respell != nullptr && !is_added ? respell(token) : token, static_cast<int64_t>(id));
      if (is_added) added.push_back({{"content", token}, {"special", is_special}, {"normalized", false}});
    }
  }

  void read_scores() {
    result_.scores = field_for_each_token("scores").reals();
    if (std::ranges::any_of(result_.scores, [](double score) { return std::isnan(score); })) {
      refuse_file("its tokenizer.ggml.scores has a NaN");
    }
  }

  /// Puts a token before each text, one after it, or both, unless the file says otherwise.
  void describe_template(bool adds_bos, bool adds_eos) {
    Json& processor = result_.parts["post_processor"] = {{"type", "TemplateProcessing"}};
    const auto add_special = [&](const std::string& role, Json& pieces) {
      processor["special_tokens"][role]["ids"] = Json::array({id_of(role)});
      pieces.emplace_back()["SpecialToken"]["id"] = role;
    };
    const auto add_text = [&](const char* text, Json& pieces) {
      if (flag_or("add_bos_token", adds_bos)) add_special("bos", pieces);
      pieces.emplace_back()["Sequence"]["id"] = text;
      if (flag_or("add_eos_token", adds_eos)) add_special("eos", pieces);
    };
    add_text("A", processor["single"]);
    add_text("A", processor["pair"]);
    add_text("B", processor["pair"]);
  }

  void describe_byte_level() {
    const ByteLevelFamily& family = byte_level_family(field("pre").text());
    read_tokens();
    for (const std::string& merge : field("merges").texts()) result_.add_merge(checked(merge));

    Json steps = Json::array();
    if (family.splits_digits_first) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
    if (family.digits != nullptr) {
      const std::string words = std::string(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)") +
                                family.digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
      steps.push_back({{"type", "Split"}, {"pattern", {{"Regex", words}}}, {"behavior", "Isolated"}});
    }
    steps.push_back({{"type", "ByteLevel"},
                     {"add_prefix_space", flag_or("add_space_prefix", false)},
                     {"use_regex", family.digits == nullptr}});
    if (family.composes) result_.parts["normalizer"]["type"] = "NFC";
    result_.parts["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
    result_.parts["model"] = {{"type", "BPE"}, {"ignore_merges", family.is_llama3}, {"merges", Json::array()}};
    result_.parts["decoder"]["type"] = "ByteLevel";
    describe_template(family.is_llama3, false);
  }

  void describe_fallback_bpe() {
    read_tokens();
    read_scores();
    for (const TokenType type : types_) result_.is_merged_by_score.push_back(type == TokenType::normal);

    const auto replace = [](const char* from, const char* to) {
      return Json{{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
    };
    Json normalizers = Json::array({replace(" ", "▁")});
    Json decoders = Json::array({replace("▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
    if (flag_or("add_space_prefix", true)) {
      normalizers.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    }
    result_.parts["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
    result_.parts["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
    result_.parts["model"] = {{"type", "BPE"},
                              {"unk_token", spelling(id_of("unknown", 0))},
                              {"fuse_unk", true},
                              {"byte_fallback", true},
                              {"merges", Json::array()}};
    describe_template(true, false);
  }

  // GGUF marks the pieces that start a word, where tokenizer.json marks those that continue one.
  void describe_word_piece() {
    read_tokens([](const std::string& token) {
      constexpr std::string_view mark = "▁";
      return token.starts_with(mark) ? token.substr(mark.size()) : "##" + token;
    });
    // The vocabulary of an uncased model has no capitals.
    const bool is_cased = result_.vocabulary.find("A") != no_id;
    const auto token = [&](int64_t id) { return Json::array({spelling(id), id}); };
    result_.parts["normalizer"] = {{"type", "BertNormalizer"}, {"lowercase", !is_cased}};
    result_.parts["pre_tokenizer"]["type"] = "BertPreTokenizer";
    result_.parts["model"] = {{"type", "WordPiece"}, {"unk_token", spelling(id_of("unknown"))}};
    // The format has this misspelling.
    result_.parts["post_processor"] = {{"type", "BertProcessing"},
                                       {"cls", token(id_of(has("cls_token_id") ? "cls" : "bos"))},
                                       {"sep", token(id_of("seperator"))}};
    result_.parts["decoder"]["type"] = "WordPiece";
  }

  void describe_unigram() {
    read_tokens();
    read_scores();
    if (has("precompiled_charsmap")) {
      const std::vector<int64_t>& numbers = field("precompiled_charsmap").integers();
      const Json bytes = Json::binary(std::vector<uint8_t>(numbers.begin(), numbers.end()));
      result_.parts["normalizer"] = {{"type", "Precompiled"}, {"precompiled_charsmap", bytes}};
    }
    const Json metaspace = {{"type", "Metaspace"},
                            {"replacement", "▁"},
                            {"prepend_scheme", flag_or("add_space_prefix", false) ? "always" : "never"}};
    Json steps = Json::array();
    if (flag_or("remove_extra_whitespaces", false)) {
      if (!flag_or("add_space_prefix", false)) {
        refuse_file("it has remove_extra_whitespaces without add_space_prefix, which wick does not support");
      }
      steps.emplace_back()["type"] = "WhitespaceSplit";
    }
    steps.push_back(metaspace);
    result_.parts["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
    result_.parts["model"] = {{"type", "Unigram"}, {"unk_id", id_of("unknown", 2)}};
    result_.parts["decoder"] = metaspace;
    describe_template(false, true);
  }

  TensorFile file_;
  Description result_;
  std::vector<TokenType> types_;
};

}  // namespace

Description describe_gguf(const std::string& path) { return GgufDescriber(path).describe(); }

}  // namespace wick::text::detail
