// What package_test.py cannot compare: errors, files, streams, threads and long texts.

#include <pthread.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include <wick/text.h>

#include "tests/support/tensors.h"

using namespace wick;
using text::DecodeStream;
using text::Tokenizer;

namespace {

using Ids = std::vector<int64_t>;
using Texts = std::vector<std::string>;

// "Ġ" spells a space, and "âĤ¬" the three bytes of the euro sign.
const std::string bpe_model = R"("model": {"type": "BPE",
  "vocab": {"a": 0, "b": 1, "Ġ": 2, "aa": 3, "ab": 4, "Ġa": 5, "ĠĠ": 6, "â": 7, "Ĥ": 8, "¬": 9, "ba": 10},
  "merges": ["a b", ["a", "a"], "Ġ a", "Ġ Ġ"]})";
const std::string byte_level = "{" + bpe_model + R"(,
  "added_tokens": [{"id": 11, "content": "<end>", "special": true}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})";
const std::string unigram = R"({"model": {"type": "Unigram", "unk_id": 0, "byte_fallback": true,
  "vocab": [["<unk>", 0], ["</s>", 0], ["▁", -1], ["a", -2], ["aa", -3], ["<0xC3>", 0], ["<0xA9>", 0]]},
  "added_tokens": [{"content": "</s>", "special": true}],
  "normalizer": {"type": "NFKC"},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"}]}})";
const std::string word_piece = R"({"model": {"type": "WordPiece", "unk_token": "?",
  "vocab": {"?": 0, "a": 1, "##a": 2, "[CLS]": 3, "[SEP]": 4, "[PAD]": 5}},
  "normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"},
  "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 3], "sep": ["[SEP]", 4]}})";

Tokenizer with_part(const std::string& part) { return Tokenizer::from_json("{" + bpe_model + ", " + part + "}"); }

Tokenizer splitting_at(const std::string& regex) {
  return with_part(R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + regex +
                   "\"}}");
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

Texts streamed(const Tokenizer& tokenizer, const Ids& ids) {
  DecodeStream stream(tokenizer);
  Texts pieces;
  for (const int64_t id : ids) pieces.push_back(stream.step(id));
  pieces.push_back(stream.finish());
  return pieces;
}

TEST(Tokenizer, MergesByRankAndGivesTheLastSpaceToTheNextWord) {
  const Tokenizer tokenizer = Tokenizer::from_json(byte_level);
  EXPECT_EQ(tokenizer.encode("aab"), (Ids{0, 4}));
  EXPECT_EQ(tokenizer.encode("ba   a<end>"), (Ids{1, 0, 6, 5, 11}));
  EXPECT_EQ(tokenizer.encode(""), Ids{});
  EXPECT_EQ(tokenizer.decode({1, 0, 6, 5, 11}), "ba   a<end>");
  EXPECT_EQ(tokenizer.decode({0, 11, 1}, {.skip_special_tokens = true}), "ab");
}

TEST(Tokenizer, LooksTokensUp) {
  const Tokenizer tokenizer = Tokenizer::from_json(byte_level);
  EXPECT_EQ(tokenizer.vocab_size(), 12);
  EXPECT_EQ(tokenizer.token_to_id("<end>"), 11);
  EXPECT_EQ(tokenizer.token_to_id("Ġa"), 5);
  EXPECT_EQ(tokenizer.token_to_id("\xff"), std::nullopt);
  EXPECT_EQ(tokenizer.id_to_token(11), "<end>");
  EXPECT_EQ(tokenizer.id_to_token(5), "Ġa");
  EXPECT_TRUE(tokenizer.is_special(11));
  EXPECT_FALSE(tokenizer.is_special(5));
  for (const int64_t id : Ids{-1, 12, int64_t{1} << 32}) {
    EXPECT_EQ(tokenizer.id_to_token(id), std::nullopt);
    EXPECT_FALSE(tokenizer.is_special(id));
    EXPECT_REFUSED(tokenizer.decode({0, id}), index, "decode: no token has the id " + std::to_string(id), "0 to 11");
    EXPECT_REFUSED(DecodeStream(tokenizer).step(id), index, "DecodeStream::step: no token");
  }
}

TEST(Tokenizer, SplitSpecialTokensAreNeverInTheResult) {
  const Tokenizer tokenizer = Tokenizer::from_json(unigram);
  EXPECT_EQ(tokenizer.encode("a</s>"), (Ids{2, 3, 1}));
  EXPECT_EQ(tokenizer.encode("a</s>", {.split_special_tokens = true}), (Ids{2, 3, 0}));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = Tokenizer::from_json(byte_level);
  for (const char* bad : {"\xe9", "\x80", "\xc0\x80", "\xe2\x82", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_REFUSED(tokenizer.encode(std::string("a\nb") + bad), value, "encode: ", "not UTF-8 at byte 3, in line 2");
    EXPECT_REFUSED(tokenizer.encode_batch({"a", bad}), value, "encode_batch: in row 1: ", "not UTF-8");
  }
}

TEST(Tokenizer, CutsAndPadsToTheGivenLength) {
  const Tokenizer tokenizer = Tokenizer::from_json(word_piece);
  EXPECT_EQ(tokenizer.encode("a aa", {.truncation = true, .max_length = 4}), (Ids{3, 1, 1, 4}));
  EXPECT_EQ(tokenizer.encode("a", {.padding = true, .max_length = 4}), (Ids{3, 1, 4, 5}));
  EXPECT_EQ(tokenizer.encode("a aa", {.padding = true, .max_length = 4}), (Ids{3, 1, 1, 2, 4}));
  EXPECT_EQ(tokenizer.encode_batch({"a", ""}, {.padding = true, .max_length = 6}).input_ids.shape(), Shape(2, 6));
  EXPECT_EQ(tokenizer.encode_batch({}).attention_mask.shape(), Shape(0, 0));

  EXPECT_REFUSED(tokenizer.encode("a", {.truncation = true}), value, "needs max_length");
  EXPECT_REFUSED(tokenizer.encode("a", {.max_length = 4}), value, "no effect");
  EXPECT_REFUSED(tokenizer.encode("a", {.truncation = true, .max_length = 1}), value, "special tokens alone take 2");
  EXPECT_REFUSED(tokenizer.encode("a", {.padding = true, .max_length = -1}), value, "max_length is -1");
  EXPECT_REFUSED(tokenizer.encode_pairs({"a", "a"}, {"a"}), value, "2 first texts and 1 second");
}

TEST(DecodeStream, GivesACharacterWithItsLastByte) {
  EXPECT_EQ(streamed(Tokenizer::from_json(byte_level), {0, 7, 8, 9, 5}), (Texts{"a", "", "", "€", " a", ""}));
  EXPECT_EQ(streamed(Tokenizer::from_json(unigram), {2, 3, 5, 6, 2, 5}), (Texts{"", "a", "", "é", " ", "", "\uFFFD"}));
}

TEST(DecodeStream, DoesNotHoldBackBytesThatCanFormNoCharacter) {
  const Tokenizer tokenizer = Tokenizer::from_json(byte_level);
  EXPECT_EQ(streamed(tokenizer, {8, 7, 8, 0, 7}), (Texts{"\uFFFD", "", "", "\uFFFDa", "", "\uFFFD"}));
}

TEST(DecodeStream, StartsAnewAndOutlivesItsTokenizer) {
  DecodeStream stream(Tokenizer::from_json(unigram));
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(stream.step(2), "");
    EXPECT_EQ(stream.step(2), " ");
    EXPECT_EQ(stream.finish(), "");
  }
}

/// Runs `work` on a thread with a stack of 256 KiB, or as little more as a sanitizer allows.
void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{256} << 10);
  pthread_t thread{};
  const auto run = [](void* task) -> void* {
    (*static_cast<std::function<void()>*>(task))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

// In quadratic time, each of these would take minutes.
TEST(Tokenizer, TakesLongRunsOnASmallStack) {
  on_small_stack([] {
    constexpr int count = 200'000;
    const std::string letters(count, 'a'), spaces(count, ' ');
    EXPECT_EQ(Tokenizer::from_json(byte_level).encode(letters), Ids(count / 2, 3));
    EXPECT_EQ(Tokenizer::from_json(byte_level).encode(spaces), Ids(count / 2, 6));
    EXPECT_EQ(Tokenizer::from_json(unigram).encode(letters).size(), 1 + count / 2);
    EXPECT_EQ(Tokenizer::from_json(unigram).encode(spaces), Ids(count, 2));
    EXPECT_EQ(Tokenizer::from_json(word_piece).encode(letters + spaces), (Ids{3, 0, 4}));
    // These accents must all be put in order.
    EXPECT_EQ(Tokenizer::from_json(word_piece).encode("a" + repeated("\u0301\u0323", count / 2)), (Ids{3, 1, 4}));
    // This needs more stack than PCRE2's machine code has.
    EXPECT_EQ(splitting_at("(?:a|b|cc)+").encode(letters), Ids(count / 2, 3));
    EXPECT_EQ(with_part(R"("added_tokens": [{"content": " ", "lstrip": true, "rstrip": true}])").encode(spaces).size(),
              count);
  });
}

TEST(Tokenizer, ServesSeveralThreads) {
  for (const std::string& json : {byte_level, unigram, word_piece}) {
    const Tokenizer tokenizer = Tokenizer::from_json(json);
    const std::string text = repeated("aab é€  aaaaa <end>", 200);
    const Ids expected = tokenizer.encode(text);
    const std::string decoded = tokenizer.decode(expected);
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 5; ++round) {
          EXPECT_EQ(tokenizer.encode(text), expected);
          EXPECT_EQ(tokenizer.decode(expected), decoded);
        }
      });
    }
  }
}

TEST(TokenizerJson, RefusesUnknownPartsByName) {
  for (const std::string stage : {"normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    EXPECT_REFUSED(with_part("\"" + stage + R"(": {"type": "Novel"})"), io, "its " + stage + ".type is \"Novel\"");
  }
  EXPECT_REFUSED(with_part(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "X"}]})"),
                 io, "normalizer.normalizers[1].type is \"X\"");
  EXPECT_REFUSED(with_part(R"("version": "2.0")"), io, "version is \"2.0\"");
  EXPECT_REFUSED(Tokenizer::from_json(R"({"model": {"type": "Novel"}})"), io, "model.type is \"Novel\"");
  for (const char* construct : {"{1,3}+", "{,2}", "&&", "(?m", "[:"}) {
    const bool is_in_class = construct[0] == '&' || construct[0] == '[';
    EXPECT_REFUSED(splitting_at(std::string(is_in_class ? "[a" : "a") + construct), io, construct, "does not support");
  }
  EXPECT_REFUSED(splitting_at("(a"), io, "\"(a\" cannot be used");
}

TEST(TokenizerJson, RefusesDamage) {
  const std::pair<const char*, const char*> models[] = {
      {R"("vocab": {"a": 0, "b": 0}, "merges": [])", "both have the id 0"},
      {R"("vocab": {"a": -1}, "merges": [])", "has the id -1"},
      {R"("vocab": {"a": 4000000000}, "merges": [])", "has the id 4000000000"},
      {R"("vocab": {"a": "0"}, "merges": [])", "model.vocab has an entry"},
      {R"("vocab": {"a": 0}, "merges": ["a a"])", "lacks \"aa\""},
      {R"("vocab": {"a": 0}, "merges": ["a"])", "not a pair"},
      {R"("vocab": {"a": 0}, "merges": [["a", "a", "a"]])", "not a pair"},
      {R"("vocab": {"a": 0}, "merges": [], "dropout": 0.1)", "dropout"},
      {R"("vocab": {"a": 0}, "merges": [], "fuse_unk": "yes")", "model.fuse_unk must be true or false"},
      {R"("vocab": {"a": 0}, "type": "BPE")", "model.merges is missing"},
      {R"("vocab": {}, "merges": [])", "model.vocab is missing or empty"},
      {R"("vocab": [["a", 0]], "unk_id": 1)", "unk_id is 1"},
      {R"("vocab": [["a"]])", "model.vocab has an entry"},
  };
  for (const auto& [model, words] : models) {
    EXPECT_REFUSED(Tokenizer::from_json(std::string("{\"model\": {") + model + "}}"), io, words);
  }
  EXPECT_REFUSED(with_part(R"("post_processor": {"type": "BertProcessing", "cls": ["x", 11]})"), io, "cls[1] is 11");
  EXPECT_REFUSED(with_part(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAA=="})"), io,
                 "cut off");
  EXPECT_REFUSED(with_part("\"x\": " + std::string(100'000, '[')), io, "nested");
  for (size_t length = 1; length < byte_level.size(); ++length) {
    EXPECT_REFUSED(Tokenizer::from_json(byte_level.substr(0, length)), io, "cut off");
  }
}

TEST(TokenizerJson, StopsRulesThatWouldNeverEnd) {
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  const std::string steps = "[" + repeated(doubling + ",", 50) + doubling + "]}";
  EXPECT_REFUSED(with_part(R"("normalizer": {"type": "Sequence", "normalizers": )" + steps).encode("a"), io, "as long");
  EXPECT_REFUSED(with_part(R"("decoder": {"type": "Sequence", "decoders": )" + steps), io, "as long");
  EXPECT_REFUSED(splitting_at("(?:a+)+$").encode(std::string(60, 'a') + "b"), value, "match limit");
}

class TokenizerFile : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string write(const std::string& name, const std::string& content) {
    std::ofstream(folder + "/" + name, std::ios::binary) << content;
    return folder + "/" + name;
  }

  std::string folder = testing::TempDir() + "wick_text_XXXXXX";
};

TEST_F(TokenizerFile, TakesTheNamedTokensFromTheFilesBesideIt) {
  const std::string path = write("tokenizer.json", "\xef\xbb\xbf" + byte_level);
  EXPECT_EQ(Tokenizer(folder).eos_id(), std::nullopt);
  write("tokenizer_config.json", R"({"eos_token": {"content": "<end>"}, "bos_token": null, "model_max_length": 1e30})");
  write("special_tokens_map.json", R"({"eos_token": "a", "pad_token": "b"})");
  for (const Tokenizer& tokenizer : {Tokenizer(folder), Tokenizer(path)}) {
    EXPECT_EQ(tokenizer.bos_id(), std::nullopt);
    EXPECT_EQ(tokenizer.eos_id(), 11);
    EXPECT_EQ(tokenizer.pad_id(), 1);
    EXPECT_EQ(tokenizer.encode("aab"), (Ids{0, 4}));
  }
  write("tokenizer_config.json", "{");
  EXPECT_REFUSED(Tokenizer{folder}, io, "tokenizer_config.json", "cut off");
}

TEST_F(TokenizerFile, SaysWhatItIsInstead) {
  EXPECT_REFUSED(Tokenizer{folder}, io, folder, "no tokenizer.json");
  EXPECT_REFUSED(Tokenizer(folder + "/absent"), io, "absent", "No such file");
  const std::pair<std::string, const char*> files[] = {
      {"", "empty"},
      {"<html>", "starts with \"<html>\""},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {std::string("\xff\xfe{\0", 4), "UTF-16"},
      {R"({"model_type": "gpt2"})", "no \"model\""},
      {"GGUF\3", "cut off"},
  };
  for (const auto& [content, words] : files) EXPECT_REFUSED(Tokenizer(write("file", content)), io, folder, words);
  std::filesystem::resize_file(write("huge", "{"), uintmax_t{1} << 30);
  EXPECT_REFUSED(Tokenizer(folder + "/huge"), io, "256 MiB");
}

}  // namespace
