// ViT-B/16 and MobileNetV2, for inference in float16 on channels-last images. The twin is bench/peers/plain_vision.py.

#include <memory>

#include "bench/plain/workload.h"

namespace bench::plain {
namespace {

constexpr int64_t classes = 1000, patch = 16;

struct Encoder : nn::Module {
  int64_t width, heads;
  nn::LayerNorm norm1{child("norm1"), width};
  nn::Linear qkv{child("qkv"), width, 3 * width};
  nn::Linear proj{child("proj"), width, width};
  nn::LayerNorm norm2{child("norm2"), width};
  nn::Linear fc1{child("fc1"), width, 4 * width};
  nn::Linear fc2{child("fc2"), 4 * width, width};

  Tensor operator()(Tensor x) const {
    const Tensor parts = qkv(norm1(x)).view({x.size(0), x.size(1), 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const Tensor mixed = scaled_dot_product_attention(parts[0], parts[1], parts[2]);
    x = x + proj(mixed.transpose(1, 2).reshape(x.shape()));
    return x + fc2(gelu(fc1(norm2(x))));
  }
};

struct Vit : nn::Module {
  int64_t depth, width, heads, side;
  nn::Conv2d patches{child("patches"), 3, width, patch, {.stride = patch}};
  Tensor class_token = param("class_token", randn({1, 1, width}));
  Tensor positions = param("positions", randn({1, 1 + (side / patch) * (side / patch), width}));
  std::vector<Encoder> blocks = nn::repeat<Encoder>(child("blocks"), depth, width, heads);
  nn::LayerNorm norm{child("norm"), width};
  nn::Linear head{child("head"), width, classes};

  Tensor operator()(const Tensor& images) const {
    Tensor x = patches(images).flatten(2).transpose(1, 2);
    x = cat({class_token.expand({x.size(0), -1, -1}), x}, 1) + positions;
    for (const Encoder& block : blocks) x = block(x);
    return head(norm(x).select(1, 0));
  }
};

struct ConvNorm : nn::Module {
  int64_t in, out, kernel;
  int64_t stride = 1, groups = 1;
  nn::Conv2d conv{
      child("conv"), in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}};
  nn::BatchNorm norm{child("norm"), out};

  Tensor operator()(const Tensor& x) const { return norm(conv(x)); }
};

struct InvertedResidual : nn::Module {
  int64_t in, hidden, out, stride;
  std::optional<ConvNorm> widen = hidden == in ? std::nullopt : std::optional(ConvNorm{child("widen"), in, hidden, 1});
  ConvNorm depthwise{child("depthwise"), hidden, hidden, 3, stride, hidden};
  ConvNorm project{child("project"), hidden, out, 1};

  Tensor operator()(const Tensor& x) const {
    Tensor y = widen ? clamp((*widen)(x), 0, 6) : x;
    y = clamp(depthwise(y), 0, 6);
    y = project(y);
    return stride == 1 && in == out ? x + y : y;
  }
};

std::vector<InvertedResidual> inverted_residuals(const nn::Module& list) {
  struct Stage {
    int64_t expansion, out, count, stride;
  };
  constexpr Stage stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                              {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  std::vector<InvertedResidual> blocks;
  int64_t in = 32;
  for (const auto& [expansion, out, count, stride] : stages) {
    for (int64_t i = 0; i < count; ++i) {
      blocks.push_back({list.child(std::to_string(blocks.size())), in, in * expansion, out, i == 0 ? stride : 1});
      in = out;
    }
  }
  return blocks;
}

struct MobileNetV2 : nn::Module {
  ConvNorm stem{child("stem"), 3, 32, 3, 2};
  std::vector<InvertedResidual> blocks = inverted_residuals(child("blocks"));
  ConvNorm last{child("last"), 320, 1280, 1};
  nn::Linear head{child("head"), 1280, classes};

  Tensor operator()(const Tensor& images) const {
    Tensor x = clamp(stem(images), 0, 6);
    for (const InvertedResidual& block : blocks) x = block(x);
    x = clamp(last(x), 0, 6);
    return head(mean(x, {2, 3}));
  }
};

template <class Model>
Workload inference(const std::shared_ptr<Model>& model, int64_t batch, int64_t side) {
  model->eval();
  const Tensor images = to_channels_last(randn({batch, 3, side, side}, model->placement().device).to(float16));
  const auto step = [=] {
    const NoGrad no_grad;
    return Results{(*model)(images)};
  };
  return {state_of(*model, {{"images", images}}), step};
}

}  // namespace

Workload vit(Device device, bool tiny) {
  const nn::Module root = nn::root({.dtype = float16, .device = device});
  const auto model = std::make_shared<Vit>(tiny ? Vit{root, 2, 64, 2, 32} : Vit{root, 12, 768, 12, 224});
  return inference(model, tiny ? 2 : 64, model->side);
}

Workload mobilenet(Device device, bool tiny, int64_t batch) {
  const auto model = std::make_shared<MobileNetV2>(MobileNetV2{nn::root({.dtype = float16, .device = device})});
  // With the default variance of 1, the activations of an untrained model would fade to zero.
  for (const auto& [name, variance] : model->named_buffers()) {
    if (name.ends_with("running_var")) variance.uniform_(0.2, 0.3);
  }
  return inference(model, tiny ? std::min<int64_t>(batch, 2) : batch, tiny ? 32 : 224);
}

}  // namespace bench::plain
