// Optimizers, the data loader, and both together.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <thread>

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using Numbers = std::vector<int64_t>;
constexpr Tolerance rounding{1e-5, 1e-6};

/// The gradient is then the parameter itself.
void step_on_half_square(optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  for (const Tensor& param : optimizer.parameters()) (sum(param * param) / 2).backward();
  optimizer.step();
}

struct Adagrad : optim::Optimizer {
  Adagrad(const std::vector<Tensor>& params, double lr, const std::string& name = "sum")
      : Optimizer(params, lr, {name}) {}
  void update(std::span<const optim::Slot> slots) override {
    for (const optim::Slot& slot : slots) {
      const Tensor& sum = slot.state("sum").add_(square(slot.grad));
      slot.param.sub_(lr() * slot.grad / sqrt(sum));
    }
  }
};

WICK_SUITE_ON_EACH_DEVICE(Optimizers);

TEST_P(Optimizers, SgdFollowsItsFormula) {
  for (const optim::SGDOptions& options :
       {optim::SGDOptions{0.1}, {0.1, 0.9}, {0.1, 0.9, 0.05}, {0.1, 0.9, 0.05, true}}) {
    const Tensor w = tensor({2.f}, device()).requires_grad_();
    optim::SGD optimizer({w}, options);
    double expected = 2, velocity = 0;
    for (int step = 0; step < 4; ++step) {
      step_on_half_square(optimizer);
      const double gradient = expected * (1 + options.weight_decay);
      velocity = options.momentum * velocity + gradient;
      expected -= options.lr * (options.nesterov ? gradient + options.momentum * velocity : velocity);
      EXPECT_TRUE(holds(w, {expected}, rounding)) << "momentum " << options.momentum << ", step " << step;
    }
  }
}

TEST_P(Optimizers, AdamWFollowsItsFormulaAsTheRateChanges) {
  const Tensor w = full({3}, 2.f, device()).requires_grad_();
  optim::AdamW optimizer({w}, {.betas = {0.8, 0.95}, .eps = 0.01, .weight_decay = 0.1});
  double expected = 2, first = 0, second = 0;
  for (int step = 1; step <= 5; ++step) {
    const double lr = 0.3 / step;
    optimizer.set_lr(lr);
    step_on_half_square(optimizer);
    first = 0.8 * first + 0.2 * expected;
    second = 0.95 * second + 0.05 * expected * expected;
    expected *= 1 - lr * 0.1;
    expected -= lr * first / (1 - std::pow(0.8, step)) / (std::sqrt(second / (1 - std::pow(0.95, step))) + 0.01);
    EXPECT_TRUE(holds(w, {expected, expected, expected}, rounding)) << "step " << step;
  }
}

TEST_P(Optimizers, AdamPutsItsWeightDecayInTheGradient) {
  const Tensor w = full({1}, 2.f, device()).requires_grad_();
  optim::Adam optimizer({w}, {.lr = 0.3, .betas = {0.8, 0.95}, .eps = 1, .weight_decay = 0.5});
  double expected = 2, first = 0, second = 0;
  for (int step = 1; step <= 5; ++step) {
    step_on_half_square(optimizer);
    const double gradient = 1.5 * expected;
    first = 0.8 * first + 0.2 * gradient;
    second = 0.95 * second + 0.05 * gradient * gradient;
    expected -= 0.3 * first / (1 - std::pow(0.8, step)) / (std::sqrt(second / (1 - std::pow(0.95, step))) + 1);
    EXPECT_TRUE(holds(w, {expected}, rounding)) << "step " << step;
  }
  EXPECT_TRUE(holds(optimizer.state_dict().at("0.exp_avg"), {first}, rounding));
  EXPECT_TRUE(throws(ErrorKind::value, {"Adam:", "eps is -1"}, [&] { optim::Adam({w}, {.eps = -1}).step(); }));
}

TEST_P(Optimizers, UsersCanWriteTheirOwn) {
  const Tensor w = tensor({4.f}, device()).requires_grad_();
  Adagrad optimizer({w}, 1);
  step_on_half_square(optimizer);
  step_on_half_square(optimizer);
  EXPECT_TRUE(holds(w, {4 - 4.0 / 4 - 3.0 / 5}, rounding));
  EXPECT_TRUE(holds(optimizer.state_dict().at("0.sum"), {25}));
}

TEST_P(Optimizers, LeaveFrozenAndUnusedParametersAlone) {
  const Options options{.device = device(), .requires_grad = true};
  const Tensor used = ones({1}, options), frozen = ones({1}, options), late = ones({1}, options);
  optim::AdamW optimizer({used, frozen, late}, {.lr = 0.25, .weight_decay = 0});
  sum(used + frozen).backward();
  frozen.requires_grad_(false);
  optimizer.step();
  EXPECT_TRUE(holds(cat({used, frozen, late}), {0.75, 1, 1}, rounding));
  optimizer.zero_grad();
  sum(late).backward();
  optimizer.step();
  EXPECT_TRUE(holds(cat({used, frozen, late}), {0.75, 1, 0.75}, rounding)) << "each counts its own steps";
}

TEST_P(Optimizers, ResumeFromAStateThatWasMadeOnTheCpu) {
  const Tensor w = randn({5}).requires_grad_();
  optim::AdamW original({w}, {.lr = 0.1});
  step_on_half_square(original);
  const Tensor copy = w.detach().clone().to(device()).requires_grad_();
  optim::AdamW resumed({copy});
  resumed.load_state_dict(original.state_dict());

  auto broken = original.state_dict();
  broken["lr"] = tensor(5.0);
  broken["0.exp_avg"] = zeros({4});
  broken.erase("0.step");
  broken["1.step"] = tensor(1);
  EXPECT_TRUE(throws(ErrorKind::shape, {"[4], not [5]", "\"0.step\" is missing", "\"1.step\" is not expected"},
                     [&] { resumed.load_state_dict(broken); }));

  step_on_half_square(original);
  step_on_half_square(resumed);
  EXPECT_TRUE(matches(copy, w, rounding));
}

TEST(OptimizerErrors, NameTheValue) {
  const Tensor w = ones({2}).requires_grad_();
  EXPECT_TRUE(throws(ErrorKind::value, {"empty"}, [] { optim::SGD(std::vector<Tensor>()).step(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"parameter 1", "undefined"}, [&] { optim::SGD({w, Tensor()}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::dtype, {"parameter 1", "int64"}, [&] { optim::SGD({w, arange(2)}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::autograd, {"parameter 0", "result of an op"}, [&] { optim::SGD({w * 2}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"lr", "nan"}, [&] { optim::SGD({w}, {.lr = NAN}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"nesterov"}, [&] { optim::SGD({w}, {.nesterov = true}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"betas.second is 1"}, [&] { optim::AdamW({w}, {.betas = {0.9, 1}}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"\"step\"", "in use"}, [&] { Adagrad({w}, 1, "step").step(); }));
  Adagrad misspelt({w}, 1, "total");
  EXPECT_TRUE(throws(ErrorKind::value, {"keeps no \"sum\""}, [&] { step_on_half_square(misspelt); }));
}

using OptimizerState = OnGpu;

TEST_F(OptimizerState, FollowsItsParameter) {
  for (const bool reloads : {false, true}) {
    const nn::Module model = nn::root();
    const Tensor w = model.param("w", ones({1}));
    optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
    w.set_grad(ones({1}));
    optimizer.step();
    EXPECT_TRUE(holds(w, {0.9}, rounding));
    if (reloads) optimizer.load_state_dict(optimizer.state_dict());
    model.to(cuda);
    EXPECT_EQ(optimizer.state_dict().at("0.momentum_buffer").device(), cuda);
    optimizer.step();
    EXPECT_TRUE(holds(w, {0.71}, rounding));
    model.to(cpu);
    optimizer.step();
    EXPECT_TRUE(holds(w, {0.439}, rounding));
  }
}

/// Sample i is ([i, -i], i).
struct Counting {
  int64_t count;
  std::function<void(int64_t)> on_read = [](int64_t) {};

  int64_t size() const { return count; }
  std::pair<Tensor, Tensor> operator[](int64_t i) const {
    on_read(i);
    return {tensor({1.f * i, -1.f * i}), tensor(i)};
  }
};

Numbers up_to(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// The sample numbers of one epoch, checking that each row of `Counting`'s form is whole and on `device`.
Numbers epoch_of(DataLoader<2>& loader, Device device) {
  Numbers seen;
  for (auto [pairs, numbers] : loader) {
    EXPECT_EQ(pairs.device(), device);
    EXPECT_EQ(numbers.device(), device);
    std::vector<double> expected;
    for (const int64_t number : numbers.to_vector<int64_t>()) {
      seen.push_back(number);
      expected.insert(expected.end(), {1.0 * number, -1.0 * number});
    }
    EXPECT_TRUE(holds(pairs, expected));
  }
  return seen;
}

WICK_SUITE_ON_EACH_DEVICE(Loaders);

TEST_P(Loaders, BatchTensorsOfAnyDeviceAndLayoutInOrder) {
  const Tensor numbers = arange(10), strided = stack({numbers, -numbers}).to(float32).t();
  for (const Tensor& pairs : {strided, strided.contiguous(), strided.to(device())}) {
    for (const Device destination : {cpu, device()}) {
      DataLoader loader({pairs, numbers}, {.batch_size = 4, .device = destination});
      EXPECT_EQ(loader.size(), 3);
      EXPECT_EQ((*loader.begin())[0].shape(), Shape(4, 2));
      EXPECT_EQ(epoch_of(loader, destination), up_to(10));
    }
  }
}

TEST_P(Loaders, HandleShortAndAbsentBatches) {
  for (const auto& [samples, batch_size, drop_last, kept] : {std::tuple<int, int64_t, bool, int>{10, 4, true, 8},
                                                             {8, 4, true, 8},
                                                             {3, 4, true, 0},
                                                             {0, 4, false, 0},
                                                             {3, INT64_MAX, false, 3}}) {
    DataLoader loader(Counting{samples}, {.batch_size = batch_size, .drop_last = drop_last, .device = device()});
    EXPECT_EQ(epoch_of(loader, device()), up_to(kept));
  }
}

TEST_P(Loaders, ShuffleBySeedAndEpochAlone) {
  const auto make = [](uint64_t seed, int workers) {
    return DataLoader(Counting{50},
                      {.batch_size = 3, .shuffle = true, .seed = seed, .device = device(), .num_workers = workers});
  };
  auto loader = make(1, 0);
  const Numbers first = epoch_of(loader, device()), second = epoch_of(loader, device());
  EXPECT_NE(first, up_to(50));
  EXPECT_NE(first, second);
  EXPECT_TRUE(std::is_permutation(first.begin(), first.end(), up_to(50).begin()));

  loader = make(1, 4);
  EXPECT_EQ(epoch_of(loader, device()), first);
  loader = make(1, 2);
  loader.set_epoch(1);
  EXPECT_EQ(epoch_of(loader, device()), second);
  loader = make(2, 1);
  const Numbers other = epoch_of(loader, device());
  EXPECT_NE(other, first);
  EXPECT_NE(other, second);
}

TEST_P(Loaders, ThrowAWorkersExceptionWhereItsBatchWouldCome) {
  const Counting dataset{40, [](int64_t i) {
                           if (i == 13) throw std::out_of_range("sample 13");
                         }};
  for (const int workers : {0, 1, 3}) {
    DataLoader loader(dataset, {.batch_size = 4, .device = device(), .num_workers = workers});
    int batches = 0;
    const auto loop = [&] {
      for ([[maybe_unused]] const auto& batch : loader) ++batches;
    };
    EXPECT_THROW(loop(), std::out_of_range);
    EXPECT_EQ(batches, 3);
  }
}

TEST_P(Loaders, RunABoundedWayAheadAndStopWhenTheLoopIsLeft) {
  std::atomic<int> reads = 0;
  const Counting dataset{60, [&](int64_t) { ++reads; }};
  DataLoader loader(dataset, {.batch_size = 2, .device = device(), .num_workers = 2, .prefetch_factor = 3});
  Tensor kept;
  for (auto [pairs, numbers] : loader) {
    while (reads < 2 * 6) std::this_thread::yield();  // Only workers that run ahead can end this.
    kept = numbers;
    break;
  }
  EXPECT_LE(reads, 2 * (1 + 6));
  EXPECT_EQ(epoch_of(loader, device()), up_to(60));
  EXPECT_TRUE(holds(kept, {0, 1})) << "a batch's memory is not reused while it is held";
}

TEST_P(Loaders, LetAnIteratorOutliveItsLoader) {
  auto position = DataLoader({arange(6)}, {.batch_size = 2, .device = device()}).begin();
  EXPECT_TRUE(holds((*++position)[0], {2, 3}));
}

TEST_P(Loaders, FeedAModelThatLearns) {
  manual_seed(0);
  const Tensor points = randn({256, 2}), labels = (points.select(1, 0) * points.select(1, 1) > 0).to(int64);
  nn::Sequential net{nn::root(device())};
  net.add<nn::Linear>(2, 16).add(relu).add<nn::Linear>(16, 2);
  optim::AdamW optimizer(net.parameters(), {.lr = 0.03});
  DataLoader loader({points, labels}, {.batch_size = 64, .shuffle = true, .device = device()});
  for (int epoch = 0; epoch < 12; ++epoch) {
    for (auto [x, target] : loader) {
      optimizer.zero_grad();
      cross_entropy(net(x), target).backward();
      optimizer.step();
    }
  }
  EXPECT_GT(sum(argmax(net(points.to(device())), 1).to(cpu) == labels).item<int>(), 235);
}

TEST(LoaderErrors, NameTheValue) {
  const Tensor rows = ones({4, 2});
  EXPECT_TRUE(throws(ErrorKind::shape, {"[3]", "[4, 2]"}, [&] { DataLoader({rows, ones({3})}).size(); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"tensor 0", "no rows"}, [&] { DataLoader({tensor(1), rows}).size(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"tensor 1", "undefined"}, [&] { DataLoader({rows, Tensor()}).size(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"batch_size is 0"}, [&] { DataLoader({rows}, {.batch_size = 0}).size(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"num_workers is -1"}, [&] { DataLoader({rows}, {.num_workers = -1}).size(); }));
  DataLoader ragged(std::vector{ones({2}), ones({1})}, {.batch_size = 2});
  EXPECT_TRUE(throws(ErrorKind::shape, {"sample 1", "[1]", "sample 0", "[2]"}, [&] { ragged.begin(); }));
  EXPECT_TRUE(throws(ErrorKind::gpu_unavailable, {}, [&] { DataLoader({rows}, {.device = cuda(99)}).begin(); }));
}

using GpuTraining = OnGpu;

TEST_F(GpuTraining, NeverMakesTheLoopWaitOnceWarm) {
  nn::Sequential net{nn::root(cuda)};
  net.add<nn::Linear>(8, 8).add(relu).add<nn::Dropout>(0.1).add<nn::Linear>(8, 3);
  optim::AdamW optimizer(net.parameters());
  DataLoader loader({randn({64, 8}), randint(3, {64})}, {.batch_size = 16, .shuffle = true, .device = cuda});
  Tensor loss;
  const auto train = [&] {
    for (auto [x, target] : loader) {
      optimizer.zero_grad();
      loss = cross_entropy(net(x), target);
      loss.backward();
      optimizer.step();
    }
  };
  train();
  const NoHostWait guard;
  EXPECT_NO_THROW(train());
  EXPECT_TRUE(throws(ErrorKind::host_wait, {"item"}, [&] { (loss + loss).item<float>(); }));
}

}  // namespace
}  // namespace wick::test
