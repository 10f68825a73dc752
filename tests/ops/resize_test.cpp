// Resizing to the nearest pixel, and the calls on images that libtorch reads otherwise.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr InterpolateOptions exact{.mode = Interpolation::nearest_exact};

WICK_SUITE_ON_EACH_DEVICE(Resize);

TEST_P(Resize, NearestExactTakesThePixelUnderEachCentre) {
  for (const DType dtype : {uint8, float16, bfloat16, float32, float64}) {
    const Tensor row = counting({1, 1, 1, 9}, dtype), shrunk = interpolate(row, {1, 3}, exact);
    EXPECT_EQ(shrunk.dtype(), dtype);
    EXPECT_HOLDS(shrunk, 1, 4, 7);
    EXPECT_HOLDS(interpolate(values({0, 128, 255}, dtype).view({1, 3, 1}), {5, 1}, exact), 0, 0, 128, 255, 255);
    const Tensor channels_last = counting({1, 3, 3, 2}, dtype).permute({0, 3, 1, 2});
    EXPECT_HOLDS(interpolate(channels_last, 2, exact), 0, 4, 12, 16, 1, 5, 13, 17);
  }
  EXPECT_HOLDS(interpolate(counting({1, 1, 1, 9}), {1, 3}), 0, 3, 6);
  EXPECT_HOLDS(interpolate(values({nan, 1, inf, 2, -inf, 3}).view({1, 1, 6}), {1, 2}, exact), 1, -inf);
}

TEST_P(Resize, NearestExactGivesEachPixelTheGradientsOfItsCopies) {
  const Tensor x = counting({1, 1, 2, 5}).requires_grad_(), y = interpolate(x, {4, 2}, exact);
  EXPECT_HOLDS(grad({y}, {x}, {{counting({1, 1, 4, 2})}})[0], 0, 2, 0, 4, 0, 0, 10, 0, 12, 0);
}

TEST_P(Resize, NearestExactTakesNoOptionOfTheFilters) {
  const Tensor x = counting({1, 1, 2, 2});
  EXPECT_REFUSED(interpolate(x, 3, {.mode = exact.mode, .align_corners = true}), value, "align_corners", "nearest");
  EXPECT_REFUSED(interpolate(x, 3, {.mode = exact.mode, .antialias = true}), value, "antialias", "nearest");
}

TEST_P(Resize, ThreeDimensionsNeedBothSidesOfTheSize) {
  const Tensor x = ones({1, 2, 5}, device());
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::bicubic, Interpolation::nearest_exact}) {
    EXPECT_REFUSED(interpolate(x, 10, {mode}), shape, "interpolate", "[1, 2, 5]", "{.size = length}");
    EXPECT_REFUSED(interpolate(x, {10}, {mode}), shape, "{height, width}");
    EXPECT_EQ(interpolate(x, {10, 10}, {mode}).shape(), Shape(1, 10, 10));
    EXPECT_EQ(interpolate(x.unsqueeze(2), {1, 10}, {mode}).squeeze(2).shape(), Shape(1, 2, 10));
  }
}

// A bare pair is libtorch's stride, which the options would read as a stride and a padding.
template <class T>
constexpr bool takes_a_bare_pair = requires(T x) {
  conv2d(x, x, x, {2, 2});
}
|| requires(T x) { conv_transpose2d(x, x, x, {2, 2}); }
|| requires(T x) { max_pool2d(x, {3, 3}, {1, 1}); }
|| requires(T x) { avg_pool2d(x, {3, 3}, {1, 1}); };
static_assert(!takes_a_bare_pair<Tensor>);

}  // namespace
}  // namespace wick::test
