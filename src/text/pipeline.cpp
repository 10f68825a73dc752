#include "src/text/pipeline.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "src/text/errors.h"

namespace wick::text::detail {
namespace {

/// Remembers where the ids of recent words lie in the result, since most words of a long text are repeats. It lasts for
/// one call, so it needs no lock.
class RecentWords {
 public:
  explicit RecentWords(size_t text_bytes) : entries_(std::bit_floor(std::clamp<size_t>(text_bytes / 32, 1, 1 << 16))) {}

  void encode(std::string_view word, WordEncoder& encoder, std::vector<int64_t>& ids) {
    if (word.size() > sizeof Entry::bytes) return encoder.encode(word, ids);
    Entry& entry = entries_[std::hash<std::string_view>()(word) & (entries_.size() - 1)];
    if (word == std::string_view(entry.bytes, entry.length)) {
      for (size_t i = 0; i < entry.count; ++i) ids.push_back(ids[entry.start + i]);
      return;
    }
    entry.start = ids.size();
    encoder.encode(word, ids);
    entry.count = static_cast<uint32_t>(ids.size() - entry.start);
    entry.length = static_cast<uint8_t>(word.size());
    std::memcpy(entry.bytes, word.data(), word.size());
  }

 private:
  struct Entry {
    size_t start;
    uint32_t count;
    uint8_t length;
    char bytes[51];  ///< An entry then fills a cache line.
  };

  std::vector<Entry> entries_;
};

void check_is_utf8(std::string_view text) {
  const size_t valid = valid_length(text);
  if (valid == text.size()) return;
  refuse_text("the text is not UTF-8 at byte " + std::to_string(valid) + ", in line " +
              std::to_string(std::ranges::count(text.substr(0, valid), '\n') + 1) + ", where it has " +
              quoted_text(text.substr(valid, 4)) + "; convert it first, for example with iconv");
}

}  // namespace

Pipeline::Pipeline(Description description)
    : vocabulary(std::move(description.vocabulary)),
      model(make_model(description, vocabulary)),
      normalizer(Part(description.parts)["normalizer"]),
      added_tokens(Part(description.parts)["added_tokens"], vocabulary, normalizer),
      pre_tokenizer(Part(description.parts)["pre_tokenizer"]),
      post_processor(Part(description.parts), id_end()),
      decoder(Part(description.parts)["decoder"]) {
  if (const Part version = Part(description.parts)["version"]) version.choice({"1.0"});
  const NamedTokens& named = description.named;
  if (named.bos) bos_id = id_of(*named.bos);
  if (named.eos) eos_id = id_of(*named.eos);
  pad_id = post_processor.padding().id;
  if (named.pad && !pad_id) pad_id = id_of(*named.pad);
}

std::optional<int64_t> Pipeline::id_of(std::string_view token) const {
  for (const Id id : {added_tokens.find(token), vocabulary.find(token)}) {
    if (id != no_id) return id;
  }
  return {};
}

std::vector<int64_t> Pipeline::encode(std::string_view text, bool splits_special_tokens) const {
  check_is_utf8(text);
  std::vector<int64_t> ids;
  ids.reserve(text.size() / 3);
  const std::unique_ptr<WordEncoder> encoder =
      model->make_encoder(splits_special_tokens ? &added_tokens.is_special() : nullptr);
  RecentWords recent(text.size());
  std::string storage;

  const auto encode_word = [&](Piece word) { recent.encode(word.text, *encoder, ids); };
  const auto encode_words = [&](Piece piece) { pre_tokenizer.split(piece, encode_word); };
  const auto normalize_and_encode = [&](Piece piece) {
    added_tokens.split(normalizer.normalize(piece, storage), AddedTokens::Stage::normalized, !splits_special_tokens,
                       ids, encode_words);
  };
  added_tokens.split({text, true}, AddedTokens::Stage::raw, !splits_special_tokens, ids, normalize_and_encode);
  return ids;
}

}  // namespace wick::text::detail
