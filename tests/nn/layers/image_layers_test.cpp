// The layers for volumes, resizing and padding, and the activations that have settings.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(ImageLayers);

TEST_P(ImageLayers, HavePyTorchsParameters) {
  const nn::Conv3d conv(nn::root(here()), 4, 6, {1, 2, 3}, {.groups = 2});
  EXPECT_EQ(conv.state_dict().at("weight").shape(), Shape(6, 2, 1, 2, 3));
  EXPECT_LE(amax(abs(conv.weight)).item<double>(), 0.289);  // One over the root of 12 inputs.
  const nn::ConvTranspose1d up(nn::root(here()), 4, 6, 5, {.groups = 2});
  EXPECT_EQ(up.weight.shape(), Shape(4, 3, 5));
  EXPECT_EQ(up.bias.shape(), Shape(6));
  EXPECT_TRUE(nn::InstanceNorm(nn::root(here()), 3).state_dict().empty());
  const nn::InstanceNorm norm(nn::root(here()), 2, {.affine = true});
  EXPECT_HOLDS(cat(norm.parameters()), 1, 1, 0, 0);
  EXPECT_HOLDS(nn::PReLU(nn::root(here()), 2).state_dict().at("weight"), 0.25, 0.25);
}

TEST_P(ImageLayers, PassOnTheirOptions) {
  const nn::Module root = nn::root(here());
  const Tensor volume = randn({1, 2, 4, 4, 4}, here()), image = volume[0], line = image[0];
  const nn::Conv3d conv(root.child("conv"), 2, 2, 2,
                        {.stride = {1, 2, 1}, .padding = {0, 0, 1}, .dilation = {2, 1, 1}});
  EXPECT_EQ(conv(volume).shape(), Shape(1, 2, 2, 2, 5));
  const nn::ConvTranspose1d up(root.child("up"), 4, 2, 3,
                               {.stride = 4, .padding = 1, .output_padding = 3, .dilation = 2});
  EXPECT_EQ(up(line).shape(), Shape(4, 2, 18));
  EXPECT_EQ(nn::MaxPool1d(nn::root(), 3, {.ceil_mode = true})(line).shape(), Shape(4, 4, 2));
  EXPECT_EQ(nn::AvgPool1d(nn::root(), 2, {.stride = 1})(line).shape(), Shape(4, 4, 3));
  EXPECT_EQ(nn::MaxPool3d(nn::root(), {1, 2, 4})(volume).shape(), Shape(1, 2, 4, 2, 1));
  EXPECT_EQ(nn::AdaptiveMaxPool2d(nn::root(), {3, 1})(image).shape(), Shape(2, 4, 3, 1));
  const auto [largest, indices] = nn::MaxPool2d(nn::root(), 3).with_indices(image);
  EXPECT_EQ(nn::MaxUnpool2d(nn::root(), 3)(largest, indices, Size2d(4, 4)).shape(), image.shape());

  EXPECT_TRUE(
      matches(nn::Upsample(nn::root(), {2, 1.5}, {.mode = Interpolation::bicubic, .align_corners = true})(image),
              interpolate(image, {8, 6}, {.mode = Interpolation::bicubic, .align_corners = true})));
  EXPECT_TRUE(matches(nn::PixelUnshuffle(nn::root(), 2)(nn::PixelShuffle(nn::root(), 2)(image)), image));
  EXPECT_TRUE(
      matches(nn::Fold(nn::root(), 4, 2, {.stride = 2})(nn::Unfold(nn::root(), 2, {.stride = 2})(image)), image));
  EXPECT_TRUE(matches(nn::InstanceNorm(nn::root(), 4, {.eps = 0.5})(image), instance_norm(image, {}, {}, 0.5)));

  const Tensor x = values({-4, 2});
  EXPECT_HOLDS(nn::Pad(nn::root(), {1, 0}, {.value = 7})(x), 7, -4, 2);
  EXPECT_HOLDS(nn::Pad(nn::root(), {0, 1}, {.mode = PadMode::circular})(x.view({1, 2})), -4, 2, -4);
  EXPECT_HOLDS(nn::LeakyReLU(nn::root(), 0.5)(x), -2, 2);
  EXPECT_HOLDS(nn::PReLU(nn::root(here()))(x), -1, 2);
  EXPECT_HOLDS(nn::Hardtanh(nn::root(), -3, 1.5)(x), -3, 1.5);
  EXPECT_TRUE(matches(nn::ELU(nn::root(), 2)(x), elu(x, 2)));
  EXPECT_EQ(nn::GLU(nn::root(), 0)(image).shape(), Shape(1, 4, 4, 4));
}

TEST_P(ImageLayers, Dropout2dDropsOnlyInTraining) {
  const nn::Dropout2d drop(nn::root(), 1);
  const Tensor x = ones({1, 2, 1, 1}, here());
  EXPECT_HOLDS(drop(x), 0, 0);
  drop.eval();
  EXPECT_TRUE(drop(x).is_same(x));
}

TEST(ImageLayersOnTheCpu, RefuseBadSettings) {
  EXPECT_REFUSED(nn::Conv3d(nn::root(), 2, 2, {3, 0, 3}), shape, "Conv3d", "kernel_size");
  EXPECT_REFUSED(nn::Upsample(nn::root(), 0), value, "Upsample", "scale_factor");
  EXPECT_REFUSED(nn::Pad(nn::root(), {1}), value, "Pad", "pair");
  EXPECT_REFUSED(nn::Dropout2d(nn::root(), 2), value, "Dropout2d");
  EXPECT_REFUSED(nn::Hardtanh(nn::root(), 1, 0), value, "Hardtanh", "max_val");
  EXPECT_REFUSED((void)nn::InstanceNorm(nn::root(), 3)(ones({3, 4, 4})), shape, "InstanceNorm", "[batch, 3, ...]");
}

}  // namespace
}  // namespace wick::test
