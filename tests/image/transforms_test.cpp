// Resizing, cropping, flipping and normalising. pillow_test.py holds the CPU's antialiasing to Pillow's.

#include <wick/image.h>

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using namespace transforms;

constexpr auto nearest = Interpolation::nearest, bicubic = Interpolation::bicubic;
constexpr InterpolateOptions filters[] = {{.mode = Interpolation::bilinear, .antialias = true},
                                          {.mode = bicubic, .antialias = true},
                                          {.mode = bicubic},
                                          {.mode = bicubic, .align_corners = true}};

Tensor channels_last(const Tensor& batch) { return batch.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}); }

WICK_SUITE_ON_EACH_DEVICE(Transforms);

TEST_P(Transforms, FiltersGivePyTorchsValues) {
  const Tensor row = tensor({0., 8., 1., 5., 9.}, device()).view({1, 1, 1, 5});
  const std::vector<double> shrunk[] = {{3.727273, 5.5}, {3.428602, 5.674612}, {6.925781, 6.328125}, {0, 9}};
  const std::vector<double> grown[] = {{0, 4.571429, 6, 1, 3.857143, 6.714286, 9},
                                       {-0.4660194, 4.941828, 6.772595, 1, 3.536443, 7.027701, 9.23301},
                                       {-0.6297376, 5.376093, 6.85277, 1, 3.201166, 7.099125, 9.314869},
                                       {0, 6.259259, 6.462963, 1, 2.907407, 6.703704, 9}};
  for (int i = 0; i < 4; ++i) {
    EXPECT_TRUE(holds(interpolate(row, {1, 2}, filters[i]), shrunk[i], {.absolute = 1e-5})) << i;
    EXPECT_TRUE(holds(interpolate(row.transpose(2, 3), {7, 1}, filters[i]), grown[i], {.absolute = 1e-5})) << i;
  }
}

TEST_P(Transforms, ResizeAlikeInEveryLayoutAndDtype) {
  const Tensor bytes = randint(256, {2, 3, 37, 29}, uint8);
  for (const Size2d size : {Size2d(9, 70), Size2d(37, 5), Size2d(37, 29)}) {
    const Tensor exact = resize(bytes.to(float64), size, bicubic);
    for (const Tensor& image : {bytes.to(device()), channels_last(bytes.to(device()))}) {
      EXPECT_TRUE(matches(resize(image, size, bicubic), resize(bytes, size, bicubic)));
      EXPECT_TRUE(matches(resize(image.to(float32), size, bicubic), exact.to(float32), {.absolute = 1e-3}));
      EXPECT_TRUE(matches(resize(image.to(float16), size, bicubic), exact.to(float16), {1e-3, 1e-3}));
    }
  }
  EXPECT_EQ(resize(zeros({0, 3, 4, 4}, device()), 2).shape(), Shape(0, 3, 2, 2));
}

TEST_P(Transforms, AFiltersGradientIsItsTranspose) {
  for (const InterpolateOptions& filter : filters) {
    for (const Size2d size : {Size2d(2, 31), Size2d(30, 1)}) {
      const Tensor image = randn({2, 2, 23, 6}, {.dtype = float64, .device = device(), .requires_grad = true});
      const Tensor resized = interpolate(channels_last(image), size, filter), weights = randn_like(resized);
      resized.backward(weights);
      const Tensor probe = randn_like(image);
      EXPECT_TRUE(
          matches(sum(image.grad() * probe), sum(interpolate(probe, size, filter) * weights), {.absolute = 1e-10}));
    }
  }
}

TEST_P(Transforms, ResizeByTheShorterSideAndKeepClassNumbers) {
  EXPECT_EQ(resize(zeros({3, 30, 50}, device()), 16).shape(), Shape(3, 16, 26));
  // NOLINTNEXTLINE(clang-diagnostic-braced-scalar-init): users write the braces, as torchvision takes a list.
  EXPECT_EQ(resize(zeros({3, 50, 30}, device()), {16}).shape(), Shape(3, 26, 16));
  const Tensor mask = tensor({int64_t{1}, int64_t{1} << 30 | 1}, device()).view({1, 1, 2});
  EXPECT_TRUE(
      matches(resize(mask, {1, 4}, Interpolation::nearest), mask.view({2, 1}).expand({2, 2}).reshape({1, 1, 4})));
}

TEST_P(Transforms, NearestTakesThePixelUnderTheCentre) {
  const Tensor row = arange(9, {.dtype = uint8, .device = device()}).view({1, 1, 9});
  EXPECT_TRUE(holds(resize(row, {1, 3}, nearest), {1, 4, 7}));
  EXPECT_TRUE(holds(resize(row.view({1, 1, 9, 1}), {3, 2}, nearest), {1, 1, 4, 4, 7, 7}));
  const Tensor large = row.to(int64) + (int64_t{1} << 60);
  EXPECT_TRUE(holds(resize(large, {1, 3}, nearest) - (int64_t{1} << 60), {1, 4, 7}));
  const Tensor floats = row.to(float32).requires_grad_();
  sum(resize(floats, {2, 3}, nearest)).backward();
  EXPECT_TRUE(holds(floats.grad(), {0, 2, 0, 0, 2, 0, 0, 2, 0}));
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {}, [&] { resize(row, {1 << 30, 1 << 30}, nearest); }));
}

template <class Side>
concept ResizesTo = requires(Side side) {
  resize(Tensor(), side);
};
static_assert(ResizesTo<int> && ResizesTo<size_t> && ResizesTo<Integer> && !ResizesTo<double> && !ResizesTo<bool>);

TEST_P(Transforms, CropAndFlip) {
  const Tensor image = arange(1, 13, {.dtype = uint8, .device = device()}).view({1, 3, 4});
  EXPECT_TRUE(holds(crop(image, 1, 2, 2, 2), {7, 8, 11, 12}));
  EXPECT_TRUE(holds(crop(image, -1, 3, 2, 2), {0, 0, 4, 0}));
  EXPECT_TRUE(holds(crop(image, -9, 9, 1, 2), {0, 0}));
  EXPECT_TRUE(holds(center_crop(image, {2, 1}), {3, 7}));
  EXPECT_TRUE(holds(center_crop(image, {1, 7}), {0, 5, 6, 7, 8, 0, 0}));
  EXPECT_TRUE(holds(hflip(image)[0][0], {4, 3, 2, 1}));
  EXPECT_TRUE(holds(vflip(image)[0][0], {9, 10, 11, 12}));
}

TEST_P(Transforms, NormalizeEachChannel) {
  const Tensor bytes = tensor<uint8_t>({0, 255, 51, 102}, device()).view({2, 1, 2});
  EXPECT_TRUE(holds(normalize(bytes, {0.5, 0.2}, {0.25, 2}), {-2, 2, 0, 0.1}, {.absolute = 1e-6}));
  EXPECT_EQ(transforms::normalize(bytes, {0}, {1}).dtype(), float32);
  EXPECT_TRUE(matches(transforms::normalize(bytes.to(float16), {1}, {2}), (bytes.to(float16) - 1) / 2));
}

TEST_P(Transforms, WorkInACapturedStep) {
  const auto prepare = [](const Tensor& x) {
    return normalize(hflip(center_crop(resize(resize(x, {9, 600}, nearest), 6), 7)), {0.1, 0.2, 0.3}, {2});
  };
  const auto captured = capture(prepare);
  for (int call = 0; call < 4; ++call) {
    const Tensor batch = randint(256, {2, 3, 9, 12}, {.dtype = uint8, .device = device()});
    EXPECT_TRUE(matches(captured(batch), prepare(batch)));
  }
}

TEST(TransformErrors, NameTheValue) {
  const Tensor image = zeros({3, 4, 4});
  EXPECT_TRUE(throws(ErrorKind::shape, {"resize", "[4, 4]"}, [&] { resize(image[0], 2); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"resize", "shorter side is 0"}, [&] { resize(image, 0); }));
  EXPECT_TRUE(throws(ErrorKind::dtype, {"resize", "int32"}, [&] { resize(image.to(int32), 2); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"crop", "width is -1"}, [&] { crop(image, 0, 0, 1, -1); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"hflip", "undefined"}, [&] { hflip({}); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"mean has 2", "[3, 4, 4]"}, [&] { normalize(image, {0, 0}, {1}); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"stddev is 0"}, [&] { normalize(image, {0}, {1, 0, 1}); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"antialias", "nearest"}, [&] {
    interpolate(image.unsqueeze(0), {2, 2}, {.antialias = true});
  }));
  EXPECT_TRUE(throws(ErrorKind::value, {"align_corners"}, [&] {
    interpolate(image.unsqueeze(0), {2, 2}, {bicubic, true, true});
  }));
}

}  // namespace
}  // namespace wick::test
