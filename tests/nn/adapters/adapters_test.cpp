#include <wick/adapters.h>

#include "tests/io/files.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr Tolerance close{1e-4, 1e-5};

struct Net : nn::Module {
  nn::Linear up{child("up"), 32, 64};
  nn::Linear down{child("down"), 64, 8, {.bias = false}};
  nn::LayerNorm norm{child("norm"), 8};
  Tensor operator()(const Tensor& x) const { return norm(down(up(x, Activation::gelu))); }
};

std::vector<std::string> trained_names(const nn::Module& module) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (tensor.requires_grad()) names.push_back(name);
  }
  return names;
}

/// Fresh adapters add nothing, so they would hide a fault.
void disturb_adapters(const nn::Module& module) {
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (name.ends_with("lora_B.weight")) tensor.detach().normal_(0, 0.3);
  }
}

bool differs(const Tensor& a, const Tensor& b) { return amax(abs(a - b)).item<double>() > 0.01; }

WICK_SUITE_ON_EACH_DEVICE(Adapters);

TEST_P(Adapters, AddTheirFormulaBeforeTheActivation) {
  const Net net{nn::root(device())};
  const nn::Linear earlier_copy = net.up;
  const Tensor x = randn({3, 32}, device()), before = net(x);
  nn::add_adapters(net, {.rank = 2, .alpha = 6, .targets = {"up"}});
  EXPECT_TRUE(matches(net(x), before));
  EXPECT_EQ(trained_names(net), (std::vector<std::string>{"up.lora_A.weight", "up.lora_B.weight"}));
  disturb_adapters(net);
  const auto state = net.state_dict();
  const Tensor weight = net.up.weight + 3 * matmul(state.at("up.lora_B.weight"), state.at("up.lora_A.weight"));
  EXPECT_TRUE(matches(earlier_copy(x, Activation::gelu), gelu(linear(x, weight, net.up.bias)), close));
  nn::remove_adapters(net);
  EXPECT_TRUE(matches(net(x), before));
  EXPECT_EQ(net.parameters().size(), 5);
}

TEST_P(Adapters, TrainOverFrozenWeightsAndMerge) {
  manual_seed(0);
  for (const bool is_quantized : {false, true}) {
    const Net net{nn::root(device())};
    if (is_quantized) net.quantize(Quantization::q4_0);
    const auto frozen = clone_state(net.state_dict());
    nn::add_adapters(net, {.rank = 4});
    const Tensor x = randn({4, 32}, device()), target = randn({4, 8}, device());
    const auto first = mse_loss(net(x), target).item<double>();
    optim::Adam optimizer(net.parameters(), {.lr = 0.02});
    for (int step = 0; step < 10; ++step) {
      optimizer.zero_grad();
      mse_loss(net(x), target).backward();
      optimizer.step();
    }
    const Tensor tuned = net(x).detach();
    EXPECT_LT(mse_loss(tuned, target).item<double>(), first / 2);
    for (const auto& [name, tensor] : frozen) EXPECT_TRUE(matches(net.state_dict().at(name), tensor)) << name;
    nn::merge_adapters(net);
    EXPECT_EQ(net.state_dict().size(), frozen.size());
    EXPECT_FALSE(as_quantized(net.up.weight));
    // A quantised product also rounds its input.
    EXPECT_TRUE(matches(net(x), tuned, is_quantized ? Tolerance{0, 0.05} : close));
  }
}

TEST_P(Adapters, MergingLeavesATiedEmbeddingAlone) {
  manual_seed(0);
  for (const bool is_quantized : {false, true}) {
    const nn::Module net = nn::root(device());
    const nn::Embedding embed{net.child("embed"), 5, 32};
    const nn::Linear head{net.child("head"), embed.weight};
    if (is_quantized) net.quantize(Quantization::q8_0);
    nn::add_adapters(net);
    disturb_adapters(net);
    const Tensor ids = integers({0, 4}), rows = embed(ids), logits = head(rows);
    nn::merge_adapters(net);
    EXPECT_TRUE(matches(embed(ids), rows));
    EXPECT_TRUE(matches(head(rows), logits, {1e-2, 0.1}));
    EXPECT_EQ(net.state_dict().at("head.weight").dtype(), float32);
  }
}

TEST_P(Adapters, RunInsideTheBuiltInLayers) {
  const auto run = [](const nn::TransformerDecoderLayer& layer, const Tensor& x) { return layer(x, x); };
  const Tensor x = randn({3, 1, 8}, device());
  const nn::TransformerDecoderLayer original{nn::root(device()), 8, 2, {.dim_feedforward = 16, .dropout = 0}};
  for (const char* target : {"self_attn.out_proj", "multihead_attn.out_proj", "linear1", "linear2"}) {
    const nn::TransformerDecoderLayer layer = nn::clone(original);
    nn::add_adapters(layer, {.targets = {target}});
    disturb_adapters(layer);
    const Tensor adapted = run(layer, x);
    EXPECT_TRUE(differs(adapted, run(original, x))) << target;
    nn::merge_adapters(layer);
    EXPECT_TRUE(matches(run(layer, x), adapted, close)) << target;
  }
}

TEST_P(Adapters, FollowClonesMovesAndModes) {
  const Net net{nn::root(bfloat16)};
  nn::add_adapters(net, {.dropout = 0.5});
  disturb_adapters(net);
  net.to(device());
  EXPECT_EQ(net.state_dict().at("up.lora_A.weight").dtype(), float32);
  const Tensor x = randn({3, 32}, device()).to(bfloat16);
  EXPECT_TRUE(differs(net(x), net(x)));
  net.eval();
  const Tensor y = net(x);
  EXPECT_EQ(y.dtype(), bfloat16);
  const Net copy = nn::clone(net);
  disturb_adapters(net);
  EXPECT_TRUE(matches(copy(x), y));
  EXPECT_TRUE(differs(net(x), y));
}

TEST_P(Adapters, ComeBackFromTheirFolder) {
  const Folder folder;
  const Net net{nn::root(device())}, other = nn::clone(net);
  nn::add_adapters(net, {.rank = 2, .alpha = 0.5, .targets = {"up"}});
  nn::add_adapters(net, {.rank = 3, .targets = {"down"}});
  disturb_adapters(net);
  nn::save_adapters(folder.path("new/tuned"), net);
  EXPECT_TRUE(TensorFile(folder.path("new/tuned")).contains("base_model.model.down.lora_B.weight"));
  nn::load_adapters(folder.path("new/tuned"), other);
  const Tensor x = randn({3, 32}, device());
  EXPECT_TRUE(matches(other(x), net(x)));
  EXPECT_EQ(trained_names(other).size(), 4);
}

class OffloadedAdapters : public OnGpu {};

TEST_F(OffloadedAdapters, MergingKeepsATiedWeightPaged) {
  for (const bool is_quantized : {false, true}) {
    const nn::Module net = nn::root(cuda);
    const nn::Embedding embed{net.child("embed"), 5, 32};
    const nn::Linear head{net.child("head"), embed.weight};
    if (is_quantized) net.quantize(Quantization::q8_0);
    net.offload(cuda);
    nn::add_adapters(net);
    disturb_adapters(net);
    const Tensor x = randn({2, 32}, cuda), logits = head(x);
    nn::merge_adapters(net);
    EXPECT_TRUE(is_offloaded(head.weight));
    EXPECT_TRUE(matches(head(x), logits, {1e-3, 1e-2}));
  }
}

TEST(AdapterMistakes, MergingBeforeLoadingKeepsTheAdapters) {
  for (const bool is_quantized : {false, true}) {
    const Net net{nn::root({.unloaded = true})};
    if (is_quantized) net.quantize(Quantization::q8_0);
    nn::add_adapters(net);
    EXPECT_REFUSED(nn::merge_adapters(net), value, "\"up\"", "load_state_dict()");
    EXPECT_EQ(trained_names(net).size(), 4);
  }
}

TEST(AdapterMistakes, AnEarlierOptimizerOfTheWholeModelRefusesToStep) {
  for (const bool is_quantized : {false, true}) {
    const Net net{nn::root()};
    if (is_quantized) net.quantize(Quantization::q8_0);
    optim::SGD of_all(net.parameters(), {.lr = 0.1}), of_norm(net.norm.parameters(), {.lr = 0.1});
    nn::add_adapters(net, {.targets = {"down"}});
    net.norm.requires_grad_();
    net(ones({32})).sum().backward();
    EXPECT_REFUSED(of_all.step(), value, "\"down.lora_A.weight\"", "after add_adapters()");
    of_norm.step();
    EXPECT_TRUE(matches(net.norm.bias, full({8}, -0.1), close));
  }
}

TEST(AdapterMistakes, ChangeNothing) {
  const Net net{nn::root()};
  EXPECT_REFUSED(nn::add_adapters(net, {.targets = {"up", "own"}}), value, "\"own\"", "the first Linear is \"up\"");
  EXPECT_REFUSED(nn::add_adapters(net, {.targets = {"up", "norm"}}), value, "\"norm\" is no Linear");
  EXPECT_REFUSED(nn::add_adapters(net, {.rank = 0}), shape, "the rank is 0");
  EXPECT_REFUSED(nn::add_adapters(net.norm), value, "no nn::Linear");
  EXPECT_REFUSED(nn::save_adapters("unused", net), value, "has none");
  EXPECT_EQ(trained_names(net).size(), 5);
  nn::add_adapters(net, {.targets = {"down"}});
  EXPECT_REFUSED(nn::add_adapters(net), value, "\"down\" has an adapter already");
  EXPECT_EQ(trained_names(net).size(), 2);
}

TEST(AdapterFiles, AreReadAsPeftMeansThemOrRefused) {
  const Folder folder;
  const auto load = [&](const std::string& settings, const Tensors& more = {}, int64_t in_features = 1) {
    Tensors tensors = {{"base_model.model.a.b.lora_A.weight", ones({4, in_features})},
                       {"base_model.model.a.b.lora_B.weight", ones({1, 4})}};
    tensors.insert(more.begin(), more.end());
    save_tensors(folder.path("adapter_model.safetensors"), tensors);
    folder.write(R"({"peft_type": "LORA", "r": 4, "loftq_config": {}, "use_qalora": false, )" + settings + "}",
                 "adapter_config.json");
    const nn::Module net = nn::root();
    const nn::Linear layer{net.child("a").child("b"), zeros({1, 1})};
    nn::load_adapters(folder.path(""), net);
    return layer(ones({1})).item<double>();
  };
  EXPECT_EQ(load(R"("lora_alpha": 2.5)"), 2.5);
  EXPECT_EQ(load(R"("lora_alpha": 3, "use_rslora": true)"), 6);
  EXPECT_EQ(load(R"("alpha_pattern": {"^b": 1, "b": 5})"), 5);
  EXPECT_REFUSED(load(R"("alpha_pattern": {"a.*": 1})"), io, "regular expression \"a.*\"");
  EXPECT_REFUSED(load(R"("rank_pattern": {"b": 2})"), io, "another rank");
  for (const std::string setting : {R"("use_dora": true)", R"("bias": "all")", R"("init_lora_weights": "pissa")",
                                    R"("modules_to_save": ["head"])", R"("peft_type": "IA3")", R"("new_kind": 1)"}) {
    EXPECT_REFUSED(load(setting), io, "sets " + setting.substr(0, setting.find(':')));
  }
  const std::string plain = R"("bias": "none")";
  EXPECT_REFUSED(load(plain, {{"base_model.model.c.lora_A.weight", ones({4, 1})}}), io, "c.lora_A.weight");
  EXPECT_REFUSED(load(plain, {}, 2), shape, "\"a.b\" has the weight [1, 1]");
}

}  // namespace
}  // namespace wick::test
