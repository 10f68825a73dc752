#pragma once

// Ops and layers for sequences, volumes, grids and boxes.

#include "check.h"

namespace api {

[[gnu::used]] inline void use_volume_ops() {
  const Size3d cube = n, brick{n, n, n};
  are<int64_t>(cube.depth, cube.height, brick.width);
  const Conv3dOptions convolving{.stride = cube, .padding = same_padding, .dilation = {1, 2, 2}, .groups = n};
  are<Tensor>(conv3d(t, t), conv3d(t, t, t, convolving));
  const ConvTranspose1dOptions transposing{.stride = n, .padding = n, .output_padding = n, .groups = n, .dilation = n};
  are<Tensor>(conv_transpose1d(t, t), conv_transpose1d(t, t, t, transposing));

  const MaxPool1dOptions line{.stride = n, .padding = n, .dilation = n, .ceil_mode = true};
  const MaxPool3dOptions volume{.stride = brick, .padding = n, .dilation = n, .ceil_mode = true};
  const AvgPool1dOptions averaging{.stride = n, .padding = n, .ceil_mode = true, .count_include_pad = false};
  are<Tensor>(max_pool1d(t, n), max_pool1d(t, n, line), max_pool3d(t, n), max_pool3d(t, {n, n, n}, volume));
  are<Tensor>(avg_pool1d(t, n), avg_pool1d(t, n, averaging), adaptive_max_pool2d(t, {n, n}));
  are<ValuesAndIndices>(max_pool2d_with_indices(t, n), max_pool2d_with_indices(t, n, {.padding = n}));
  const MaxUnpool2dOptions unpooling{.stride = n, .padding = n, .output_size = Size2d(n, n)};
  are<Tensor>(max_unpool2d(t, t, n), max_unpool2d(t, t, n, unpooling));
  are<Tensor>(instance_norm(t), instance_norm(t, t, t, x));

  const ScaleFactors none = ScaleFactors(), each = std::vector<double>{x, x};
  are<std::vector<double>>(none.values);
  are<bool>(each.is_one_number);
  const Resizing resizing{
      .scale_factor = {2, x}, .mode = Interpolation::linear, .align_corners = true, .antialias = true};
  are<Tensor>(interpolate(t, resizing), interpolate(t, {.scale_factor = 2}), interpolate(t, {.size = n}),
              interpolate(t, {.size = {n, n, n}, .mode = Interpolation::trilinear}));
  static_assert(std::is_enum_v<decltype(resizing.by_name)>);

  const CtcLossOptions transcribing{.blank = n, .reduction = Reduction::sum, .zero_infinity = true};
  are<Tensor>(ctc_loss(t, t, t, t), ctc_loss(t, t, t, t, transcribing));
}

[[gnu::used]] inline void use_vision_ops() {
  are<Tensor>(dropout2d(t), dropout2d(t, x, false), pixel_shuffle(t, n), pixel_unshuffle(t, n));
  const PatchOptions patches{.dilation = n, .padding = n, .stride = {n, n}};
  are<Tensor>(im2col(t, n), im2col(t, n, patches), col2im(t, {n, n}, n), col2im(t, n, n, patches));
  are<GridPadding>(GridPadding::zeros, GridPadding::border);
  const GridSampleOptions sampling{
      .mode = Interpolation::bicubic, .padding_mode = GridPadding::reflection, .align_corners = true};
  are<Tensor>(grid_sample(t, t), grid_sample(t, t, sampling), affine_grid(t, t.shape()),
              affine_grid(t, {n, n, n, n}, true));
  const RoiAlignOptions aligning{.spatial_scale = x, .sampling_ratio = n, .aligned = true};
  are<Tensor>(roi_align(t, t, n), roi_align(t, t, {n, n}, aligning));
  are<Tensor>(nms(t, t, x), nms(t, t, x, here), batched_nms(t, t, t, x), batched_nms(t, t, t, x, here));
}

[[gnu::used]] inline void use_volume_layers(const nn::Module& m) {
  const nn::Conv3d::Options convolving =
      nn::Conv3dOptions{.stride = n, .padding = n, .dilation = n, .groups = n, .bias = false};
  const nn::Conv3d conv(m, n, n, n), strided_conv(m, n, n, {n, n, n}, convolving);
  are<Tensor>(conv(t), conv.weight, conv.bias);
  are<Conv3dOptions>(strided_conv.options);

  const nn::ConvTranspose1d::Options transposing = nn::ConvTranspose1dOptions{
      .stride = n, .padding = n, .output_padding = n, .groups = n, .bias = false, .dilation = n};
  const nn::ConvTranspose1d up(m, n, n, n), strided_up(m, n, n, n, transposing);
  are<Tensor>(up(t), up.weight, up.bias);
  are<ConvTranspose1dOptions>(strided_up.options);

  const nn::MaxPool1d line(m, n), padded_line(m, n, nn::MaxPool1d::Options{.padding = n});
  const nn::MaxPool3d volume(m, n), padded_volume(m, n, nn::MaxPool3d::Options{.padding = n});
  const nn::AvgPool1d average(m, n), padded_average(m, n, nn::AvgPool1d::Options{.padding = n});
  const nn::AdaptiveMaxPool2d adaptive(m, n);
  are<Tensor>(line(t), volume(t), average(t), adaptive(t));
  are<int64_t>(line.kernel_size, volume.kernel_size.depth, average.kernel_size, adaptive.output_size.width);
  are<bool>(padded_line.options.ceil_mode, padded_volume.options.ceil_mode, padded_average.options.ceil_mode);

  are<ValuesAndIndices>(nn::MaxPool2d(m, n).with_indices(t));
  const nn::MaxUnpool2d unpool(m, n), padded_unpool(m, n, nn::MaxUnpool2d::Options{.padding = n});
  are<Tensor>(unpool(t, t), unpool(t, t, Size2d(n, n)));
  are<Size2d>(unpool.kernel_size, padded_unpool.options.padding);

  const nn::InstanceNorm::Options normalizing = nn::InstanceNormOptions{.eps = x, .affine = true};
  const nn::InstanceNorm norm(m, n), affine_norm(m, n, normalizing);
  are<Tensor>(norm(t), affine_norm.weight, affine_norm.bias);
  are<int64_t>(norm.num_features);
  const nn::Dropout2d drop(m), rare_drop(m, x);
  are<Tensor>(drop(t));
  are<double>(norm.eps, rare_drop.p);
}

[[gnu::used]] inline void use_pixel_layers(const nn::Module& m) {
  const nn::Upsample nearest(m, 2), smooth(m, {2, x}, nn::Upsample::Options{.mode = Interpolation::bilinear});
  are<ScaleFactors>(nearest.scale_factor);
  are<InterpolateOptions>(smooth.options);
  const nn::PixelShuffle shuffle(m, n);
  const nn::PixelUnshuffle unshuffle(m, n);
  are<int64_t>(shuffle.upscale_factor, unshuffle.downscale_factor);
  const nn::Unfold unfold(m, n), padded_unfold(m, n, nn::Unfold::Options{.padding = n});
  const nn::Fold fold(m, n, n), padded_fold(m, n, n, nn::Fold::Options{.padding = n});
  are<Size2d>(unfold.kernel_size, fold.output_size, fold.kernel_size);
  are<PatchOptions>(padded_unfold.options, padded_fold.options);
  are<Tensor>(nearest(t), shuffle(t), unshuffle(t), unfold(t), fold(t));
}

[[gnu::used]] inline void use_activation_layers(const nn::Module& m) {
  const nn::LeakyReLU leaky(m), leakier(m, x);
  const nn::ELU smooth(m), deeper(m, x);
  const nn::Hardtanh clipped(m), wider(m, -x, x);
  are<double>(leakier.negative_slope, deeper.alpha, wider.min_val, wider.max_val);
  const nn::PReLU::Options starting = nn::PReLUOptions{.init = x};
  const nn::PReLU learned(m), per_channel(m, n, starting);
  const nn::GLU gated(m), gated_channels(m, n);
  are<int64_t>(gated_channels.dim);
  are<Tensor>(leaky(t), smooth(t), clipped(t), learned(t), per_channel.weight, gated(t));

  const nn::Pad::Options padding = nn::PadOptions{.mode = PadMode::constant, .value = x};
  const nn::Pad zero_pad(m, {n, n}), constant_pad(m, {n, n, n, n}, padding);
  are<Tensor>(zero_pad(t));
  are<Integers>(zero_pad.amounts);
  are<nn::PadOptions>(constant_pad.options);
}

}  // namespace api
