// What the op table cannot show about the ops for volumes, grids, boxes and transcriptions.

#include <cmath>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr Tolerance rounding{1e-5, 1e-5};

WICK_SUITE_ON_EACH_DEVICE(Vision);

/// Reads the result, which is when a GPU reports a bad index.
void read_all_of(const Tensor& result) { (void)result.to_vector<double>(); }

TEST_P(Vision, Conv3dTakesSamePaddingAndASingleVolume) {
  const Tensor x = counting({2, 3, 2, 3}), weight = counting({1, 2, 2, 3, 2});
  const Tensor y = conv3d(x, weight, {}, {.padding = same_padding});
  EXPECT_TRUE(y.is_contiguous());
  EXPECT_TRUE(matches(y, conv3d(pad(x, {0, 1, 1, 1, 0, 1}).unsqueeze(0), weight)[0]));
  EXPECT_REFUSED(conv3d(x, weight), shape, "conv3d", "[2, 3, 2, 3]", "too small");
  EXPECT_REFUSED(conv3d(x[0], weight), shape, "conv3d", "depth, height, width");
  EXPECT_REFUSED(conv3d(x, weight, {}, {.stride = 2, .padding = same_padding}), value, "same_padding");
}

TEST_P(Vision, AMaximumOfAVolumeGivesItsGradientToTheFirstOfEquals) {
  const Tensor x = leaf({0, 1, 1, 0, 1, 1, 1, 1});
  sum(max_pool3d(x.view({1, 2, 2, 2}), 2)).backward();
  EXPECT_HOLDS(x.grad(), 0, 1, 0, 0, 0, 0, 0, 0);
  EXPECT_HOLDS(max_pool3d(values({1, nan, inf, 2}).view({1, 4, 1, 1}), {2, 1, 1}), nan, inf);
}

TEST_P(Vision, APixelThatWinsSeveralLargeWindowsGetsAllTheirGradients) {
  for (const bool channels_last : {false, true}) {
    const Tensor x = zeros({2, 3, 9, 11}, here());
    x[{1, 2, 4, 5}] = 1;  // The four windows meet here. In the other channels, each window's corner wins.
    const Tensor y = adaptive_max_pool2d(channels_last ? to_channels_last(x.requires_grad_()) : x.requires_grad_(), 2);
    y.backward(counting(y.shape()));
    Tensor expected = zeros_like(x);
    expected.slice(2, 0, 5, 4).slice(3, 0, 6, 5) = counting(y.shape());
    expected[{1, 2}] = 0;
    expected[{1, 2, 4, 5}] = 20 + 21 + 22 + 23;
    EXPECT_TRUE(matches(x.grad(), expected));
  }
}

TEST_P(Vision, IndicesCountWithinAChannelInEitherLayout) {
  const Tensor x = values({1, 5, 7, 2, 3, 4, 0, 6, 0, 0, 0, 0, 9, 0, 0, 9}).view({1, 2, 2, 4});
  for (const Tensor& image : {x, to_channels_last(x), x[0]}) {
    const auto [largest, indices] = max_pool2d_with_indices(image, 2);
    EXPECT_EQ(indices.dtype(), int64);
    EXPECT_HOLDS(indices, 1, 2, 4, 7);
    EXPECT_HOLDS(max_unpool2d(largest, indices, 2), 0, 5, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 9);
    EXPECT_REFUSED(read_all_of(max_unpool2d(largest, indices + 1, 2)), index, "max_unpool2d", "8");
    EXPECT_REFUSED(max_unpool2d(largest, indices, 2, {.output_size = 4}), shape, "output_size", "from 1 to 3");
  }
}

TEST_P(Vision, ResizesSequencesAndVolumes) {
  const Tensor line = values({0, 4, 8}).view({1, 1, 3});
  EXPECT_HOLDS(interpolate(line, {.size = 5}), 0, 0, 4, 4, 8);
  EXPECT_HOLDS(interpolate(line, {.size = 5, .mode = Interpolation::linear, .align_corners = true}), 0, 2, 4, 6, 8);
  EXPECT_HOLDS(interpolate(line.to(uint8), {.size = 5, .mode = Interpolation::nearest_exact}), 0, 0, 4, 8, 8);
  EXPECT_HOLDS(interpolate(line.to(uint8), {.size = 5, .mode = Interpolation::nearest}), 0, 0, 4, 4, 8);

  const Tensor volume = counting({1, 1, 2, 2, 2}).requires_grad_();
  const Tensor grown =
      interpolate(volume, {.size = {3, 3, 1}, .mode = Interpolation::trilinear, .align_corners = true});
  EXPECT_HOLDS(grown, 0, 1, 2, 2, 3, 4, 4, 5, 6);
  sum(grown).backward();
  EXPECT_HOLDS(volume.grad(), 2.25, 0, 2.25, 0, 2.25, 0, 2.25, 0);
  EXPECT_HOLDS(interpolate(volume, {.scale_factor = {2, 0.5, 0.5}}), 0, 0, 4, 4);
  EXPECT_EQ(interpolate(zeros({0, 2, 1, 2, 3}, here()), {.scale_factor = 2}).shape(), Shape(0, 2, 2, 4, 6));
}

TEST_P(Vision, PositionsAreDividedByTheFactorItself) {
  const Tensor line = counting({1, 1, 5});
  EXPECT_HOLDS(interpolate(line, {.scale_factor = 0.5, .mode = Interpolation::linear}), 0.5, 2.5);
  EXPECT_HOLDS(interpolate(line, {.size = 2, .mode = Interpolation::linear}), 0.75, 3.25);
}

TEST_P(Vision, ResizingRefusesWhatIsUnclear) {
  const Tensor x = ones({1, 1, 4, 4}, here());
  EXPECT_REFUSED(interpolate(x, {.size = 2, .scale_factor = 2}), value, "interpolate", "not both");
  EXPECT_REFUSED(interpolate(x, {.mode = Interpolation::bilinear}), value, "size or scale_factor");
  EXPECT_REFUSED(interpolate(x, {.size = {2, 2, 2}}), shape, "[2, 2, 2]");
  EXPECT_REFUSED(interpolate(x[0], {.scale_factor = {2, 2}}), shape, "2 scale factor", "[1, 4, 4]");
  for (const double factor : {0.1, -1.0, nan, inf})
    EXPECT_REFUSED(interpolate(x, {.scale_factor = factor}), value, "scale_factor");
  EXPECT_REFUSED(interpolate(x[0], {.size = 2, .mode = Interpolation::bilinear}), value, "use Interpolation::linear");
  EXPECT_REFUSED(interpolate(x.unsqueeze(0), 2), shape, "{depth, height, width}");
}

TEST_P(Vision, Dropout2dDropsWholeChannels) {
  manual_seed(1);
  const Tensor y = dropout2d(ones({20, 20, 2, 3}, {.dtype = bfloat16, .device = here()}), 0.75);
  EXPECT_EQ(y.dtype(), bfloat16);
  EXPECT_TRUE(matches(amin(y, {2, 3}), amax(y, {2, 3})));
  EXPECT_HOLDS(amax(y), 4);
  EXPECT_TRUE(holds(mean(y.to(float32)), {1}, {.absolute = 0.3}));
  EXPECT_FALSE(equal(y[0], y[1]));
}

TEST_P(Vision, GridPointsThatAreNotFinite) {
  const Tensor image = values({1, 2, 3, 4}).view({1, 1, 2, 2});
  const Tensor grid = values({nan, 0, inf, -1, -1e30, 1, 0, nan}).view({1, 1, 4, 2});
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
    EXPECT_HOLDS(grid_sample(image, grid, {mode, GridPadding::zeros, true}), nan, 0, 0, nan);
    EXPECT_HOLDS(grid_sample(image, grid, {mode, GridPadding::border, true}), nan, 2, 3, nan);
    EXPECT_HOLDS(grid_sample(image, grid.slice(2, 0, 2), {mode, GridPadding::reflection}), nan, nan);
  }
  // Pixels that a point does not read have no effect.
  EXPECT_HOLDS(
      grid_sample(values({inf, 2}).view({1, 1, 1, 2}), values({0.6, 0}).view({1, 1, 1, 2}), {Interpolation::nearest}),
      2);
}

TEST_P(Vision, EmptyGridsAndNoBoxesGiveGradientsOfZero) {
  const Tensor x = leaf({1, 2}), images = x.view({1, 1, 1, 2});
  (sum(grid_sample(images, zeros({1, 0, 3, 2}, here()))) + sum(roi_align(images, zeros({0, 5}, here()), 2))).backward();
  EXPECT_HOLDS(x.grad(), 0, 0);
  EXPECT_EQ(nms(zeros({0, 4}, here()), zeros({0}, here()), 0.5).shape(), Shape(0));
}

TEST_P(Vision, DeterministicGradientsHaveTheSameValues) {
  const Tensor x = randn({2, 9, 3, 3}, here()).requires_grad_(), grid = randn({2, 4, 4, 2}, here());
  const Tensor boxes = values({1, 0, 0, 2, 2, 1, 0.5, 0.5, 3, 2, 0, 1, 1, 2, 2}).view({3, 5});
  const auto gradient = [&] {
    return grad({sum(square(grid_sample(x, grid))) + sum(square(roi_align(x, boxes, 2)))}, {x})[0];
  };
  const Tensor usual = gradient();
  use_deterministic_algorithms(true);
  EXPECT_TRUE(matches(gradient(), usual, rounding));
  EXPECT_TRUE(matches(gradient(), gradient()));
  use_deterministic_algorithms(false);
}

TEST_P(Vision, BoxesThatAreHugeOrBroken) {
  const Tensor image = ones({1, 1, 3, 3}, {.dtype = float64, .device = here()});
  const auto aligned = [&](const std::vector<double>& box) {
    return roi_align(image, values(box, float64).view({1, 5}), 1);
  };
  // Of the 4e24 samples, 4 by 4 are near enough to the image.
  EXPECT_TRUE(holds(aligned({0, -1e12, -1e12, 1e12, 1e12}), {4e-24}, {.relative = 1e-9}));
  EXPECT_HOLDS(aligned({0, 0, 0, inf, 1}), nan);
  EXPECT_HOLDS(aligned({0, 0, nan, 1, 1}), nan);
  EXPECT_REFUSED(read_all_of(aligned({1, 0, 0, 1, 1})), index, "roi_align", "1");
  EXPECT_REFUSED(roi_align(image, ones({1, 4}, here()), 1), shape, "roi_align", "[count, 5]");
}

// Each box overlaps only its neighbours, so every choice depends on all earlier ones, across a GPU's bands too.
TEST_P(Vision, SuppressionFollowsAChainOfBoxes) {
  const int64_t count = is_emulated() ? 1060 : 3100, free = is_emulated() ? 1001 : 1;
  const Tensor left = counting({count}), is_chained = left >= free, top = where(is_chained, 0, 2 * left + 2);
  const Tensor boxes = stack({left, top, left + 2, top + 1}, 1), positions = arange(count, here());
  const Tensor expected = cat({positions.slice(0, 0, free), positions.slice(0, free, count, 2)});
  EXPECT_TRUE(matches(nms(boxes, ones_like(left), 0.3), expected));
  EXPECT_TRUE(matches(batched_nms(boxes, -left, remainder(positions, 2), 0.3), positions));
}

TEST_P(Vision, SuppressionNeedsMoreThanTheThreshold) {
  const Tensor boxes = values({0, 0, 2, 1, 0, 0, 1, 1, 0, nan, 2, 1}).view({3, 4}), scores = values({1, 2, 3});
  EXPECT_HOLDS(nms(boxes, scores, 0.5), 2, 1, 0);
  EXPECT_HOLDS(nms(boxes, scores, 0.49), 2, 1);
  EXPECT_REFUSED(nms(boxes, scores, nan), value, "nms", "iou_threshold");
  EXPECT_REFUSED(nms(boxes, scores[0], 0.5), shape, "scores", "3 boxes");
  EXPECT_REFUSED(batched_nms(boxes, scores, scores, 0.5), dtype, "batched_nms", "classes");
}

TEST_P(Vision, CtcTakesTargetsAndLengthsInEachForm) {
  const Tensor log_probs = log_softmax(randn({5, 2, 4}, here()), 2), rows = tensor({1, 3, 3, 2, -1, -1}).view({2, 3});
  const Tensor steps = tensor({5, 4}), lengths = tensor({3, 1});
  const CtcLossOptions each{.reduction = Reduction::none};
  const Tensor losses = ctc_loss(log_probs, rows, steps, lengths, each);
  EXPECT_TRUE(matches(ctc_loss(log_probs, rows.to(here()), steps.to(here()), lengths.to(here()), each), losses));
  EXPECT_TRUE(matches(ctc_loss(log_probs, integers({1, 3, 3, 2}), steps, lengths.to(here()), each), losses));
  EXPECT_TRUE(matches(ctc_loss(log_probs.select(1, 1), rows[1], steps[1], lengths[1], each), losses[1]));
  EXPECT_TRUE(matches(ctc_loss(log_probs, rows, steps, lengths), (losses[0] / 3 + losses[1]) / 2, rounding));

  EXPECT_REFUSED(ctc_loss(log_probs, rows, steps + 1, lengths), shape, "ctc_loss", "input_lengths holds 6");
  EXPECT_REFUSED(ctc_loss(log_probs, tensor({1, 2, 3}), steps, lengths), shape, "add up to 4");
  EXPECT_REFUSED(read_all_of(ctc_loss(log_probs, rows, steps, tensor({2, 2}))), index, "ctc_loss", "-1");
  EXPECT_THROW(read_all_of(ctc_loss(log_probs, rows, steps.to(here()) + 1, lengths)), Error);
}

TEST_P(Vision, CtcIgnoresPaddingAndTargetsThatDoNotFit) {
  const Tensor log_probs = values({-1, -2, -1, -1, nan, nan, -1, -1}).view({2, 2, 2}).detach().requires_grad_();
  const auto losses = [&](bool zero_infinity) {
    return ctc_loss(log_probs, tensor({1, 1, 1, 1}).view({2, 2}), tensor({1, 2}), tensor({1, 2}),
                    {.reduction = Reduction::none, .zero_infinity = zero_infinity});
  };
  EXPECT_TRUE(holds(losses(false), {2, inf}, rounding));
  sum(losses(true)).backward();
  EXPECT_TRUE(holds(log_probs.grad(), {0, -1, 0, 0, 0, 0, 0, 0}, rounding));
}

// A target with as many labels as steps has one alignment. These have more states than a block has threads, and the
// longer one more than fit in its shared memory.
TEST_P(Vision, CtcTakesLongTargets) {
  for (const int64_t count : {520, 1600}) {
    if (count > 520 && (here().is_cpu() || is_emulated())) continue;
    const Tensor log_probs = full({count, 1, 3}, -0.5, {.dtype = float64, .device = here()}).requires_grad_();
    const Tensor labels = remainder(arange(count), 2) + 1;
    const Tensor loss = ctc_loss(log_probs, labels, tensor({count}), tensor({count}), {.reduction = Reduction::sum});
    EXPECT_TRUE(holds(loss, {0.5 * static_cast<double>(count)}, rounding));
    loss.backward();
    EXPECT_TRUE(matches(log_probs.grad().squeeze(1), -one_hot(labels, 3).to(float64), rounding));
  }
}

TEST_P(Vision, AutocastChoosesPyTorchsDtypes) {
  const Tensor volume = ones({1, 1, 2, 2, 2}, here()), half = volume[0].to(bfloat16);
  const Autocast guard(bfloat16);
  EXPECT_EQ(conv3d(volume, volume).dtype(), bfloat16);
  EXPECT_EQ(conv_transpose1d(volume[0][0], volume[0][0]).dtype(), bfloat16);
  EXPECT_EQ(grid_sample(half, volume[0]).dtype(), float32);
  EXPECT_EQ(instance_norm(half).dtype(), float32);
  EXPECT_EQ(ctc_loss(half[0], tensor({1, 1}), tensor({2, 2}), tensor({1, 1})).dtype(), float32);
}

}  // namespace
}  // namespace wick::test
