// Runs the code of the section on PyTorch files in docs/files.md.

#include "tests/io/torch_files.h"

#include <filesystem>

#include <wick/io.h>
#include <wick/nn.h>

#include "tests/io/files.h"

namespace wick::test {
namespace {

TEST(FilesPage, LoadsAPyTorchCheckpoint) {
  const Folder folder;
  folder.write(torch_file(pickled_dict({{"epoch", pickled_number(3)}, {"model", pickled_linear(0)}}), 6), "run.pth");
  const nn::Linear net{nn::root(), 2, 3};
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path(""));
#include "files/pytorch_files.inc"
  std::filesystem::current_path(before);
  EXPECT_TRUE(holds(net.bias, {0, 2, 4}));
  EXPECT_TRUE(holds(weight, {0, 3, 1, 4, 2, 5}));
}

}  // namespace
}  // namespace wick::test
