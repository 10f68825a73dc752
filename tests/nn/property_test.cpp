// For random modules, with ties, assignments, removals and nesting, what runs is what is saved, trained and reloaded.
//
// Each round has its own seed, which a failure names. WICK_PROPERTY_SEED sets the first, and WICK_PROPERTY_ROUNDS how
// many there are.

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <random>
#include <set>

#include "tests/io/files.h"

namespace wick::test {
namespace {

using Dice = std::minstd_rand;

Tensor random_weight() { return rand({2, 2}) + 0.25; }

/// A layer whose copy operations are written by hand.
struct Scale : nn::Module {
  explicit Scale(const Module& module) : Module(module), weight(param("weight", random_weight())) {}
  // NOLINTBEGIN(modernize-use-equals-default)
  Scale(const Scale& other) : Module(other), weight(other.weight) {}
  Scale& operator=(const Scale& other) {
    Module::operator=(other);
    weight = other.weight;
    return *this;
  }
  // NOLINTEND(modernize-use-equals-default)
  Tensor weight;
};

/// A module whose nesting is decided by `layout`. It holds tensors and layers in every way that programs do.
struct Tree : nn::Module {
  Tree(const Module& module, uint32_t layout, int depth) : Module(module), layout(layout), depth(depth) {
    Dice dice(layout);
    for (auto count = dice() % 3; count > 0; --count) {
      listed.push_back(param("listed" + std::to_string(count), random_weight()));
    }
    for (auto count = dice() % 3; count > 0; --count) {
      chain.add(chained.emplace_back(nn::root(), random_weight()));
    }
    for (auto count = depth == 0 ? 0 : dice() % 3; count > 0; --count) {
      parts.emplace_back(child("part" + std::to_string(count)), dice(), depth - 1);
    }
  }

  Tensor operator()(const Tensor& input) const {
    Tensor x = chain(layer(matmul(input, gain) + shift) / 2) / 4;
    for (const Tensor& weight : listed) x = matmul(x, weight) / 2;
    x = matmul(x, scale.weight) / 2;
    if (extra) x = matmul(x, *extra) / 2;
    if (gate) x = (*gate)(x) / 2;
    for (const Scale& step : steps) x = matmul(x, step.weight) / 2;
    for (const Tree& part : parts) x = x + part(x) / 2;
    return x;
  }

  uint32_t layout;
  int depth;
  Tensor gain = param("gain", random_weight());
  Tensor shift = buffer("shift", random_weight());
  nn::Linear layer{child("layer"), random_weight()};
  Scale scale{child("scale")};
  std::optional<Tensor> extra = param("extra", random_weight());
  std::optional<nn::Linear> gate{std::in_place, child("gate"), random_weight()};
  std::vector<Scale> steps = nn::repeat<Scale>(child("steps"), 3);
  nn::Sequential chain{child("chain")};
  std::vector<nn::Linear> chained;  ///< The chain runs its own copies of these.
  std::vector<Tensor> listed;
  std::vector<Tree> parts;
};

/// What a walk over the C++ members finds, with no help from the tree.
struct Members {
  explicit Members(Tree& tree) { add(tree); }

  void add(Tree& tree) {
    trees.push_back(&tree);
    weights.insert(weights.end(), {&tree.gain, &tree.layer.weight, &tree.scale.weight});
    if (tree.extra) weights.push_back(&*tree.extra);
    if (tree.gate) weights.push_back(&tree.gate->weight);
    for (Scale& step : tree.steps) weights.push_back(&step.weight);
    for (nn::Linear& layer : tree.chained) weights.push_back(&layer.weight);
    for (Tensor& weight : tree.listed) weights.push_back(&weight);
    for (Tree& part : tree.parts) add(part);
  }

  std::vector<Tree*> trees;
  std::vector<Tensor*> weights;
};

void change_at_random(Tree& net, Dice& dice) {
  const Members members(net);
  const auto pick = [&](const auto& list) -> auto& { return *list[dice() % list.size()]; };
  Tensor &a = pick(members.weights), &b = pick(members.weights);
  Tree &first = pick(members.trees), &second = pick(members.trees);
  switch (dice() % 19) {
    case 0:
      a = random_weight();
      break;
    case 1:
      a = b;
      break;
    case 2:
      net.tie(a, b);
      break;
    case 3:
      std::swap(a, b);
      break;
    case 4:
      first.shift = random_weight();
      break;
    case 5:
      first.layer = nn::Linear{nn::root(), random_weight()};
      break;
    case 6:
      std::swap(first.layer, second.layer);
      break;
    case 7:
      first = Tree(nn::root(), first.layout, first.depth);
      break;
    case 8: {
      Tree copy = first;
      pick(Members(copy).weights) = random_weight();
      break;
    }
    case 9:
      net = Tree(net);
      break;
    case 10:
      first.scale = Scale(nn::root());
      break;
    case 11:
      if (first.steps.size() > 1) first.steps.erase(first.steps.begin() + dice() % first.steps.size());
      break;
    case 12:
      if (first.parts.size() > 1) first.parts.pop_back();
      break;
    case 13:
      if (first.listed.empty()) break;
      first.listed.back() = Tensor();
      first.listed.pop_back();
      break;
    case 14:
      if (first.listed.empty()) break;
      first.listed.pop_back();
      first.listed.push_back(first.param("new" + std::to_string(dice()), random_weight()));
      break;
    case 15:
      if (first.extra) *first.extra = Tensor();
      first.extra.reset();
      break;
    case 16:
      if (!first.extra) break;
      first.extra.reset();
      first.extra = first.param("extra", random_weight());
      break;
    case 17:
      if (!first.gate) break;
      first.gate.reset();
      first.gate.emplace(first.child("gate"), random_weight());
      break;
    default: {
      Tensor local = a;
      local = local * 2;
      nn::Linear layer = first.layer;
      layer = nn::Linear{nn::root(), random_weight()};
    }
  }
}

/// The same seed gives the same structure and ties, but other values each time.
Tree random_tree(uint32_t seed, bool has_ties = true) {
  Dice dice(seed * 7919 + 1);
  Tree net(nn::root(), dice(), 2);
  for (int change = 0; change < 12; ++change) change_at_random(net, dice);
  if (has_ties) return net;
  for (Tensor* weight : Members(net).weights) *weight = random_weight();
  return net;
}

std::set<const void*> ids_of(const std::vector<Tensor>& tensors) {
  std::set<const void*> ids;
  for (const Tensor& tensor : tensors) ids.insert(tensor.id());
  return ids;
}

void train_once(const Tree& net, optim::Optimizer& optimizer, const Tensor& x) {
  optimizer.zero_grad();
  sum(net(x)).backward();
  optimizer.step();
}

/// Leaves a tensor that runs but is in no tree, which must stop whatever would save or train the model.
void check_mistake(Tree& net, Dice& dice) {
  const Members members(net);
  Tree& tree = *members.trees[dice() % members.trees.size()];
  optim::SGD optimizer(net.parameters());
  if (!tree.listed.empty() && dice() % 2 == 0) {
    tree.listed.erase(tree.listed.begin() + dice() % tree.listed.size());
    tree.listed.push_back(random_weight());
  } else {
    tree.steps.pop_back();
    tree.steps.emplace_back(nn::root());
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"state_dict", "destroyed"}, [&] { (void)net.state_dict(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"step"}, [&] { optimizer.step(); }));
}

void check_round(uint32_t seed, const std::string& path) {
  manual_seed(seed);
  Tree net = random_tree(seed);
  const Tensor x = random_weight();

  const Tree plain = random_tree(seed, /*has_ties=*/false);
  plain.load_state_dict(net.state_dict());
  EXPECT_TRUE(matches(plain(x), net(x))) << "what is saved is what runs";

  std::vector<Tensor> running, before;
  for (const Tensor* weight : Members(net).weights) {
    running.push_back(*weight);
    before.push_back(weight->detach().clone());
  }
  EXPECT_EQ(ids_of(net.parameters()), ids_of(running));
  const optim::SGDOptions options{.lr = 0.01, .momentum = 0.5};
  optim::SGD optimizer(net.parameters(), options);
  train_once(net, optimizer, x);
  for (size_t i = 0; i < running.size(); ++i) {
    EXPECT_TRUE(matches(running[i], before[i] - 0.01 * running[i].grad(), {1e-5, 1e-6})) << "it is what is trained";
  }

  const Tree clone = nn::clone(net);
  const Tensor cloned_result = net(x);
  EXPECT_EQ(clone.parameters().size(), net.parameters().size()) << "a clone has the same ties";
  save_checkpoint(path, {net, &optimizer});
  const Tree resumed = random_tree(seed);
  const std::vector<Tensor> parameters = resumed.parameters();
  optim::SGD resumed_optimizer(std::vector(parameters.rbegin(), parameters.rend()), options);
  load_checkpoint(path, {resumed, &resumed_optimizer});
  train_once(net, optimizer, x);
  train_once(resumed, resumed_optimizer, x);
  EXPECT_TRUE(matches(resumed(x), net(x))) << "it is what is reloaded";

  EXPECT_TRUE(matches(clone(x), cloned_result)) << "a clone shares nothing";

  Dice dice(seed * 104729 + 1);
  const size_t name_count = net.state_dict().size();
  change_at_random(net, dice);
  const std::set<const void*> had = ids_of(optimizer.parameters()), needed = ids_of(net.parameters());
  if (!std::includes(had.begin(), had.end(), needed.begin(), needed.end())) {
    EXPECT_TRUE(throws(ErrorKind::value, {"replaced"}, [&] { optimizer.step(); }));
  } else if (net.state_dict().size() == name_count) {
    EXPECT_NO_THROW(optimizer.step());
  }
  EXPECT_EQ(net.state_dict().size(), Members(net).weights.size() + Members(net).trees.size()) << "one name for each";
  check_mistake(net, dice);
}

/// A copy of a member that outlives it, in one of the places where a program may keep one.
template <class Element>
struct Survivor {
  enum Place { nowhere, stack, heap, count };

  void keep(const Element& element, unsigned place) {
    if (place == stack) on_stack.emplace(element);
    if (place == heap) on_heap.push_back(element);
  }

  std::optional<Element> on_stack;
  std::vector<Element> on_heap;
};

/// Takes a member out while a copy may live on. Then the module lists what runs, or it throws.
void check_removal(Tree& net, Dice& dice) {
  const bool is_listed = dice() % 2 == 0, is_refilled = dice() % 2 == 0;
  const auto place = static_cast<unsigned>(dice() % Survivor<Tensor>::count);
  const auto choice = dice() % 4;
  const Members members(net);
  Tree& tree = *members.trees[dice() % 2 == 0 ? 0 : dice() % members.trees.size()];
  SCOPED_TRACE(testing::Message() << "removal " << choice << ", copy in place " << place << ", listed " << is_listed
                                  << ", refilled " << is_refilled);
  if (is_listed) (void)net.parameters();
  Survivor<Tensor> tensor;
  Survivor<nn::Linear> layer;
  Survivor<Scale> step;
  if (choice == 0) {
    tensor.keep(*tree.extra, place);
    tree.extra.reset();
    if (is_refilled) tree.extra = random_weight();
  } else if (choice == 1 && !tree.listed.empty()) {
    tensor.keep(tree.listed.back(), place);
    tree.listed.pop_back();
    if (is_refilled) tree.listed.push_back(random_weight());
  } else if (choice == 2) {
    layer.keep(*tree.gate, place);
    tree.gate.reset();
    if (is_refilled) tree.gate.emplace(nn::root(), random_weight());
  } else {
    step.keep(tree.steps.back(), place);
    tree.steps.pop_back();
    if (is_refilled) tree.steps.emplace_back(nn::root());
  }

  std::vector<Tensor> listed;
  try {
    listed = net.parameters();
  } catch (const Error& error) {
    EXPECT_TRUE(throws(ErrorKind::value, {"state_dict", "destroyed"}, [&] { (void)net.state_dict(); })) << error.what();
    return;
  }
  std::set<const void*> running;
  for (const Tensor* weight : Members(net).weights) running.insert(weight->id());
  EXPECT_EQ(ids_of(listed), running) << "what is listed is what runs";
}

void check_removals(uint32_t seed) {
  Dice dice(seed * 15485863 + 1);
  for (int round = 0; round < 4; ++round) {
    Tree on_stack(nn::root(), dice(), 1);
    check_removal(on_stack, dice);
    check_removal(*std::make_unique<Tree>(nn::root(), dice(), 1), dice);
  }
}

uint32_t setting(const char* name, uint32_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoul(text) : otherwise;
}

TEST(RandomModules, RunWhatIsSavedTrainedAndReloaded) {
  const Folder folder;
  const uint32_t first = setting("WICK_PROPERTY_SEED", 1), rounds = setting("WICK_PROPERTY_ROUNDS", 100);
  for (uint32_t seed = first; seed - first < rounds && !HasFailure(); ++seed) {
    SCOPED_TRACE("to repeat it: WICK_PROPERTY_SEED=" + std::to_string(seed) + " WICK_PROPERTY_ROUNDS=1");
    EXPECT_NO_THROW(check_round(seed, folder.path("run")));
    EXPECT_NO_THROW(check_removals(seed));
  }
}

}  // namespace
}  // namespace wick::test
