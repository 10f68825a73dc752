#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxBoxes);

Tensor suppressed(const Tensor& boxes, const Tensor& scores, int64_t limit, const Tensor& least_score = {}) {
  return run_node("NonMaxSuppression", {boxes, scores, tensor(limit), tensor(0.5F), least_score})[0];
}

TEST_P(OnnxBoxes, SuppressionTakesEachClassAloneAndAnyTwoCorners) {
  const Tensor boxes = values({0, 0, 2, 2, 2, 2.1, 0, 0, 5, 5, 6, 6}).view({1, 3, 4});
  const Tensor scores = values({0.9, 0.8, 0.1, 0.2, 0.3, 0.4}).view({1, 2, 3});
  EXPECT_HOLDS(suppressed(boxes, scores, INT64_MAX), 0, 0, 0, 0, 0, 2, 0, 1, 2, 0, 1, 1);
  EXPECT_HOLDS(suppressed(boxes, scores, 1), 0, 0, 0, 0, 1, 2);
  EXPECT_HOLDS(suppressed(boxes, scores, 5, tensor(0.35F)), 0, 0, 0, 0, 1, 2);
  EXPECT_EQ(suppressed(boxes, scores, 5, tensor(1.F)).shape(), Shape(0, 3));
  EXPECT_EQ(suppressed(boxes.narrow(1, 0, 0), scores.narrow(2, 0, 0), 5).shape(), Shape(0, 3));
}

TEST(OnnxManyBoxes, TheBestFewAreThoseOfTheWholeSuppression) {
  // The 1,000 best boxes of the first class coincide, so its next one lies far down the list.
  Tensor corners = rand({3000, 2}) * 50, scores = rand({2, 3000});
  corners[range(0, 1000)] = 7;
  scores[{0, range(0, 1000)}] += 1;
  const Tensor boxes = cat({corners, corners + 5}, 1);
  const Tensor expected = cat({nms(boxes, scores[0], 0.5).narrow(0, 0, 3), nms(boxes, scores[1], 0.5).narrow(0, 0, 3)});
  EXPECT_TRUE(matches(suppressed(boxes.unsqueeze(0), scores.unsqueeze(0), 3).select(1, 2), expected));
}

TEST_P(OnnxBoxes, RoiAlignShiftsByHalfAPixelFromOpset16) {
  const std::vector<Tensor> inputs{values({0, 1, 2, 3}).expand({1, 1, 4, 4}), values({1, 1, 3, 3}).view({1, 4}),
                                   integers({0})};
  EXPECT_HOLDS(run_node("RoiAlign", inputs, {}, {.opset = 11})[0], 2);
  EXPECT_HOLDS(run_node("RoiAlign", inputs, {}, {.opset = 16})[0], 1.5);
  EXPECT_HOLDS(run_node("RoiAlign", inputs, {{"mode", "max"}}, {.opset = 16})[0], 2);
}

TEST_P(OnnxBoxes, MaxRoiPoolGivesZeroOutsideTheImage) {
  const Tensor image = values({-1, -2, -3, -4}).view({1, 1, 1, 4}), box = values({0, 1, 0, 6, 0}).view({1, 5});
  EXPECT_HOLDS(run_node("MaxRoiPool", {image, box}, {{"pooled_shape", Ints{1, 3}}})[0], -2, -4, 0);
}

}  // namespace
}  // namespace wick::test
