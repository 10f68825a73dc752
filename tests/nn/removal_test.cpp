// Taking a member out of an `optional` or a container, with or without a copy that lives on, and the constructors that
// look much the same: the first is refused, and the second keep working.

#include <optional>

#include "tests/support/expect.h"

namespace wick::test {
namespace {

Tensor unit_weight(float value = 1) { return full({1, 1}, value); }

testing::AssertionResult refuses_to_list(const nn::Module& net, const std::string& name) {
  return throws(ErrorKind::value, {"state_dict", "\"" + name + "\"", "destroyed"}, [&] { (void)net.state_dict(); });
}

struct Optionals : nn::Module {
  Tensor gain = param("gain", unit_weight());
  std::optional<Tensor> extra = param("extra", unit_weight(2));
  std::vector<Tensor> list{param("only", unit_weight(3))};
  std::optional<nn::Linear> built{std::in_place, child("built"), unit_weight()};
  std::optional<nn::Linear> moved = nn::Linear{child("moved"), unit_weight()};
  std::optional<nn::GRU> recurrent{std::in_place, child("recurrent"), 1, 1};

  void remake_extra() { extra.emplace(unit_weight(7)); }
  void remake_list() {
    list.clear();
    list.push_back(unit_weight(7));
  }
};

TEST(RemadeTensors, AreRefusedWhileACopyLivesOnTheStack) {
  Optionals copied{nn::root()}, moved{nn::root()}, assigned{nn::root()}, listed{nn::root()};
  const Tensor copy = *copied.extra, taken = std::move(*moved.extra), element = listed.list[0];
  Tensor variable;
  variable = *assigned.extra;
  for (Optionals* net : {&copied, &moved, &assigned}) {
    net->remake_extra();
    EXPECT_TRUE(refuses_to_list(*net, "extra"));
  }
  listed.remake_list();
  EXPECT_TRUE(refuses_to_list(listed, "only"));
  EXPECT_TRUE(holds(cat({copy, taken, variable, element}), {2, 2, 2, 3}));
}

TEST(RemadeTensors, AreRefusedWhileACopyLivesOnTheHeapOnceTheModuleWasListed) {
  Optionals first{nn::root()}, second{nn::root()};
  (void)first.parameters();
  const std::vector<Tensor> kept{*first.extra};
  optim::SGD optimizer({second.gain, second.list[0]});
  first.remake_extra();
  second.remake_list();
  EXPECT_TRUE(refuses_to_list(first, "extra"));
  EXPECT_TRUE(refuses_to_list(second, "only"));
  EXPECT_TRUE(throws(ErrorKind::value, {"step", "\"only\""}, [&] { optimizer.step(); }));
}

TEST(RemadeTensors, AreRefusedWhileACopyLivesOnTheHeapBeforeAnyListing) {
  Optionals first{nn::root()}, second{nn::root()}, third{nn::root()}, fourth{nn::root()};
  const auto on_heap = std::make_unique<Optionals>(Optionals{nn::root()});
  std::vector<Tensor> kept{*first.extra, second.list[0], *third.extra, *third.extra, *on_heap->extra};
  kept.push_back(std::move(*fourth.extra));
  second.remake_list();
  EXPECT_TRUE(refuses_to_list(second, "only"));
  for (Optionals* net : {&first, &third, &fourth, on_heap.get()}) {
    net->remake_extra();
    EXPECT_TRUE(refuses_to_list(*net, "extra"));
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"\"extra\""}, [&] { first.to(float64); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"\"extra\""}, [&] { first.load_state_dict({}, {.strict = false}); }));
}

TEST(RemadeTensors, AreRefusedIfTheyAreBuffersOrWereCopiedIntoTheirOptional) {
  struct Net : nn::Module {
    Net() : Module(nn::root()) {
      const Tensor made = buffer("mask", unit_weight());
      mask = made;
    }
    std::optional<Tensor> mask;
  } bare, held, handed_on;
  std::vector<Tensor> kept{*held.mask};
  {
    const Tensor on_stack = *handed_on.mask;
    for (Net* net : {&bare, &held, &handed_on}) net->mask.emplace(unit_weight(7));
    kept.push_back(on_stack);
  }
  for (const Net* net : {&bare, &held, &handed_on}) EXPECT_TRUE(refuses_to_list(*net, "mask"));
}

TEST(RemadeMembers, AreRefusedWhileACopyOfTheWholeModuleLives) {
  const std::pair<std::string, std::function<void(Optionals&)>> changes[] = {
      {"extra", &Optionals::remake_extra},
      {"only", &Optionals::remake_list},
      {"built", [](Optionals& net) { net.built.emplace(nn::root(), unit_weight()); }}};
  for (const auto& [name, change] : changes) {
    Optionals net{nn::root()};
    optim::SGD optimizer(net.parameters());
    {
      Optionals twin = net;
      (void)Optionals(net);  // A copy that comes and goes is no loss, and hides none.
      optimizer.step();
      change(twin);
      (void)Optionals(net);
      EXPECT_TRUE(throws(ErrorKind::value, {"step", name, "one copy"}, [&] { optimizer.step(); }));
      EXPECT_TRUE(refuses_to_list(twin, name));
    }
    EXPECT_NO_THROW(optimizer.step());
  }
}

TEST(MovedTensors, StopTheNextStepIfAnotherRunsInTheirPlace) {
  Optionals net{nn::root()};
  optim::SGD optimizer(net.parameters());
  std::vector<Tensor> kept;
  kept.push_back(std::move(net.list[0]));
  net.remake_list();
  (net.gain * net.list[0]).backward();
  EXPECT_TRUE(throws(ErrorKind::value, {"step", "\"only\"", "no gradient"}, [&] { optimizer.step(); }));
}

TEST(RemadeTensors, AreAcceptedOnceTheyAreRegistered) {
  Optionals net{nn::root()};
  const Tensor old = *net.extra;
  net.extra.reset();
  net.extra = net.param("extra", unit_weight(7));
  EXPECT_TRUE(holds(cat({net.state_dict().at("extra"), old}), {7, 2}));
}

TEST(ResetLayers, AreRefusedHoweverTheyWereConstructed) {
  Optionals built{nn::root()}, moved{nn::root()}, copied{nn::root()}, added{nn::root()};
  built.built.reset();
  EXPECT_TRUE(refuses_to_list(built, "built"));
  built.child("built");
  EXPECT_FALSE(built.state_dict().contains("built.weight"));

  moved.moved.reset();
  EXPECT_TRUE(refuses_to_list(moved, "moved"));

  copied.built.reset();
  {
    const nn::Linear local{copied.child("built"), unit_weight()};
    copied.built = local;
  }
  copied.built.reset();
  EXPECT_TRUE(refuses_to_list(copied, "built"));

  added.built.emplace(nn::root(), unit_weight(7));
  added.add_module("built", *added.built);
  EXPECT_TRUE(holds(added.state_dict().at("built.weight"), {7}));
  added.built.reset();
  EXPECT_TRUE(refuses_to_list(added, "built"));
}

TEST(ResetLayers, AreRefusedWhileACopyLives) {
  Optionals first{nn::root()}, second{nn::root()}, third{nn::root()}, fourth{nn::root()};
  (void)second.parameters();
  const nn::Linear on_stack = *first.built;
  const nn::GRU recurrent = *fourth.recurrent;
  const std::vector<nn::Linear> on_heap{*second.built, *third.built};
  first.built.reset();
  second.built.reset();
  third.built.emplace(nn::root(), unit_weight());
  fourth.recurrent.reset();
  for (const Optionals* net : {&first, &second, &third}) EXPECT_TRUE(refuses_to_list(*net, "built"));
  EXPECT_TRUE(refuses_to_list(fourth, "recurrent"));
  first.child("built");
  EXPECT_FALSE(first.state_dict().contains("built.weight"));
}

TEST(ResetLayers, AreRefusedWhileACopyLivesOnTheHeapBeforeAnyListing) {
  Optionals net{nn::root()};
  const std::vector<nn::Linear> kept{*net.built};
  net.built.reset();
  EXPECT_TRUE(refuses_to_list(net, "built"));
}

TEST(ResetLayers, AreRefusedIfTheyWereAddedAndNeverListed) {
  struct Net : nn::Module {
    Net() : Module(nn::root()) { add_module("added", *added); }
    std::optional<nn::Linear> added{std::in_place, nn::root(), unit_weight()};
  } net;
  net.added.reset();
  EXPECT_TRUE(refuses_to_list(net, "added"));
}

struct Layers : nn::Module {
  std::vector<nn::Linear> layers = nn::repeat<nn::Linear>(child("layers"), 3, 1, 1, nn::Linear::Options{.bias = false});
};

TEST(PoppedLayers, AreRefusedUntilTheirCopyIsGone) {
  for (const bool is_listed : {false, true}) {
    for (const bool is_on_heap : {false, true}) {
      for (const int position : {0, 2}) {
        SCOPED_TRACE(testing::Message() << is_listed << " " << is_on_heap << " " << position);
        Layers net{nn::root()};
        if (is_listed) (void)net.parameters();
        {
          std::optional<nn::Linear> on_stack;
          std::vector<nn::Linear> on_heap;
          if (is_on_heap) on_heap.push_back(net.layers[position]);
          if (!is_on_heap) on_stack = net.layers[position];
          net.layers.erase(net.layers.begin() + position);
          EXPECT_TRUE(refuses_to_list(net, "layers." + std::to_string(position)));
        }
        EXPECT_EQ(net.state_dict().size(), 2u);
      }
    }
  }
}

TEST(ClearedLayers, AreRefusedWhileACopyOfTheirContainerLives) {
  Layers net{nn::root()};
  const std::vector<nn::Linear> kept = net.layers;
  net.layers.clear();
  EXPECT_TRUE(refuses_to_list(net, "layers.0"));
}

TEST(PoppedLayers, MayBePutBack) {
  Layers net{nn::root()};
  (void)net.parameters();
  nn::Linear last = std::move(net.layers.back());
  net.layers.pop_back();
  EXPECT_TRUE(refuses_to_list(net, "layers.2"));
  net.layers.push_back(std::move(last));
  net.layers[2].weight = unit_weight(7);
  EXPECT_TRUE(holds(net.state_dict().at("layers.2.weight"), {7}));
}

/// It returns its parameter, so the result is moved and not built in place.
template <class Value>
Value passed_through(Value value) {
  return value;
}

struct FromLocals : nn::Module {
  FromLocals(const Module& module, int count) : Module(module) {
    const Module list = child("list");
    for (std::vector<nn::Linear>* half : {&encoder, &decoder}) {
      std::vector<nn::Linear> local;
      const std::string prefix = half == &encoder ? "encoder" : "decoder";
      // NOLINTNEXTLINE(performance-inefficient-vector-operation): the layers are meant to move as it grows
      for (int i = 0; i < count; ++i) local.emplace_back(child(prefix + std::to_string(i)), unit_weight());
      *half = std::move(local);
    }
    std::vector<nn::Linear> local_layers;
    std::vector<Tensor> local_experts;
    for (int i = 0; i < count; ++i) {
      local_layers.emplace_back(list.child(std::to_string(i)), unit_weight());
      local_experts.push_back(param("expert" + std::to_string(i), unit_weight()));
    }
    layers = local_layers;
    experts = local_experts;
    const Tensor made = passed_through(param("gain", unit_weight()));
    gain = made;
    const nn::Linear layer = passed_through(nn::Linear{child("head"), unit_weight()});
    head = layer;
    requires_grad_();  // This lists the module while the local variables are still its members.
  }

  std::vector<nn::Linear> encoder, decoder, layers;
  std::vector<Tensor> experts;
  Tensor gain;
  std::optional<nn::Linear> head;
};

void expect_trained_with_one_expert(FromLocals& net, size_t count) {
  net.gain = unit_weight(2);
  net.head = nn::Linear{nn::root(), unit_weight(3)};
  ASSERT_EQ(net.parameters().size(), 4 * count + 2);
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  (net.gain * net.experts[0]).backward();
  optimizer.step();
  optimizer.zero_grad();
  (*net.head)(unit_weight()).backward();
  optimizer.step();
  const auto state = net.state_dict();
  EXPECT_TRUE(holds(cat({state.at("gain"), state.at("expert0"), state.at("head.weight")}), {1, -1, 2}));
}

TEST(Constructors, MayCopyTheirLocalVariablesIntoFields) {
  for (const int count : {1, 2, 5}) {
    FromLocals on_stack(nn::root(), count);
    expect_trained_with_one_expert(on_stack, count);
    const auto on_heap = std::make_unique<FromLocals>(nn::root(), count);
    expect_trained_with_one_expert(*on_heap, count);
  }
}

TEST(Constructors, MustMoveALocalVectorIfNothingShowsThatTheyAreRunning) {
  struct Net : nn::Module {
    explicit Net(bool moves) : Module(nn::root()) {
      std::vector<Tensor> local{param("gain", unit_weight())};
      if (moves)
        gains = std::move(local);
      else
        gains = local;
    }
    std::vector<Tensor> gains;
  };
  EXPECT_TRUE(throws(ErrorKind::value, {"\"gain\"", "std::move"}, [] { (void)Net(false).parameters(); }));
  EXPECT_EQ(Net(true).parameters().size(), 1u);
}

TEST(Constructors, MayFillVectorsWithLayersThatAMoveHasToCopy) {
  struct Inner : nn::Module {
    const std::vector<Tensor> gains{param("gain", unit_weight())};
    const std::vector<nn::Linear> layers{nn::Linear{child("layer"), unit_weight()}};
  };
  struct Net : nn::Module {
    Net() : Module(nn::root()) {
      for (int i = 0; i < 5; ++i) {
        Inner local{child("inner" + std::to_string(i))};
        list.push_back(std::move(local));
      }
    }
    std::vector<Inner> list;
  };
  EXPECT_EQ(Net().parameters().size(), 10u);
}

TEST(Constructors, MayRegisterALayerThatIsOnlySaved) {
  struct Net : nn::Module {
    Net() : Module(nn::root()) { (void)nn::Linear{child("unused"), unit_weight(3)}; }
    Tensor gain = param("gain", unit_weight(2));
  } net;
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  (net.gain * 1).backward();
  optimizer.step();
  EXPECT_TRUE(holds(cat(net.parameters()), {1, 3}));
}

TEST(LocalLayers, StayInAPlainRootThatOutlivesThem) {
  const nn::Module root = nn::root();
  {
    const nn::Linear layer{root.child("layer"), unit_weight(3)};
    optim::SGD optimizer(root.parameters(), {.lr = 1});
    layer(unit_weight()).backward();
    optimizer.step();
  }
  EXPECT_TRUE(holds(root.state_dict().at("layer.weight"), {2}));
}

}  // namespace
}  // namespace wick::test
