#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxQuantization);

Tensor one_value(double value, DType dtype = float32) { return values({value}, dtype).view({}); }

TEST_P(OnnxQuantization, QuantizeRoundsHalvesToEvenBeforeTheZeroPointAndSaturates) {
  const Tensor y = run_node("QuantizeLinear", {values({1, 3, 5, -1000, inf}), one_value(2), one_value(1, int8)})[0];
  EXPECT_EQ(y.dtype(), int8);
  EXPECT_HOLDS(y, 1, 3, 3, -128, 127);
}

TEST_P(OnnxQuantization, TheLastBlockMayBeShort) {
  const std::vector<Tensor> inputs{values({1, 2, 3}, uint8), values({10, 100}), values({0, 5}, uint8)};
  EXPECT_HOLDS(run_node("DequantizeLinear", inputs, {{"axis", 0}, {"block_size", 2}})[0], 10, 20, -200);
}

TEST_P(OnnxQuantization, DynamicQuantizationOfZerosHasAScaleOfOne) {
  const auto results = run_node("DynamicQuantizeLinear", {values({0, 0})}, {}, {.outputs = 3});
  EXPECT_HOLDS(results[0], 0, 0);
  EXPECT_HOLDS(results[1], 1);
  EXPECT_HOLDS(results[2], 0);
}

// 255 * 255 * 601 is odd and above 2^25, so no float32 holds it.
TEST_P(OnnxQuantization, LongSumsAreExactEvenUnderAutocast) {
  const Autocast guard(bfloat16);
  const Tensor a = full({1, 601}, 255, {.dtype = uint8, .device = here()});
  const Tensor b = full({601, 1}, -128, {.dtype = int8, .device = here()}), zero = one_value(127, int8);
  EXPECT_HOLDS(run_node("MatMulInteger", {a, b, {}, zero})[0], -255 * 255 * 601);
  EXPECT_HOLDS(run_node("ConvInteger", {a.view({1, 601, 1}), b.view({1, 601, 1}), {}, zero})[0], -255 * 255 * 601);
}

TEST_P(OnnxQuantization, ZeroPointsBelongToRowsAndColumns) {
  const Tensor a = values({5, 6, 7, 8}, uint8).view({2, 2}), b = values({1, 2, 3, 4}, uint8).view({2, 2});
  EXPECT_HOLDS(run_node("MatMulInteger", {a, b, values({5, 6}, uint8), values({1, 0}, uint8)})[0], 2, 4, 4, 10);
}

TEST_P(OnnxQuantization, AConvolutionPadsWithTheZeroPoint) {
  const Tensor x = values({11, 12}, uint8).view({1, 1, 2}), w = values({1, 1}, int8).view({1, 1, 2});
  const std::vector<Tensor> inputs{x,
                                   one_value(2),
                                   one_value(10, uint8),
                                   w,
                                   one_value(3),
                                   one_value(0, int8),
                                   one_value(0.5),
                                   one_value(100, uint8),
                                   values({1}, int32)};
  EXPECT_HOLDS(run_node("QLinearConv", inputs, {{"pads", Ints{1, 1}}})[0], 124, 148, 136);
}

TEST_P(OnnxQuantization, PackedWeightsHaveTheirLowBitsFirst) {
  const Tensor bytes = pad(values({0x9A}, uint8), {0, 7}, 0x88).view({1, 1, 8});
  const Tensor x = pad(values({1, 100}), {0, 14}, 5).view({1, 16});
  const std::vector<OnnxAttribute> attributes{{"N", 1}, {"K", 16}, {"bits", 4}, {"block_size", 16}};
  EXPECT_HOLDS(run_node("com.microsoft.MatMulNBits", {x, bytes, values({0.5})}, attributes)[0], 51);
}

TEST_P(OnnxQuantization, GgufBlocksAreUnpackedOrRefusedByName) {
  const QuantizedTensor packed = quantize(randn({2, 64}, here()), Quantization::q5_0);
  const auto unpacked = [&](const char* format) {
    return run_node("DequantizePacked", {packed.blocks.flatten()}, {{"format", format}, {"shape", Ints{2, 64}}},
                    {.opset = 29})[0];
  };
  EXPECT_TRUE(matches(unpacked("gguf:q5_0"), dequantize(packed)));
  EXPECT_REFUSED((void)unpacked("gguf:mxfp4"), value, "DequantizePacked", "gguf:mxfp4");
}

TEST_P(OnnxQuantization, WiderIntegersAreRefused) {
  const Tensor wide = values({1}, int32).view({1, 1});
  EXPECT_TRUE(throws(ErrorKind::dtype, {"MatMulInteger", "int32"}, [&] { run_node("MatMulInteger", {wide, wide}); }));
}

}  // namespace
}  // namespace wick::test
