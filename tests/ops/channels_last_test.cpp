// Moving a batch of images into the channels-last layout.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(ChannelsLast);

TEST_P(ChannelsLast, KeepsTheValuesAndMovesTheChannelsInnermost) {
  for (const DType dtype : {uint8, int64, float16, float32}) {
    const Tensor images = counting({2, 3, 4, 5}, dtype);
    for (const Tensor& input : {images, counting({2, 3, 4, 10}, dtype).slice(3, 0, 10, 2)}) {
      const Tensor moved = to_channels_last(input);
      EXPECT_EQ(moved.strides(), Shape(60, 1, 15, 3));
      EXPECT_EQ(moved.dtype(), dtype);
      EXPECT_TRUE(equal(moved, input));
    }
  }
  EXPECT_EQ(to_channels_last(counting({0, 3, 4, 5})).shape(), Shape(0, 3, 4, 5));
}

TEST_P(ChannelsLast, CopiesOnlyWhatLiesOtherwise) {
  const Tensor planes = counting({1, 2, 1, 2}), pixels = to_channels_last(planes), gray = counting({1, 1, 2, 2});
  to_channels_last(pixels).fill_(7);
  to_channels_last(gray).fill_(8);
  EXPECT_HOLDS(planes, 0, 1, 2, 3);
  EXPECT_HOLDS(pixels, 7, 7, 7, 7);
  EXPECT_HOLDS(gray, 8, 8, 8, 8);
}

TEST_P(ChannelsLast, PassesTheGradientThrough) {
  const Tensor x = counting({1, 2, 1, 3}).requires_grad_();
  EXPECT_HOLDS(grad({to_channels_last(x)}, {x}, {{counting({1, 2, 1, 3})}})[0], 0, 1, 2, 3, 4, 5);
}

TEST_P(ChannelsLast, NeedsFourDimensions) {
  EXPECT_REFUSED(to_channels_last(counting({3, 4, 5})), shape, "to_channels_last", "[3, 4, 5]", "unsqueeze(0)");
  EXPECT_REFUSED(to_channels_last(counting({4, 5})), shape, "[batch, channels, height, width]", "[4, 5]");
}

}  // namespace
}  // namespace wick::test
