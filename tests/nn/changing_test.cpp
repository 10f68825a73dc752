// Cloning a module, visiting its layers, replacing one in a Sequential, and the options of buffers.

#include <sys/mman.h>

#include <deque>
#include <future>
#include <list>
#include <memory_resource>
#include <optional>
#include <set>
#include <thread>
#include <unordered_map>

#include "tests/io/files.h"

namespace wick::test {
namespace {

using Names = std::vector<std::string>;

Tensor scalar_weight(float value) { return full({1, 1}, value); }

struct Part : nn::Typed<Part> {
  float value;
  nn::Linear inner{child("inner"), scalar_weight(value)};
  nn::Dropout drop{child("drop"), 0};
  Tensor operator()(const Tensor& x) const { return drop(inner(x)); }
};

/// It holds tensors and layers in every way that `clone` must reach.
struct Whole : nn::Module {
  explicit Whole(Device device = cpu) : Module(nn::root(device)) {
    chain.add<Part>(2.f).add(relu).add(
        [factor = 1.0, count = int64_t{1}](const Tensor& x) { return x * factor * count; });
    named.emplace("gate", param("gate", scalar_weight(1)));
    frozen.requires_grad_(false);
    parts[1].eval();
  }
  Tensor operator()(Tensor x) const {
    x = chain(head(tail(x))) * alias * named.at("gate") * *extra + shift + cache;
    for (const Part& part : parts) x = part(x);
    return frozen(x);
  }

  nn::Linear head{child("head"), scalar_weight(2)};
  nn::Linear tail{child("tail"), head.weight};
  Tensor alias = head.weight;
  Module scope = child("scope");
  nn::Linear frozen{scope.child("frozen"), scalar_weight(1)};
  std::optional<Tensor> extra = param("extra", scalar_weight(1));
  std::map<std::string, Tensor> named;
  Tensor shift = buffer("shift", scalar_weight(0), {.persistent = false});
  Tensor cache = zeros({1, 1}, placement().device);
  std::vector<Part> parts = nn::repeat<Part>(child("parts"), 2, 1.f);
  nn::Sequential chain{child("chain")};
};

WICK_SUITE_ON_EACH_DEVICE(Clones);

TEST_P(Clones, ShareNothingAndKeepTiesAndFlags) {
  std::optional<Whole> original(std::in_place, device());
  const Tensor one = ones({1, 1}, device());
  (*original)(one).backward();
  Whole copy = nn::clone(*original);
  EXPECT_EQ(copy.summary(), original->summary());
  for (const Tensor& tensor : original->parameters()) tensor.detach().fill_(7);
  for (const Tensor& tensor : {original->shift, original->cache}) tensor.fill_(7);
  original->chain.add(sigmoid);
  original->eval();
  EXPECT_TRUE(holds(copy(one), {16}));
  EXPECT_TRUE(copy.tail.weight.is_same(copy.head.weight) && copy.alias.is_same(copy.head.weight));
  EXPECT_TRUE(copy.parts[0].drop.is_training() && !copy.parts[1].drop.is_training());
  EXPECT_FALSE(copy.head.weight.grad().defined() || copy.frozen.weight.requires_grad());
  EXPECT_FALSE(copy.state_dict().contains("shift"));

  original.reset();
  optim::SGD optimizer(copy.parameters(), {.lr = 0.125});
  copy(one).backward();
  optimizer.step();
  const auto state = copy.state_dict();
  EXPECT_TRUE(holds(cat({state.at("tail.weight"), state.at("chain.0.inner.weight"), state.at("gate")}), {-1, 1, -1}));
}

TEST(Clone, HasMembersThatFollowAssignmentsAndRemovals) {
  const Whole original;
  auto copy = std::make_unique<Whole>(nn::clone(nn::clone(original)));
  *copy->extra = scalar_weight(3);
  copy->parts[0] = Part{nn::root(), 4};
  copy->frozen.bias = ones({1});
  copy->parts.pop_back();
  const auto state = copy->state_dict();
  EXPECT_TRUE(holds(cat({state.at("extra"), state.at("parts.0.inner.weight")}), {3, 4}));
  EXPECT_TRUE(state.contains("scope.frozen.bias") && !state.contains("parts.1.inner.weight"));
  copy->extra.emplace(scalar_weight(5));
  EXPECT_TRUE(throws(ErrorKind::value, {"clone", "\"extra\"", "destroyed"}, [&] { nn::clone(*copy); }));
  EXPECT_TRUE(holds(original(scalar_weight(1)), {16}));
  EXPECT_EQ(original.state_dict().size(), 8u);
}

TEST(Clone, OfALayerIsATreeOfItsOwn) {
  Whole net;
  net.parts[0].inner.weight = scalar_weight(3);
  net.parts[1] = nn::clone(net.parts[0]);
  net.parts[0].inner.weight.detach().fill_(5);
  EXPECT_TRUE(holds(net.state_dict().at("parts.1.inner.weight"), {3}));

  nn::Conv2d conv{nn::root(), 2, 3, 2};
  conv.weight = to_channels_last(conv.weight).detach();
  EXPECT_EQ(nn::clone(conv).weight.strides(), conv.weight.strides());
  EXPECT_TRUE(matches(nn::clone(conv).weight, conv.weight));

  nn::Sequential chain{nn::root()};
  chain.add<nn::GRU>(4, 4)
      .add<nn::TransformerEncoder>(4, 2, 2, {.dim_feedforward = 3, .final_norm = true})
      .add(gelu)
      .eval();
  const Tensor x = randn({3, 4}), y = chain(x);
  const nn::Sequential copy = nn::clone(chain);
  evaluate({y});
  for (const Tensor& parameter : chain.parameters()) parameter.detach().zero_();
  EXPECT_TRUE(matches(copy(x), y));
}

TEST(Clone, ReachesLayersThatAreInNoTreeOrInAFunction) {
  struct Net : nn::Module {
    nn::Linear layer{child("layer"), scalar_weight(2)};
    nn::Linear teacher{nn::root(), scalar_weight(3)};
    std::function<Tensor(const Tensor&)> call = [layer = layer](const Tensor& x) { return layer(x); };
  } net{nn::root()};
  const Net copy = nn::clone(net);
  copy.layer.weight.detach().fill_(5);
  net.teacher.weight.detach().fill_(7);
  EXPECT_TRUE(holds(cat({copy.call(scalar_weight(1)), net.call(scalar_weight(1)), copy.teacher.weight}), {5, 2, 3}));
}

TEST(Clone, RefusesWhatWouldStayShared) {
  const auto is_refused = [](const auto& module, std::string_view word) {
    return throws(ErrorKind::value, {"clone", word}, [&] { nn::clone(module); });
  };
  const nn::Linear layer{nn::root(), scalar_weight(2)};
  nn::Sequential by_value{nn::root()}, by_reference{nn::root()};
  EXPECT_TRUE(is_refused(by_value.add(relu).add([layer](const Tensor& x) { return layer(x); }), "layer 1"));
  EXPECT_TRUE(is_refused(by_reference.add([&](const Tensor& x) { return layer(x); }), "layer 0"));
  EXPECT_TRUE(is_refused(nn::Module(layer), "\"weight\""));

  struct Pointers : nn::Module {
    std::shared_ptr<nn::Dropout> drop = std::make_shared<nn::Dropout>(child("drop"));
  };
  struct CapturesThis : nn::Module {
    explicit CapturesThis(const Module& place) : Module(place) {}
    nn::Linear layer{child("layer"), 1, 1};
    // NOLINTNEXTLINE(bugprone-capturing-this-in-member-variable): this is the mistake under test.
    std::function<Tensor(const Tensor&)> call = [this](const Tensor& x) { return layer(x); };
  };
  struct Refers : nn::Module {
    Tensor weight = param("weight", ones({2, 2}));
    const Tensor& same = weight;
  };
  struct Stack : nn::Module {
    Stack() : Module(nn::root()), stages(1) { stages[0].emplace_back(child("first")); }
    std::vector<std::vector<CapturesThis>> stages;
  };
  struct Steps : nn::Module {
    nn::Linear layer{child("layer"), 1, 1};
    // NOLINTNEXTLINE(bugprone-capturing-this-in-member-variable): likewise.
    std::vector<std::function<Tensor(const Tensor&)>> steps{[this](const Tensor& x) { return layer(x); }};
  };
  struct Views : nn::Module {
    Tensor weight = param("weight", ones({2, 2}));
    Tensor row = weight.detach()[1];
  };
  struct Deep : nn::Module {
    Deep() : Module(nn::root()), gain(param("gain", scalar_weight(1))) {}
    Deep(const Deep& other) : Module(other), gain(other.gain.detach().clone()) {}
    Tensor gain;
  };
  EXPECT_TRUE(is_refused(Pointers{nn::root()}, "\"drop\""));
  EXPECT_TRUE(is_refused(CapturesThis{nn::root()}, "points to"));
  EXPECT_TRUE(is_refused(Refers{nn::root()}, "points to"));
  EXPECT_TRUE(is_refused(Stack(), "points to"));
  EXPECT_TRUE(is_refused(Steps{nn::root()}, "points to"));
  EXPECT_TRUE(is_refused(Views{nn::root()}, "share memory"));
  EXPECT_TRUE(is_refused(Deep(), "\"gain\""));
  EXPECT_TRUE(holds(cat(layer.parameters()), {2})) << "a failure leaves the original working";
}

using Call = std::function<Tensor(const Tensor&)>;

/// Its container has 40 elements, one of which may point to the layer.
template <class Container>
struct Holder : nn::Module {
  explicit Holder(bool points_back) : Module(nn::root()) {
    static const nn::Linear outside{nn::root(), 1, 1};
    for (int i = 0; i < 40; ++i) {
      const nn::Linear* target = points_back && i == 33 ? &layer : &outside;
      const Call call = [target, label = std::to_string(i)](const Tensor& x) { return (*target)(x); };
      if constexpr (requires { container.push_front(call); }) {
        container.push_front(call);
      } else {
        container.emplace(std::to_string(i), call);
      }
    }
  }
  nn::Linear layer{child("layer"), 1, 1};
  Container container;
};

template <class Container>
void expect_search_of() {
  SCOPED_TRACE(typeid(Container).name());
  const Holder<Container> sound(/*points_back=*/false), unsound(/*points_back=*/true);
  EXPECT_FALSE(nn::clone(sound).layer.weight.is_same(sound.layer.weight));
  EXPECT_TRUE(throws(ErrorKind::value, {"clone", "points to"}, [&] { nn::clone(unsound); }));
}

TEST(Clone, FindsAPointerBackInEachContainerAndInALargeCapture) {
  expect_search_of<std::deque<Call>>();
  expect_search_of<std::list<Call>>();
  expect_search_of<std::map<std::string, Call>>();
  expect_search_of<std::unordered_map<std::string, Call>>();
  expect_search_of<std::pmr::map<std::string, Call>>();

  struct Taps : nn::Module {
    std::vector<nn::Dropout> layers = nn::repeat<nn::Dropout>(child("layers"), 2, 0.5);
    std::set<const void*> taps{&layers};
  };
  EXPECT_TRUE(throws(ErrorKind::value, {"clone", "points to"}, [] { nn::clone(Taps{nn::root()}); }));
}

/// Gives out memory that `malloc` knows nothing of.
template <class T>
struct Pool {
  using value_type = T;
  Pool() = default;
  template <class Other>
  explicit Pool(const Pool<Other>& /*other*/) {}
  T* allocate(size_t count) {
    static std::vector<uint64_t> memory(4096, uint64_t{1} << 40);
    static size_t used = 0;
    return reinterpret_cast<T*>(&memory[2 + std::exchange(used, used + 2 * count * sizeof(T) / 8)]);
  }
  void deallocate(T* /*block*/, size_t /*count*/) {}
  bool operator==(const Pool&) const = default;
};

TEST(Clone, CopiesAContainerWithAnAllocatorOfItsOwn) {
  struct Pooled : nn::Module {
    std::list<Tensor, Pool<Tensor>> tables{scalar_weight(2), scalar_weight(3)};
  } net{nn::root()};
  const Pooled copy = nn::clone(net);
  net.tables.back().fill_(5);
  EXPECT_TRUE(holds(copy.tables.back(), {3}));
}

TEST(Clone, DoesNotFollowAnAddressThatCannotBeRead) {
  /// Like a buffer on a GPU, each has addresses of its own that the host must not touch.
  struct Reserved {
    Reserved() = default;
    Reserved(const Reserved& /*other*/) {}
    ~Reserved() { munmap(start, size); }
    size_t size = 1 << 16;
    char* start = static_cast<char*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *end = start + size, *room = end;
  };
  struct Net : nn::Module {
    Tensor gain = param("gain", scalar_weight(2));
    Reserved buffer = {};
  } net{nn::root()};
  EXPECT_FALSE(nn::clone(net).gain.is_same(net.gain));
}

TEST(Clone, LeavesOtherThreadsAlone) {
  const Whole net;
  const std::jthread other([&] {
    for (int round = 0; round < 30; ++round) EXPECT_TRUE(Whole(net).cache.is_same(net.cache));
  });
  for (int round = 0; round < 10; ++round) EXPECT_FALSE(nn::clone(net).cache.is_same(net.cache));
}

TEST(Clone, IsNotConfusedByACopyThatAnotherThreadIsStillMaking) {
  struct Pause {
    explicit Pause(std::function<void()>* action) : action(action) {}
    Pause(const Pause& other) : action(other.action) {
      if (*action) std::exchange(*action, nullptr)();
    }
    std::function<void()>* action;
  };
  struct Gated : nn::Module {
    explicit Gated(std::function<void()>* action) : Module(nn::root()), pause(action) {
      named.emplace("gate", param("gate", scalar_weight(1)));
    }
    Tensor gain = param("gain", scalar_weight(2));
    Pause pause;
    std::map<std::string, Tensor> named;
  };
  std::function<void()> action;
  const Gated net(&action);
  std::promise<void> paused, resumed;
  action = [&] {
    paused.set_value();
    resumed.get_future().wait();
  };
  const std::jthread other([&] { EXPECT_EQ(Gated(net).named.size(), 1U); });
  paused.get_future().wait();
  EXPECT_NO_THROW(EXPECT_EQ(nn::clone(net).parameters().size(), 2U));
  resumed.set_value();
}

TEST(Clone, IgnoresAnAddressInBytesThatNoFieldUses) {
  struct Sparse : nn::Module {
    Tensor gain = param("gain", scalar_weight(3));
    std::string label = "a";  // A short string leaves most of its room as it was.
  };
  std::vector<void*> memory(2 * sizeof(Sparse) / sizeof(void*));
  std::ranges::fill(memory, memory.data());
  const Sparse* original = new (memory.data()) Sparse{nn::root()};
  const Sparse* copy = new (&memory[memory.size() / 2]) Sparse(nn::clone(*original));
  EXPECT_TRUE(holds(copy->gain, {3}));
  EXPECT_FALSE(copy->gain.is_same(original->gain));
  copy->~Sparse();
  original->~Sparse();
}

Names names_of(const std::vector<nn::NamedModule>& modules) {
  Names names;
  for (const nn::NamedModule& entry : modules) names.push_back(entry.name);
  return names;
}

TEST(Visiting, ListsEachModuleOnceBeforeItsChildren) {
  Whole net;
  net.parts.pop_back();
  net.add_module("again", net.head);
  EXPECT_EQ(names_of(net.named_children()), (Names{"head", "tail", "scope", "parts", "chain"}));
  EXPECT_EQ(names_of(net.named_modules()),
            (Names{"", "head", "tail", "scope", "scope.frozen", "parts", "parts.0", "parts.0.inner", "parts.0.drop",
                   "chain", "chain.0", "chain.0.inner", "chain.0.drop"}));
  EXPECT_EQ(net.modules().size(), 13u);
  net.children()[3].eval();
  EXPECT_TRUE(net.is_training() && !net.parts[0].drop.is_training());
}

TEST(Visiting, FindsLayersByTypeWhereverTheyHaveGone) {
  std::vector<Whole> nets;
  // NOLINTNEXTLINE(performance-inefficient-vector-operation): the vector is meant to grow.
  for (int i = 0; i < 3; ++i) nets.push_back(nn::clone(Whole()));
  Whole& net = nets[0];
  net.parts[1].drop = nn::Dropout{nn::root(), 0.25};
  std::swap(net.parts[0], net.parts[1]);
  std::vector<double> found;
  net.apply([&](const nn::Module& module) {
    if (const auto* layer = module.as<nn::Linear>()) layer->weight.detach().fill_(1);
    if (const auto* drop = module.as<nn::Dropout>()) found.push_back(drop->p);
    if (const auto* part = module.as<Part>()) found.push_back(part->value);
    EXPECT_EQ(module.as<nn::Conv2d>(), nullptr);
  });
  EXPECT_EQ(found, (std::vector<double>{1, 0.25, 1, 0, 2, 0}));
  net.eval();
  EXPECT_TRUE(holds(net(scalar_weight(1)), {1}));
  EXPECT_EQ(net.children()[0].as<nn::Linear>(), &net.head);
}

TEST(Visiting, FindsAStructWhoseOwnCopyConstructorIsChecked) {
  struct Own : nn::Typed<Own> {
    explicit Own(bool forgets) : Typed(nn::root()), forgets(forgets), gain(param("gain", scalar_weight(1))) {}
    Own(const Own& other) : Typed(other), forgets(other.forgets), gain(forgets ? scalar_weight(2) : Tensor()) {
      if (!forgets) gain = other.gain;
    }
    bool forgets;
    Tensor gain;
  };
  const std::vector<Own> right(1, Own(false)), wrong(1, Own(true));
  EXPECT_EQ(right[0].modules()[0].as<Own>(), right.data());
  EXPECT_TRUE(throws(ErrorKind::value, {"modules", "= default"}, [&] { wrong[0].modules(); }));
}

TEST(ReplacedLayers, TakeTheirPlaceAndNameInASequential) {
  nn::Sequential net{nn::root()};
  net.add<Part>(2.f).add(relu).add<nn::Linear>(scalar_weight(3)).add<nn::Dropout>(1);
  const nn::Sequential twin = net;
  optim::SGD optimizer(net.parameters());
  net.eval();
  net.replace(0, nn::Linear{nn::root(), scalar_weight(-5)}).replace(1, Part{nn::root(), 7}).replace(-2, neg);
  EXPECT_TRUE(holds(cat({twin(scalar_weight(1)), cat(net.parameters())}), {35, -5, 7}));
  EXPECT_EQ(names_of(net.named_children()), (Names{"0", "1", "3"}));
  EXPECT_TRUE(throws(ErrorKind::value, {"\"0.inner.weight\"", "replaced"}, [&] { optimizer.step(); }));

  nn::Linear first = net.at<nn::Linear>(0);
  first.weight = scalar_weight(1);
  net.at<Part>(1).inner.weight.detach().fill_(4);
  net.replace(3, nn::Dropout{nn::root(), 0}).train();
  EXPECT_TRUE(holds(cat({net(scalar_weight(1)), cat(net.parameters())}), {-4, 1, 4}));
  EXPECT_TRUE(throws(ErrorKind::index, {"replace", "4"}, [&] { net.replace(4, relu); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"at", "layer 2"}, [&] { net.at<Part>(2); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"contains"}, [&] { net.replace(0, twin); }));
  EXPECT_TRUE(holds(cat({net(scalar_weight(1)), cat(net.parameters())}), {-4, 1, 4}));
}

TEST(ReplacedLayers, RunEvenWhereAConvolutionAndItsNormWereOneCall) {
  nn::Sequential net{nn::root()};
  net.add<nn::Conv2d>(1, 2, 1).add<nn::BatchNorm>(2).add(relu);
  const Tensor x = randn({2, 1, 2, 2});
  net.replace(2, tanh);
  EXPECT_TRUE(matches(net(x), tanh(net.at<nn::BatchNorm>(1)(net.at<nn::Conv2d>(0)(x))), {1e-5, 1e-5}));
  net.replace(1, [](const Tensor& input) { return input; });
  EXPECT_TRUE(matches(net(x), tanh(net.at<nn::Conv2d>(0)(x))));
  EXPECT_EQ(net.state_dict().size(), 2u);
}

WICK_SUITE_ON_EACH_DEVICE(BufferOptions);

TEST_P(BufferOptions, KeepOneUnsavedAndAnotherWide) {
  struct Net : nn::Module {
    Tensor mask = buffer("mask", ones({1}), {.persistent = false});
    Tensor angles = buffer("angles", full({1}, 1.001), {.keep_dtype = true});
  };
  const Folder folder;
  Net net{nn::root(float16)};
  EXPECT_EQ(std::pair(net.mask.dtype(), net.angles.dtype()), std::pair(float16, float32));
  net.angles = full({1}, 2.001);
  net.to(device());
  net.to(bfloat16);
  EXPECT_EQ(std::pair(net.mask.dtype(), net.mask.device()), std::pair(bfloat16, device()));
  EXPECT_TRUE(holds(net.angles, {2.001f}));
  EXPECT_EQ(net.buffers().size(), 2u);

  save_tensors(folder.path(), net.state_dict());
  const Net loaded{nn::root({.dtype = bfloat16, .device = device(), .unloaded = true})};
  loaded.load_state_dict(TensorFile(folder.path()));
  EXPECT_TRUE(holds(cat({loaded.mask, loaded.angles}), {1, 2.001f}));
  EXPECT_EQ(loaded.load_state_dict({{"mask", zeros({1})}}, {.strict = false}).unexpected_keys, Names{"mask"});
}

}  // namespace
}  // namespace wick::test
