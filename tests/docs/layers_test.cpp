// Runs the code on images and boxes in docs/layers.md.

#include "tests/support/tensors.h"

using namespace wick;

namespace {

WICK_SUITE_ON_EACH_DEVICE(LayerDocs);

TEST_P(LayerDocs, ADecoderQuadruplesEachSide) {
  const Device device = GetParam();
#include "layers/layers_3.inc"
  EXPECT_EQ(decoder(randn({1, 8, 2, 3}, device)).shape(), Shape(1, 4, 8, 12));
}

TEST_P(LayerDocs, UnpoolingPutsEachMaximumBack) {
  const Device device = GetParam();
  const Tensor images = test::values({1, 5, 7, 2, 3, 4, 0, 6}).view({1, 1, 2, 4});
#include "layers/unpooling_grids_and_boxes.inc"
  EXPECT_HOLDS(sparse, 0, 5, 7, 0, 0, 0, 0, 0);
}

TEST_P(LayerDocs, WarpsImagesAndCropsTheBestBoxes) {
  const Tensor images = test::counting({1, 2, 4, 4}), theta = test::values({-1, 0, 0, 0, 1, 0}).view({1, 2, 3});
  const Tensor boxes = test::values({0, 0, 2, 2, 0, 0, 2, 3, 2, 2, 4, 4}).view({3, 4}),
               scores = test::values({1, 3, 2});
#include "layers/unpooling_grids_and_boxes_2.inc"
  EXPECT_TRUE(test::matches(warped, flip(images, 3), {.absolute = 1e-5}));
  EXPECT_HOLDS(kept, 1, 2);
  EXPECT_EQ(crops.shape(), Shape(2, 2, 7, 7));
}

}  // namespace
