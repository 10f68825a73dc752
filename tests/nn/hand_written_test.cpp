// Modules whose copy and move operations are written by hand: what runs is what is saved, or listing the tree throws.

#include "tests/support/expect.h"

// NOLINTBEGIN(modernize-use-equals-default, bugprone-use-after-move, performance-unnecessary-value-param)

namespace wick::test {
namespace {

Tensor weight_of(float value) { return full({1, 1}, value); }
nn::Linear scaling(float value, const nn::Module& module = nn::root()) { return {module, weight_of(value)}; }

enum class Style { copies, moves, asks_first, clones, clones_list, forgets, base_last, swaps };

template <Style style>
struct Own : nn::Module {
  explicit Own(float value, const Module& module = nn::root())
      : Module(module), gain(param("gain", weight_of(value))), head(scaling(value, child("head"))) {
    list.push_back(param("listed", weight_of(value)));
  }

  Own(const Own& other)
      : Module(other),
        was_training(style == Style::asks_first && other.is_training()),
        gain(style == Style::clones ? other.gain.detach().clone() : Tensor()),
        head(other.head) {
    if (style != Style::clones) gain = other.gain;
    if (style == Style::clones_list) list.push_back(other.list[0].detach().clone());
    if (style != Style::clones_list) list = other.list;
  }

  Own(Own&& other) noexcept requires(style == Style::moves)
      : Module(std::move(other)),
        gain(std::move(other.gain)),
        head(std::move(other.head)),
        list(std::move(other.list)) {}

  Own& operator=(const Own& other) {
    if (style == Style::swaps) {
      Own copy = other;
      std::swap<Module>(*this, copy);
      std::swap(gain, copy.gain);
      std::swap(head, copy.head);
      std::swap(list, copy.list);
      return *this;
    }
    if (style != Style::base_last) Module::operator=(other);
    was_training = style == Style::asks_first && other.is_training();
    if (style == Style::clones) gain = other.gain.detach().clone();
    if (style != Style::clones && style != Style::forgets) gain = other.gain;
    head = other.head;
    if (style == Style::clones_list) list[0] = other.list[0].detach().clone();
    if (style != Style::clones_list) list = other.list;
    if (style == Style::base_last) Module::operator=(other);
    return *this;
  }

  Own& operator=(Own&& other) noexcept requires(style == Style::moves) {
    Module::operator=(std::move(other));
    gain = std::move(other.gain);
    head = std::move(other.head);
    list = std::move(other.list);
    return *this;
  }

  bool was_training = false;
  Tensor gain;
  nn::Linear head;
  std::vector<Tensor> list;
};

/// Assigns 7, 8 and 9 to the members, which the tree lists only if they are still its members.
template <class Net>
testing::AssertionResult follows_members(Net& net) {
  net.gain = weight_of(7);
  net.list[0] = weight_of(8);
  net.head.weight = weight_of(9);
  return holds(cat(net.parameters()), {7, 8, 9});
}

testing::AssertionResult is_refused(const nn::Module& module) {
  return throws(ErrorKind::value, {"state_dict", "= default"}, [&] { (void)module.state_dict(); });
}

template <class Net>
struct HandWritten : testing::Test {};

using Complete = testing::Types<Own<Style::copies>, Own<Style::moves>, Own<Style::asks_first>>;
TYPED_TEST_SUITE(HandWritten, Complete);

TYPED_TEST(HandWritten, ConstructorsKeepTheMembers) {
  TypeParam original(1);
  TypeParam copy = original;
  EXPECT_TRUE(follows_members(copy));
  EXPECT_TRUE(holds(original.gain, {7}));

  std::vector<TypeParam> nets;
  while (nets.size() < 5) nets.push_back(TypeParam(2));
  EXPECT_TRUE(follows_members(nets[0]));
}

TYPED_TEST(HandWritten, AssignmentsKeepTheMembersAndLeaveTheOldTreeAlone) {
  TypeParam net(1);
  const TypeParam twin = net, other(2);
  net = other;
  EXPECT_TRUE(holds(cat(net.parameters()), {2, 2, 2}));
  EXPECT_TRUE(follows_members(net));
  EXPECT_TRUE(holds(cat({twin.gain, twin.list[0], twin.head.weight}), {1, 1, 1}));
  EXPECT_TRUE(holds(cat(twin.parameters()), {1, 1, 1}));

  net = TypeParam(3);
  EXPECT_TRUE(follows_members(net));
}

TYPED_TEST(HandWritten, AssignmentsReplaceABranch) {
  const nn::Module root = nn::root();
  TypeParam inner(1, root.child("inner"));
  optim::SGD optimizer(root.parameters());
  inner = TypeParam(2);
  EXPECT_TRUE(holds(cat(root.parameters()), {2, 2, 2}));
  EXPECT_TRUE(follows_members(inner));
  EXPECT_TRUE(holds(root.state_dict().at("inner.gain"), {7}));
  EXPECT_TRUE(throws(ErrorKind::value, {"replaced"}, [&] { optimizer.step(); }));
}

template <Style style>
void expect_copy_refused() {
  const Own<style> original(1);
  optim::SGD optimizer(original.parameters());
  {
    const Own<style> copy = original;  // NOLINT(performance-unnecessary-copy-initialization): copying is the test.
    EXPECT_TRUE(is_refused(copy));
    EXPECT_TRUE(throws(ErrorKind::value, {"step", "= default"}, [&] { optimizer.step(); }));
  }
  EXPECT_TRUE(holds(cat(original.parameters()), {1, 1, 1}));
}

TEST(HandWrittenConstructors, AreRefusedWhileTheirCopyHasTensorsOfItsOwn) {
  expect_copy_refused<Style::clones>();
  expect_copy_refused<Style::clones_list>();

  struct Deep : nn::Module {
    Deep() : Module(nn::root()), gain(param("gain", weight_of(1))) {}
    Deep(const Deep& other) : Module(other), gain(other.gain.detach().clone()) {}
    Tensor gain;
  };
  std::optional<Deep> original(std::in_place);
  const Deep copy = *original;
  original.reset();
  EXPECT_TRUE(is_refused(copy));
}

TEST(HandWrittenConstructors, MayBuildATreeOfTheirOwn) {
  struct Deep : nn::Module {
    Deep() : Module(nn::root()) {}
    Deep(const Deep& other) : Deep() { load_state_dict(other.state_dict()); }
    Tensor gain = param("gain", weight_of(1));
  } original;
  original.gain = weight_of(2);
  const Deep copy = original;
  original.gain = weight_of(3);
  EXPECT_TRUE(holds(cat({copy.parameters()[0], copy.gain, original.parameters()[0]}), {2, 2, 3}));
}

TEST(HandWrittenConstructors, AreNotConfusedWithTakingAPlainHandle) {
  const Own<Style::clones> net(1), other(2);
  const nn::Module direct(net);
  std::vector<nn::Module> handles;
  handles.emplace_back(net);
  handles.emplace_back(Own<Style::clones>(3));
  handles[0] = other;
  EXPECT_TRUE(holds(cat({direct.parameters()[0], handles[0].parameters()[0], handles[1].parameters()[0]}), {1, 2, 3}));
}

template <Style style>
testing::AssertionResult is_assignment_refused() {
  Own<style> net(1);
  net = Own<style>(2);
  return is_refused(net);
}

TEST(HandWrittenAssignments, AreRefusedIfAMemberDoesNotFollowTheBase) {
  EXPECT_TRUE(is_assignment_refused<Style::clones>());
  EXPECT_TRUE(is_assignment_refused<Style::clones_list>());
  EXPECT_TRUE(is_assignment_refused<Style::forgets>());
  EXPECT_TRUE(is_assignment_refused<Style::base_last>());
  Own<Style::swaps> net(1);
  net = Own<Style::swaps>(2);
  EXPECT_TRUE(throws(ErrorKind::value, {"state_dict", "copy"}, [&] { (void)net.state_dict(); }));
}

}  // namespace
}  // namespace wick::test

// NOLINTEND(modernize-use-equals-default, bugprone-use-after-move, performance-unnecessary-value-param)
