#pragma once

// What a file says about its tokenizer, in the terms of tokenizer.json. A GGUF file is put into those terms too.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/lookup.h"
#include "src/text/pattern.h"

namespace wick::text::detail {

/// The tokens that begin, end and pad a text.
struct NamedTokens {
  std::optional<std::string> bos, eos, pad;
};

/// The large lists are kept apart from the JSON, since they would take long to store there.
struct Description {
  nlohmann::json parts;
  Vocabulary vocabulary;
  std::vector<double> scores;       ///< For each id, if the file has scores.
  std::vector<std::string> merges;  ///< The two halves of each merge, one after the other.
  /// For SentencePiece's BPE, which lists no merges: whether each token is made by merging, at the rank of its score.
  std::vector<bool> is_merged_by_score;
  NamedTokens named;

  /// Takes a merge that is written as two tokens with a space between them.
  void add_merge(std::string_view line);
};

/// From a tokenizer.json, its folder or a GGUF file.
Description describe_path(const std::string& path);
Description describe_json(std::string_view json);
Description describe_gguf(const std::string& path);

/// A value in the JSON. Asking for what it does not have throws an error that gives its place.
class Part {
 public:
  explicit Part(const nlohmann::json& json, std::string place = "") : json_(&json), place_(std::move(place)) {}

  /// Whether the value is there and is not null.
  explicit operator bool() const { return !json_->is_null(); }
  Part operator[](const std::string& key) const;
  std::vector<Part> items() const;

  bool is_text() const { return json_->is_string(); }
  const std::string& text() const;
  std::string text_or(const std::string& fallback) const { return *this ? text() : fallback; }
  /// A text of one character.
  const std::string& character() const;
  /// A text in Base64, decoded.
  std::string bytes() const;
  bool flag_or(bool fallback) const;
  /// A whole number from 0 to 2^31 - 1.
  int32_t count() const;
  int32_t count_or(int32_t fallback) const { return *this ? count() : fallback; }
  double number() const;
  Pattern pattern() const;
  /// The position of the text among `names`.
  int choice(std::initializer_list<std::string_view> names) const;

  const std::string& type() const { return (*this)["type"].text(); }
  /// This part, or for a "Sequence" all the parts under `key`. None if it is null.
  std::vector<Part> steps(const std::string& key) const;

  /// Throws "its PLACE PROBLEM".
  [[noreturn]] void refuse(const std::string& problem) const;
  [[noreturn]] void refuse_type() const { (*this)["type"].refuse_as_unknown(); }
  [[noreturn]] void refuse_as_unknown() const;

 private:
  void expect(bool is_right, const char* wanted) const;

  const nlohmann::json* json_;
  std::string place_;
};

}  // namespace wick::text::detail
