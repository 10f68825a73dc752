// L-BFGS: its path against PyTorch's, its cost on a GPU, its saved state and its errors.

#include <cmath>

#include "tests/io/files.h"

namespace wick::test {
namespace {

constexpr auto wolfe = optim::LineSearch::strong_wolfe;

/// Rosenbrock's function of four numbers, in two parameters.
struct Valley : nn::Module {
  Tensor a = param("a", tensor({-1.2, 1.0}));
  Tensor b = param("b", tensor({0.5, -0.3}));

  Tensor point() const { return cat({a, b}); }
  Tensor operator()() const {
    const Tensor x = point(), before = x.slice(0, 0, 3);
    Tensor loss = sum(100 * square(x.slice(0, 1) - square(before)) + square(1 - before));
    loss.backward();
    return loss;
  }
};

WICK_SUITE_ON_EACH_DEVICE(Lbfgs);

TEST_P(Lbfgs, TakesThePathThatPyTorchTakes) {
  struct Path {
    optim::LBFGSOptions options;
    int steps;
    std::vector<double> end;
    std::pair<int64_t, int64_t> iterations_and_losses;
  };
  const Path paths[] = {{{.max_iter = 7, .history_size = 5, .line_search_fn = wolfe},
                         3,
                         {-0.775659186, 0.6130932986, 0.3820628265, 0.145972028},
                         {20, 23}},
                        {{.lr = 30, .max_iter = 6, .max_eval = 15, .line_search_fn = wolfe},
                         2,
                         {0.5427337492, 0.2872315413, 0.05161283738, 0.004311149733},
                         {9, 31}},
                        {{.lr = 0.01, .max_iter = 6, .max_eval = 15, .line_search_fn = wolfe},
                         2,
                         {-0.8185083769, 0.6811950175, 0.4699381026, 0.2208754541},
                         {11, 31}},
                        {{.lr = 0.2, .max_iter = 4, .history_size = 3},
                         3,
                         {-0.8536321503, 0.7119665403, 0.4694886497, 0.1736518949},
                         {12, 12}}};
  for (const Path& path : paths) {
    const Valley valley{nn::root(device())};
    optim::LBFGS optimizer(valley.parameters(), path.options);
    EXPECT_TRUE(holds(optimizer.step(valley), {79.7}, {1e-12}));
    for (int step = 1; step < path.steps; ++step) optimizer.step(valley);
    EXPECT_TRUE(holds(valley.point(), path.end, {0, 1e-7})) << path.options.lr;
    EXPECT_EQ(std::pair(optimizer.iteration_count(), optimizer.evaluation_count()), path.iterations_and_losses);
  }
}

TEST_P(Lbfgs, ResumesByNameAndFollowsItsModule) {
  const Folder folder;
  const optim::LBFGSOptions options{.max_iter = 5, .history_size = 3, .line_search_fn = wolfe};
  const Valley valley{nn::root(device())}, same{nn::root(device())}, other{nn::root()};
  optim::LBFGS optimizer(valley.parameters(), options), resumed(same.parameters(), options);
  optim::LBFGS reordered({other.b, other.a}, options);
  optimizer.step(valley);
  save_checkpoint(folder.path(), {valley, static_cast<optim::Optimizer*>(&optimizer)});
  load_checkpoint(folder.path(), {same, &resumed});
  load_checkpoint(folder.path(), {other, &reordered});
  other.to(device());
  optimizer.step(valley), resumed.step(same), reordered.step(other);
  EXPECT_TRUE(matches(same.point(), valley.point()));
  EXPECT_TRUE(matches(other.point(), valley.point(), {1e-9}));

  auto state = optimizer.state_dict();
  state.at("pair_order") = zeros({3}, int64);
  EXPECT_TRUE(throws(ErrorKind::value, {"pair_order"}, [&] { resumed.load_state_dict(state); }));
}

TEST(LbfgsOnTheCpu, ResumesBeforeItHasAHistory) {
  const Folder folder;
  for (const int steps : {0, 1}) {
    const Valley valley{nn::root()}, other{nn::root()};
    const optim::LBFGSOptions options{.lr = 0.1, .max_iter = 1};
    optim::LBFGS optimizer(valley.parameters(), options), resumed(other.parameters(), options);
    if (steps == 1) optimizer.step(valley);
    save_checkpoint(folder.path(), {valley, &optimizer});
    resumed.step(other);
    load_checkpoint(folder.path(), {other, &resumed});
    for (int step = 0; step < 3; ++step) optimizer.step(valley), resumed.step(other);
    EXPECT_TRUE(matches(other.point(), valley.point()));
  }
}

TEST(LbfgsOnTheCpu, SolvesAnIllConditionedProblemInFloat32) {
  const Tensor scales = exp(linspace(0, 7, 50)), w = ones({50}).requires_grad_(), frozen = ones({2});
  optim::LBFGS optimizer({frozen, w}, {.max_iter = 400, .line_search_fn = wolfe});
  const Autocast ignored(bfloat16);
  optimizer.step([&] {
    Tensor loss = sum(scales * square(w));
    loss.backward();
    return loss;
  });
  EXPECT_LT(amax(abs(w)).item<float>(), 1e-3);
  EXPECT_TRUE(holds(frozen, {1, 1}));
}

TEST(LbfgsOnTheCpu, BacksAwayFromALossThatIsNotFinite) {
  const Tensor w = full({1}, 3, float64).requires_grad_();
  const auto closure = [&] {
    Tensor loss = sum(w - log(w));
    loss.backward();
    return loss;
  };
  EXPECT_TRUE(
      throws(ErrorKind::value, {"finite", "strong_wolfe"}, [&] { optim::LBFGS({w}, {.lr = 50}).step(closure); }));
  w.detach().fill_(3);
  optim::LBFGS({w}, {.lr = 50, .max_eval = 100, .line_search_fn = wolfe}).step(closure);
  EXPECT_TRUE(holds(w, {1}, {1e-3}));
}

TEST(LbfgsOnTheCpu, RefusesWhatItCannotDo) {
  const Valley valley{nn::root()};
  const Tensor single = ones({1}), half = ones({1}, float16);
  optim::LBFGS optimizer(valley.parameters());
  EXPECT_TRUE(throws(ErrorKind::autograd, {"backward()"}, [&] { optimizer.step([&] { return sum(valley.a); }); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"one number"}, [&] { optimizer.step([&] { return valley.a; }); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"one list"}, [&] { optimizer.add_param_group({{single}}); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"one dtype"}, [&] { optim::LBFGS({valley.a, single}).step(valley); }));
  EXPECT_TRUE(throws(ErrorKind::dtype, {"float16"}, [&] { optim::LBFGS({half}).step(valley); }));
  EXPECT_TRUE(
      throws(ErrorKind::value, {"max_iter is 0"}, [&] { optim::LBFGS({single}, {.max_iter = 0}).step(valley); }));
  valley();
  EXPECT_TRUE(throws(ErrorKind::value, {"step(closure)"}, [&] { static_cast<optim::Optimizer&>(optimizer).step(); }));
}

using LbfgsOnGpu = OnGpu;

TEST_F(LbfgsOnGpu, WaitsOnceForEachLossAndLaunchesLittle) {
  const Tensor scales = exp(linspace(0, 5, 120, cuda)), x = ones({120}, cuda);
  std::vector<Tensor> parameters(30);
  for (int i = 0; i < 30; ++i) parameters[i] = x.narrow(0, 4 * i, 4).detach().requires_grad_();
  const auto closure = [&] {
    const Tensor gradient = scales * x;
    for (int i = 0; i < 30; ++i) parameters[i].set_grad(gradient.narrow(0, 4 * i, 4));
    return sum(gradient * x) / 2;
  };
  optim::LBFGS optimizer(parameters, {.max_iter = 10, .line_search_fn = wolfe});
  optimizer.step(closure);
  const int64_t before = optimizer.evaluation_count();
  const Profile profile({.print = false});
  optimizer.step(closure);
  const int64_t losses = optimizer.evaluation_count() - before;
  int64_t reads = 0, launches = 0;
  for (const HostWait& wait : profile.waits())
    reads += wait.call == "to_vector" || wait.call == "item" ? wait.count : 0;
  for (const OpTime& op : profile.op_times()) launches += op.count;
  EXPECT_GE(losses, 10);
  EXPECT_LE(reads, losses);
  EXPECT_LE(launches, 25 * losses) << profile.report();
}

}  // namespace
}  // namespace wick::test
