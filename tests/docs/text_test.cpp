// Runs the code in docs/text.md.

#ifdef WICK_HAS_TEXT

#include <filesystem>
#include <fstream>
#include <sstream>

#include <wick/text.h>

#include "tests/support/tensors.h"

using namespace wick;

namespace {

using Ids = std::vector<int64_t>;

constexpr const char* tiny_tokenizer = R"({
  "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "Hello": 1, "world": 2}},
  "added_tokens": [{"content": "<|im_end|>", "special": true}], "pre_tokenizer": {"type": "WhitespaceSplit"}})";

TEST(TextDocs, EncodingAndDecoding) {
  const std::filesystem::path before = std::filesystem::current_path();
  std::string folder = testing::TempDir() + "wick_text_docs_XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::filesystem::current_path(folder);
  std::filesystem::create_directory("SmolLM2-135M-Instruct");
  std::ofstream("SmolLM2-135M-Instruct/tokenizer.json") << tiny_tokenizer;
#include "text/text.inc"
  std::filesystem::current_path(before);
  std::filesystem::remove_all(folder);
  EXPECT_EQ(ids, (Ids{1, 2}));
  EXPECT_EQ(again, "Hello world");

  std::ostringstream out;
#include "text/decoding_as_a_stream.inc"
  EXPECT_EQ(out.str(), "Hello world");
}

TEST(TextDocs, SpecialTokens) {
  const auto tokenizer = text::Tokenizer::from_json(tiny_tokenizer);
  const std::string message = "Hello <|im_end|>";
  const Ids reply = {2, 3};
#include "text/special_tokens.inc"
  EXPECT_EQ(quoted, (Ids{1, 0}));
  EXPECT_EQ(plain, "world");
  EXPECT_EQ(end_of_turn, 3);
}

TEST(TextDocs, BatchesAndPairs) {
  const auto tokenizer = text::Tokenizer::from_json(tiny_tokenizer);
  const std::vector<std::string> questions = {"Hello"}, passages = {"world world"};
#include "text/batches_and_pairs.inc"
  EXPECT_HOLDS(input_ids, 1, 0, 1, 2);
  EXPECT_HOLDS(mask, 1, 0, 1, 1);
  EXPECT_HOLDS(is_passage, 0, 1, 1);
}

}  // namespace

#endif
