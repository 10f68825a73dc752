// Runs the code in docs/quantization.md.

#include "tests/io/files.h"

using namespace wick;

namespace {

WICK_SUITE_ON_EACH_DEVICE(QuantizationDocs);

struct Net : nn::Module {
  nn::Linear fc{child("fc"), 32, 4};
  Tensor operator()(const Tensor& x) const { return fc(x); }
};

TEST_P(QuantizationDocs, AModule) {
  const Device device = GetParam();
  const Tensor x = zeros({32}, device);
#include "quantization/quantised_weights.inc"
  EXPECT_TRUE(as_quantized(net.fc.weight));
  EXPECT_TRUE(test::matches(y, net.fc.bias));
}

TEST_P(QuantizationDocs, Loading) {
  const Device device = GetParam();
  const test::Folder folder;
  const std::string path = folder.path(), small_path = folder.path("small.safetensors");
  const Net trained{nn::root()};
  save_tensors(path, trained.state_dict());
#include "quantization/loading_and_saving.inc"
  EXPECT_TRUE(
      test::matches(as_quantized(again.fc.weight)->blocks, quantize(trained.fc.weight, Quantization::q4_0).blocks));
}

TEST_P(QuantizationDocs, AWeight) {
  const nn::Linear layer(nn::root(GetParam()), 32, 4);
  layer.quantize(Quantization::q8_0);
  const Tensor x = ones({32}, GetParam());
#include "quantization/what_a_quantised_layer_s_weight_is.inc"
  EXPECT_TRUE(test::matches(y, values.sum(1), {.absolute = 1e-4}));
  EXPECT_TRUE(test::matches(linear(x, layer.weight), 2 * y, {.absolute = 1e-4}));
}

TEST_P(QuantizationDocs, AMatrix) {
  const Device device = GetParam();
  const Tensor ids = arange(3, device);
#include "quantization/what_a_quantised_layer_s_weight_is_2.inc"
  EXPECT_TRUE(test::matches(scores.argmax(1), ids));
}

}  // namespace
