#pragma once

// Turns text into a language model's token ids, and back. To use this header, link `wick::text`.
//
//     text::Tokenizer tokenizer("SmolLM2-135M-Instruct");
//     std::vector<int64_t> ids = tokenizer.encode("Hello");
//     std::string again = tokenizer.decode(ids);
//
// All text is UTF-8. The results are those of Hugging Face's `tokenizers` package. docs/text.md has the details.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <wick/tensor.h>

namespace WICK_API wick {
namespace text {

namespace detail {
struct Pipeline;
struct Decoding;
}  // namespace detail

struct EncodeOptions {
  /// Whether to put the model's own tokens around the text, such as BERT's [CLS] and [SEP].
  bool add_special_tokens = true;
  /// Whether "<|im_end|>" and the like are read as plain text. Set this for text that must not steer the model.
  bool split_special_tokens = false;
  /// Whether to cut the ids to `max_length`, or else to the length that the file has saved. The added tokens stay.
  bool truncation = false;
  /// Whether to fill the ids up to `max_length`, or else as the file has saved.
  bool padding = false;
  std::optional<Integer> max_length = {};  ///< It needs `truncation` or `padding`.
};

struct DecodeOptions {
  bool skip_special_tokens = false;
};

/// A model's inputs for several texts. Each is an int64 tensor of the shape [texts, longest] on the CPU.
struct Encoding {
  Tensor input_ids;
  Tensor token_type_ids;  ///< Which text of a pair each token belongs to, as the model counts them.
  Tensor attention_mask;  ///< 0 for padding, and otherwise 1.
};

/// A vocabulary and the rules for using it. It never changes, so copies share it and several threads may use it at
/// once. A file that is damaged, or has a part that wick does not know, throws an `Error` of kind `io` that names it.
class Tokenizer {
 public:
  /// From a tokenizer.json, the folder that holds one, or a GGUF file.
  explicit Tokenizer(const std::string& path);
  /// From the content of a tokenizer.json.
  [[nodiscard]] static Tokenizer from_json(std::string_view json);

  /// Throws if the text is not UTF-8.
  [[nodiscard]] std::vector<int64_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// A row for each text. Shorter rows are always padded to the longest.
  [[nodiscard]] Encoding encode_batch(const std::vector<std::string>& texts, const EncodeOptions& options = {}) const;
  /// The same with two texts in each row, such as a question and a passage.
  [[nodiscard]] Encoding encode_pairs(const std::vector<std::string>& firsts, const std::vector<std::string>& seconds,
                                      const EncodeOptions& options = {}) const;
  /// Bytes that form no character become U+FFFD. Throws for an id that has no token.
  [[nodiscard]] std::string decode(const std::vector<int64_t>& ids, const DecodeOptions& options = {}) const;

  /// One more than the largest id, added tokens included.
  int64_t vocab_size() const;
  /// The id of a token as the vocabulary spells it, such as "<|im_end|>" or "##ing". Empty if there is no such token.
  std::optional<int64_t> token_to_id(std::string_view token) const;
  /// That spelling. Empty if the id has no token, since a model may have more outputs than there are tokens.
  std::optional<std::string> id_to_token(int64_t id) const;
  /// Whether `skip_special_tokens` leaves this id out.
  bool is_special(int64_t id) const;

  /// The tokens that begin a text, end it and pad it. They are empty unless the GGUF file names them, or a
  /// tokenizer_config.json or special_tokens_map.json beside the tokenizer.json does. Saved padding names its token
  /// too.
  std::optional<int64_t> bos_id() const;
  std::optional<int64_t> eos_id() const;
  std::optional<int64_t> pad_id() const;

 private:
  friend class DecodeStream;

  explicit Tokenizer(std::shared_ptr<const detail::Pipeline> pipeline);

  std::shared_ptr<const detail::Pipeline> pipeline_;
};

/// Decodes ids one at a time, as a model makes them. The returned pieces hold only whole characters, and together they
/// equal `decode` of all the ids. To continue a prompt, first step through its ids, so that the next word gets its
/// space.
class DecodeStream {
 public:
  explicit DecodeStream(const Tokenizer& tokenizer, const DecodeOptions& options = {});
  DecodeStream(DecodeStream&& other) noexcept;
  DecodeStream& operator=(DecodeStream&& other) noexcept;
  ~DecodeStream();

  /// The text that this id completes, which may be empty. Throws for an id that has no token.
  std::string step(int64_t id);
  /// The text that was still held back. The stream then starts anew.
  std::string finish();

 private:
  std::unique_ptr<detail::Decoding> decoding_;
};

}  // namespace text
}  // namespace wick
