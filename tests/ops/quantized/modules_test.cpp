// Modules whose weights are quantised in place: running, training, moving, paging, cloning, saving and loading.

#include "tests/io/files.h"
#include "tests/ops/quantized/blocks.h"
#include "tests/support/paging.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(QuantizedModule);
class QuantizedOffload : public OnGpu {};

struct TiedNet : nn::Module {
  nn::Embedding embed{child("embed"), 10, 256};
  nn::Linear down{child("down"), 256, 32};
  nn::LayerNorm norm{child("norm"), 32};
  nn::Linear up{child("up"), 32, 256};
  nn::Linear head{child("head"), embed.weight};

  Tensor operator()(const Tensor& ids) const { return head(up(norm(down(embed(ids))))); }
  Tensor sample() const { return (*this)(tensor(std::vector<int64_t>{3, 9}).to(embed.weight.device())).detach(); }
};

TiedNet quantized_net(Device device, Quantization format = q4_0) {
  TiedNet net{nn::root(device)};
  net.quantize(format);
  return net;
}

TEST_P(QuantizedModule, RunsAsItsUnpackedTwinDoes) {
  const TiedNet net = quantized_net(here()), twin = nn::clone(net);
  twin.dequantize();
  EXPECT_LT(relative_error(net.sample(), twin.sample()), 0.03);
  EXPECT_TRUE(net.head.weight.is_same(net.embed.weight));
  EXPECT_TRUE(twin.head.weight.is_same(twin.embed.weight));
  EXPECT_EQ(as_quantized(net.up.weight)->format, q4_0);
  EXPECT_FALSE(as_quantized(twin.up.weight));
  EXPECT_EQ(net.up.weight.shape(), Shape(256, 32));
  EXPECT_EQ(net.parameters().size(), 4);
  EXPECT_EQ(twin.parameters().size(), 7);
  ASSERT_EQ(net.buffers().size(), 3);
  EXPECT_EQ(net.named_buffers()[0].name, "embed.weight");
  EXPECT_EQ(net.buffers()[0].shape(), Shape(10, 8, 18));
  EXPECT_NE(
      net.summary().find("19,296 parameters (352 trainable, 18,944 quantised) and 0 buffer elements, in 12,064 bytes"),
      std::string::npos)
      << net;
}

TEST_P(QuantizedModule, ACloneHasBlocksOfItsOwn) {
  const TiedNet net = quantized_net(here()), copy = nn::clone(net);
  const Tensor before = net.sample();
  as_quantized(net.down.weight)->blocks.zero_();
  EXPECT_TRUE(matches(copy.sample(), before));
  EXPECT_FALSE(matches(net.sample(), before));
}

TEST_P(QuantizedModule, ChangesNothingIfOneWeightFails) {
  const TiedNet net{nn::root(here())};
  net.up.weight.detach()[5][5] = nan;
  EXPECT_REFUSED(net.quantize(q8_0), value, "quantize", "\"up.weight\"", "nan");
  EXPECT_REFUSED(net.quantize(q6_k), value, "Q6_K");
  EXPECT_EQ(net.parameters().size(), 7);
  EXPECT_TRUE(net.embed.weight.requires_grad());

  const nn::Module root = nn::root(here());
  const nn::Linear fits(root.child("fits"), 32, 2), odd(root.child("odd"), 784, 2);
  EXPECT_REFUSED(root.quantize(q4_0), shape, "\"odd.weight\"", "[2, 784]", "other layers");
  EXPECT_FALSE(as_quantized(fits.weight));
  EXPECT_REFUSED(net.norm.quantize(q4_0), value, "no Linear or Embedding");
}

TEST_P(QuantizedModule, AnyOtherUseOfAWeightThrows) {
  const nn::Linear layer(nn::root(here()), 32, 32);
  layer.quantize(q8_0);
  const Tensor w = layer.weight, x = ones({32, 32}, here());
  const Folder folder;
  const std::function<void()> uses[] = {
      [&] { (w * 2).sum().item<float>(); },
      [&] { matmul(x, w).sum().item<float>(); },
      [&] { linear(x, w.t()).sum().item<float>(); },
      [&] { linear(x, w.narrow(0, 0, 3)).sum().item<float>(); },
      [&] { linear(w, x).sum().item<float>(); },
      [&] {
        cat({w, x}).sum().item<float>();
      },
      [&] { w.clone().sum().item<float>(); },
      [&] { w.to(float16).to(cpu).sum().item<float>(); },
      [&] { w.index_select(0, integers({1})).sum().item<float>(); },
      [&] { w.zero_(); },
      [&] { w.add_(x); },
      [&] { w.copy_(x); },
      [&] { w.copy_(x.to(cpu) * 2); },
      [&] { w.normal_(); },
      [&] { w[0] = 1; },
      [&] { w.data<float>(); },
      [&] { to_string(w); },
      [&] { save_tensor(folder.path(), w); },
  };
  for (const auto& use : uses) EXPECT_REFUSED(use(), value, "quantised as Q8_0", "dequantize_") << &use - uses;
  w.requires_grad_();
  EXPECT_REFUSED(layer(x), autograd, "linear", "quantised", "dequantize_");
}

TEST_P(QuantizedModule, TrainsWhatIsLeft) {
  const TiedNet net{nn::root(here())};
  optim::SGD optimizer(net.parameters(), {.lr = 1e-6, .momentum = 0.5});
  const Tensor ids = integers({1, 2, 3}), labels = integers({4, 5, 6});
  auto step = capture([&] {
    optimizer.zero_grad();
    Tensor loss = cross_entropy(net(ids), labels);
    loss.backward();
    optimizer.step();
    return loss;
  });
  step();
  net.quantize(q8_0);
  net.requires_grad_();
  optimizer.set_lr(2e-3);  // At this rate the first step, which had the weights too, would have left nothing to learn.
  const Tensor blocks = as_quantized(net.up.weight)->blocks.clone();
  const auto first = step().item<float>();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_LT(step().item<float>(), first);
  EXPECT_TRUE(net.down.bias.grad().defined());
  EXPECT_FALSE(net.up.weight.grad().defined());
  EXPECT_TRUE(matches(as_quantized(net.up.weight)->blocks, blocks));
}

TEST_P(QuantizedModule, BuiltInLayersKeepWorking) {
  const nn::TransformerEncoderLayer layer(nn::root(here()), 32, 2, {.dim_feedforward = 64});
  layer.eval();
  const Tensor x = randn({3, 1, 32}, here()), before = layer(x);
  layer.quantize(q8_0);
  EXPECT_EQ(layer.buffers().size(), 3);
  EXPECT_LT(relative_error(layer(x), before), 0.02);

  nn::Sequential stack(nn::root(here()));
  stack.add<nn::Linear>(32, 32);
  stack.quantize(q4_0);
  EXPECT_EQ(stack.buffers().size(), 1);
}

TEST_P(QuantizedModule, MovesAndConverts) {
  const TiedNet net = quantized_net(cpu);
  const Tensor before = net.sample();
  net.to(here());
  EXPECT_EQ(net.up.weight.device(), before.to(here()).device());
  EXPECT_EQ(as_quantized(net.up.weight)->blocks.device(), net.up.weight.device());
  EXPECT_LT(relative_error(net.sample(), before), 0.03);
  const nn::Linear late(nn::root(here()), net.embed.weight);
  EXPECT_EQ(late(ones({256}, here())).shape(), Shape(10));
  net.to(cpu);
  EXPECT_TRUE(matches(net.sample(), before));
  net.to(bfloat16);
  EXPECT_EQ(net.sample().dtype(), bfloat16);
  EXPECT_LT(relative_error(net.sample(), before), 0.05);
}

TEST_P(QuantizedModule, LoadsBlocksOfAnyFormatIntoAnyModule) {
  const TiedNet source = quantized_net(cpu, q5_0);
  Tensors state = source.state_dict();
  state["embed.weight"] = state["head.weight"] = random_blocks(q6_k, 10, 256).blocks;
  state["down.weight"] = random_blocks(q4_k, 32, 256).blocks;
  source.load_state_dict(state);
  source.to(here());
  const Folder folder;
  save_tensors(folder.path(), source.state_dict());
  for (const bool from_file : {false, true}) {
    for (const bool unloaded : {false, true}) {
      for (const std::optional<Quantization> before : {std::optional<Quantization>(), {q5_0}}) {
        const TiedNet net{nn::root({.device = here(), .unloaded = unloaded})};
        if (before) net.quantize(*before);
        from_file ? net.load_state_dict(TensorFile(folder.path())) : net.load_state_dict(source.state_dict());
        EXPECT_EQ(as_quantized(net.head.weight)->format, q6_k);
        EXPECT_EQ(as_quantized(net.down.weight)->format, q4_k);
        EXPECT_TRUE(matches(net.sample(), source.sample()));
      }
    }
  }
}

TEST_P(QuantizedModule, QuantisesFloatsAsItLoadsThem) {
  const TiedNet source{nn::root(here())};
  const Folder folder;
  save_tensors(folder.path(), source.state_dict());
  source.quantize(q4_1);
  for (const bool from_file : {false, true}) {
    for (const bool unloaded : {false, true}) {
      const TiedNet net{nn::root({.device = here(), .unloaded = unloaded})};
      net.quantize(q4_1);
      if (unloaded) {
        EXPECT_REFUSED(net.sample(), value, "\"embed.weight\"", "load_state_dict");
      }
      from_file ? net.load_state_dict(TensorFile(folder.path())) : net.load_state_dict(load_tensors(folder.path()));
      EXPECT_TRUE(matches(net.sample(), source.sample()));
    }
  }
}

TEST(QuantizedModuleOnTheCpu, QuantisesALargeEntryPieceByPiece) {
  const Tensor weight = randn({9000, 256}).to(bfloat16);
  const Folder folder;
  save_tensors(folder.path(), {{"weight", weight}});
  const nn::Embedding table(nn::root({.unloaded = true}), 9000, 256);
  table.quantize(q4_0);
  table.load_state_dict(TensorFile(folder.path()));
  EXPECT_TRUE(equal(as_quantized(table.weight)->blocks, quantize(weight, q4_0).blocks));
}

TEST_P(QuantizedModule, RefusesAStateThatDoesNotFit) {
  const TiedNet net = quantized_net(here());
  const Tensor before = net.sample();
  const Folder folder;
  const auto with = [&](const std::string& name, const Tensor& entry) {
    Tensors state = quantized_net(cpu).state_dict();
    state[name] = entry;
    save_tensors(folder.path(), state);
    return state;
  };
  for (const Tensor& entry : {random_blocks(q4_0, 256, 64).blocks, zeros({256, 1, 18}), zeros({256, 1, 19}, uint8)}) {
    EXPECT_REFUSED(net.load_state_dict(with("up.weight", entry)), shape, "up.weight");
    EXPECT_REFUSED(net.load_state_dict(TensorFile(folder.path())), shape, "up.weight");
  }
  EXPECT_REFUSED(net.load_state_dict(with("head.weight", zeros({10, 256}))), value, "tied");
  EXPECT_REFUSED(net.load_state_dict(with("up.weight", full({256, 32}, inf))), value, "\"up.weight\"", "inf");
  EXPECT_TRUE(matches(net.sample(), before));
  EXPECT_REFUSED(net.load_state_dict(TensorFile(folder.path())), value, "\"up.weight\"", "half-way");
  EXPECT_REFUSED(net.sample(), value, "load_state_dict() again");
}

TEST_P(QuantizedModule, GoesThroughACheckpoint) {
  const TiedNet net = quantized_net(here()), restored{nn::root({.device = here(), .unloaded = true})};
  const Folder folder;
  save_checkpoint(folder.path(), {.model = net, .extras = {{"twin", net}}});
  load_checkpoint(folder.path(), {.model = restored});
  EXPECT_TRUE(matches(restored.sample(), net.sample()));

  const TiedNet floats{nn::root(here())};
  const Tensor before = floats.sample();
  EXPECT_REFUSED(load_checkpoint(folder.path(), {.model = restored.norm, .extras = {{"twin", floats}}}), value,
                 "model");
  EXPECT_TRUE(matches(floats.sample(), before));
  EXPECT_TRUE(floats.up.weight.requires_grad());
}

TEST_F(QuantizedOffload, PagesBlocksInAnyOrderOfCalls) {
  const TiedNet floats{nn::root(cuda)}, resident = nn::clone(floats);
  resident.quantize(q4_0);
  const Folder folder;
  save_tensors(folder.path("floats.safetensors"), floats.state_dict());
  save_tensors(folder.path("blocks.safetensors"), resident.state_dict());
  const auto expect_paged = [&](const TiedNet& net) {
    EXPECT_TRUE(is_offloaded(net.up.weight));
    page_all_out();
    EXPECT_TRUE(matches(net.sample(), resident.sample()));
  };

  const TiedNet quantized_first = nn::clone(resident);
  quantized_first.to(cpu);
  quantized_first.offload(cuda);
  expect_paged(quantized_first);
  EXPECT_REFUSED(nn::clone(quantized_first), value, "offloaded");

  floats.offload(cuda);
  floats.quantize(q4_0);
  expect_paged(floats);
  floats.dequantize();
  EXPECT_TRUE(is_offloaded(floats.up.weight));

  for (const bool from_file : {false, true}) {
    for (const std::string name : {"floats", "blocks"}) {
      const TiedNet net{nn::root({.unloaded = true})};
      if (name == "floats") net.quantize(q4_0);
      net.offload(cuda, {.from_file = from_file});
      for (int again = 0; again < 2; ++again) {
        net.load_state_dict(TensorFile(folder.path(name + ".safetensors")));
        expect_paged(net);
      }
    }
  }
}

TEST_F(QuantizedOffload, ABackwardPassKeepsNoUnpackedWeight) {
  const QuantizedTensor weight = random_blocks(q4_0, 128, 256).to(cuda);
  const Tensor input = randn({9, 256}, cuda).requires_grad_();
  input.sum().item<float>();
  const size_t before = gpu::memory_stats().device.live;
  const Tensor result = linear(input, weight);
  EXPECT_LT(gpu::memory_stats().device.live - before, 128 * 256 * sizeof(float) / 8);
}

}  // namespace
}  // namespace wick::test
