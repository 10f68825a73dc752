// RMSprop and Adagrad against their formulas, and the schedule that follows a metric.

#include <cmath>

#include "tests/cuda/ops/array.h"
#include "tests/io/files.h"

namespace wick::test {
namespace {

using State = std::map<std::string, Tensor>;

/// Takes four steps with fixed gradients, and compares the parameter with `rule`, which is applied in float64.
template <class Optimizer, class Options>
void expect_rule(Device device, const Options& options, const std::function<void(Tensor&, const Tensor&, int)>& rule) {
  const LoweredIndexLimit pieces(64);
  for (const DType dtype : {float64, float32, bfloat16}) {
    const int offset = dtype == float32 ? 1 : 0;
    const Tensor w = randn({75 + offset}).to(device, dtype).slice(0, offset).detach().requires_grad_();
    Tensor expected = w.detach().to(cpu, float64).clone();
    Optimizer optimizer({w}, options);
    for (int step = 1; step <= 4; ++step) {
      w.set_grad(randn({75}).to(device, dtype));
      optimizer.step(ones({}, device));  // A skipped step leaves no trace.
      optimizer.step(zeros({}, device));
      rule(expected, w.grad().to(cpu, float64) + options.weight_decay * expected, step);
      expected = expected.to(dtype).to(float64);
    }
    const double error = dtype == float64 ? 1e-12 : dtype == float32 ? 1e-5 : 0.02;
    EXPECT_TRUE(matches(w.to(float64), expected, {error, error})) << to_string(dtype);
  }
}

WICK_SUITE_ON_EACH_DEVICE(AdaptiveRules);

TEST_P(AdaptiveRules, RMSpropFollowsItsFormula) {
  for (const double momentum : {0.0, 0.5}) {
    for (const bool centered : {false, true}) {
      Tensor squares, mean, buffer;
      const optim::RMSpropOptions options{0.1, 0.75, 0.01, 0.25, momentum, centered};
      expect_rule<optim::RMSprop>(device(), options, [&](Tensor& w, const Tensor& g, int step) {
        if (step == 1) squares = mean = buffer = zeros_like(w);
        squares = 0.75 * squares + 0.25 * g * g;
        mean = 0.75 * mean + 0.25 * g;
        buffer = momentum * buffer + g / (sqrt(centered ? squares - mean * mean : squares) + 0.01);
        w = w - 0.1 * buffer;
      });
    }
  }
}

TEST_P(AdaptiveRules, AdagradFollowsItsFormula) {
  Tensor total;
  expect_rule<optim::Adagrad>(device(), optim::AdagradOptions{0.5, 0.25, 0.125, 2, 0.01},
                              [&](Tensor& w, const Tensor& g, int step) {
                                total = (step == 1 ? full_like(w, 2) : total) + g * g;
                                w = w - 0.5 / (1 + (step - 1) * 0.25) * g / (sqrt(total) + 0.01);
                              });
}

TEST_P(AdaptiveRules, CenteredRMSpropSurvivesASteadyGradient) {
  const Tensor w = zeros({64}, device()).requires_grad_();
  w.set_grad(linspace(0.1, 3, 64, device()));
  optim::RMSprop optimizer({w}, {.alpha = 0.3, .eps = 1e-3, .centered = true});
  for (int step = 0; step < 20; ++step) optimizer.step();
  EXPECT_TRUE(all(isfinite(w)).item<bool>());
}

TEST_P(AdaptiveRules, ResumeFromACheckpointInACapturedStep) {
  const Folder folder;
  const auto check = [&](const auto& make, const char* state_name) {
    const nn::Linear first{nn::root(device()), 3, 2}, second{nn::root(device()), 3, 2};
    auto optimizer = make({first.weight, first.bias}), resumed = make({second.bias, second.weight});
    const Tensor x = randn({4, 3}, device());
    const auto train = [&](const nn::Linear& layer, optim::Optimizer& its) {
      its.zero_grad();
      sum(square(layer(x))).backward();
      its.step();
    };
    train(first, optimizer);
    save_checkpoint(folder.path(), {first, &optimizer});
    EXPECT_TRUE(load_tensors(folder.path()).contains("optimizer.state.weight."s + state_name));
    load_checkpoint(folder.path(), {second, &resumed});
    const auto captured = capture([&] { train(second, resumed); });
    for (int step = 0; step < 4; ++step) train(first, optimizer), captured();
    EXPECT_TRUE(matches(second.weight, first.weight));
  };
  using Params = std::vector<Tensor>;
  check([](const Params& params) { return optim::RMSprop(params, {.momentum = 0.5, .centered = true}); }, "grad_avg");
  check([](const Params& params) { return optim::Adagrad(params, {.lr_decay = 0.5}); }, "sum");
}

TEST(AdaptiveOptions, AreCheckedAndMayDifferByGroup) {
  const Tensor a = ones({1}).requires_grad_(), b = ones({1}).requires_grad_();
  EXPECT_TRUE(throws(ErrorKind::value, {"RMSprop", "alpha is 2"}, [&] { optim::RMSprop({a}, {.alpha = 2}).step(); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"Adagrad", "eps is -1"}, [&] { optim::Adagrad({a}, {.eps = -1}).step(); }));
  optim::RMSprop optimizer({a}, {.lr = 1, .alpha = 0, .eps = 0});
  for (const Tensor& w : {a, b}) w.set_grad(ones({1}));
  optimizer.step();
  optimizer.add_param_group({.params = {b}, .momentum = 0.5});
  for (int step = 0; step < 2; ++step) optimizer.step();
  EXPECT_TRUE(holds(cat({a, b}), {-2, -1.5}));
}

class Plateaus : public testing::Test {
 protected:
  /// The rate after each of the metrics.
  std::vector<double> rates_for(const optim::ReduceLROnPlateauOptions& options, const std::vector<double>& metrics) {
    optim::SGD own({w}, {.lr = 1});
    optim::ReduceLROnPlateau schedule(own, options);
    std::vector<double> rates;
    for (const double metric : metrics) schedule.step(metric), rates.push_back(own.lr());
    return rates;
  }

  const Tensor w = ones({1}).requires_grad_();
  const optim::ReduceLROnPlateauOptions halving{.factor = 0.5, .patience = 1};
  optim::SGD optimizer{{w}, {.lr = 1}};
};

TEST_F(Plateaus, CutTheRateWhenTheMetricStalls) {
  using Rates = std::vector<double>;
  EXPECT_EQ(rates_for(halving, {3, 3, 2, 2, 1.9999, NAN, 2}), (Rates{1, 1, 1, 1, 0.5, 0.5, 0.25}));
  EXPECT_EQ(rates_for(halving, {-1, -1, -1}), (Rates{1, 1, 0.5}));
  EXPECT_EQ(rates_for({.factor = 0.5, .patience = 0, .cooldown = 1, .min_lr = 0.3}, {1, 1, 1, 1, 1, 1}),
            (Rates{1, 0.5, 0.5, 0.3, 0.3, 0.3}));
  EXPECT_EQ(rates_for({optim::PlateauMode::max, 0.5, 0, 1, optim::ThresholdMode::abs, 0, 0, 0.2}, {5, 7, 8, 8, 8}),
            (Rates{1, 1, 0.5, 0.25, 0.25}));
  EXPECT_TRUE(throws(ErrorKind::value, {"factor is 1"}, [&] { rates_for({.factor = 1}, {}); }));
}

TEST_F(Plateaus, KeepARateThatWasSetByHandAndSpareANewGroup) {
  optim::ReduceLROnPlateau schedule(optimizer, halving);
  for (int step = 0; step < 3; ++step) schedule.step(1);
  optimizer.add_param_group({.params = {ones({1})}, .lr = 4});
  optimizer.set_lr(3, 0);
  schedule.step(1);
  EXPECT_EQ(std::pair(optimizer.lr(0), optimizer.lr(1)), std::pair(3.0, 4.0));
  schedule.step(1);
  const State state = schedule.state_dict();
  optimizer.set_lr(9);
  schedule.load_state_dict(state);
  EXPECT_EQ(std::pair(optimizer.lr(0), optimizer.lr(1)), std::pair(1.5, 2.0));
}

TEST_F(Plateaus, ResumeInAnyOrder) {
  optim::ReduceLROnPlateau saved(optimizer, halving);
  for (int step = 0; step < 4; ++step) saved.step(1);
  // The optimizer is loaded (o), and the schedule is built (b), loaded (l) or stepped (s).
  for (const std::string_view order : {"obl", "bol", "blo", "bl", "obssss", "bossss", "obsl", "obbl", "ob", "bo"}) {
    optim::SGD resumed({w}, {.lr = 1});
    std::optional<optim::ReduceLROnPlateau> schedule;
    for (const char action : order) {
      if (action == 'o') resumed.load_state_dict(optimizer.state_dict());
      if (action == 'b') schedule = optim::ReduceLROnPlateau(resumed, halving);
      if (action == 'l') schedule->load_state_dict(saved.state_dict());
      if (action == 's') schedule->step(1);
    }
    if (schedule->step_count() == 0) {
      EXPECT_TRUE(throws(ErrorKind::value, {"from step 4", "Load"}, [&] { resumed.step(); })) << order;
      continue;
    }
    EXPECT_EQ(resumed.lr(), 0.5) << order;
    resumed.step();
    schedule->step(1);
    EXPECT_EQ(resumed.lr(), 0.25) << order;
  }
}

TEST_F(Plateaus, MultiplyWithACurveAndResumeOnlyTogether) {
  struct Run {
    Run(const Tensor& w, bool is_curve_first) : optimizer({w}, {.lr = 1}) {
      if (is_curve_first) curve.emplace(optimizer, optim::warm_up(8));
      plateau.emplace(optimizer, optim::ReduceLROnPlateauOptions{.factor = 0.5, .patience = 0});
      if (!is_curve_first) curve.emplace(optimizer, optim::warm_up(8));
    }
    void step() { optimizer.step(), curve->step(), plateau->step(1); }
    Checkpoint parts() { return {.optimizer = &optimizer, .schedule = &*plateau, .extras = {{"curve", &*curve}}}; }

    optim::SGD optimizer;
    std::optional<optim::Schedule> curve;
    std::optional<optim::ReduceLROnPlateau> plateau;
  };
  const Folder folder;
  for (const bool is_curve_first : {false, true}) {
    Run run(w, is_curve_first), resumed(w, is_curve_first);
    for (int step = 0; step < 3; ++step) run.step();
    EXPECT_EQ(run.optimizer.lr(), 0.5 / 4);
    save_checkpoint(folder.path(), run.parts());
    load_checkpoint(folder.path(), resumed.parts());
    resumed.step();
    EXPECT_EQ(resumed.optimizer.lr(), 0.625 / 8);
    for (const bool lacks_curve : {false, true}) {
      Run partial(w, is_curve_first);
      Checkpoint parts = partial.parts();
      (lacks_curve ? parts.extras.at("curve") : parts.schedule) = {};
      load_checkpoint(folder.path(), parts);
      EXPECT_TRUE(throws(ErrorKind::value, {"Load each schedule"}, [&] { partial.step(); }));
    }
  }
}

}  // namespace
}  // namespace wick::test
