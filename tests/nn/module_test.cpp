// Modules: the tree of names, the layers, state dicts and moving between devices.

#include <cmath>
#include <thread>

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using Names = std::vector<std::string>;

struct Block : nn::Module {
  int width;
  nn::Linear up{child("up"), width, 2 * width};
  nn::Dropout drop{child("drop"), 0.5};
  nn::Linear down{child("down"), 2 * width, width, {.bias = false}};
  Tensor operator()(const Tensor& x) const { return x + down(drop(relu(up(x)))); }
};

struct Net : nn::Module {
  Tensor scale = param("scale", ones({3}));
  Tensor calls = buffer("calls", tensor(int64_t{0}));
  std::vector<Block> blocks = nn::repeat<Block>(child("blocks"), 2, 3);
  Tensor operator()(const Tensor& x) const { return blocks[1](blocks[0](x * scale)); }
};

struct Tied : nn::Module {
  nn::Linear embed{child("embed"), ones({2, 2})};
  nn::Linear head{child("head"), embed.weight};
};

Names names_of(const std::vector<nn::NamedTensor>& list) {
  Names names;
  for (const nn::NamedTensor& entry : list) names.push_back(entry.name);
  return names;
}

WICK_SUITE_ON_EACH_DEVICE(Modules);

TEST_P(Modules, ListTheirTensorsByName) {
  const Net net{nn::root(device())};
  EXPECT_EQ(names_of(net.named_parameters()),
            (Names{"scale", "blocks.0.up.weight", "blocks.0.up.bias", "blocks.0.down.weight", "blocks.1.up.weight",
                   "blocks.1.up.bias", "blocks.1.down.weight"}));
  EXPECT_EQ(names_of(net.named_buffers()), Names{"calls"});
  EXPECT_EQ(net.state_dict().size(), 8u);
  EXPECT_TRUE(net.parameters()[1].is_same(net.blocks[0].up.weight));
  for (const Tensor& parameter : net.parameters()) {
    EXPECT_EQ(parameter.device(), device());
    EXPECT_TRUE(parameter.requires_grad() && parameter.is_leaf());
  }
  EXPECT_EQ(net.calls.device(), device());
}

TEST_P(Modules, TakeTheRootsDtypeForFloatsOnly) {
  const Net net{nn::root({.dtype = float16, .device = device()})};
  for (const Tensor& parameter : net.parameters()) EXPECT_EQ(parameter.dtype(), float16);
  EXPECT_EQ(net.calls.dtype(), int64);
}

TEST_P(Modules, OutliveBeingMoved) {
  std::vector<Block> blocks;
  for (int width = 1; width <= 5; ++width) blocks.push_back(Block{nn::root(device()), width});
  const Block first = std::move(blocks.front());
  blocks.clear();
  sum(first(ones({2, 1}, device()))).backward();
  for (const Tensor& parameter : first.parameters()) EXPECT_TRUE(parameter.grad().defined());
}

TEST_P(Modules, LinearComputesItsValueAndGradients) {
  const nn::Linear layer{nn::root(device()), tensor({1.f, 2.f, 3.f, 4.f, 5.f, 6.f}).reshape({2, 3}),
                         tensor({10.f, 20.f})};
  const Tensor y = layer(tensor({1.f, 0.f, -1.f}, device()).reshape({1, 3}));
  EXPECT_TRUE(holds(y, {8, 18}));
  sum(y).backward();
  EXPECT_TRUE(holds(layer.weight.grad(), {1, 0, -1, 1, 0, -1}));
  EXPECT_TRUE(holds(layer.bias.grad(), {1, 1}));
  layer.zero_grad();
  EXPECT_FALSE(layer.weight.grad().defined());
}

TEST_P(Modules, LinearStartsUniformAndTheSameOnEveryDevice) {
  manual_seed(3);
  const nn::Linear on_cpu{nn::root(), 100, 40};
  manual_seed(3);
  const nn::Linear layer{nn::root(device()), 100, 40};
  EXPECT_TRUE(matches(layer.weight, on_cpu.weight));
  EXPECT_EQ(layer.weight.shape(), Shape(40, 100));
  EXPECT_NEAR(amax(layer.weight).item<double>(), 0.0995, 0.0005);
  EXPECT_NEAR(amin(layer.weight).item<double>(), -0.0995, 0.0005);
  EXPECT_NEAR(stddev(layer.weight).item<double>(), 0.1 / std::sqrt(3), 0.002);
}

TEST_P(Modules, DropoutActsOnlyInTraining) {
  const nn::Module root = nn::root(device());
  const nn::Dropout drop{root.child("inner").child("drop"), 0.75};
  const Tensor x = ones({4000}, device());
  manual_seed(1);
  const Tensor dropped = drop(x);
  EXPECT_TRUE(all(logical_or(dropped == 0, dropped == 4)).item<bool>());
  EXPECT_NEAR(sum(dropped == 4).item<double>(), 1000, 120);
  root.eval();
  EXPECT_TRUE(matches(drop(x), x));
  EXPECT_FALSE(root.child("later").is_training());
  root.train();
  EXPECT_TRUE(drop.is_training());
}

TEST_P(Modules, FrozenParametersCollectNoGradient) {
  const Net net{nn::root(device())};
  net.blocks[0].requires_grad_(false);
  sum(net(ones({2, 3}, device()))).backward();
  EXPECT_FALSE(net.blocks[0].up.weight.grad().defined());
  EXPECT_TRUE(net.blocks[1].up.weight.grad().defined());
  EXPECT_TRUE(net.scale.grad().defined());
  net.requires_grad_();
  sum(net(ones({2, 3}, device()))).backward();
  EXPECT_TRUE(net.blocks[0].up.weight.grad().defined());
}

TEST_P(Modules, SequentialTakesLayersFunctionsAndUsersModules) {
  const nn::Linear first{nn::root(device()), 2, 3};
  const Block block{nn::root(device()), 3};
  nn::Sequential net{nn::root(device())};
  net.add(first).add(relu).add(block).add(gelu).add([](const Tensor& x) { return x * 2; });
  net.eval();
  const Tensor x = randn({4, 2}, device());
  EXPECT_TRUE(matches(net(x), gelu(block(relu(first(x)))) * 2));

  net.add<Block>(3).add<nn::Linear>(3, 1, nn::LinearOptions{.bias = false});
  EXPECT_EQ(net.size(), 7);
  EXPECT_EQ(names_of(net.named_parameters()), (Names{"0.weight", "0.bias", "2.up.weight", "2.up.bias", "2.down.weight",
                                                     "5.up.weight", "5.up.bias", "5.down.weight", "6.weight"}));
  EXPECT_TRUE(matches(net(x), net(x))) << "a layer added after eval() must not drop";
}

TEST_P(Modules, ServeSeveralThreadsAtOnce) {
  const Net net{nn::root(device())};
  net.eval();
  const Tensor inputs = randn({4, 2, 3}, device());
  std::vector<Tensor> outputs(4);
  std::vector<std::thread> threads(4);
  for (int i = 0; i < 4; ++i) {
    threads[i] = std::thread([&, i] {
      for (int round = 0; round < 10; ++round) outputs[i] = net(inputs[i]);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(matches(outputs[i], net(inputs[i])));
}

TEST_P(Modules, LoadACopyOfAStateFromAnyDeviceAndDtype) {
  const Net source{nn::root(float64)}, net{nn::root(device())};
  source.calls.fill_(7);
  net.load_state_dict(source.state_dict());
  source.calls.fill_(8);
  EXPECT_TRUE(matches(net.blocks[1].down.weight, source.blocks[1].down.weight.to(float32)));
  EXPECT_TRUE(holds(net.calls, {7}));
  EXPECT_TRUE(net.scale.is_leaf());
}

TEST_P(Modules, ListEveryMismatchOfAStateAndChangeNothing) {
  const Net net{nn::root(device())};
  auto state = Net{nn::root()}.state_dict();
  state["scale"] = full({3}, 5.f);
  state.erase("blocks.0.up.bias");
  state["extra"] = ones({1});
  auto misshapen = state;
  misshapen["blocks.1.up.weight"] = ones({3, 6});
  EXPECT_TRUE(throws(ErrorKind::shape,
                     {"\"blocks.0.up.bias\" is missing", "\"extra\" is not expected", "shape [3, 6], not [6, 3]"},
                     [&] { net.load_state_dict(misshapen); }));
  EXPECT_TRUE(holds(net.scale, {1, 1, 1}));

  const nn::LoadResult result = net.load_state_dict(state, {.strict = false});
  EXPECT_EQ(result.missing_keys, Names{"blocks.0.up.bias"});
  EXPECT_EQ(result.unexpected_keys, Names{"extra"});
  EXPECT_TRUE(holds(net.scale, {5, 5, 5}));
}

TEST_P(Modules, LoadTiedWeightsUnderEitherNameOrBoth) {
  for (const Names& names : {Names{"embed.weight"}, Names{"head.weight"}, Names{"embed.weight", "head.weight"}}) {
    const Tied model{nn::root(device())};
    std::map<std::string, Tensor> state;
    for (const std::string& name : names) state[name] = full({2, 2}, 3.f);
    model.load_state_dict(state);
    model.embed.weight.detach().add_(1);
    EXPECT_TRUE(holds(model.head.weight, {4, 4, 4, 4}));
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"embed.weight", "head.weight", "different"}, [] {
    Tied{nn::root(device())}.load_state_dict({{"embed.weight", ones({2, 2})}, {"head.weight", zeros({2, 2})}});
  }));
}

TEST_P(Modules, TieWeightsAfterTheyAreBuilt) {
  Net net{nn::root(device())};
  net.tie(net.blocks[1].up.weight, net.blocks[0].up.weight);
  EXPECT_EQ(net.parameters().size(), 6u);
  EXPECT_TRUE(net.blocks[1].up.weight.is_same(net.blocks[0].up.weight));
  EXPECT_TRUE(matches(net.state_dict().at("blocks.1.up.weight"), net.blocks[0].up.weight));
  EXPECT_TRUE(throws(ErrorKind::value, {"tie", "[6, 3]", "[3]"}, [&] { net.tie(net.blocks[0].up.weight, net.scale); }));
}

TEST_P(Modules, KeepAFrozenWeightFrozenWhenItIsTied) {
  const nn::Module root = nn::root(device());
  const nn::Linear embed{root.child("embed"), 2, 2};
  embed.requires_grad_(false);
  nn::Linear head{root.child("head"), 2, 2};
  root.tie(head.weight, embed.weight);
  EXPECT_FALSE(head.weight.requires_grad());
}

TEST(ModuleErrors, NameTheValueAndLeaveTheTreeAsItWas) {
  const nn::Module root = nn::root();
  const nn::Module inner = root.child("a");
  EXPECT_TRUE(throws(ErrorKind::value, {"param", "\"a\"", "already used"}, [&] { root.param("a", ones({1})); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"child", "\"b.c\"", "dot"}, [&] { root.child("b.c"); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"buffer", "undefined"}, [&] { root.buffer("b", {}); }));
  EXPECT_TRUE(throws(ErrorKind::dtype, {"param", "int64", "buffer()"}, [&] { root.param("b", arange(3)); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"add_module", "contains"}, [&] { inner.add_module("loop", root); }));
  EXPECT_TRUE(throws(ErrorKind::dtype, {"root", "int32"}, [] { nn::root(int32); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"repeat", "-1"}, [&] { nn::repeat<Block>(root, -1, 3); }));
  EXPECT_TRUE(root.state_dict().empty());

  nn::Sequential net{nn::root()};
  EXPECT_TRUE(throws(ErrorKind::shape, {"Linear", "-3"}, [&] { net.add<nn::Linear>(-3, 2); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"Linear", "[2, 3]", "[3]"}, [&] {
    net.add<nn::Linear>(ones({2, 3}), ones({3}));
  }));
  EXPECT_TRUE(throws(ErrorKind::value, {"Dropout", "1.5"}, [&] { net.add<nn::Dropout>(1.5); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"Sequential", "empty"}, [&] { net.add(nn::Sequential::Layer()); }));
  EXPECT_EQ(names_of(net.add<nn::Linear>(1, 1).named_parameters()), (Names{"0.weight", "0.bias"}));
}

using MovingModules = OnGpu;

TEST_F(MovingModules, TakesValuesGradientsAndBuffersAlong) {
  const Net net{nn::root()};
  net.eval();
  net.calls.fill_(9);
  const Tensor x = randn({2, 3}), y = net(x);
  sum(y).backward();
  const Tensor gradient = net.scale.grad().clone();
  for (const Device device : {cuda, cuda, cpu}) {
    net.to(device);
    for (const auto& [name, value] : net.state_dict()) EXPECT_EQ(value.device(), device) << name;
    EXPECT_EQ(net.blocks[1].placement().device, device);
    EXPECT_EQ(net.scale.grad().device(), device);
    EXPECT_TRUE(matches(net.scale.grad(), gradient));
    EXPECT_TRUE(holds(net.calls, {9}));
    EXPECT_TRUE(matches(net(x.to(device)), y, {1e-5, 1e-5}));
  }
}

TEST_F(MovingModules, KeepsTiedWeightsTied) {
  const Tied model{nn::root()};
  model.to(cuda);
  model.embed.weight.detach().add_(1);
  EXPECT_TRUE(holds(model.head.weight, {2, 2, 2, 2}));
  EXPECT_EQ(model.parameters().size(), 1u);

  optim::SGD optimizer({model.embed.weight, model.head.weight}, {.lr = 0.25});
  sum(model.embed.weight + model.head.weight).backward();
  optimizer.step();
  EXPECT_TRUE(holds(model.head.weight, {1.5, 1.5, 1.5, 1.5})) << "one update, by the sum of both gradients";
}

TEST_F(MovingModules, GathersManyTensorsIntoOneCopy) {
  const nn::Module model = nn::root();
  for (int i = 0; i < 200; ++i) model.param(std::to_string(i), full({1 + i}, 1.f * i));
  const Profile profile({.print = false});
  model.to(cuda);
  int64_t copies_and_kernels = 0;
  for (const OpTime& op : profile.op_times()) copies_and_kernels += op.count;
  EXPECT_EQ(copies_and_kernels, 1);
  const std::vector<Tensor> parameters = model.parameters();
  for (int i = 0; i < 200; ++i) EXPECT_TRUE(holds(parameters[i], std::vector<double>(1 + i, i)));
}

TEST_F(MovingModules, LeavesTheModuleWholeIfMemoryRunsOut) {
  const nn::Module model = nn::root();
  const Tensor small = model.param("small", ones({4})), large = model.child("last").param("large", ones({12 << 20}));
  sum(small * 3).backward();
  gpu::empty_cache();
  const gpu::CacheStats before = gpu::memory_stats().device;
  gpu::set_memory_limit(before.reserved() + (24 << 20));
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {}, [&] { model.to(cuda); }));
  gpu::set_memory_limit(before.limit);

  EXPECT_EQ(gpu::memory_stats().device.live, before.live);
  for (const Device found : {small.device(), small.grad().device(), large.device(), model.placement().device}) {
    EXPECT_EQ(found, cpu);
  }
  model.to(cuda);
  EXPECT_EQ(large.device(), cuda);
  EXPECT_TRUE(holds(small.grad(), {3, 3, 3, 3}));
  EXPECT_TRUE(holds(large[-1], {1}));
}

}  // namespace
}  // namespace wick::test
