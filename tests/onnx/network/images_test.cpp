// Convolutions, pools, norms, resizing and grids.

#include <cmath>

#include "src/onnx/operators/sliding.h"
#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxImages);

constexpr Tolerance rounding{.relative = 1e-5, .absolute = 1e-5};

/// A batch of one sequence with one channel.
Tensor line(const std::vector<double>& elements, DType dtype = float32) {
  return values(elements, dtype).view({1, 1, -1});
}

Tensor resized(const Tensor& input, int64_t length, const std::vector<OnnxAttribute>& attributes) {
  return run_node("Resize", {input, {}, {}, tensor({int64_t{1}, int64_t{1}, length})}, attributes)[0];
}

TEST_P(OnnxImages, ConvIsTheNativeCallWithItsGradients) {
  const Tensor x = randn({2, 4, 5, 6}, here()), w = randn({6, 2, 3, 2}, here()).requires_grad_();
  const Tensor y = run_node("Conv", {x, w}, {{"group", 2}, {"pads", Ints{1, 0, 1, 0}}, {"strides", Ints{2, 1}}})[0];
  const Tensor expected = conv2d(x, w, {}, {.stride = {2, 1}, .padding = {1, 0}, .groups = 2});
  EXPECT_TRUE(matches(y, expected));
  EXPECT_TRUE(matches(grad({sum(square(y))}, {w})[0], grad({sum(square(expected))}, {w})[0]));
}

TEST_P(OnnxImages, ConvPutsAnOddZeroWhereAutoPadSays) {
  const Tensor x = line({1, 2, 3}), w = line({1, 10});
  EXPECT_HOLDS(run_node("Conv", {x, w}, {{"auto_pad", "SAME_UPPER"}})[0], 21, 32, 3);
  EXPECT_HOLDS(run_node("Conv", {x, w}, {{"auto_pad", "SAME_LOWER"}})[0], 10, 21, 32);
  EXPECT_HOLDS(run_node("Conv", {x, w}, {{"pads", Ints{2, 0}}})[0], 0, 10, 21, 32);
}

TEST_P(OnnxImages, ConvTransposeCutsAndLengthensEachEnd) {
  const auto spread = [](const OnnxAttribute& attribute) {
    return run_node("ConvTranspose", {line({1, 2}), line({1, 10, 100}), values({1})},
                    {{"strides", Ints{2}}, attribute})[0];
  };
  EXPECT_HOLDS(spread({"pads", Ints{0, 2}}), 2, 11, 103);
  EXPECT_HOLDS(spread({"pads", Ints{1, 0}}), 11, 103, 21, 201);
  EXPECT_HOLDS(spread({"output_shape", Ints{6}}), 2, 11, 103, 21, 201, 1);
  EXPECT_HOLDS(spread({"auto_pad", "SAME_UPPER"}), 2, 11, 103, 21);
}

TEST_P(OnnxImages, ConvTransposeOfVolumesIsTheGradientOfConv) {
  const Tensor x = randn({1, 4, 5, 3, 3}, here()).requires_grad_(), w = randn({2, 2, 3, 2, 2}, here());
  const Tensor y = conv3d(x, w, {}, {.stride = {2, 1, 1}, .padding = {1, 0, 0}, .groups = 2});
  const Tensor spread = run_node("ConvTranspose", {y.detach(), w},
                                 {{"group", 2}, {"strides", Ints{2, 1, 1}}, {"pads", Ints{1, 0, 0, 1, 0, 0}}})[0];
  EXPECT_TRUE(matches(spread, grad({sum(square(y)) / 2}, {x})[0], {.relative = 1e-4, .absolute = 1e-4}));
}

TEST_P(OnnxImages, TheHostNeverWaits) {
  OnnxGraph graph;
  graph.input("x").initializer("w", ones({4, 4, 2, 2})).constant("scales", tensor({1.F, 1.F, 1.5F, 1.5F}));
  graph.node("Conv", {"x", "w"}, {"a"}, {{"auto_pad", "SAME_UPPER"}});
  graph.node("MaxPool", {"a"}, {"b"}, {{"kernel_shape", Ints{2, 2}}, {"pads", Ints{1, 1, 0, 1}}});
  graph.node("AveragePool", {"b"}, {"c"}, {{"kernel_shape", Ints{2, 2}}, {"dilations", Ints{2, 2}}});
  graph.node("Resize", {"c", "", "scales"}, {"y"}, {{"mode", "cubic"}, {"exclude_outside", 1}});
  const onnx::Model model = graph.output("y").load(here());
  const Tensor x = to_channels_last(ones({1, 4, 6, 6}, here()));
  (void)model({{"x", x}});
  std::optional<NoHostWait> no_wait(std::in_place);
  const Tensor y = model({{"x", x}}).at("y");
  no_wait.reset();
  EXPECT_EQ(y.shape(), Shape(1, 4, 6, 7));
}

// A model's outputs are always contiguous, so this looks inside.
TEST_P(OnnxImages, UnevenPaddingKeepsTheChannelsLast) {
  const onnx::network::Side side{.size = 2, .taps = 2, .stride = 1, .dilation = 1, .before = 0, .after = 1};
  const Tensor x = to_channels_last(counting({1, 3, 2, 2})), y = onnx::network::with_padding(x, {side, side});
  EXPECT_TRUE(matches(y, pad(x, {0, 1, 0, 1})));
  EXPECT_EQ(y.stride(1), 1);
}

TEST_P(OnnxImages, MaxPoolNeverChoosesThePadding) {
  const auto results = run_node("MaxPool", {values({0, 0, 5, 0, 7, 7}, uint8).view({1, 2, 3})},
                                {{"kernel_shape", Ints{2}}, {"pads", Ints{1, 1}}}, {.outputs = 2});
  EXPECT_EQ(results[0].dtype(), uint8);
  EXPECT_HOLDS(results[0], 0, 0, 5, 5, 0, 7, 7, 7);
  EXPECT_HOLDS(results[1], 0, 0, 2, 2, 3, 4, 4, 5);
}

TEST_P(OnnxImages, AveragePoolCountsThePaddingButNotWhatRoundingAdds) {
  const auto averaged = [](int counts_padding) {
    return run_node("AveragePool", {line({3, 6, 9, 12})},
                    {{"kernel_shape", Ints{3}},
                     {"strides", Ints{3}},
                     {"pads", Ints{1, 0}},
                     {"ceil_mode", 1},
                     {"count_include_pad", counts_padding}})[0];
  };
  EXPECT_HOLDS(averaged(0), 4.5, 10.5);
  EXPECT_HOLDS(averaged(1), 3, 10.5);
}

TEST_P(OnnxImages, BatchNormTrainsItsStatisticsUntilEval) {
  OnnxGraph graph;
  graph.input("x").initializer("w", ones({1})).initializer("b", zeros({1}));
  graph.initializer("mean", zeros({1})).initializer("var", ones({1}));
  graph.node("BatchNormalization", {"x", "w", "b", "mean", "var"}, {"y", "next_mean", "next_var"},
             {{"training_mode", 1}, {"momentum", 0.5}, {"epsilon", 0.0}});
  onnx::Model model = graph.output("y").output("next_mean").load(here());
  const Tensor x = line({1, 5});
  EXPECT_TRUE(holds(model({{"x", x}}).at("y"), {-1, 1}, rounding));
  model.eval();
  EXPECT_TRUE(holds(model({{"x", x}}).at("y") * std::sqrt(2.5), {-0.5, 3.5}, rounding));
  model({{"x", x}}).at("next_mean").zero_();  // An output never is the module's own buffer.
  EXPECT_HOLDS(model.state_dict().at("mean"), 1.5);
  EXPECT_HOLDS(model.state_dict().at("var"), 2.5);
}

TEST_P(OnnxImages, BatchNormPassesAGradientToStatisticsThatNeedOne) {
  const Tensor mean = leaf({1}), variance = leaf({4});
  const Tensor y =
      run_node("BatchNormalization", {line({5}), values({3}), values({0}), mean, variance}, {{"epsilon", 0.0}})[0];
  EXPECT_TRUE(holds(cat(grad({sum(y)}, {mean, variance})), {-1.5, -0.75}, rounding));
}

TEST_P(OnnxImages, GroupNormHasAScaleForEachGroupBeforeOpset21) {
  const std::vector<Tensor> inputs{values({1, 3, 0, 8}).view({1, 4, 1}), values({1, 2}), values({0, 10})};
  const Tensor y = run_node("GroupNormalization", inputs, {{"num_groups", 2}, {"epsilon", 0.0}}, {.opset = 18})[0];
  EXPECT_TRUE(holds(y, {-1, 1, 8, 12}, rounding));
}

TEST_P(OnnxImages, ResizeTakesTheNearestElementByEachRule) {
  const auto nearest = [](const char* rule) {
    return resized(line({0, 1, 2}), 6, {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", rule}});
  };
  EXPECT_HOLDS(nearest("floor"), 0, 0, 1, 1, 2, 2);
  EXPECT_HOLDS(nearest("round_prefer_floor"), 0, 0, 1, 1, 2, 2);
  EXPECT_HOLDS(nearest("round_prefer_ceil"), 0, 1, 1, 2, 2, 2);
  EXPECT_HOLDS(nearest("ceil"), 0, 1, 1, 2, 2, 2);
}

TEST_P(OnnxImages, ResizeComputesItsSizeInFloat32) {
  // In float64, 10 times 0.7f is just below 7.
  EXPECT_EQ(run_node("Resize", {zeros({1, 1, 10}, here()), {}, tensor({1.F, 1.F, 0.7F})})[0].size(2), 7);
}

TEST_P(OnnxImages, ResizeFiltersAsPyTorchDoesWithItsAttributes) {
  const Tensor x = randn({1, 2, 9, 8}, here()), sizes = tensor({1, 2, 4, 5}, int64);
  const Tensor y = run_node("Resize", {x, {}, {}, sizes},
                            {{"mode", "cubic"}, {"antialias", 1}, {"cubic_coeff_a", -0.5}, {"exclude_outside", 1}})[0];
  EXPECT_TRUE(matches(y, interpolate(x, {4, 5}, {.mode = Interpolation::bicubic, .antialias = true}), rounding));
  EXPECT_HOLDS(resized(line({0, 255}, uint8), 4, {{"mode", "cubic"}}), 0, 58, 197, 255);
}

TEST_P(OnnxImages, GridSampleOfOneSliceIsThatOfAnImage) {
  const Tensor image = randn({1, 2, 4, 5}, here()), grid = rand({1, 3, 3, 2}, here()) * 3 - 1.5;
  for (const char* padding : {"zeros", "border", "reflection"}) {
    for (const char* mode : {"nearest", "linear", "cubic"}) {
      const std::vector<OnnxAttribute> attributes{{"mode", mode}, {"padding_mode", padding}};
      const Tensor volume = run_node("GridSample", {image.unsqueeze(2), pad(grid, {0, 1}).unsqueeze(1)}, attributes)[0];
      EXPECT_TRUE(matches(volume.squeeze(2), run_node("GridSample", {image, grid}, attributes)[0], rounding))
          << mode << ", " << padding;
    }
  }
}

TEST_P(OnnxImages, DeformConvWithWholeOffsetsIsAShiftedConv) {
  const Tensor x = randn({2, 4, 5, 5}, here()), w = randn({2, 2, 2, 2}, here());
  const Tensor y = run_node("DeformConv", {x, w, ones({2, 16, 4, 4}, here())}, {{"group", 2}, {"offset_group", 2}})[0];
  EXPECT_TRUE(matches(y, conv2d(pad(x, {-1, 1, -1, 1}), w, {}, {.groups = 2}), rounding));
  const Tensor copy =
      run_node("DeformConv", {x[{range(), range(0, 1)}], ones({1, 1, 1, 1}, here()), zeros({2, 2, 5, 5}, here())})[0];
  EXPECT_TRUE(matches(copy, x[{range(), range(0, 1)}]));
}

TEST_P(OnnxImages, BadAttributesAndShapesAreRefused) {
  const Tensor x = line({1, 2, 3}), w = line({1, 1});
  const auto conv = [&](const OnnxAttribute& attribute) { return [=] { run_node("Conv", {x, w}, {attribute}); }; };
  EXPECT_TRUE(throws(ErrorKind::value, {"Conv", "strides holds 0"}, conv({"strides", Ints{0}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"Conv", "pads has 4 values"}, conv({"pads", Ints{1, 1, 1, 1}})));
  EXPECT_TRUE(throws(ErrorKind::shape, {"Conv", "too small"}, conv({"dilations", Ints{3}})));
  EXPECT_TRUE(throws(ErrorKind::shape, {"Conv", "kernel_shape is [3]"}, conv({"kernel_shape", Ints{3}})));
  EXPECT_TRUE(throws(ErrorKind::shape, {"Resize", "the limit"}, [&] { (void)resized(x, int64_t{1} << 40, {}); }));
}

}  // namespace
}  // namespace wick::test
