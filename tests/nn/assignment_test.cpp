// Assigning to a module's members, and to copies of them: what runs is what is saved and trained.

#include <thread>

#include "tests/io/files.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using Names = std::vector<std::string>;

Tensor weight_of(float value, Device device = cpu) { return full({1, 1}, value, device); }
nn::Linear scaling(float value, const nn::Module& module = nn::root()) { return {module, weight_of(value)}; }

struct Block : nn::Module {
  float value;
  nn::Linear inner = scaling(value, child("inner"));
  Tensor operator()(const Tensor& x) const { return inner(x); }
};

struct Net : nn::Module {
  Tensor gain = param("gain", weight_of(2));
  Tensor shift = buffer("shift", weight_of(0));
  nn::Linear head = scaling(3, child("head"));
  Block block{child("block"), 5};
  Tensor operator()(const Tensor& x) const { return block(head(x * gain)) + shift; }
};

/// Its members are in vectors, filled in the ways that a constructor might.
struct Listed : nn::Module {
  explicit Listed(const Module& module) : Module(module) {
    Tensor gain;
    for (const char* name : {"c", "d"}) {
      gain = param(name, weight_of(1));
      gains.push_back(gain);
    }
    for (const char* name : {"e", "f", "g"}) gains.push_back(param(name, weight_of(1)));
  }
  Tensor operator()(Tensor x) const {
    for (const Tensor& gain : gains) x = x * gain;
    for (const Block& block : blocks) x = block(x);
    return x;
  }

  std::vector<Tensor> gains{param("a", weight_of(1)), param("b", weight_of(1))};
  std::vector<Block> blocks = nn::repeat<Block>(child("blocks"), 3, 1.f);
};

Tensor saved(const nn::Module& module, const std::string& name) { return module.state_dict().at(name); }

Names names_in(const nn::Module& module) {
  Names names;
  for (const auto& [name, tensor] : module.state_dict()) names.push_back(name);
  return names;
}

WICK_SUITE_ON_EACH_DEVICE(Assignment);

TEST_P(Assignment, OfAParameterOrBufferIsSavedTrainedAndLoaded) {
  Net net{nn::root(device())};
  const Tensor old = net.head.weight;
  net.head.weight = weight_of(7, device());
  net.gain = weight_of(1, device());
  net.shift = weight_of(100, device());
  EXPECT_TRUE(holds(old, {3}));
  EXPECT_TRUE(holds(cat({saved(net, "head.weight"), saved(net, "gain"), saved(net, "shift")}), {7, 1, 100}));
  EXPECT_FALSE(net.shift.requires_grad());

  optim::SGD optimizer(net.parameters(), {.lr = 1});
  const Tensor y = net(weight_of(1, device()));
  EXPECT_TRUE(holds(y, {135}));
  y.backward();
  optimizer.step();
  EXPECT_TRUE(holds(cat({net.head.weight, old}), {2, 3}));
  net.load_state_dict(Net{nn::root()}.state_dict());
  EXPECT_TRUE(holds(net(weight_of(1, device())), {30}));
}

TEST_P(Assignment, OfALayerTakesItsName) {
  Net net{nn::root(device())};
  net.head = nn::Linear{nn::root(device()), weight_of(7), ones({1})};
  net.block = Block{nn::root(device()), 10};
  EXPECT_EQ(names_in(net), (Names{"block.inner.weight", "gain", "head.bias", "head.weight", "shift"}));
  EXPECT_TRUE(holds(cat({saved(net, "head.weight"), saved(net, "block.inner.weight")}), {7, 10}));
  EXPECT_TRUE(holds(net(weight_of(1, device())), {150}));
  net.eval();
  EXPECT_FALSE(net.block.inner.is_training());

  net.block.inner = scaling(4);
  net.head.weight = weight_of(6);
  EXPECT_TRUE(holds(cat({saved(net, "head.weight"), saved(net, "block.inner.weight")}), {6, 4}));
}

TEST_P(Assignment, AndTyingReachEveryCopyOfAModule) {
  const nn::Linear first = scaling(2, nn::root(device()));
  nn::Linear second = scaling(5, nn::root(device()));
  nn::Sequential net{nn::root(device())};
  net.add(first).add(second).add(relu);
  const auto captured = [second](const Tensor& x) { return second(x); };
  const std::vector<nn::Linear> listed(2, second);
  const Tensor one = weight_of(1, device());

  net.tie(second.weight, first.weight);
  EXPECT_TRUE(holds(cat({net(one), captured(one), listed[1](one)}), {4, 2, 2}));
  EXPECT_EQ(net.parameters().size(), 1u);
  second.weight = weight_of(3, device());
  EXPECT_TRUE(holds(cat({net(one), captured(one), listed[1](one), saved(net, "1.weight")}), {6, 3, 3, 3}));

  second = scaling(9);
  EXPECT_TRUE(holds(cat({net(one), saved(net, "1.weight")}), {6, 3})) << "the Sequential has its own copy of the layer";
}

TEST_P(Assignment, IsSeenByACapturedStep) {
  Net net{nn::root(device())};
  const Tensor one = weight_of(1, device()), old = net.gain;
  const auto step = capture([&](const Tensor& x) { return net(x); });
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(step(one), {30}));
  net.gain = weight_of(4, device());
  EXPECT_TRUE(holds(step(one), {60}));
  EXPECT_TRUE(holds(old, {2}));
}

TEST(Assignments, ToACopyOfAMemberChangeOnlyThatCopy) {
  Net net{nn::root()};
  const Net twin = net;
  const nn::Module handle = net;
  Tensor gain = net.gain;
  gain = gain * 2;
  std::vector<Tensor> list{net.gain, net.head.weight};
  list.push_back(net.shift);
  for (Tensor& tensor : list) tensor = weight_of(-1);
  for (Tensor& tensor : net.parameters()) tensor = weight_of(-1);
  nn::Linear head = net.head;
  head = scaling(-1);
  head.weight = weight_of(-2);
  Block block = net.block;
  block = Block{nn::root(), -1};
  EXPECT_TRUE(holds(cat({net(weight_of(1)), twin(weight_of(1)), gain}), {30, 30, 4}));
  EXPECT_TRUE(holds(cat(handle.parameters()), {2, 3, 5}));
}

TEST(Assignments, WorkThroughCopiedAndMovedModules) {
  std::vector<Net> nets;
  while (nets.size() < 40) nets.push_back(Net{nn::root()});  // It grows, and so moves them, several times.
  std::vector<Net> copies = nets;
  copies[0].gain = weight_of(1);
  nets[0].block.inner.weight = weight_of(7);
  EXPECT_TRUE(holds(cat({nets[0](weight_of(1)), copies[0](weight_of(1)), saved(nets[0], "gain")}), {21, 21, 1}));
  nets.clear();
  copies[1] = copies[0];
  copies.erase(copies.begin());
  copies[0].head = scaling(10);
  EXPECT_TRUE(holds(cat(copies[0].parameters()), {1, 10, 7}));
}

TEST(Assignments, OfAWholeModelLeaveItWorking) {
  Net net{nn::root()};
  const Net other{nn::root()};
  net = Net{nn::root()};
  net.gain = weight_of(7);
  EXPECT_TRUE(holds(cat(net.parameters()), {7, 3, 5}));
  net = other;
  EXPECT_TRUE(holds(cat(net.parameters()), {2, 3, 5}));
}

TEST(Assignments, WorkThroughCopiesThatAHandWrittenConstructorMakes) {
  struct Own : nn::Module {
    Own() : Module(nn::root()), gain(param("gain", weight_of(1))), head(scaling(2, child("head"))) {}
    Own(const Own& other) : Module(other), gain(other.gain), head(other.head) {}
    Tensor gain;
    nn::Linear head;
  };
  std::optional<Own> original(std::in_place);
  Own copy = *original;
  original->gain = weight_of(3);
  EXPECT_TRUE(holds(copy.gain, {3}));
  copy.gain = weight_of(4);
  original.reset();
  copy.head = scaling(5);
  EXPECT_TRUE(holds(cat(copy.parameters()), {4, 5}));
}

TEST(Assignments, ReachMembersInContainers) {
  Listed net(nn::root());
  const Listed copy = net;
  Tensor local = net.gains[0];
  local = weight_of(-1);
  for (Tensor& gain : net.gains) gain = weight_of(2);
  net.blocks[2].inner.weight = weight_of(3);
  EXPECT_TRUE(holds(cat(net.parameters()), {2, 2, 2, 2, 2, 2, 2, 1, 1, 3}));
  EXPECT_TRUE(holds(copy(weight_of(1)), {384}));

  nn::LSTM lstm{nn::root(), 1, 1, {.bias = false}};
  nn::Sequential chain{nn::root()};
  chain.add(lstm);
  lstm.weights[0].weight_ih = zeros({4, 1});
  EXPECT_TRUE(holds(saved(chain, "0.weight_ih_l0"), {0, 0, 0, 0}));
  EXPECT_TRUE(holds(chain(weight_of(1)), {0}));
}

TEST(Assignments, FollowSwapsAndMoves) {
  Net net{nn::root()}, donor{nn::root()};
  std::swap(net.gain, net.head.weight);
  EXPECT_TRUE(holds(cat(net.parameters()), {3, 2, 5}));
  std::swap(net.head, net.block.inner);
  EXPECT_TRUE(holds(cat(net.parameters()), {3, 5, 2}));
  const Tensor old = std::exchange(net.gain, weight_of(7));
  net.shift = std::move(donor.head.weight);
  EXPECT_TRUE(holds(cat({old, saved(net, "gain"), saved(net, "shift")}), {3, 7, 3}));

  Listed listed(nn::root());
  listed.blocks[1] = Block{nn::root(), 2};
  std::swap(listed.blocks[1], listed.blocks[2]);
  EXPECT_TRUE(holds(saved(listed, "blocks.2.inner.weight"), {2}));
  listed.blocks.erase(listed.blocks.begin());
  EXPECT_FALSE(listed.state_dict().contains("blocks.0.inner.weight"));
  EXPECT_EQ(listed.parameters().size(), 9u);
}

TEST(Assignments, AddAndRemoveWhatALayerMayLack) {
  nn::Linear layer = scaling(2);
  optim::SGD optimizer(layer.parameters());
  layer.bias = ones({1});
  EXPECT_TRUE(throws(ErrorKind::value, {"\"bias\"", "add_param_group"}, [&] { optimizer.step(); }));
  optimizer.add_param_group({{layer.bias}});
  EXPECT_NO_THROW(optimizer.step());
  EXPECT_EQ(names_in(layer), (Names{"bias", "weight"}));
  EXPECT_TRUE(layer.bias.requires_grad());
  layer.bias = Tensor();
  EXPECT_EQ(names_in(layer), Names{"weight"});

  layer.requires_grad_(false);
  layer.weight = weight_of(3);
  EXPECT_FALSE(layer.weight.requires_grad());
}

TEST(Assignments, ReplaceLayersWithNoTensorsAndThoseThatWereAdded) {
  struct Stack : nn::Module {
    std::vector<Block> blocks = nn::repeat<Block>(child("blocks"), 1, 2.f);
  };
  struct Model : nn::Module {
    nn::Dropout drop{child("drop"), 0.5};
    nn::Sequential chain{child("chain")};
    Stack stack{child("stack")};
    nn::Linear added = scaling(1);
  } net{nn::root()};
  net.add_module("added", net.added);
  net.chain.add(scaling(1));
  net.drop = nn::Dropout{nn::root(), 0.25};
  net.chain = nn::Sequential{nn::root()}.add(scaling(3));
  net.stack = Stack{nn::root()};
  net.stack.blocks[0].inner.weight = weight_of(4);
  net.added = scaling(5);
  net.eval();
  EXPECT_FALSE(net.drop.is_training());
  EXPECT_TRUE(holds(cat(net.parameters()), {3, 4, 5}));
}

TEST(Assignments, OfANewChildRetireTheOldOneUnlessItIsInUse) {
  Net net{nn::root()};
  net.head = scaling(7, net.child("new_head"));
  EXPECT_EQ(names_in(net), (Names{"block.inner.weight", "gain", "new_head.weight", "shift"}));

  const nn::Module root = nn::root();
  std::vector<nn::Linear> layers;
  nn::Linear layer = scaling(1, root.child("a"));
  layers.push_back(layer);
  layer = scaling(2, root.child("b"));
  EXPECT_TRUE(holds(cat(root.parameters()), {1, 2}));
}

TEST(Assignments, ToAPlainHandleLeaveTheTreeAlone) {
  const nn::Module root = nn::root(), last = root.child("last");
  nn::Module scope = root.child("first");
  scope.param("w", weight_of(1));
  scope = scope.child("deeper");
  scope.param("w", weight_of(2));
  scope = last;
  scope.param("w", weight_of(3));
  scope = root;
  EXPECT_EQ(names_in(scope), (Names{"first.deeper.w", "first.w", "last.w"}));
}

TEST(Assignments, ThatTheTreeCannotFollowThrowBeforeAnythingIsSaved) {
  Net net{nn::root()};
  net.gain = net.gain * 2;
  EXPECT_TRUE(throws(ErrorKind::autograd, {"state_dict", "\"gain\"", "detach()"}, [&] { saved(net, "gain"); }));
  net.gain = arange(1);
  EXPECT_TRUE(throws(ErrorKind::dtype, {"\"gain\"", "int64"}, [&] { saved(net, "gain"); }));
  net.gain = weight_of(2);
  {
    Net copy = net;
    net.head = scaling(7);
    EXPECT_TRUE(throws(ErrorKind::value, {"\"head\"", "copy of the old one"}, [&] { saved(net, "gain"); }));
    copy.head = net.head;
    EXPECT_TRUE(holds(saved(copy, "head.weight"), {7}));
    std::swap(copy.head, copy.block.inner);
    EXPECT_TRUE(throws(ErrorKind::value, {"\"head\"", "copy of the old one"}, [&] { saved(net, "gain"); }));
  }
}

TEST(Assignments, StopAnOptimizerThatHasTheOldTensor) {
  const std::function<void(Net&)> changes[] = {
      [](Net& net) { net.head.weight = weight_of(7); }, [](Net& net) { net.head = scaling(7); },
      [](Net& net) { net.head = scaling(7, net.child("other")); }, [](Net& net) { net = Net{nn::root()}; }};
  for (const auto& change : changes) {
    Net net{nn::root()};
    optim::SGD optimizer(net.head.parameters(), {.lr = 1});
    const Tensor old = net.head.weight;
    net(weight_of(1)).backward();
    change(net);
    EXPECT_TRUE(throws(ErrorKind::value, {"\"head.weight\"", "replaced"}, [&] { optimizer.step(); }));
    EXPECT_TRUE(
        throws(ErrorKind::value, {"\"head.weight\""}, [&] { optimizer.load_state_dict(optimizer.state_dict()); }));
    EXPECT_TRUE(holds(old, {3}));
  }
}

TEST(Assignments, LeaveAnOptimizerWorkingThatHasTheNewTensor) {
  Net net{nn::root()};
  optim::SGD optimizer(net.parameters(), {.lr = 0.125});
  const Tensor gain = net.gain, old = net.head.weight;
  net.gain = weight_of(9);
  net.gain = gain;
  net.shift = weight_of(1);
  old.set_grad(weight_of(1));
  net.tie(net.head.weight, net.gain);
  net(weight_of(1)).backward();
  optimizer.step();
  EXPECT_TRUE(holds(cat({net.gain, net.head.weight, old}), {-0.5, -0.5, 3}));
}

TEST(Assignments, LetThreadsCopyAndRunOneModule) {
  const Listed net(nn::root());
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < 50; ++round) {
        const std::vector<Listed> copies(1, net);
        Tensor gain = copies[0].gains[0];
        gain = gain * 2;
        EXPECT_TRUE(holds(copies[0](gain), {2}));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

WICK_SUITE_ON_EACH_DEVICE(KeptStates);

TEST_P(KeptStates, AreRestoredIfClonedAndRefusedIfOvertaken) {
  const Net net{nn::root(device())}, other{nn::root(device())};
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  const auto aliases = net.state_dict(), best = clone_state(aliases);
  const std::map<std::string, Tensor> by_hand{{"gain", net.gain.detach()}};
  net.load_state_dict(aliases);
  net.load_state_dict(aliases);
  net(weight_of(1, device())).backward();
  optimizer.step();
  for (const Net* target : {&net, &other}) {
    EXPECT_TRUE(
        throws(ErrorKind::value, {"\"gain\"", "2 more", "clone_state"}, [&] { target->load_state_dict(aliases); }));
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"clone_state"}, [&] { net.load_state_dict(by_hand, {.strict = false}); }));
  net.load_state_dict(best);
  EXPECT_TRUE(holds(cat(net.parameters()), {2, 3, 5}));
}

TEST_P(KeptStates, AreSavedIfClonedAndRefusedIfOvertaken) {
  const Folder folder;
  const std::string path = folder.path("best.safetensors");
  const Net net{nn::root(device())};
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  const auto aliases = net.state_dict(), best = clone_state(aliases);
  net(weight_of(1, device())).backward();
  optimizer.step();
  save_tensors(path, best);
  EXPECT_TRUE(throws(ErrorKind::value, {"save_tensors", "clone_state"}, [&] { save_tensors(path, aliases); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"clone_state"}, [&] { save_tensor(path, aliases.at("gain")); }));
  EXPECT_TRUE(holds(load_tensors(path).at("gain"), {2}));

  const auto edited = net.state_dict();
  edited.at("gain").fill_(7);
  save_tensors(path, edited);
  EXPECT_TRUE(holds(load_tensors(path).at("gain"), {7}));
}

TEST_P(KeptStates, MayBeEditedInPlaceBeforeTheyAreLoaded) {
  const Net net{nn::root(device())}, other{nn::root(device())};
  const auto state = net.state_dict();
  state.at("gain").mul_(2);
  state.at("head.weight")[0] = 7;
  net.load_state_dict(state);
  other.load_state_dict(state);
  EXPECT_TRUE(holds(cat(other.parameters()), {4, 7, 5}));
}

TEST_P(KeptStates, LoadWhateverTheirEntriesAlias) {
  const Net net{nn::root(device())};
  auto state = net.state_dict();
  std::swap(state.at("gain"), state.at("head.weight"));
  state.at("shift") = net.gain.t();
  state.at("block.inner.weight") = net.shift;
  net.load_state_dict(state);
  EXPECT_TRUE(holds(cat({net.gain, net.head.weight, net.shift, net.block.inner.weight}), {3, 2, 2, 0}));

  const nn::Linear square{nn::root(device()), tensor({1.f, 2.f, 3.f, 4.f}).view({2, 2})};
  square.load_state_dict({{"weight", square.weight.t()}});
  EXPECT_TRUE(holds(square.weight, {1, 3, 2, 4}));
}

}  // namespace
}  // namespace wick::test
