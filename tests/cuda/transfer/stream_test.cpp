// Streams, events and threads, and the profile of what they waited for.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <thread>

#include <nlohmann/json.hpp>

#include "tests/cuda/fixtures.h"

namespace wick::test {
namespace {

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

WICK_SUITE_ON_EACH_GPU(Streams);

TEST_P(Streams, GuardsNestAndBelongToOneThread) {
  const gpu::Stream outer, inner;
  EXPECT_FALSE(outer == inner);
  EXPECT_NE(outer.native(), inner.native());
  EXPECT_EQ(outer.device(), cuda);
  {
    const gpu::StreamGuard first(outer);
    {
      const gpu::StreamGuard second(inner);
      EXPECT_TRUE(gpu::current_stream() == inner);
      std::thread([] { EXPECT_TRUE(gpu::current_stream() == gpu::default_stream()); }).join();
    }
    EXPECT_TRUE(gpu::current_stream() == outer);
  }
  EXPECT_TRUE(gpu::current_stream() == gpu::default_stream());
  EXPECT_TRUE(throws(ErrorKind::device, {"Stream", "cpu"}, [] { const gpu::Stream none(cpu); }));
}

TEST_P(Streams, ThreadsHaveTheirOwnDefaultStreamAndStillHandTensorsOver) {
  const gpu::Stream mine = gpu::default_stream();
  keep_busy(20);
  Tensor x = ones({5000}, cuda);
  const void* reused = nullptr;
  std::thread([&] {
    const gpu::Stream second = gpu::default_stream();
    EXPECT_FALSE(second == mine);
    keep_busy(40);
    evaluate({x = x * 2});
    std::thread([&] {
      EXPECT_FALSE(gpu::default_stream() == mine || gpu::default_stream() == second);
      evaluate({x += 1});
    }).join();
    reused = second.native();
  }).join();
  EXPECT_TRUE(is_all((x * 3).to(cpu), 9));
  std::thread([&] { EXPECT_EQ(gpu::default_stream().native(), reused); }).join();
}

TEST_P(Streams, ADroppedStreamIsReused) {
  const void* native = gpu::Stream().native();
  EXPECT_EQ(gpu::Stream().native(), native);
}

TEST_P(Streams, TensorsCrossStreamsWithNoEvents) {
  const gpu::Stream side;
  keep_busy(20);
  Tensor x = ones({5000}, cuda), doubled;
  {
    const gpu::StreamGuard guard(side);
    keep_busy(40);
    evaluate({doubled = x * 2});
  }
  x.fill_(7);
  const Tensor total = x + doubled;
  EXPECT_TRUE(is_all(total.to(cpu), 9));
}

TEST_P(Streams, MemoryIsNotReusedWhileAnotherStreamReadsIt) {
  Tensor x = ones({5000}, cuda), copy;
  {
    const gpu::StreamGuard guard{gpu::Stream()};
    keep_busy(40);
    evaluate({copy = x + 0});
  }
  x = {};
  full({5000}, NAN, cuda).wait();
  EXPECT_TRUE(is_all(copy.to(cpu), 1));
}

TEST_P(Streams, EventsOrderAndTime) {
  const gpu::Stream first, second;
  once_warm([&](bool is_warm) {
    const gpu::StreamGuard guard(first);
    const gpu::Timer timer;
    const gpu::Event start = first.record();
    const Tensor busy = keep_busy(50);
    const gpu::Event end = first.record();
    second.wait(end);
    if (is_warm && !is_shuffled()) {
      EXPECT_FALSE(end.ready() || first.ready());
    }
    second.synchronize();
    EXPECT_TRUE(end.ready() && second.ready() && busy.ready());
    EXPECT_GT(end.milliseconds_since(start), 0);
    EXPECT_GE(timer.milliseconds(), end.milliseconds_since(start));
  });
}

TEST_P(Streams, OneThreadsErrorStaysItsOwn) {
  const Tensor table = ones({10, 4}, cuda);
  const Tensor bad = index_select(table, 0, tensor({int64_t{12}}, cuda));
  std::thread([&] {
    EXPECT_EQ(sum(index_select(table, 0, tensor({int64_t{9}}, cuda))).item<float>(), 4);
    gpu::synchronize();
  }).join();
  EXPECT_TRUE(throws(ErrorKind::index, {"index_select", "12", "10"}, [&] { bad.to_vector<float>(); }));
  EXPECT_EQ(sum(table).item<float>(), 40);
}

TEST(WarmUp, StartsTheGpuInTheBackground) {
  const ScopedFake fake;
  std::thread([] { gpu::warm_up({.transfers = true}); }).join();
  EXPECT_NE(detail::Runtime::get().started(cuda), nullptr);
  const size_t staging = gpu::memory_stats().staging.driver_allocations;
  pattern(7680000).to(cuda);
  EXPECT_EQ(gpu::memory_stats().staging.driver_allocations, staging);
}

TEST(WarmUp, LeavesFailuresToTheFirstUseAndTheEnvironmentAlone) {
  const ScopedFake fake;
  const bool was_set = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS") != nullptr;
  std::thread([] { gpu::warm_up({.device = cuda(3)}); }).join();
  EXPECT_TRUE(throws(ErrorKind::gpu_unavailable, {"cuda:3"}, [] { ones({1}, cuda(3)); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"warm_up", "33"}, [] { gpu::warm_up({.hardware_queues = 33}); }));
  EXPECT_EQ(std::getenv("CUDA_DEVICE_MAX_CONNECTIONS") != nullptr, was_set);
}

class Profiling : public OnEachGpu {};
INSTANTIATE_TEST_SUITE_P(, Profiling, testing::Values(0U), gpu_name);

TEST_P(Profiling, AWaitNamesItsLineAndItsCause) {
  once_warm([](bool is_warm) {
    const Profile profile({.print = false});
    const Tensor corner = keep_busy(50)[0][0];
    const std::string place = "stream_test.cpp:" + std::to_string(__LINE__ + 1);
    corner.item<float>();
    if (!is_warm) return;
    const std::string report = profile.report();
    EXPECT_TRUE(contains(report, "item() at " + place + " waited ")) << report;
    EXPECT_TRUE(contains(report, " matmul kernels")) << report;
    int64_t products = 0;
    for (const OpTime& op : profile.op_times()) products += op.name == "matmul" && op.milliseconds > 0 ? op.count : 0;
    EXPECT_EQ(products, sized(25, 5));
  });
}

TEST_P(Profiling, AnOpThatWaitsPointsAtTheDownload) {
  once_warm([](bool is_warm) {
    const Profile profile({.print = false});
    const Tensor result = keep_busy(50)[0];
    const std::string place = "stream_test.cpp:" + std::to_string(__LINE__ + 1);
    const Tensor host = result.to(cpu);
    sum(host);
    EXPECT_TRUE(!is_warm || contains(profile.report(), "sum() at " + place)) << profile.report();
  });
}

TEST_P(Profiling, TheDriversOwnStallsCount) {
  gpu::empty_cache();
  const Profile profile({.print = false});
  empty({30 * mib}, cuda);
  empty({30 * mib}, {.pinned = true});
  EXPECT_TRUE(contains(profile.report(), "for device memory from the driver")) << profile.report();
  EXPECT_TRUE(contains(profile.report(), "for host memory to be pinned")) << profile.report();
}

TEST_P(Profiling, TheGuardRefusesAWaitAndNothingIsLost) {
  ones({}, cuda).item<float>();
  const Tensor result = keep_busy(50)[0][0] + 1;
  {
    const NoHostWait guard;
    EXPECT_TRUE(throws(ErrorKind::host_wait, {"item", "stream_test.cpp", "NoHostWait"}, [&] { result.item<float>(); }));
    EXPECT_TRUE(throws(ErrorKind::host_wait, {"synchronize"}, [] { gpu::synchronize(); }));
    std::thread([&] { EXPECT_EQ(result.item<float>(), 1); }).join();
  }
  EXPECT_EQ(result.item<float>(), 1);
}

TEST_P(Profiling, TheTraceShowsCopiesAndKernelsPerStream) {
  const std::string path = testing::TempDir() + "wick-trace-" + std::to_string(getpid()) + ".json";
  const char* odd_name = "my \"op\"\\ </script>\n\xff";
  {
    const Profile profile({.print = false, .trace = path});
    const Tensor x = ones({100000}).to(cuda).requires_grad_();
    Tensor y = x.detach() * 2;
    evaluate({y});
    record(
        y, {x}, [](const Tensor& g) { return std::vector{g * 2}; }, odd_name);
    sum(y).backward();
    x.grad().to(cpu).wait(Place{odd_name, 1});
  }
  std::map<std::string, std::set<int>> rows;
  std::set<std::string> stream_names;
  const nlohmann::json trace = nlohmann::json::parse(std::ifstream(path));
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("name") == "thread_name") stream_names.insert(event.at("args").at("name").get<std::string>());
    if (event.at("ph") != "X" || event.at("pid") != 1) continue;
    EXPECT_GE(event.at("dur").get<double>(), 0);
    rows[event.at("name")].insert(event.at("tid").get<int>());
  }
  std::remove(path.c_str());
  EXPECT_EQ(stream_names, (std::set<std::string>{"default stream", "uploads", "downloads"}));
  ASSERT_FALSE(rows["upload"].empty() || rows["mul"].empty() || rows["download"].empty());
  EXPECT_NE(rows["upload"], rows["mul"]);
  EXPECT_NE(rows["download"], rows["mul"]);

  const Profile profile({.print = false});
  EXPECT_TRUE(throws(ErrorKind::io, {"/no/such/folder"}, [&] { profile.save_trace("/no/such/folder/trace.json"); }));
}

TEST_P(Profiling, TheVariableProfilesAWholeProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // The child is a new process, which reads the variable at its start.
  setenv("WICK_PROFILE", "1", /*overwrite=*/1);
  EXPECT_EXIT(std::exit(sum(ones({8}, cuda)).item<int>()), testing::ExitedWithCode(8),
              "item\\(\\) at stream_test.cpp:[0-9]+ waited.*GPU time per op.*1 x sum");
  unsetenv("WICK_PROFILE");
}

}  // namespace
}  // namespace wick::test
