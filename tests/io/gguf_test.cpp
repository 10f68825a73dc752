// GGUF files made byte by byte. gguf_test.py has those that the format's own package writes.

#include "tests/io/files.h"
#include "tests/io/gguf_files.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

testing::AssertionResult is_gguf_refused(const std::string& bytes, std::string_view reason) {
  const Folder folder;
  const std::string path = folder.write(bytes, "file.gguf");
  return throws(ErrorKind::io, {path, reason}, [&] { TensorFile{path}; });
}

WICK_SUITE_ON_EACH_DEVICE(GgufFiles);

TEST_P(GgufFiles, GiveFloatsOrTheBlocksThemselves) {
  const Folder folder;
  const std::string block = counting_block();
  const TensorFile file(
      folder.write(gguf_file({}, {gguf_matrix("w", 1, 64, gguf_q4_0), gguf_matrix("f", 1, 1, gguf_floats, 64)},
                             block + block + std::string(28, '\0') + gguf_numbers(2.5f))));
  const Tensor rising = arange(-8, 8, float32), row = cat({rising, flip(rising, {0})}).repeat({1, 2});
  EXPECT_TRUE(matches(file.load("w", device()), row));
  EXPECT_TRUE(matches(file.map("w"), row));
  const Tensor blocks = file.load_blocks("w", device());
  EXPECT_EQ(blocks.shape(), (Shape{1, 2, 18}));
  EXPECT_EQ(blocks.device(), device());
  const std::vector<uint8_t> bytes = blocks.to_vector<uint8_t>();
  EXPECT_EQ(std::string(bytes.begin(), bytes.end()), block + block);
  EXPECT_REFUSED(file.load_blocks("f"), io, "\"f\" as float32", "use load()");

  const nn::Module net = nn::root({.dtype = bfloat16, .device = device()});
  const Tensor weight = net.param("w", zeros({1, 64}));
  net.load_state_dict(file, {.strict = false});
  EXPECT_TRUE(matches(weight, row.to(bfloat16)));
}

TEST_P(GgufFiles, LeaveALayersWeightQuantised) {
  const Folder folder;
  const nn::Linear layer{nn::root({.device = device(), .unloaded = true}), 32, 1, {.bias = false}};
  layer.load_state_dict(
      TensorFile(folder.write(gguf_file({}, {gguf_matrix("weight", 1, 32, gguf_q4_0)}, counting_block()))));
  ASSERT_TRUE(as_quantized(layer.weight));
  EXPECT_TRUE(holds(layer(ones({32}, device())), {-16}, {1e-3}));
}

TEST(GgufMetadata, IsTypedAndNamesTheKeyOfAMistake) {
  const Folder folder;
  const TensorFile file(folder.write(
      gguf_file({gguf_text("count") + gguf_numbers(gguf_uint32, uint32_t{7}),
                 gguf_text("name") + gguf_numbers(gguf_string) + gguf_text("\xff"),
                 gguf_text("scores") + gguf_numbers(gguf_array, gguf_float32, uint64_t{2}, 0.5f, -1.f),
                 gguf_text("tokens") + gguf_numbers(gguf_array, gguf_string, uint64_t{1}) + gguf_text("a")})));
  EXPECT_TRUE(file.tensors().empty());
  EXPECT_EQ(file.field("count").integer(), 7);
  EXPECT_EQ(file.field("count").real(), 7);
  EXPECT_EQ(file.field("name").text(), "\xff");
  EXPECT_EQ(file.field("scores").reals(), (std::vector<double>{0.5, -1}));
  EXPECT_EQ(file.field("tokens").texts(), std::vector<std::string>{"a"});
  EXPECT_EQ(file.metadata(), (std::map<std::string, std::string>{{"count", "7"}, {"name", "\\xff"}}));
  EXPECT_REFUSED(file.field("count").text(), io, "\"count\" is one uint32", "a string");
  EXPECT_REFUSED(file.field("scores").real(), io, "\"scores\" is an array of float32");
  EXPECT_REFUSED(file.field("absent"), io, "\"absent\"");
}

TEST(GgufHeaders, AreRefusedWhereverTheFileIsCut) {
  const std::string whole = gguf_file({gguf_text("name") + gguf_numbers(gguf_string) + gguf_text("text")},
                                      {gguf_matrix("w", 1, 32, gguf_q4_0)}, counting_block());
  for (size_t size = 0; size < whole.size(); ++size) {
    if (size == 3) continue;  // "GGU" is text.
    EXPECT_TRUE(is_gguf_refused(whole.substr(0, size), "is cut off")) << size;
  }
  EXPECT_TRUE(
      is_gguf_refused(gguf_file({}, {gguf_matrix("w", 1, 256, gguf_q2_k)}, std::string(83, 'x')), "is cut off"));
}

TEST(GgufHeaders, AreRefusedIfTheyContradictThemselves) {
  const std::string data(128, '\0'), key = gguf_text("k") + gguf_numbers(gguf_uint32, uint32_t{1});
  const auto aligned = [](auto... value) {
    return gguf_file({gguf_text("general.alignment") + gguf_numbers(value...)});
  };
  const std::pair<std::string, const char*> cases[] = {
      {aligned(gguf_uint32, uint32_t{0}), "general.alignment is 0"},
      {aligned(gguf_uint32, uint32_t{48}), "general.alignment is 48"},
      {aligned(gguf_float32, 32.f), "not one uint32"},
      {gguf_file({}, {gguf_matrix("w", 1, 1, gguf_floats, 16)}, data), "no multiple of the alignment of 32"},
      {gguf_file({}, {gguf_matrix("a", 1, 9, gguf_floats), gguf_matrix("b", 1, 1, gguf_floats, 32)}, data), "overlap"},
      {gguf_file({}, {gguf_matrix("a", 1, 1, gguf_floats), gguf_matrix("a", 1, 1, gguf_floats, 32)}, data),
       "comes twice"},
      {gguf_file({}, {gguf_matrix("w", 2, 16, gguf_q4_0)}, data), "have 16 elements, but blocks of Q4_0 have 32"},
      {gguf_file({}, {gguf_matrix("w", uint64_t{1} << 32, uint64_t{1} << 32, gguf_floats)}, data), "too large"},
      {gguf_file({}, {gguf_matrix("w", 1, UINT64_MAX, gguf_floats)}, data), "too large"},
      {gguf_file({}, {gguf_matrix("w", 1, 1, gguf_floats, UINT64_MAX - 31)}, data), "is cut off"},
      {gguf_file({}, {gguf_matrix("\xff", 1, 1, gguf_floats)}, data), "not UTF-8"},
      {gguf_file({key, key}), "\"k\" comes twice"},
      {gguf_file({gguf_text("k") + gguf_numbers(uint32_t{13})}), "unknown value type 13"},
      {"GGUF" + gguf_numbers(uint32_t{1}) + data, "version 1"}};
  for (const auto& [bytes, reason] : cases) EXPECT_TRUE(is_gguf_refused(bytes, reason));
}

TEST(GgufHeaders, AreRefusedPastTheLimits) {
  const std::string start = "GGUF" + gguf_numbers(uint32_t{3});
  EXPECT_TRUE(is_gguf_refused(start + gguf_numbers(uint64_t{1'000'001}, uint64_t{0}), "limit of 1000000"));
  EXPECT_TRUE(is_gguf_refused(start + gguf_numbers(uint64_t{0}, UINT64_MAX), "limit of 1000000"));
  EXPECT_TRUE(is_gguf_refused(gguf_file({gguf_text("k") + gguf_numbers(gguf_array, gguf_uint8, UINT64_MAX)}),
                              "limit of 10000000"));
  EXPECT_TRUE(is_gguf_refused(gguf_file({gguf_numbers(UINT64_MAX)}), "is cut off"));
  std::string nested = gguf_text("k") + gguf_numbers(gguf_array);
  for (int depth = 0; depth < 100; ++depth) nested += gguf_numbers(gguf_array, uint64_t{1});
  EXPECT_TRUE(is_gguf_refused(gguf_file({nested}), "limit of 8 arrays"));

  const Folder folder;
  const std::string path = folder.write(gguf_file({gguf_text("k") + gguf_numbers(gguf_string, uint64_t{1} << 30)}));
  ASSERT_EQ(truncate(path.c_str(), off_t{2} << 30), 0);
  EXPECT_REFUSED(TensorFile{path}, io, "limit of 100000000 bytes");
}

}  // namespace
}  // namespace wick::test
