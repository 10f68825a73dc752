// Runs the code of the section on GGUF files in docs/files.md.

#include "tests/io/gguf_files.h"

#include <filesystem>

#include "tests/io/files.h"

namespace wick::test {
namespace {

TEST(FilesPage, ReadsAGgufFile) {
  const Folder folder;
  const std::string count = gguf_text("llama.block_count") + gguf_numbers(gguf_uint32, uint32_t{7});
  const std::string words =
      gguf_text("tokenizer.ggml.tokens") + gguf_numbers(gguf_array, gguf_string, uint64_t{1}) + gguf_text("a");
  folder.write(gguf_file({count, words}, {gguf_matrix("token_embd.weight", 1, 32, gguf_q4_0)}, counting_block()),
               "model.gguf");
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path(""));
#include "files/gguf_files.inc"
  std::filesystem::current_path(before);
  EXPECT_EQ(layers, 7);
  EXPECT_EQ(tokens, std::vector<std::string>{"a"});
  EXPECT_TRUE(holds(floats[0].slice(0, 15, 18), {7, 7, 6}));
  EXPECT_EQ(blocks.shape(), (Shape{1, 1, 18}));
}

}  // namespace
}  // namespace wick::test
