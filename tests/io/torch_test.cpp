// PyTorch's files through the library. torch_test.py tries the forms that they take, with Python's own pickler.

#include <wick/io.h>
#include <wick/nn.h>

#include "tests/io/files.h"
#include "tests/io/torch_files.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(TorchFiles);

TEST_P(TorchFiles, GiveEachViewItsOwnElements) {
  const Folder folder;
  const Tensor block = arange(3 * 401 * 503).to(float32).reshape({3, 401, 503});
  const std::string views = pickled_dict({{"plane", pickled_view(401 * 503, {401, 503}, {503, 1})},
                                          {"pixels", pickled_view(0, {401, 503, 3}, {503, 1, 401 * 503})}});
  const std::string path = folder.write(torch_file(views, block.numel()));
  const Tensors expected = {{"plane", block[1]}, {"pixels", block.permute({1, 2, 0})}};
  expect_same(load_tensors(path, device()), expected, device());
  for (const auto& [name, values] : expected) EXPECT_TRUE(matches(TensorFile(path).map(name), values)) << name;
}

TEST_P(TorchFiles, GiveAModuleTheOnlyStateDictWithItsNames) {
  const Folder folder;
  const std::string optimizer = pickled_dict({{"exp_avg", pickled_view(0, {3}, {1})}});
  const TensorFile file(folder.write(torch_file(pickled_dict({{"net", pickled_linear(1)}, {"adam", optimizer}}), 8)));
  const nn::Linear layer{nn::root({.dtype = float64, .device = device(), .unloaded = true}), 2, 3};
  EXPECT_TRUE(layer.load_state_dict(file).unexpected_keys.empty());
  EXPECT_TRUE(holds(layer.weight, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(holds(layer.bias, {1, 3, 5}));

  // A dot within a key is no nesting.
  const TensorFile flat(folder.write(torch_file(pickled_dict({{"fc.bias", pickled_view(0, {3}, {1})}}), 8), "flat"));
  EXPECT_EQ(layer.load_state_dict(flat, {.strict = false}).unexpected_keys, std::vector{"fc.bias"s});
}

TEST_P(TorchFiles, AskWhichOfSeveralStateDictsToLoad) {
  const Folder folder;
  const TensorFile file(
      folder.write(torch_file(pickled_dict({{"ema", pickled_linear(2)}, {"net", pickled_linear(1)}}), 8)));
  const nn::Linear layer{nn::root({.device = device()}), 2, 3};
  EXPECT_TRUE(throws(ErrorKind::io, {"\"ema\" and \"net\"", ".under("}, [&] { layer.load_state_dict(file); }));
  layer.load_state_dict(file.under("ema"));
  EXPECT_TRUE(holds(layer.bias, {2, 4, 6}));
  EXPECT_TRUE(holds(file.under("net").load("bias"), {1, 3, 5}));
  EXPECT_EQ(file.under("net").tensors().size(), 2U);
  EXPECT_TRUE(throws(ErrorKind::io, {"starts with \"ne.\"", "net.bias"}, [&] { (void)file.under("ne"); }));
}

TEST_P(TorchFiles, AreRefusedWhereverTheyAreCutOff) {
  const Folder folder;
  const std::string whole = torch_file(pickled_view(0, {2}, {1}), 2);
  EXPECT_TRUE(holds(load_tensor(folder.write(whole), device()), {0, 1}));
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_TRUE(is_refused(folder.write(whole.substr(0, length)), device(), "cut off")) << length;
  }
}

}  // namespace
}  // namespace wick::test
