// What NCCL asks of ranks that have a GPU each. The GPUs are fakes, and WICK_NCCL_PATH names a stand-in.

#include "src/cuda/platform/environment.h"
#include "src/cuda/platform/library.h"
#include "src/cuda/runtime.h"
#include "tests/distributed/fixtures.h"
#include "tests/support/fake_driver.h"

namespace wick::test {
namespace {

using distributed::DataParallel;
using distributed::ProcessGroup;

class SeveralGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_is_fake() || detail::launched_processes() == 1) GTEST_SKIP() << "needs several ranks on fake GPUs";
    install_fake_gpu({.devices = detail::launched_processes()});
  }
  ~SeveralGpus() override { detail::Runtime::install(&outer_); }

  static int open_rings() {
    return detail::require_library(detail::Vendor::nccl).symbol<int()>("stand_in_open_rings")();
  }

 private:
  detail::Runtime& outer_ = detail::Runtime::get();
};

TEST_F(SeveralGpus, ARankStartsOnlyItsOwnGpu) {
  const ProcessGroup group({.gpu_transport = distributed::GpuTransport::mpi});
  EXPECT_EQ(group.device(), cuda(group.rank()));
  EXPECT_TRUE(empty({8}, {.pinned = true}).is_pinned());
  for (auto [x] : DataLoader({ones({8, 2})}, {.batch_size = 4, .device = group.device()})) group.all_reduce(x);
  EXPECT_EQ(detail::Runtime::get().all_started().size(), 1);
}

TEST_F(SeveralGpus, EachRankDecidesAloneWhatItReplays) {
  const ProcessGroup group;
  const nn::Linear net(nn::root(group.device()), 2, 2);
  const DataParallel parallel(net, group);
  int calls = 0;
  const auto plain = [&](Tensor x) {
    net.zero_grad();
    for (int i = 0; i < group.rank() * (++calls % 3); ++i) x = x * 1;
    sum(net(x)).backward();
  };
  const auto captured = capture(plain);
  // Only the last rank's part of the last batch is short.
  DataLoader loader({ones({6 * group.size() - 1, 2})},
                    {.batch_size = 2 * group.size(), .device = group.device(), .shard = group.shard()});
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (auto [x] : loader) group.rank() == 0 && epoch % 2 == 1 ? plain(x) : captured(x);
  }
  EXPECT_GT(captured.graph_count(), 0);
  EXPECT_TRUE(throws(ErrorKind::distributed, {"the backward pass", "barrier"}, [&] {
    group.rank() == 0 ? captured(ones({2, 2}, group.device())) : group.barrier();
  }));
}

TEST_F(SeveralGpus, ARingEndsWithItsGroupAndLeavesTheHostsContext) {
  const int rings_before = open_rings();
  detail::Driver& driver = detail::Runtime::get().context(cuda).driver();
  const detail::ContextHandle outer = driver.current_context();
  int device_of_own_context = 0;
  driver.make_current({&device_of_own_context});
  {
    const ProcessGroup group;
    group.all_reduce(ones({1}, group.device()));
    EXPECT_EQ(open_rings(), rings_before + 1);
  }
  EXPECT_EQ(open_rings(), rings_before);
  EXPECT_EQ(driver.current_context().native, &device_of_own_context);
  driver.make_current(outer);
}

TEST_F(SeveralGpus, ACollectiveIsOrderedWithAThreadsOwnStream) {
  const ProcessGroup group;
  auto* native = static_cast<CUstream_st*>(detail::per_thread_stream);
  const gpu::StreamGuard guard(gpu::Stream::from_native(native, group.device()));
  const Tensor x = ones({1}, group.device()) + 1;
  group.all_reduce(x, distributed::ReduceOp::max);
  EXPECT_TRUE(holds(x, {2}));
}

// It leaves no group to end in good order, so jobs_test.py runs it as a job of its own.
TEST_F(SeveralGpus, DISABLED_ACallThatStalls) {
  const auto run = [] {
    const ProcessGroup group;
    group.all_reduce(ones({1}, group.device()));
  };
  if (detail::environment("STAND_IN_STALLS") == "ncclCommFinalize") {
    EXPECT_NO_THROW(run());
  } else {
    EXPECT_TRUE(throws(ErrorKind::distributed, {"NCCL has not connected the GPUs after 3 s"}, run));
  }
  EXPECT_EQ(open_rings(), 0);
}

}  // namespace
}  // namespace wick::test
