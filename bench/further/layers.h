#pragma once

// The ops behind layers for images, volumes and sequences.

#include "bench/further/table.h"

namespace bench::further {

/// A table's inputs have at most four dimensions, so a volume is drawn with its slices flattened.
inline void make_cubes(std::vector<Tensor>& x) {
  for (Tensor& each : x) {
    if (each.dim() != 4) continue;
    const int64_t side = each.size(3) >= each.size(2) * each.size(2) ? each.size(2) : 2;
    each = each.narrow(3, 0, side * side).reshape({each.size(0), each.size(1), each.size(2), side, side});
  }
}

/// A smooth grid, as a spatial transformer makes: a slight turn of each image.
inline void make_grid(std::vector<Tensor>& x) {
  const Tensor identity = EITHER((wick::eye(2, 3, x[0].device())), torch::eye(2, 3, x[0].options()));
  const Tensor theta = identity + 0.1 * x[1].narrow(1, 0, 2).narrow(2, 0, 3);
  x[1] = EITHER(affine_grid(theta, x[0].shape()), at::affine_grid_generator(theta, x[0].sizes(), false));
}

inline void add_convolutions_and_pools(Table& table) {
  table.add_both_passes(
      "conv3d", {floats({8, 64, 32, 32 * 32}), floats({64, 64, 3, 3 * 3}), floats({64})},
      [](In x) {
        return EITHER(conv3d(x[0], x[1], x[2], {.padding = 1}),
                      at::conv3d(x[0], x[1], x[2], {1, 1, 1}, at::IntArrayRef{1, 1, 1}));
      },
      {}, make_cubes);
  table.add_both_passes("conv_transpose1d", {floats({32, 256, 2048}), floats({256, 128, 8}), floats({128})}, [](In x) {
    return EITHER((conv_transpose1d(x[0], x[1], x[2], {.stride = 4, .padding = 2})),
                  at::conv_transpose1d(x[0], x[1], x[2], 4, 2));
  });
  table.add_both_passes("max_pool1d", {floats({64, 256, 4096})}, [](In x) {
    return EITHER((max_pool1d(x[0], 3, {.stride = 2, .padding = 1})), at::max_pool1d(x[0], 3, 2, 1));
  });
  table.add_both_passes("avg_pool1d", {floats({64, 256, 4096})}, [](In x) {
    return EITHER((avg_pool1d(x[0], 3, {.stride = 2, .padding = 1})), at::avg_pool1d(x[0], 3, 2, 1));
  });
  table.add_both_passes(
      "max_pool3d", {floats({8, 32, 64, 64 * 64})},
      [](In x) { return EITHER(max_pool3d(x[0], 2), at::max_pool3d(x[0], 2)); }, {}, make_cubes);
  table.add_both_passes("adaptive_max_pool2d", {floats({64, 256, 64, 64})}, [](In x) {
    return EITHER(adaptive_max_pool2d(x[0], 7), std::get<0>(at::adaptive_max_pool2d(x[0], {7, 7})));
  });
  table.add("max_pool2d_with_indices", {floats({64, 64, 128, 128})}, [](In x) {
    return EITHER(max_pool2d_with_indices(x[0], 2).indices, std::get<1>(at::max_pool2d_with_indices(x[0], 2)));
  });
  table.add_both_passes(
      "max_unpool2d", {floats({64, 64, 128, 128})},
      [](In x) {
        return EITHER(max_unpool2d(x[0], x[1], 2), at::max_unpool2d(x[0], x[1], {2 * x[0].size(2), 2 * x[0].size(3)}));
      },
      {},
      [](std::vector<Tensor>& x) {
        const auto [values, places] = max_pool2d_with_indices(x[0], 2);
        x = {values, places};
      });
}

inline void add_resizing(Table& table) {
  using Factors [[maybe_unused]] = std::vector<double>;
  table.add_both_passes("interpolate_nearest", {floats({16, 64, 128, 128})}, [](In x) {
    return EITHER((interpolate(x[0], {.scale_factor = 2})), at::upsample_nearest2d(x[0], std::nullopt, Factors(2, 2)));
  });
  table.add_both_passes("interpolate_linear", {floats({64, 64, 4096})}, [](In x) {
    return EITHER((interpolate(x[0], {.scale_factor = 2, .mode = wick::Interpolation::linear})),
                  at::upsample_linear1d(x[0], std::nullopt, false, Factors(1, 2)));
  });
  table.add_both_passes("interpolate_bilinear", {floats({16, 64, 128, 128})}, [](In x) {
    return EITHER((interpolate(x[0], {.scale_factor = 2, .mode = wick::Interpolation::bilinear})),
                  at::upsample_bilinear2d(x[0], std::nullopt, false, Factors(2, 2)));
  });
  table.add_both_passes("interpolate_bicubic", {floats({16, 64, 128, 128})}, [](In x) {
    return EITHER((interpolate(x[0], {.scale_factor = 2, .mode = wick::Interpolation::bicubic})),
                  at::upsample_bicubic2d(x[0], std::nullopt, false, Factors(2, 2)));
  });
  table.add_both_passes(
      "interpolate_trilinear", {floats({8, 32, 32, 32 * 32})},
      [](In x) {
        return EITHER((interpolate(x[0], {.scale_factor = 2, .mode = wick::Interpolation::trilinear})),
                      at::upsample_trilinear3d(x[0], std::nullopt, false, Factors(3, 2)));
      },
      {}, make_cubes);
  table.add_both_passes("interpolate_antialiased", {floats({32, 3, 1024, 1024})}, [](In x) {
    return EITHER((interpolate(x[0], {.scale_factor = 0.25, .mode = wick::Interpolation::bilinear, .antialias = true})),
                  at::_upsample_bilinear2d_aa(x[0], std::nullopt, false, Factors(2, 0.25)));
  });
}

inline void add_layers(Table& table) {
  add_convolutions_and_pools(table);
  add_resizing(table);
  table.add_both_passes("im2col", {floats({32, 64, 64, 64})}, [](In x) {
    return EITHER(im2col(x[0], 3, {.padding = 1}), at::im2col(x[0], {3, 3}, {1, 1}, {1, 1}, {1, 1}));
  });
  table.add_both_passes(
      "col2im", {floats({32, 64, 64, 64})},
      [](In x) {
        const int64_t side = x[0].size(1) / 9;  // The images have as many channels as rows.
        return EITHER(col2im(x[0], side, 3, {.padding = 1}),
                      at::col2im(x[0], {side, side}, {3, 3}, {1, 1}, {1, 1}, {1, 1}));
      },
      {},
      [](std::vector<Tensor>& x) {
        x[0] = EITHER(im2col(x[0], 3, {.padding = 1}), at::im2col(x[0], {3, 3}, {1, 1}, {1, 1}, {1, 1}));
      });
  table.add_both_passes("pixel_shuffle", {floats({16, 256, 128, 128})}, [](In x) { return pixel_shuffle(x[0], 2); });
  table.add("pixel_unshuffle", {floats({16, 64, 256, 256})}, [](In x) { return pixel_unshuffle(x[0], 2); });
  table.add_both_passes(
      "grid_sample", {floats({16, 32, 256, 256}), floats({16, 8, 8})},
      [](In x) { return EITHER(grid_sample(x[0], x[1]), at::grid_sampler(x[0], x[1], 0, 0, false)); }, {}, make_grid);
  table.add(
      "grid_sample_bicubic", {floats({16, 32, 256, 256}), floats({16, 8, 8})},
      [](In x) {
        return EITHER(grid_sample(x[0], x[1], {.mode = wick::Interpolation::bicubic}),
                      at::grid_sampler(x[0], x[1], 2, 0, false));
      },
      {}, make_grid);
  table.add_both_passes("affine_grid", {floats({64, 2, 3})}, [](In x) {
    const int64_t batch = x[0].size(0), side = 8 * batch;
    return EITHER(affine_grid(x[0], {batch, 3, side, side}),
                  at::affine_grid_generator(x[0], {batch, 3, side, side}, false));
  });
  table.add_both_passes("instance_norm", {floats({32, 128, 128, 128}), floats({128}), floats({128})}, [](In x) {
    return EITHER(instance_norm(x[0], x[1], x[2]), at::instance_norm(x[0], x[1], x[2], {}, {}, true, 0.1, 1e-5, true));
  });
  table.add("dropout2d", {floats({32, 128, 128, 128})},
            [](In x) { return EITHER(dropout2d(x[0], 0.25), at::feature_dropout(x[0], 0.25, true)); });
  table.add_both_passes(
      "attention_gqa", {bfloats({4, 32, 2048, 128}), bfloats({4, 8, 2048, 128}), bfloats({4, 8, 2048, 128})}, [](In x) {
        return EITHER((scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .enable_gqa = true})),
                      at::scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true, {}, true));
      });
  table.add_both_passes(
      "ctc_loss", {floats({512, 64, 256}), indices(255, {64, 100})},
      [](In x) {
        const std::vector<int64_t> steps(x[0].size(1), x[0].size(0)), labels(x[0].size(1), x[0].size(0) / 6);
        return EITHER(ctc_loss(x[0], x[1], wick::tensor(steps), wick::tensor(labels)),
                      at::ctc_loss(x[0], x[1], at::IntArrayRef(steps), at::IntArrayRef(labels)));
      },
      {},
      [](std::vector<Tensor>& x) {
        x = {log_softmax(x[0], 2), remainder(x[1], x[0].size(2) - 1) + 1};
      });
}

}  // namespace bench::further
