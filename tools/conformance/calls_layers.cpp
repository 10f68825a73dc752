// The ops behind layers for images, volumes and sequences.

#include "tools/conformance/call_table.h"

namespace wick::conformance {
namespace {

Size3d triple(In a, const std::string& name) {
  const std::vector<int64_t> sizes = a.integers(name);
  if (sizes.size() != 3) throw BadCase(name + " is not three integers");
  return {sizes[0], sizes[1], sizes[2]};
}

PatchOptions patch_options(In a) {
  return {.dilation = a.pair("dilation"), .padding = a.pair("padding"), .stride = a.pair("stride")};
}

Interpolation interpolation(In a) {
  return Interpolation(a.choice("mode", {"nearest", "bilinear", "bicubic", "nearest-exact", "linear", "trilinear"}));
}

}  // namespace

Calls layers_calls() {
  return {
      {"conv3d",
       [](In a) {
         return conv3d(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                       {.stride = triple(a, "stride"),
                        .padding = triple(a, "padding"),
                        .dilation = triple(a, "dilation"),
                        .groups = a.integer("groups")});
       }},
      {"conv_transpose1d",
       [](In a) {
         return conv_transpose1d(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                                 {.stride = a.integer("stride"),
                                  .padding = a.integer("padding"),
                                  .output_padding = a.integer("output_padding"),
                                  .groups = a.integer("groups"),
                                  .dilation = a.integer("dilation")});
       }},
      {"max_pool1d",
       [](In a) {
         return max_pool1d(a.input(), a.integer("kernel_size"),
                           {.stride = a.integer("stride"),
                            .padding = a.integer("padding"),
                            .dilation = a.integer("dilation"),
                            .ceil_mode = a.flag("ceil_mode")});
       }},
      {"max_pool3d",
       [](In a) {
         return max_pool3d(a.input(), triple(a, "kernel_size"),
                           {.stride = triple(a, "stride"),
                            .padding = triple(a, "padding"),
                            .dilation = triple(a, "dilation"),
                            .ceil_mode = a.flag("ceil_mode")});
       }},
      {"avg_pool1d",
       [](In a) {
         return avg_pool1d(a.input(), a.integer("kernel_size"),
                           {.stride = a.integer("stride"),
                            .padding = a.integer("padding"),
                            .ceil_mode = a.flag("ceil_mode"),
                            .count_include_pad = a.flag("count_include_pad")});
       }},
      {"adaptive_max_pool2d", [](In a) { return adaptive_max_pool2d(a.input(), a.pair("output_size")); }},
      {"max_unpool2d",
       [](In a) {
         return max_unpool2d(
             a.input(), a.tensor("indices"), a.pair("kernel_size"),
             {.stride = a.pair("stride"), .padding = a.pair("padding"), .output_size = a.pair("output_size")});
       }},
      {"nn_unfold", [](In a) { return im2col(a.input(), a.pair("kernel_size"), patch_options(a)); }},
      {"fold", [](In a) { return col2im(a.input(), a.pair("output_size"), a.pair("kernel_size"), patch_options(a)); }},
      {"pixel_shuffle", [](In a) { return pixel_shuffle(a.input(), a.integer("upscale_factor")); }},
      {"grid_sample",
       [](In a) {
         return grid_sample(a.input(), a.tensor("grid"),
                            {.mode = interpolation(a),
                             .padding_mode = GridPadding(a.choice("padding_mode", {"zeros", "border", "reflection"})),
                             .align_corners = a.flag("align_corners")});
       }},
      {"affine_grid", [](In a) { return affine_grid(a.tensor("theta"), a.integers("size"), a.flag("align_corners")); }},
      {"interpolate_scale",
       [](In a) {
         return interpolate(a.input(), {.scale_factor = a.reals("scale_factor"),
                                        .mode = interpolation(a),
                                        .align_corners = a.flag("align_corners"),
                                        .antialias = a.flag("antialias")});
       }},
      {"instance_norm",
       [](In a) {
         return instance_norm(a.input(), a.optional_tensor("weight"), a.optional_tensor("bias"), a.real("eps"));
       }},
      {"scaled_dot_product_attention_gqa",
       [](In a) {
         return scaled_dot_product_attention(a.tensor("query"), a.tensor("key"), a.tensor("value"),
                                             {.attn_mask = a.optional_tensor("attn_mask"),
                                              .is_causal = a.flag("is_causal"),
                                              .scale = a.optional_real("scale"),
                                              .enable_gqa = true});
       }},
      {"ctc_loss",
       [](In a) {
         return ctc_loss(
             log_softmax(a.input(), -1), a.tensor("targets"), tensor(a.integers("input_lengths")),
             tensor(a.integers("target_lengths")),
             {.blank = a.integer("blank"), .reduction = reduction(a), .zero_infinity = a.flag("zero_infinity")});
       }},
  };
}

}  // namespace wick::conformance
