// Captured steps among streams, threads, memory and failures.

#include <array>
#include <random>
#include <thread>

#include "src/core/parallel_branch.h"
#include "tests/cuda/fixtures.h"
#include "tests/support/without_fusion.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_GPU(CapturedWork);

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

TEST_P(CapturedWork, AProfileSaysHowLaunchesWereSentAndWhatEndedEachSegment) {
  const WithoutFusion unfused;
  double factor = 1;
  const int line = __LINE__;
  const auto step = capture([&](const Tensor& x) {
    const Tensor scaled = chain(x) * ++factor;
    scaled.wait();
    (void)(scaled + 1).to(cpu);
  });
  const Tensor x = ones({2}, cuda);
  for (int i = 0; i < 4; ++i) step(x);
  const Profile profile({.print = false});
  for (int i = 0; i < 10; ++i) step(x);

  const auto at = [&](int offset) { return "runtime_test.cpp:" + std::to_string(line + offset); };
  const StepLaunches sent = profile.steps().at(0);
  EXPECT_EQ(sent.place, at(1));
  EXPECT_EQ(Shape(sent.calls, sent.replayed, sent.patched, sent.plain), Shape(10, 60, 10, 10));
  ASSERT_EQ(sent.segment_ends.size(), 2U);
  EXPECT_EQ(sent.segment_ends[0].cause, "wait() at " + at(3));
  EXPECT_EQ(sent.segment_ends[1].cause, "to() at " + at(4));
  EXPECT_NE(profile.report().find("60 launches replayed, 10 patched and 10 sent plainly"), std::string::npos);
}

TEST_P(CapturedWork, AnotherThreadSeesWhatAStepHasMadeSoFar) {
  const auto step = capture([](const Tensor& x) {
    const Tensor made = chain(x);
    Tensor answer;
    std::thread([&] { answer = made + made.item<float>(); }).join();
    return chain(answer);
  });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_all(step(full({1}, 1.F * i, cuda)), 18 * (9 * i + 12) + 12));
}

TEST_P(CapturedWork, TheProgramsOwnWorkKeepsItsPlaceWithAStreamAndPointersFromBefore) {
  const Tensor from = zeros({4}, cuda), to = zeros({4}, cuda);
  const detail::StreamHandle stream{gpu::current_stream().native()};
  void *source = from.data<void>(), *target = to.data<void>();
  detail::Driver& driver = detail::Runtime::get().context(cuda).driver();
  const auto step = capture([&](const Tensor& x) {
    from.copy_(chain(x));
    const Tensor before = to + 0;
    driver.copy(target, source, 16, detail::Direction::between_devices, stream);
    return to - before;
  });
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(is_all(step(full({4}, 1.F * i, cuda)), i == 0 ? 12 : 9));
}

TEST(CapturedOnAFake, AStepMayUseTwoGpus) {
  const ScopedFake fake({.devices = 2, .seed = 1});
  const auto step = capture([](const Tensor& x) { return chain(chain(x).to(cuda(1))).to(cuda) + 1; });
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(is_all(step(full({3}, 1.F * i, cuda)), 81 * i + 121));
  EXPECT_GT(fake->counts().replays, 0);
}

TEST(CapturedOnAFake, AStepThatRepeatsIsOneDriverCallAndANewNumberIsOnePatch) {
  const ScopedFake fake;
  const auto step = capture([](const Tensor& x, double scale) { return chain(x) * scale; });
  const Tensor x = ones({3}, cuda);
  for (int i = 0; i < 3; ++i) step(x, 1);
  const FakeDriver::Counts before = fake->counts();
  step(x, 1);
  EXPECT_EQ(fake->counts().calls - before.calls, 1);
  for (int i = 2; i < 12; ++i) step(x, i);
  EXPECT_EQ(fake->counts().patches - before.patches, 10);
  EXPECT_EQ(fake->counts().replays - before.replays, 11);
  EXPECT_EQ(fake->counts().captures, 1);
}

TEST(CapturedOnAFake, ResultsThatAreKeptDoNotMoveTheTemporaries) {
  const WithoutFusion unfused;
  const ScopedFake fake;
  const auto step = capture([](const Tensor& x) { return chain(chain(x)); });
  const Tensor x = ones({3}, cuda);
  std::vector<Tensor> kept(5);
  for (Tensor& result : kept) result = step(x);
  const int before = fake->counts().patches;
  for (int i = 0; i < 10; ++i) kept.push_back(step(x));
  EXPECT_EQ(fake->counts().patches - before, 10);
}

TEST(CapturedOnAFake, ManyShapesShareABoundedNumberOfGraphs) {
  const ScopedFake fake;
  EXPECT_TRUE(throws(ErrorKind::value, {"capture", "max_graphs"}, [] { capture(chain, {.max_graphs = 0}); }));
  if (const auto step = capture(chain, {.max_graphs = 2}); true) {
    for (int i = 0; i < 100; ++i) EXPECT_TRUE(is_all(step(ones({4096 * (1 + i % 5)}, cuda)), 21));
    EXPECT_EQ(step.graph_count(), 2);
    EXPECT_EQ(fake->counts().captures, 2);
    EXPECT_EQ(fake->counts().replays, 99);
  }
  EXPECT_EQ(fake->counts().graphs, 0);
}

TEST(CapturedOnAFake, AGraphGivesWayOnlyOnceItIsNoLongerUsed) {
  const WithoutFusion unfused;
  const ScopedFake fake;
  const auto step = capture(
      [](Tensor x, int length) {
        for (int i = 0; i < length; ++i) x = x + 1;
      },
      {.max_graphs = 2});
  const Tensor x = ones({1}, cuda);
  for (int i = 0; i < 200; ++i) step(x, 1 + i % 5);
  EXPECT_EQ(fake->counts().captures, 2);
  for (int i = 0; i < 40; ++i) step(x, 7);
  EXPECT_EQ(fake->counts().captures, 3);
  EXPECT_EQ(fake->counts().graphs, 2);
}

/// A step whose second launch must wait for the parallel branch if it is given `counter`, and else need not.
auto step_with_a_branch(const Tensor& counter) {
  return capture([counter](const Tensor& x) {
    if (const detail::ParallelBranch aside(1); true) evaluate({counter.add_(1)});
    return x * 2;
  });
}

TEST(CapturedOnAFake, AStepWhoseWaitsChangeOnceEndsWithOneGraph) {
  const ScopedFake fake;
  const Tensor counter = zeros({3}, cuda), other = ones({3}, cuda);
  const auto step = step_with_a_branch(counter);
  for (int i = 1; i <= 4; ++i) EXPECT_TRUE(is_all(step(other), 2));
  EXPECT_EQ(fake->counts().captures, 1);
  for (int i = 5; i <= 8; ++i) EXPECT_TRUE(is_all(step(counter), 2 * i));
  const int replays = fake->counts().replays;
  for (int i = 9; i <= 12; ++i) EXPECT_TRUE(is_all(step(counter), 2 * i));
  EXPECT_EQ(fake->counts().replays - replays, 4);
  EXPECT_EQ(fake->counts().captures, 2);
  EXPECT_EQ(fake->counts().graphs, 1);
  EXPECT_EQ(step.graph_count(), 1);
}

TEST(CapturedOnAFake, WaitsThatTakeTurnsKeepAGraphEach) {
  const ScopedFake fake;
  const Tensor counter = zeros({3}, cuda), other = ones({3}, cuda);
  const auto step = step_with_a_branch(counter);
  for (int i = 1; i <= 10; ++i) {
    EXPECT_TRUE(is_all(step(other), 2));
    EXPECT_TRUE(is_all(step(counter), 4 * i));
  }
  EXPECT_EQ(fake->counts().captures, 2);
  EXPECT_EQ(step.graph_count(), 2);
}

TEST(CapturedOnAFake, MemoryStaysNearWhatTheLargestCallNeedsWhateverTheShapes) {
  const auto wide = [](const Tensor& x, int64_t bytes) {
    const Tensor first = empty({bytes / 3}, {uint8, cuda}), second = empty({2 * bytes / 3}, {uint8, cuda});
    return first[0].fill_(1) + second[0].fill_(2) + x;
  };
  for (const int64_t stride : {1, 7, 299}) {
    const ScopedFake fake;
    const auto step = capture(wide);
    const Tensor x = ones({1}, cuda);
    for (int64_t i = 0; i < 600; ++i) {
      EXPECT_TRUE(is_all(step(x, (300 + i * stride % 300) * mib), 4));
      const gpu::CacheStats stats = gpu::memory_stats().device;
      ASSERT_LE(stats.captured, 900 * mib) << stride << ", " << i;
      ASSERT_LE(stats.reserved(), 1300 * mib) << stride << ", " << i;
    }
    EXPECT_LE(gpu::memory_stats().device.reserved(), 900 * mib) << stride;
  }
}

TEST(CapturedOnAFake, AStepSettlesInItsFirstCallsMemoryAndGivesItUpAtNeed) {
  const ScopedFake fake({.device_memory = 500 * mib});
  const auto step = capture([](const Tensor& x) { return empty({100 * mib}, cuda)[0].fill_(1) + x; });
  const Tensor x = ones({1}, cuda);
  step(x);
  const size_t plain = gpu::memory_stats().device.reserved();
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_all(step(x), 2));
  EXPECT_EQ(gpu::memory_stats().device.reserved(), plain);
  EXPECT_GE(gpu::memory_stats().device.captured, 400 * mib);

  EXPECT_NO_THROW(empty({110 * mib}, cuda));
  EXPECT_TRUE(is_all(step(x), 2));
  gpu::empty_cache();
  EXPECT_EQ(gpu::memory_stats().device.captured, 0U);
}

TEST(CapturedOnAFake, AStepKeepsNoMoreOfALargeBlockThanItUses) {
  const ScopedFake fake;
  empty({500 * mib}, {uint8, cuda});
  const auto step = capture([] { return empty({70 * mib}, {uint8, cuda})[0].fill_(1) + 1; });
  for (int i = 0; i < 4; ++i) step();
  EXPECT_LE(gpu::memory_stats().device.captured, 71 * mib);
}

TEST(CapturedOnAFake, TheAddressesOfARepeatedCallSettle) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    const ScopedFake fake;
    const auto step = capture([&] {
      std::mt19937 random(seed);
      std::array<Tensor, 6> alive;
      for (int i = 0; i < 40; ++i) {
        Tensor& replaced = alive[random() % alive.size()];
        replaced = empty({static_cast<int64_t>(1 + random() % (16 * mib))}, {uint8, cuda});
        replaced[0].fill_(1);
      }
    });
    for (int i = 0; i < 10; ++i) step();
    const Profile profile({.print = false});
    step();
    EXPECT_EQ(profile.steps().at(0).replayed, 40) << seed;
  }
}

TEST(CapturedOnAFake, ALaunchThatFailsOnAnotherThreadFailsTheStepToo) {
  const WithoutFusion unfused;
  const ScopedFake fake;
  const auto step = capture([&](const Tensor& x) {
    const Tensor made = chain(x);
    fake->fail_call(1);
    std::thread([&] { EXPECT_THROW(made.wait(), Error); }).join();
  });
  const Tensor x = chain(ones({1}, cuda));
  EXPECT_TRUE(throws(ErrorKind::gpu, {"add", "launch"}, [&] { step(x); }));
}

TEST(CapturedOnAFake, ADriverFailureIsAnErrorOrCostsOnlyTheGraph) {
  int errors = 0, recoveries = 0;
  for (int nth = 1;; ++nth) {
    const ScopedFake fake;
    const auto step = capture([](const Tensor& x, int i) { return chain(x) * tensor({2.F}, cuda) + i; });
    const Tensor x = ones({1}, cuda);
    step(x, 0);
    fake->fail_call(nth);
    std::vector<Tensor> results;
    try {
      for (int i = 0; i < 3; ++i) results.push_back(step(x, i));
    } catch (const Error&) {
      ++errors;
    }
    const bool failed = fake->disarm();
    recoveries += failed && results.size() == 3 ? 1 : 0;
    for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(is_all(results[i], 42 + i)) << nth;
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(is_all(step(x, i), 42 + i)) << nth;
    if (!failed) break;
  }
  EXPECT_GT(errors, 0);
  EXPECT_GT(recoveries, 0);
}

}  // namespace
}  // namespace wick::test
