// Changing a container of parameters or layers: what runs is what is saved and trained, or listing the tree throws.

#include <algorithm>
#include <deque>
#include <random>
#include <thread>

#include "tests/support/expect.h"

namespace wick::test {
namespace {

using Values = std::map<std::string, float>;

Tensor weight_of(float value) { return full({1, 1}, value); }

struct Block : nn::Module {
  float value;
  nn::Linear inner{child("inner"), weight_of(value)};
};

// The two kinds of element, so that each test runs on both.

struct OfTensors {
  using Element = Tensor;
  static Tensor make(const nn::Module& owner, const std::string& name, float value) {
    return owner.param(name, weight_of(value));
  }
  static Tensor loose(float value) { return weight_of(value); }
  static const Tensor& weight(const Tensor& element) { return element; }
  /// What an element needs before it is removed from its container.
  static void retire(Tensor& element) { element = Tensor(); }
};

struct OfModules {
  using Element = Block;
  static Block make(const nn::Module& owner, const std::string& name, float value) {
    return {owner.child(name), value};
  }
  static Block loose(float value) { return {nn::root(), value}; }
  static const Tensor& weight(const Block& element) { return element.inner.weight; }
  static void retire(Block& /*element*/) {}
};

/// The saved values, by the first part of their names.
Values saved(const nn::Module& module) {
  Values values;
  for (const auto& [name, tensor] : module.state_dict())
    values[name.substr(0, name.find('.'))] = tensor.template item<float>();
  return values;
}

template <class Kind>
struct Containers : testing::Test {
  using Element = typename Kind::Element;

  struct Net : nn::Module {
    explicit Net(size_t capacity = 8) : Module(nn::root()) {
      list.reserve(capacity);
      for (const char* name : {"a", "b", "c"}) list.push_back(make(name, static_cast<float>(list.size() + 1)));
    }
    Element make(const std::string& name, float value) const { return Kind::make(*this, name, value); }

    std::vector<Element> list;
  };

  static float value_of(const Element& element) { return Kind::weight(element).template item<float>(); }

  /// Assigns 10, 11 and so on to the elements, which shows the name that each of them has.
  template <class List>
  static void number(List& list) {
    float value = 10;
    for (Element& element : list) element = Kind::loose(value++);
  }

  static void expect_refused(const nn::Module& net, const std::string& name) {
    EXPECT_TRUE(throws(ErrorKind::value, {"state_dict", "\"" + name + "\""}, [&] { saved(net); }));
    EXPECT_TRUE(throws(ErrorKind::value, {"parameters", "\"" + name + "\""}, [&] { (void)net.parameters(); }));
  }
};

using Kinds = testing::Types<OfTensors, OfModules>;
TYPED_TEST_SUITE(Containers, Kinds);

TYPED_TEST(Containers, KeepEachNameWithItsElementWhenOneIsInserted) {
  using Net = typename TestFixture::Net;
  const std::function<void(Net&)> insertions[] = {
      [](Net& net) { net.list.insert(net.list.begin() + 1, net.make("new", 4)); },
      [](Net& net) { net.list.emplace(net.list.begin() + 1, net.make("new", 4)); },
      [](Net& net) { net.list.insert(net.list.begin() + 1, {net.make("new", 4)}); },
      [](Net& net) {
        const auto element = net.make("new", 4);
        net.list.insert(net.list.begin() + 1, element);
      }};
  for (const auto& insert : insertions) {
    for (const size_t capacity : {3, 8}) {
      SCOPED_TRACE("insertion " + std::to_string(&insert - insertions) + ", capacity " + std::to_string(capacity));
      Net net(capacity);
      insert(net);
      EXPECT_EQ(saved(net), (Values{{"a", 1}, {"new", 4}, {"b", 2}, {"c", 3}}));
      this->number(net.list);
      EXPECT_EQ(saved(net), (Values{{"a", 10}, {"new", 11}, {"b", 12}, {"c", 13}}));
    }
  }
}

TYPED_TEST(Containers, MayBeFilledFromTheFrontOrTheMiddle) {
  typename TestFixture::Net net;
  std::deque<typename TestFixture::Element> queue;
  Values expected = saved(net);
  for (int i = 0; i < 20; ++i) {
    const std::string listed = "listed" + std::to_string(i), queued = "queued" + std::to_string(i);
    net.list.insert(net.list.begin(), net.make(listed, expected[listed] = static_cast<float>(100 + i)));
    queue.insert(queue.begin() + i / 2, net.make(queued, expected[queued] = static_cast<float>(200 + i)));
  }
  EXPECT_EQ(saved(net), expected);
}

TYPED_TEST(Containers, KeepTheNamesOfWhatIsLeftWhenOneIsRemoved) {
  using Net = typename TestFixture::Net;
  const auto expect_names = [&](Net& net, const char* first, const char* second) {
    EXPECT_EQ(saved(net).at(first), this->value_of(net.list[0]));
    EXPECT_EQ(saved(net).at(second), this->value_of(net.list[1]));
    this->number(net.list);
    EXPECT_EQ(saved(net), (Values{{first, 10}, {second, 11}}));
    EXPECT_EQ(net.parameters().size(), 2u);
  };
  Net erased, filtered, popped;
  TypeParam::retire(erased.list[0]);
  erased.list.erase(erased.list.begin());
  expect_names(erased, "b", "c");
  TypeParam::retire(filtered.list[1]);
  std::erase_if(filtered.list, [&](const auto& element) { return &element == &filtered.list[1]; });
  expect_names(filtered, "a", "c");
  TypeParam::retire(popped.list.back());
  popped.list.pop_back();
  expect_names(popped, "a", "b");
}

TYPED_TEST(Containers, KeepTheirMembersWhenTheyGrowWhileACopyIsHeld) {
  typename TestFixture::Net net(3);
  {
    const auto held = net.list[0];
    net.list.reserve(100);
    EXPECT_EQ(this->value_of(held), 1);
  }
  this->number(net.list);
  EXPECT_EQ(saved(net), (Values{{"a", 10}, {"b", 11}, {"c", 12}}));
}

TYPED_TEST(Containers, SaveTheirPresentOrderWhenTheyAreReordered) {
  typename TestFixture::Net net;
  auto& list = net.list;
  const auto expect_order_saved = [&] {
    EXPECT_EQ(saved(net),
              (Values{{"a", this->value_of(list[0])}, {"b", this->value_of(list[1])}, {"c", this->value_of(list[2])}}));
  };
  std::reverse(list.begin(), list.end());
  expect_order_saved();
  std::rotate(list.begin(), list.begin() + 1, list.end());
  expect_order_saved();
  for (unsigned seed = 1; seed < 12; ++seed) {
    std::shuffle(list.begin(), list.end(), std::mt19937(seed));
    expect_order_saved();
    std::sort(list.begin(), list.end(),
              [&](const auto& a, const auto& b) { return this->value_of(a) < this->value_of(b); });
    expect_order_saved();
  }
  std::stable_sort(list.begin(), list.end(),
                   [&](const auto& a, const auto& b) { return this->value_of(a) > this->value_of(b); });
  EXPECT_EQ(sum(cat(net.parameters())).template item<float>(), 6);
  this->number(list);
  EXPECT_EQ(sum(cat(net.parameters())).template item<float>(), 33);
}

TYPED_TEST(Containers, SaveWhatTheyHoldAfterAnySeriesOfChanges) {
  for (unsigned seed = 1; seed <= 200 && !this->HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 dice(seed);
    typename TestFixture::Net net(3);
    auto& list = net.list;
    const auto any = [&] { return list.begin() + static_cast<ptrdiff_t>(dice() % list.size()); };
    for (int change = 4; change < 24; ++change) {
      const auto value = static_cast<float>(change);
      const auto choice = dice() % 8;
      if (choice <= 1) list.insert(any(), net.make(std::to_string(change), value));
      if ((choice == 2 || choice == 3) && list.size() > 1) {
        const auto removed = choice == 2 ? any() : list.end() - 1;
        TypeParam::retire(*removed);
        list.erase(removed);
      }
      if (choice == 4) std::rotate(list.begin(), any(), list.end());
      if (choice == 5) *any() = TypeParam::loose(value);
      if (choice == 6) list.shrink_to_fit();
      if (choice == 7) net = typename TestFixture::Net(net);
      const std::vector<Tensor> parameters = net.parameters();
      EXPECT_EQ(parameters.size(), list.size()) << "after change " << change << " of kind " << choice;
      for (const auto& element : list) {
        const auto is_it = [&](const Tensor& parameter) { return parameter.is_same(TypeParam::weight(element)); };
        EXPECT_TRUE(std::ranges::any_of(parameters, is_it)) << "after change " << change << " of kind " << choice;
      }
    }
  }
}

TYPED_TEST(Containers, MayBeAssignedElementsOfTheirModule) {
  typename TestFixture::Net net;
  for (auto& element : net.list) TypeParam::retire(element);
  net.list = std::vector{net.make("d", 4), net.make("e", 5)};
  this->number(net.list);
  EXPECT_EQ(saved(net), (Values{{"d", 10}, {"e", 11}}));
}

TYPED_TEST(Containers, AreRefusedIfAnElementOfNoModuleFollowsOneThatWasPopped) {
  typename TestFixture::Net net;
  optim::SGD optimizer(net.parameters());
  net.list.pop_back();
  net.list.push_back(TypeParam::loose(4));
  this->expect_refused(net, "c");
  { const Checkpoint checkpoint{.model = net}; }
  (void)decltype(net)(net);  // A copy that comes and goes.
  this->expect_refused(net, "c");
  EXPECT_TRUE(throws(ErrorKind::value, {"step", "\"c"}, [&] { optimizer.step(); }));
}

TYPED_TEST(Containers, AreRefusedIfThePoppedTensorIsHeldWhileAnotherFollowsIt) {
  typename TestFixture::Net first, second;
  const Tensor on_stack = TypeParam::weight(first.list.back());
  const auto on_heap = std::make_unique<Tensor>(TypeParam::weight(second.list.back()));
  for (auto* net : {&first, &second}) {
    net->list.pop_back();
    net->list.push_back(TypeParam::loose(4));
    this->expect_refused(*net, "c");
  }
  EXPECT_TRUE(holds(cat({on_stack, *on_heap}), {3, 3}));
}

TYPED_TEST(Containers, MayHaveAPoppedElementFollowedByAMemberOfAnyName) {
  for (const char* name : {"c", "new"}) {
    typename TestFixture::Net net;
    net.list.pop_back();
    net.list.push_back(net.make(name, 4));
    EXPECT_EQ(saved(net), (Values{{"a", 1}, {"b", 2}, {name, 4}}));
  }
}

TYPED_TEST(Containers, AreRefusedIfEmptiedUntilTheirNamesAreUsedAgain) {
  typename TestFixture::Net net;
  net.list.clear();
  this->expect_refused(net, "a");
  for (const char* name : {"a", "b", "c"}) net.list.push_back(net.make(name, 7));
  EXPECT_EQ(saved(net), (Values{{"a", 7}, {"b", 7}, {"c", 7}}));
}

TYPED_TEST(Containers, AreRefusedIfAnOptionalBesideThemIsRefilled) {
  struct Net : TestFixture::Net {
    std::optional<typename TestFixture::Element> extra = this->make("extra", 4);
  } net;
  net.extra.reset();
  net.extra.emplace(TypeParam::loose(5));
  this->expect_refused(net, "extra");
}

TYPED_TEST(Containers, AreRefusedIfEmptiedUnderAPlainRoot) {
  const nn::Module root = nn::root();
  std::vector<typename TestFixture::Element> list;
  for (const char* name : {"a", "b"}) list.push_back(TypeParam::make(root, name, 1));
  list.clear();
  this->expect_refused(root, "a");
  for (const char* name : {"a", "b"}) list.push_back(TypeParam::make(root, name, 2));
  EXPECT_EQ(saved(root), (Values{{"a", 2}, {"b", 2}}));
}

TYPED_TEST(Containers, DoNotTakeAlongTheMembersWhoseHandlesWereDropped) {
  const auto owner = std::make_unique<typename TestFixture::Net>();
  auto& net = *owner;
  net.make("temporary", 4);
  { const auto local = net.make("local", 5); }
  TypeParam::retire(net.list.back());
  net.list.pop_back();
  EXPECT_EQ(saved(net), (Values{{"a", 1}, {"b", 2}, {"temporary", 4}, {"local", 5}}));
}

TYPED_TEST(Containers, AreRefusedIfRefilledWithElementsOfNoModule) {
  typename TestFixture::Net assigned, cleared;
  assigned.list = std::vector{TypeParam::loose(4), TypeParam::loose(5)};
  this->expect_refused(assigned, "a");
  cleared.list.clear();
  cleared.list.push_back(TypeParam::loose(4));
  this->expect_refused(cleared, "a");
}

TYPED_TEST(Containers, AreRefusedIfAnElementIsMovedAwayAndItsPlaceAssigned) {
  typename TestFixture::Net net;
  std::vector<typename TestFixture::Element> kept;
  kept.push_back(std::move(net.list[1]));
  net.list[1] = TypeParam::loose(4);
  this->expect_refused(net, "b");
}

TYPED_TEST(Containers, MayBeOptionals) {
  struct Net : nn::Module {
    std::optional<typename TestFixture::Element> extra;
  } net{nn::root(), {}};
  net.extra.emplace(TypeParam::make(net, "extra", 1));
  net.extra = TypeParam::loose(2);
  EXPECT_EQ(saved(net), (Values{{"extra", 2}}));
  net.extra.emplace(TypeParam::loose(3));
  this->expect_refused(net, "extra");
  net.extra.reset();
  net.extra = TypeParam::loose(4);
  this->expect_refused(net, "extra");
  net.extra.emplace(TypeParam::make(net, "other", 5));
  EXPECT_EQ(saved(net).at("other"), 5);
}

TYPED_TEST(Containers, MayBeMaps) {
  struct Net : nn::Module {
    std::map<std::string, typename TestFixture::Element> named;
  } net{nn::root(), {}};
  net.named.emplace("a", TypeParam::make(net, "a", 1));
  net.named.insert({"b", TypeParam::make(net, "b", 2)});
  net.named.insert_or_assign("c", TypeParam::make(net, "c", 3));
  for (auto& [name, element] : net.named) element = TypeParam::loose(this->value_of(element) * 2);
  EXPECT_EQ(saved(net), (Values{{"a", 2}, {"b", 4}, {"c", 6}}));
}

TYPED_TEST(Containers, LeaveTheirTensorsToAHandleThatOutlivesThem) {
  const nn::Module handle = typename TestFixture::Net();
  const std::vector others{TypeParam::loose(4)};
  EXPECT_EQ(saved(handle), (Values{{"a", 1}, {"b", 2}, {"c", 3}}));
}

TEST(Members, MayBeAssignedFromALocalVariableInAConstructor) {
  struct Net : nn::Module {
    Net() : Module(nn::root()) {
      const Tensor made = param("gain", weight_of(1));
      gain = made;
    }
    Tensor gain;
  } net;
  net.gain = weight_of(2);
  EXPECT_EQ(saved(net), (Values{{"gain", 2}}));
}

TEST(Members, MayBeInNestedInitializerLists) {
  struct Net : nn::Module {
    std::map<std::string, Tensor> named{{"a", param("a", weight_of(1))}};
    std::vector<std::vector<Tensor>> rows{{param("b", weight_of(2))}};
  } net{nn::root()};
  net.named["a"] = weight_of(3);
  net.rows[0][0] = weight_of(4);
  EXPECT_EQ(saved(net), (Values{{"a", 3}, {"b", 4}}));
}

TEST(Members, AreNotMadeByCopyingATensorJustAfterAPlainHandle) {
  const auto net = std::make_unique<Block>(Block{nn::root(), 2});
  std::vector<Tensor> averages;
  averages.reserve(1);
  const Checkpoint checkpoint{.model = *net};
  averages.push_back(net->inner.weight);
  averages[0] = weight_of(7);
  EXPECT_EQ(saved(*net), (Values{{"inner", 2}}));
}

TEST(Members, LeaveTheTreeIfTheyAreUndefinedBeforeTheirContainerIsEmptied) {
  Containers<OfTensors>::Net net;
  for (Tensor& element : net.list) element = Tensor();
  net.list.clear();
  EXPECT_EQ(saved(net), Values{});
}

TEST(Members, ThatAreTensorsAreRefusedIfRemovedWhileDefined) {
  Containers<OfTensors>::Net popped, erased;
  popped.list.pop_back();
  EXPECT_TRUE(throws(ErrorKind::value, {"\"c\"", "Tensor()"}, [&] { saved(popped); }));
  erased.list.erase(erased.list.begin());
  EXPECT_TRUE(throws(ErrorKind::value, {"\"a\"", "Tensor()"}, [&] { saved(erased); }));
}

TEST(Members, ThatWereRepeatedLeaveTheTreeWhenTheyArePopped) {
  struct Net : nn::Module {
    std::vector<Block> blocks = nn::repeat<Block>(child("blocks"), 4, 1.f);
  };
  const auto net = std::make_unique<Net>(Net{nn::root()});
  const Tensor held = net->blocks.back().inner.weight;
  net->blocks.pop_back();
  EXPECT_EQ(net->parameters().size(), 3u);
  EXPECT_FALSE(net->state_dict().contains("blocks.3.inner.weight"));
  net->blocks.erase(net->blocks.begin() + 1, net->blocks.end());
  EXPECT_EQ(net->parameters().size(), 1u);
  net->blocks.clear();
  EXPECT_TRUE(throws(ErrorKind::value, {"\"blocks.0\"", "child()"}, [&] { saved(*net); }));
  net->blocks = nn::repeat<Block>(net->child("blocks"), 2, 5.f);
  EXPECT_TRUE(holds(cat(net->parameters()), {5, 5}));
}

TEST(Members, LeaveTheTreeWhenTheyAreErasedFromAMapOrAVectorOfPointers) {
  struct Net : nn::Module {
    std::map<std::string, Block> named;
    std::vector<std::unique_ptr<Block>> owned;
  } net{nn::root(), {}, {}};
  for (const char* name : {"a", "b"}) net.named.emplace(name, Block{net.child(name), 1});
  for (const char* name : {"c", "d"}) net.owned.push_back(std::make_unique<Block>(Block{net.child(name), 2}));
  net.named.erase("a");
  net.owned.erase(net.owned.begin());
  EXPECT_EQ(saved(net), (Values{{"b", 1}, {"d", 2}}));
}

TEST(Members, StayInTheTreeIfAConstructorDropsThem) {
  struct Net : nn::Module {
    Net() : Module(nn::root()) {
      param("a", weight_of(1));
      const Tensor b = nn::init::trunc_normal_(param("b", weight_of(0)), 2, 1e-9, 1, 3);
      add_module("c", Block{nn::root(), 3});
      (void)Block{child("d"), 4};
      nn::repeat<Block>(child("e"), 1, 5.f);
      std::vector<Tensor> local{param("f", weight_of(6)), param("g", weight_of(7))};
      kept = std::move(local);
    }
    std::vector<Tensor> kept;
  };
  const Values expected{{"a", 1}, {"b", 2}, {"c", 3}, {"d", 4}, {"e", 5}, {"f", 6}, {"g", 7}};
  EXPECT_EQ(saved(Net()), expected);
  EXPECT_EQ(saved(*std::make_unique<Net>()), expected);
  const nn::Module handle = Net();
  EXPECT_EQ(saved(handle), expected);
}

TEST(Members, ThatWereRepeatedAreRefusedIfAnotherListIsAssigned) {
  struct Net : nn::Module {
    std::vector<Block> blocks = nn::repeat<Block>(child("blocks"), 3, 1.f);
  } net{nn::root()};
  net.blocks = nn::repeat<Block>(nn::root(), 2, 2.f);
  EXPECT_TRUE(throws(ErrorKind::value, {"\"blocks.0\"", "child()"}, [&] { saved(net); }));
}

TEST(Members, MayBeSharedByModelsThatThreadsBuild) {
  const Block shared{nn::root(), 2};
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < 50; ++round) {
        nn::Sequential chain{nn::root()};
        chain.add(shared.inner);
        EXPECT_TRUE(holds(chain(weight_of(3)), {6}));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace wick::test
