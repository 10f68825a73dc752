// Captured steps among streams, threads, memory and failures.

#include <thread>

#include "tests/movement/fixtures.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_GPU(CapturedWork);
class CaptureRefusals : public OnGpu {};

Tensor chain(const Tensor& x) { return ((x + 1) * 2 + (x + 2)) * 3; }  // 9x + 12

TEST_P(CapturedWork, SideStreamsForkAndJoin) {
  const gpu::Stream side, other;
  const Tensor total = zeros({2}, cuda);
  const gpu::Event older = other.record();
  const auto step = capture([&](const Tensor& x) {
    Tensor early = x * 2, aside;
    side.wait(older);
    side.wait(gpu::current_stream().record());
    if (const gpu::StreamGuard guard(side); true) aside = chain(std::exchange(early, {}));
    const gpu::Event done = side.record();
    const Tensor meanwhile = chain(x);
    if (const gpu::StreamGuard guard(other); true) total.add_(meanwhile + aside);  // Never joined by hand.
    gpu::current_stream().wait(done);
    return aside + meanwhile;
  });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_all(step(full({2}, 1.f * i, cuda)), 27 * i + 24));
  EXPECT_TRUE(is_all(total, 27 * 6 + 24 * 4));
  EXPECT_EQ(step.graph_count(), 1);
}

TEST_P(CapturedWork, AReplayIsOrderedWithCopiesAndOtherStreams) {
  const int64_t count = sized(1 << 22, 1 << 11);
  const Tensor state = zeros({count}, cuda);
  const auto step = capture([&](const Tensor& x) { return chain(state.add_(x)[0]); });
  const gpu::Stream streams[2] = {gpu::Stream(), gpu::Stream()};
  std::vector<Tensor> results, downloads;
  for (int i = 0; i < 6; ++i) {
    const gpu::StreamGuard guard(streams[i % 2]);
    if (i == 4) state.copy_(full({count}, 10.f).pin_memory());
    results.push_back(step(ones({count}).to(cuda)));
    downloads.push_back(state.to(cpu));
  }
  for (int i = 5; i >= 0; --i) {
    const int expected = i < 4 ? i + 1 : i + 7;
    EXPECT_TRUE(is_all(downloads[i], expected)) << i;
    EXPECT_TRUE(is_all(results[i], 9 * expected + 12)) << i;
  }
}

TEST_P(CapturedWork, ThreadsShareAStepAndKeepTheirOwnIndexErrors) {
  const Tensor table = arange(4.0, cuda);
  const auto step = capture([&](const Tensor& index) { return chain(index_select(table, 0, index)); });
  const auto work = [&](int64_t own) {
    for (int i = 0; i < 5; ++i) EXPECT_TRUE(holds(step(full({1}, own, cuda)), {9.0 * own + 12}));
    EXPECT_TRUE(throws(ErrorKind::index, {"index_select", std::to_string(70 + own)},
                       [&] { step(full({1}, 70 + own, cuda)).item<float>(); }));
  };
  std::thread second(work, 1), third(work, 2);
  work(3);
  second.join();
  third.join();
}

TEST_P(CapturedWork, AReplayWaitsForNothingAndShowsInAProfile) {
  const auto step = capture(chain);
  const Tensor x = ones({2}, cuda);
  const Profile profile({.print = false});
  for (int i = 0; i < 3; ++i) step(x);
  if (const NoHostWait guard; true) step(x);
  EXPECT_TRUE(is_all(step(x), 21));
  const std::vector<OpTime> times = profile.op_times();
  EXPECT_TRUE(std::any_of(times.begin(), times.end(), [](const OpTime& op) { return op.name == "captured step"; }));
}

TEST_F(CaptureRefusals, NameTheCallAndLeaveTheGpuUsable) {
  const Tensor x = ones({2}, cuda), large = ones({2000}), counter = zeros({1});
  Tensor state = zeros({2}, cuda);
  const std::pair<const char*, std::function<void(const Tensor&)>> cases[] = {
      {"item: ", [](const Tensor& t) { sum(t).item<float>(); }},
      {"runtime_test.cpp", [](const Tensor& t) { t.to_vector<float>(); }},
      {"to: ", [](const Tensor& t) { t.to(cpu); }},
      {"on the host", [](const Tensor& t) { const Tensor chosen = t[t > 0]; }},
      {"wait: ", [](const Tensor& t) { t.wait(); }},
      {"ready: ", [](const Tensor& t) { t.ready(); }},
      {"synchronize: ", [](const Tensor&) { gpu::synchronize(); }},
      {"Stream::synchronize: ", [](const Tensor&) { gpu::current_stream().synchronize(); }},
      {"milliseconds_since: ", [](const Tensor&) { gpu::Timer().milliseconds(); }},
      {"rand: ", [](const Tensor&) { rand({2}).to(cuda); }},
      {"cannot read a CPU tensor", [&](const Tensor&) { large.to(cuda); }},
      {"add_: ", [&](const Tensor&) { counter.add_(1); }},
      {"shares memory", [&](const Tensor&) { x.mul_(1); }},
  };
  for (const auto& [words, action] : cases) {
    const auto step = capture([&action = action](const Tensor& t) { return action(t + 1), t + 2; });
    step(x);
    EXPECT_TRUE(throws(ErrorKind::capture, {words}, [&] { step(x); }));
    EXPECT_FALSE(is_capturing());
    EXPECT_TRUE(is_all(chain(x), 21));
  }

  for (const bool keeps_old : {false, true}) {
    std::vector<Tensor> old;
    const auto rebinds = capture([&] { state = state + 1; });
    EXPECT_TRUE(throws(ErrorKind::capture, {"replaces a tensor", "copy_"}, [&] {
      for (int i = 0; i < 3; ++i, old.push_back(keeps_old ? state : x)) rebinds();
    }));
  }
  EXPECT_TRUE(is_all(state, 6));

  const auto uploads = capture([](const Tensor& t) { return t.to(cuda) + 1; });
  for (const Tensor& argument : {large, ones({2}, cuda).requires_grad_() * 2}) {
    uploads(argument);
    EXPECT_TRUE(throws(ErrorKind::capture, {"argument 0"}, [&] { uploads(argument); }));
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"capture", "max_graphs"}, [] { capture(chain, {.max_graphs = 0}); }));
}

TEST(CapturedOnAFake, AReplayIsTwoLaunchesAndAGraph) {
  const ScopedFake fake;
  const auto step = capture([](const Tensor& a, const Tensor& b, const Tensor& scale) {
    return std::pair{chain(a) * scale, dropout(b)};
  });
  const Tensor x = ones({3}, cuda);
  for (int i = 0; i < 3; ++i) step(x, x, i);
  const FakeDriver::Counts before = fake->counts();
  step(x, x, 3);
  EXPECT_EQ(fake->counts().launches - before.launches, 2);
  EXPECT_EQ(fake->counts().replays - before.replays, 1);
  EXPECT_EQ(fake->counts().calls - before.calls, 3);
}

TEST(CapturedOnAFake, GraphsAreBoundedAndManyShapesStopBeingRecorded) {
  const ScopedFake fake;
  if (const auto step = capture([](const Tensor& x) { return x + 1; }, {.max_graphs = 2}); true) {
    testing::internal::CaptureStderr();
    for (int i = 0; i < 300; ++i) step(empty({1 + i % 5}, cuda));
    EXPECT_NE(testing::internal::GetCapturedStderr().find("max_graphs (2)"), std::string::npos);
    EXPECT_EQ(fake->counts().graphs, 2);
    EXPECT_LT(fake->counts().captures, 50);
  }
  EXPECT_EQ(fake->counts().graphs, 0);
}

TEST(CapturedOnAFake, GraphsSettleInTheOrdinaryCallsMemoryAndGiveItBack) {
  const ScopedFake fake;
  const auto wide = [](const Tensor& x) {
    const Tensor first = empty({100 * mib}, cuda), second = empty({40 * mib + x.numel()}, cuda);
    return first[0].fill_(1) + second[0].fill_(2) + x;
  };
  const Tensor x = ones({1}, cuda), y = ones({2}, cuda);
  if (const auto step = capture(wide); true) {
    step(x);
    step(y);
    const size_t ordinary = gpu::memory_stats().device.reserved();
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_all(step(i % 2 == 0 ? x : y), 4));
    EXPECT_EQ(step.graph_count(), 2);
    EXPECT_EQ(gpu::memory_stats().device.reserved(), ordinary);
    gpu::empty_cache();
    EXPECT_GE(gpu::memory_stats().device.captured, 560 * mib);
    step(x);
  }
  gpu::empty_cache();
  EXPECT_LE(gpu::memory_stats().device.reserved(), 2 * mib);
}

TEST(CapturedOnAFake, GraphsGiveWayWhenMemoryRunsOut) {
  const ScopedFake fake({.device_memory = 500 * mib});
  const auto step = capture([](const Tensor& x) { return empty({100 * mib}, cuda)[0].fill_(1) + x; });
  for (const int64_t size : {1, 1, 1, 2, 2, 1}) EXPECT_TRUE(is_all(step(ones({size}, cuda)), 2));
  EXPECT_EQ(step.graph_count(), 2);
  EXPECT_NO_THROW(empty({110 * mib}, cuda));
  EXPECT_EQ(step.graph_count(), 0);
}

TEST(CapturedOnAFake, AnyDriverFailureIsAnErrorThatLeavesTheStepUsable) {
  for (int nth = 1;; ++nth) {
    const ScopedFake fake;
    const auto step = capture([](const Tensor& x) { return chain(x) * tensor({2.f}, cuda); });
    const Tensor x = ones({1}, cuda);
    step(x);
    fake->fail_call(nth);
    bool threw = false;
    try {
      for (int i = 0; i < 2; ++i) step(x);
    } catch (const Error&) {
      threw = true;
    }
    const bool failed = fake->disarm();
    EXPECT_EQ(threw, failed) << nth;
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(is_all(step(x), 42)) << nth;
    if (!failed) break;
  }
}

}  // namespace
}  // namespace wick::test
