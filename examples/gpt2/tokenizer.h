#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gpt2 {

/// Byte-pair encoding over bytes: text is cut into words, and each word's bytes are merged in the published order.
class Tokenizer {
 public:
  /// From the folder's vocab.json and merges.txt, or else its tokenizer.json.
  explicit Tokenizer(const std::string& folder);

  /// `text` is UTF-8. "<|endoftext|>" in it is the token `end_of_text()`.
  std::vector<int64_t> encode(std::string_view text) const;
  /// A token's bytes, which may be part of a character. Empty for one that the vocabulary lacks.
  std::string_view decode(int64_t token) const;

  int64_t end_of_text() const { return end_of_text_; }
  int64_t size() const { return static_cast<int64_t>(bytes_of_token_.size()); }

 private:
  struct Merge {
    int32_t rank;
    int32_t token;
  };

  static uint64_t key(int32_t left, int32_t right) { return uint64_t(left) << 32 | uint32_t(right); }
  void encode_word(std::string_view word, std::vector<int64_t>& tokens) const;

  std::vector<std::string> bytes_of_token_;
  std::array<int32_t, 256> token_of_byte_{};
  std::unordered_map<uint64_t, Merge> merges_;
  int64_t end_of_text_ = 0;
};

}  // namespace gpt2
